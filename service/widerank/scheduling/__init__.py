"""Decides when each request runs, and how much of the model its budget allows."""
