"""From a trained network to a version in a repository: the gate and the report."""
