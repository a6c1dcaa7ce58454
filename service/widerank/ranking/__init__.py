"""The ranking engine. It knows nothing of HTTP or Redis."""
