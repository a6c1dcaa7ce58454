"""The benchmarks' models, of the Wide & Deep paper's size, and the synthetic log of most."""
