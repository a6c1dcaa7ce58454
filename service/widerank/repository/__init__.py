"""Model repositories: immutable versions, and the routing that says which take traffic."""
