"""What a log's columns are: their roles, kinds and sides."""
