"""The values of several workers' metrics, in memory that they all read.

prometheus_client's own way of doing this needs a folder, and a full or cleaned disk would then fail
requests. Here each worker writes one file in memory: an array of values, followed by a line that
names each. A worker's replacement takes the file over, so counters never go down.
"""

import mmap
import os
import threading
from array import array
from collections.abc import Iterable, Sequence
from functools import partial
from io import FileIO

import msgspec
from prometheus_client import Metric, values
from prometheus_client.multiprocess import MultiProcessCollector

from widerank.sharing import memory_file

_VALUES_BYTES = 1 << 28  # For 16 million series. Only the pages in use take memory.
_DEAD = -1.0  # In place of its time, for a gauge of a worker that has been replaced.

_files: list[FileIO] = []


class _Series(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    family: str
    help: str
    mode: str
    """How the workers' gauges are combined."""
    name: str
    labels: tuple[tuple[str, str], ...]


def new_file() -> FileIO:
    """For a supervisor to make for each worker, and pass to them all."""
    return memory_file("metrics", _VALUES_BYTES)


def share(files: Sequence[FileIO], place: int) -> None:
    """Keep this worker's values in `files[place]`. Call it before any metric is made."""
    _files[:] = files
    values.ValueClass = partial(_Value, _Writer(files[place]))


def is_shared() -> bool:
    return bool(_files)


def collect() -> Iterable[Metric]:
    """Every worker's series, combined."""
    families: dict[str, Metric] = {}
    for file in _files:
        named, _ = _read_series(file)
        numbers = memoryview(os.pread(file.fileno(), 16 * len(named), 0)).cast("d")
        for series, value, timestamp in zip(named, numbers[::2], numbers[1::2], strict=True):
            if timestamp == _DEAD:
                continue
            if series.family not in families:
                families[series.family] = Metric(series.family, series.help, series.kind)
                families[series.family]._multiprocess_mode = series.mode  # type: ignore[attr-defined]
            families[series.family].add_sample(series.name, series.labels, value, timestamp)  # type: ignore[arg-type]
    combined: Iterable[Metric] = MultiProcessCollector._accumulate_metrics(families, True)  # type: ignore[no-untyped-call]
    return combined


def _read_series(file: FileIO) -> tuple[list[_Series], int]:
    """The series, and where the next one's line goes. A half-written line is left out."""
    size = os.fstat(file.fileno()).st_size - _VALUES_BYTES
    text = os.pread(file.fileno(), size, _VALUES_BYTES)
    whole = text[: text.rfind(b"\n") + 1]
    return msgspec.json.Decoder(_Series).decode_lines(whole), _VALUES_BYTES + len(whole)


class _Writer:
    def __init__(self, file: FileIO) -> None:
        self.lock = threading.Lock()
        self.numbers = memoryview(mmap.mmap(file.fileno(), _VALUES_BYTES)).cast("d")
        """For each series, its value and the time at which that was set."""
        self._file = file
        named, self._end = _read_series(file)
        self._indexes = {series: 2 * number for number, series in enumerate(named)}
        for series, index in self._indexes.items():
            if series.kind == "gauge":
                self.numbers[index : index + 2] = array("d", [0, _DEAD])

    def index(self, series: _Series) -> int:
        with self.lock:
            if series not in self._indexes:
                line = msgspec.json.encode(series) + b"\n"
                self._end += os.pwrite(self._file.fileno(), line, self._end)
                self._indexes[series] = 2 * len(self._indexes)
            index = self._indexes[series]
            self.numbers[index + 1] = 0.0
            return index


class _Value:
    """What prometheus_client expects of its `ValueClass`."""

    _multiprocess = True

    def __init__(
        self,
        writer: _Writer,
        kind: str,
        family: str,
        name: str,
        label_names: Sequence[str],
        label_values: Sequence[str],
        help_text: str,
        multiprocess_mode: str = "",
    ) -> None:
        labels = tuple(sorted(zip(label_names, label_values, strict=True)))
        series = _Series(kind, family, help_text, multiprocess_mode, name, labels)
        self._lock, self._numbers, self._index = writer.lock, writer.numbers, writer.index(series)

    def inc(self, amount: float) -> None:
        with self._lock:
            self._numbers[self._index] += amount

    def set(self, value: float, timestamp: float | None = None) -> None:
        with self._lock:
            self._numbers[self._index] = value
            self._numbers[self._index + 1] = timestamp or 0.0

    def get(self) -> float:
        return self._numbers[self._index]

    def get_exemplar(self) -> None:
        return None
