"""Logs of shapes that nothing was tuned for, and every interface timed on them."""
