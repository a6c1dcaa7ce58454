"""From a log to encoded training and validation rows."""
