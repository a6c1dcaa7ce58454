"""Trains part of a graph to give the logits of another."""
