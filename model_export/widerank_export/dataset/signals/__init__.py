"""Derives a log's signals for training, and keeps those that help."""
