"""Read-only arrays from files, of which all workers share one copy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from widerank.pacing import yield_to_requests
from widerank.snapshot import snapshot_of

_HEADER_BYTES = 4096


def map_array(path: Path) -> NDArray[Any]:
    """While a version is being opened, this maps its snapshot of the file, not the file itself."""
    yield_to_requests()
    if snapshot := snapshot_of(path):
        content = snapshot.read(path)
        header = BytesIO(content[:_HEADER_BYTES])
        np.lib.format.read_magic(header)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(header)
        flat = np.frombuffer(memoryview(content).toreadonly(), dtype, offset=header.tell())
        return flat.reshape(shape, order="F" if by_column else "C")
    # A plain view, because np.memmap adds microseconds to every indexing. Given a Path, numpy
    # would resolve it, which doubles the time.
    return np.asarray(np.load(str(path), mmap_mode="r"))


@dataclass(frozen=True)
class Texts:
    """A long list of strings, kept as UTF-8 in one array."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        data = bytearray()

        def ends() -> Iterator[int]:
            yield 0
            for text in texts:
                data.extend(text.encode())
                yield len(data)

        offsets = np.fromiter(ends(), np.int64)
        return cls(np.frombuffer(data, np.uint8), offsets)

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(map_array(folder / "text.npy"), map_array(folder / "offsets.npy"))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "text.npy", self.data)
        np.save(folder / "offsets.npy", self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self.data.data[self.offsets.item(index) : self.offsets.item(index + 1)], "utf-8")

    def __iter__(self) -> Iterator[str]:
        data = self.data.data
        return (str(data[start:end], "utf-8") for start, end in pairwise(self.offsets.data))
