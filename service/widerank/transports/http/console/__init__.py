"""The console and the API's documentation page."""
