"""Training state on disk, as plain arrays: for resuming a run, and for starting the next one."""

import os
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import torch
import xxhash
from torch import Tensor

from widerank_export.dataset.prepare import Prepared
from widerank_export.training.batches import in_chunks
from widerank_export.training.trainer import State

_WORK_PER_SAVE = 20
_BYTES_PER_SECOND = 500_000_000
"""A guess, until one save has been timed."""
_STALE_SECONDS = 7 * 86_400


def save_state(path: Path, state: Mapping[str, Tensor]) -> None:
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state.items()}
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_state(path: Path) -> State:
    with np.load(path) as arrays:
        return {name: torch.from_numpy(arrays[name]) for name in arrays}


def fingerprint(data: Prepared, *others: object) -> str:
    """Tells one run from another: by its rows, and by whatever else decides its result."""
    digest = xxhash.xxh3_64(msgspec.json.encode([data.encoder.spec, others]))
    for vocabulary in data.encoder.vocabularies.values():
        digest.update(vocabulary.tokens.data.data)
    for examples in (data.train, data.valid):
        for batch in in_chunks(examples, np.arange(len(examples))):
            for array in (*batch.rows, batch.labels, batch.weights, batch.positions):
                digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()


class Checkpoint:
    """A hidden file in the repository, which only the same run will pick up."""

    def __init__(self, folder: Path, run: str) -> None:
        self._path = folder / f".checkpoint-{run}.npz"
        self._last = time.monotonic()
        self._cost: float | None = None

    def load(self) -> State | None:
        try:
            return load_state(self._path)
        except (FileNotFoundError, EOFError, zipfile.BadZipFile):  # A crash may have cut it short.
            return None

    def save_if_due(self, state: Mapping[str, Tensor]) -> None:
        """Save, unless that would make saving take more than a twentieth of the time."""
        if self._cost is None:
            size = sum(tensor.nbytes for tensor in state.values())
            self._cost = size // _BYTES_PER_SECOND
        if (start := time.monotonic()) - self._last < self._cost * _WORK_PER_SAVE:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(f".{os.getpid()}")
        try:
            save_state(draft, state)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        self._last, self._cost = start, time.monotonic() - start

    def discard(self) -> None:
        """Remove this run's checkpoint, and those of runs that were given up long ago."""
        self._path.unlink(missing_ok=True)
        for path in self._path.parent.glob(".checkpoint-*"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                    path.unlink()
