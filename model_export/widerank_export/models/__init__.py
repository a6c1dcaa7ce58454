"""The networks: small modules that turn encoded rows into logits, and know nothing of training."""
