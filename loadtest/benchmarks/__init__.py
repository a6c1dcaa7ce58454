"""The benchmarks: `python -m loadtest.benchmarks.NAME`."""
