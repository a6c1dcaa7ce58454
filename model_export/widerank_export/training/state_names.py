"""The names in a version's training state. They can be read without importing torch."""

PAIR_WEIGHTS = "pairs.weight"
CROSS_KEYS = "keys:"
"""Starts the name of a cross's keys. The places of its two features follow, as in `keys:0,3`."""
