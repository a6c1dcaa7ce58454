"""The ranking stage of a recommender: everything that runs without torch."""

import os
from typing import TYPE_CHECKING

# onnxruntime reads this once, as it is first imported, and otherwise reports to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from widerank.scheduling.ranker import Ranker

__all__ = ["Ranker"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `widerank --help` does not wait for onnxruntime.
    if name == "Ranker":
        from widerank.scheduling.ranker import Ranker

        return Ranker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
