"""Counters and histories of what users did, with one definition for logs and for live feedback."""
