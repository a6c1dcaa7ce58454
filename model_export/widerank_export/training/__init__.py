"""From encoded rows to a version in a repository. `run.train` is the way in."""
