"""Training and export: a click log in, a servable version out. Needs the `train` extra."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

import widerank  # noqa: F401  Turns onnxruntime's telemetry off before anything imports it.

# A torch thread that waits for the others spins for milliseconds. Beside any other job, it spins on
# the core that they need. OpenMP reads this once, as torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

if TYPE_CHECKING:
    from widerank_export.models.embeddings import Embeddings, joined
    from widerank_export.release.imports import import_model
    from widerank_export.release.outcome import Outcome
    from widerank_export.release.run import encoded, publish, train

__all__ = ["Embeddings", "Outcome", "encoded", "import_model", "joined", "publish", "train"]

_MODULES = {
    "Embeddings": "models.embeddings",
    "joined": "models.embeddings",
    "Outcome": "release.outcome",
    "encoded": "release.run",
    "publish": "release.run",
    "import_model": "release.imports",
    "train": "release.run",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that a command which needs no torch does not wait for it.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
