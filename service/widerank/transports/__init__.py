"""Protocols. Each parses a request, calls `serving`, and renders the answer."""
