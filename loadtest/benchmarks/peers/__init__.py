"""Other servers and toolkits, each run in a virtual environment of its own."""
