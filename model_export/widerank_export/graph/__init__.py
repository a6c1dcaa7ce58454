"""From a trained network to the graphs that are served."""
