"""Runs a version's graphs on onnxruntime."""
