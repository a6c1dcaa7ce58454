"""Measuring and scoring logs with the model as it is served."""
