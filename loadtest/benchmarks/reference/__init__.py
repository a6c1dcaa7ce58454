"""The reference workload: a synthetic log of the Wide & Deep paper's size, and its models."""
