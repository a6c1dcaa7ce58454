"""From servers' impression and feedback logs to a training log, and to a verdict on a canary."""
