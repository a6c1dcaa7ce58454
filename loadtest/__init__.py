"""Load tests and benchmarks. Run them from the repository root: `python -m loadtest.NAME`."""

import os
from pathlib import Path

# Every process started from here inherits it, so no peer's onnxruntime reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).parent.parent
WORK = ROOT / "loadtest" / ".work"
"""Virtual environments, data, models and results. All of it can be made again."""
