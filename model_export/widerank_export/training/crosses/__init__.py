"""Finds and trains cross-product features."""
