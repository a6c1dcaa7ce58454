"""Takes forgotten users out of a model repository."""
