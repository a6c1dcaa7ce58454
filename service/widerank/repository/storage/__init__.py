"""Where a repository's bytes are kept: in a folder or in a bucket. Both have the same layout."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

ROUTING_FILE = "routing.json"
POLICIES_FILE = "policies.json"
PRUNED_FILE = "pruned.json"


class Storage(Protocol):
    def lock(self) -> AbstractContextManager[object]:
        """Excludes every other writer. A thread that holds it may take it again."""

    def read(self, name: str) -> bytes | None:
        """One of the small files beside the versions, or None if it is absent."""

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace a small file, whole, with what `change` makes of it. The lock must be held."""

    def check_root(self) -> None:
        """Raises if the root is something other than a repository, such as a file."""

    def versions(self) -> list[int]:
        """In ascending order."""

    def is_taken(self, number: int) -> bool:
        """Whether anything is stored where this version would be."""

    def folder(self, number: int) -> Path | None:
        """A local folder with at least the version's manifest. None if there is no such version."""

    def fetch(self, number: int) -> None:
        """Bring the rest of a version's files into its `folder`."""

    def draft(self) -> AbstractContextManager[Path]:
        """An empty local folder, which is removed afterwards unless `add` has taken it."""

    def stage(self, draft: Path, next_number: Callable[[], int]) -> None:
        """Do the slow part of `add` ahead of it. Readers see nothing of it."""

    def add(self, draft: Path, next_number: Callable[[], int]) -> int:
        """Make a version of a sealed draft. Readers see all of it or none."""

    def remove(self, number: int, before: Callable[[], None]) -> bool:
        """Call `before`, then remove a version. If it is known to be open, only return False."""

    def sweep(self, *, recent: bool = False) -> None:
        """Remove what killed commands left.

        In a bucket, a recent upload may still be running, so it stays unless `recent` is true. The
        lock must then be held. A command that is still running uploads its files again.
        """


def version_numbers(names: Iterable[str]) -> list[int]:
    """Of the folders with these names, those that are named as versions are."""
    numeric = (name for name in names if name.isascii() and name.isdecimal())
    return sorted(int(name) for name in numeric if name[0] != "0")
