"""The logs of what was shown and what users did, from which the next training set is made."""
