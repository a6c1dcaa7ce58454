"""From encoded examples to a trained model."""
