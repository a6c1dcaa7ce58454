"""widerank's own endpoints, a module for each group."""
