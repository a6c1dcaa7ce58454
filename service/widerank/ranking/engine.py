"""A version made ready to take requests: verified, with its items precomputed."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from widerank.features.spec import Side
from widerank.features.values import Value
from widerank.ranking.model import Model
from widerank.ranking.raw_values import RawValues
from widerank.ranking.scope import Scope
from widerank.repository.version import FIRST_PASS, Version
from widerank.runtime.item_rows import ItemRows
from widerank.runtime.sessions import Provider


@dataclass(frozen=True)
class EngineOptions:
    provider: Provider = "cpu"
    exact: bool = False
    """Serve fp32 even if the version has int8 graphs."""
    item_cache_mb: int = 2048
    """The most memory for the full model's precomputed item rows; the first pass's take up to
    a quarter as much again."""
    threads: int = 2
    """How many may score at once. On CUDA, so many are warmed up."""


class Engine:
    def __init__(self, version: Version, options: EngineOptions) -> None:
        self.version = version
        self.number = version.number
        self.scope = Scope(version)
        self.scope.require()
        self.model = Model(version, options.provider, options.exact)
        # A refusal must come before the rows are computed.
        first_pass = self.model.proved(FIRST_PASS) if version.manifest.contract.first_pass else None
        self.assembler = self.model.assembler
        self.assembler.hold_vocabularies()
        self.raw_values = RawValues(version, self.assembler)
        self.is_plain = version.manifest.score is None and len(self.scope.heads) == 1
        """Whether it ranks by its one head, unless a request or a policy says otherwise."""
        table = version.tables.get(Side.ITEM)
        items = table.tensors if table else version.encoder.blank(Side.ITEM, 1)
        digest = hashlib.sha256(msgspec.json.encode(version.manifest.checksums)).hexdigest()
        cap = options.item_cache_mb << 20
        self.full = ItemRows(self.model.graphs, items, cap, f"{digest}-{self.model.precision}")
        self.first_pass = (
            ItemRows(first_pass, items, cap // 4, f"{digest}-{FIRST_PASS}") if first_pass else None
        )

    def update_items(self, records: Mapping[str, Mapping[str, Value]]) -> None:
        """Lay live values over the item table; each record replaces that item's last one.

        Requests may run meanwhile, but only one thread at a time may update.
        """
        if (catalog := self.assembler.catalog) and records:
            slots, items = catalog.update(records)
            for rows in filter(None, (self.full, self.first_pass)):
                rows.write(slots, items, catalog.revision)
