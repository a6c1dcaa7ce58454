"""Training and export: a click log in, a servable version out. Needs the `train` extra."""

import widerank  # noqa: F401  Turns onnxruntime's telemetry off before anything imports it.
