"""The service with no protocol in it: settings, rollouts and background work."""
