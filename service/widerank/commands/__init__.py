"""The commands that run without the `train` extra."""
