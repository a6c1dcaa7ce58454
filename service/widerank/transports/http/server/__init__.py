"""Runs the app. Only this folder touches uvicorn and its internals."""
