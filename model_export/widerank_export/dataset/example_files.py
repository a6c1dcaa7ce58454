"""Writing encoded rows to disk in time order, however many there are."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widerank.features.encoder import Encoder
from widerank.features.spec import Side
from widerank.features.table import Table
from widerank_export.dataset.encoding import encode, logged_fields
from widerank_export.dataset.examples import Examples, RowLayout
from widerank_export.dataset.matrix import Matrix
from widerank_export.dataset.negatives import LOG_Q
from widerank_export.formats.cells import Doubles
from widerank_export.schema.heads import stored_labels
from widerank_export.schema.log import Log, Part, sample_times
from widerank_export.schema.outcomes import read_positions, read_weights

SHARD_BYTES = 16 << 20
POSITIONS = 100
"""Later positions share the last one's bias."""

Records = NDArray[np.void]


def write_examples(
    log: Log, encoder: Encoder, tables: Mapping[Side, Table], folder: Path
) -> tuple[Examples, Examples]:
    """The training rows and the validation rows."""
    stored = {
        field.feature.name: field
        for part in log.parts
        for field in logged_fields(encoder, part.batch)
    }
    layout = RowLayout(encoder, tables, [encoder.fields[n] for n in encoder.fields if n in stored])
    positions = _Positions(log)
    train, valid = (
        _Sorter([part for part in log.parts if (part.held == held).any()], layout, log, path)
        for held, path in ((False, folder / "train"), (True, folder / "valid"))
    )
    for part in log.parts:
        rows, places = encode(part.batch, encoder, tables)
        columns: dict[str, NDArray[Any] | None] = {
            "codes": layout.pack(rows, places),
            "labels": stored_labels(part.batch, log.roles.heads),
            "weights": read_weights(part.batch, log.roles.weight) if log.roles.weight else None,
            "positions": positions.of(part),
            "users": places.get(Side.USER),
            "items": places.get(Side.ITEM),
            "times": part.times(),
            "log_q": _log_q(part),
        }
        train.add(columns, ~part.held)
        valid.add(columns, part.held)
    return train.finish(), valid.finish()


def _log_q(part: Part) -> Doubles | None:
    if LOG_Q not in part.batch:
        return None
    cells = part.batch[LOG_Q]
    return cells.numbers()[cells.index]


class _Positions:
    """Counts from the first position in the log. Rows without one come after the last."""

    def __init__(self, log: Log) -> None:
        self._name = log.roles.position
        self._first, self._last = np.inf, 0.0
        for part in log.parts if self._name else ():
            places = read_positions(part.batch, str(self._name))
            self._first = np.nanmin(places, initial=self._first)
            self._last = np.nanmax(places, initial=self._last)

    def of(self, part: Part) -> NDArray[np.int32] | None:
        if self._name is None:
            return None
        places = np.minimum(read_positions(part.batch, self._name) - self._first, POSITIONS - 1)
        missing = np.clip(self._last - self._first + 1, 0, POSITIONS)
        return np.nan_to_num(places, nan=missing).astype(np.int32)


class _Sorter:
    """Deals rows into shards that each span some time, then sorts one shard at a time."""

    def __init__(self, parts: list[Part], layout: RowLayout, log: Log, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._layout = layout
        self._timed = all(part.time_file for part in parts)
        optional = [
            (log.roles.weight, ("weights", np.float32)),
            (log.roles.position, ("positions", np.int32)),
            (Side.USER in layout.tables, ("users", np.int32)),
            (Side.ITEM in layout.tables, ("items", np.int32)),
            (self._timed, ("times", np.float64)),
            (all(LOG_Q in part.batch for part in parts), ("log_q", np.float32)),
        ]
        heads = len(layout.encoder.spec.outcomes)
        labels = np.dtype((np.float32, (heads,)) if heads else np.uint8)
        self._type = np.dtype(
            [("codes", np.int32, (layout.width,)), ("labels", labels)]
            + [field for wanted, field in optional if wanted]
        )
        self._names = self._type.names or ()
        self._edges: Doubles = np.empty(0)
        if self._timed:
            times = sample_times(parts)
            size = sum(part.batch.length for part in parts) * self._type.itemsize
            self._edges = np.unique(times[:: max(1, len(times) * SHARD_BYTES // size)])

    def add(self, columns: Mapping[str, NDArray[Any] | None], rows: NDArray[np.bool_]) -> None:
        if not rows.any():
            return
        records = np.empty(rows.sum(), self._type)
        for name in self._names:
            records[name] = np.asarray(columns[name])[rows]
        if not self._timed:
            self._append(records)
            return
        # A time that equals an edge gets a shard to itself. That shard needs no sorting, so it may
        # be of any size.
        times = records["times"]
        shards = self._edges.searchsorted(times, "left") + self._edges.searchsorted(times, "right")
        order = np.argsort(shards, kind="stable")
        for run in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
            with (self._folder / f"shard-{shards[run[0]]}").open("ab") as file:
                records.take(run).tofile(file)

    def finish(self) -> Examples:
        for records in self._sorted():
            self._append(records)
        arrays: dict[str, Any] = {
            name: np.asarray(np.memmap(self._folder / name, self._type[name], "r"))
            for name in self._names[1:]
        }
        return Examples(Matrix(self._folder / "codes", self._layout.width), self._layout, **arrays)

    def _sorted(self) -> Iterator[Records]:
        for shard in range(2 * len(self._edges) + 1):
            path = self._folder / f"shard-{shard}"
            if not path.exists():
                continue
            count = max(1, SHARD_BYTES // self._type.itemsize) if shard % 2 else -1
            with path.open("rb") as file:
                while len(records := np.fromfile(file, self._type, count)):
                    yield records.take(np.argsort(records["times"], kind="stable"))
            path.unlink()

    def _append(self, records: Records) -> None:
        for name in self._names:
            with (self._folder / name).open("ab") as file:
                np.ascontiguousarray(records[name]).tofile(file)
