"""Models: small torch modules that turn encoded rows into logits."""
