"""From log files to encoded examples."""
