"""Redis: live user and item features, and the vocabulary cache."""
