"""From encoded rows to a trained network. `fit.fit` is the way in."""
