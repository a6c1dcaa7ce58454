"""What the load tests and benchmarks share: processes, requests, generators and results."""
