"""A version's folder, opened."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from widerank.errors import RepositoryError
from widerank.features.crosses import Cross
from widerank.features.encoder import Encoder
from widerank.features.forgotten import Forgotten
from widerank.features.spec import Side
from widerank.features.table import Table
from widerank.repository.manifest import Manifest, read_manifest, seal, verify_files
from widerank.signals.state import State
from widerank.snapshot import Snapshot

FIRST_PASS = "first-pass"
PLAIN_GRAPH = "plain.onnx"
"""In `Version.graphs`: the network as torch exported it, before any pass."""
TRAINING_STATE = "training.npz"
"""What a warm start begins from. Only a version that widerank trained has it."""


@dataclass(frozen=True, eq=False)
class Version:
    folder: Path
    manifest: Manifest
    encoder: Encoder
    tables: dict[Side, Table]
    """One for each side that has an id column."""
    crosses: tuple[Cross, ...]
    signals: State | None = None
    """As of the end of the version's log."""
    snapshot: Snapshot = field(default=Snapshot(Path(), {}), kw_only=True)
    """Empty for a version that is still being made."""

    def __repr__(self) -> str:
        return f"Version({str(self.folder)!r})"

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Check every file against its checksum, and load the arrays. The result does not
        change, whatever happens to the folder afterwards."""
        manifest = read_manifest(folder)
        snapshot = Snapshot(folder, manifest.checksums)
        verify_files(folder, manifest)
        try:
            with snapshot.reading():
                return replace(cls._read(folder, manifest), snapshot=snapshot)
        except FileNotFoundError as error:
            raise RepositoryError(f"{error.filename} is missing; copy the version again") from None

    @classmethod
    def _read(cls, folder: Path, manifest: Manifest) -> Self:
        spec, inputs = manifest.spec, manifest.contract.inputs
        encoder = Encoder.open(spec, folder / "vocabularies")
        tables = {
            side: Table.open(folder / "tables" / side, [i for i in inputs if i.side is side])
            for side in Side
            if spec.id_column(side)
        }
        crosses = tuple(
            Cross.open(encoder.fields[left], encoder.fields[right], folder / "crosses" / str(index))
            for index, (left, right) in enumerate(manifest.crosses)
        )
        definition = manifest.signals
        signals = State.open(definition, spec, folder / "signals") if definition else None
        return cls(folder, manifest, encoder, tables, crosses, signals)

    def save(self) -> None:
        """Write the arrays beside the graphs that are already in the folder, and seal it."""
        self.encoder.save(self.folder / "vocabularies")
        for side, table in self.tables.items():
            table.save(self.folder / "tables" / side)
        for index, cross in enumerate(self.crosses):
            cross.save(self.folder / "crosses" / str(index))
        if self.signals:
            self.signals.save(self.folder / "signals")
        seal(self.folder, self.manifest)

    @cached_property
    def number(self) -> int:
        """0 until the version is added to a repository."""
        return int(self.folder.name) if self.folder.name.isdecimal() else 0

    def holds(self, users: Forgotten) -> bool:
        if not users or Side.USER not in self.tables:
            return False
        # A table has every id of its feature's vocabulary, but signals may outlast a table's row.
        in_table = len(users.codes_in(self.tables[Side.USER].ids)) > 0
        return in_table or (self.signals is not None and self.signals.holds(users))

    @property
    def graphs(self) -> Path:
        return self.folder / "graphs"
