"""The sample and its tables, before anything is encoded."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from widerank.errors import InputError, quoted
from widerank.features.spec import Feature, Kind, Side, fold
from widerank_export.dataset.splitting import split_log
from widerank_export.formats.cells import Cells
from widerank_export.formats.lists import split_cells
from widerank_export.importing.unlabelled import read_unlabelled
from widerank_export.schema.config import DataConfig
from widerank_export.schema.kinds import guess_kind
from widerank_export.schema.read_log import read_log, read_tables
from widerank_export.schema.sample import Sample
from widerank_export.schema.sides import infer_side

_LONGEST_LIST = 4096
_FEWEST_ROWS = 10


class SampleFiles:
    def __init__(
        self, paths: Sequence[Path], config: DataConfig, inputs: Sequence[str], scratch: Path
    ) -> None:
        """`inputs` are the columns that the model reads, which so take no other role."""
        config = msgspec.structs.replace(config, only=tuple(inputs), valid_share=0.5)
        if config.label:
            self.log = split_log(read_log(paths, config, scratch, None), config)
        else:
            self.log = read_unlabelled(paths, config, scratch)
        if self.log.rows < _FEWEST_ROWS:
            raise InputError(
                f"{paths[0]} has {self.log.rows} rows, too few to check a model on; give at least "
                f"{_FEWEST_ROWS}, and better some thousands"
            )
        self.heads = self.log.roles.heads if config.label else ()
        self.tables = read_tables(self.log, config)
        self.columns = self.log.columns()
        """The spelling of each column of the log and the tables, by folded name."""
        for file in self.tables.values():
            for key, cells in file.columns.items():
                self.columns.setdefault(key, cells.origin.column)
        self._sample = Sample(self.log)

    def whole(self, name: str) -> Iterator[Cells]:
        for file in self.tables.values():
            if fold(name) in file.columns:
                yield file.columns[fold(name)]
        yield from self._sample.whole(name)

    def list_length(self, name: str) -> int | None:
        """The length of a column's longest list, or None if it holds no lists."""
        if (separator := self._separator(name)) is None:
            return None
        lengths = (
            split_cells(cells, separator).list.len().to_numpy() for cells in self.whole(name)
        )
        return min(_LONGEST_LIST, max(int(part.max(initial=1)) for part in lengths))

    def has_fractions(self, name: str) -> bool:
        """Whether a column holds numbers, or lists of them, that are written with a point."""
        texts = next(self.whole(name)).texts
        return bool(texts.str.contains(r"^[^A-Za-z]*\d\.\d[^A-Za-z]*$").any())

    def feature(self, name: str, kind: Kind) -> Feature:
        """On the side that training would infer."""
        separator = self._separator(name) if kind in (Kind.PADDED_LIST, Kind.RAW_VECTOR) else None
        return Feature(name, kind, self._side(name), separator=separator or "|")

    def _separator(self, name: str) -> str | None:
        if name in self.log.roles.ids.values():
            return None
        cells = next(self.whole(name))
        rows = len(cells.index)
        guess = guess_kind(cells, None, owners=rows, per="row", total=rows)
        return guess.separator if guess.kind is Kind.MULTI else None

    def _side(self, name: str) -> Side:
        holders = [side for side, column in self.log.roles.ids.items() if column == name]
        holders = holders or [s for s, file in self.tables.items() if fold(name) in file.columns]
        if len(holders) > 1:
            raise InputError(f"--users and --items both have a column {quoted(name)}; keep one")
        if name == "id" and self.log.roles.ids.get(Side.ITEM) != name:
            raise InputError(
                "a feature cannot be named 'id', which is a candidate's own id in a request; pass "
                "--item-id id, or rename the column and list it in --inputs"
            )
        if holders:
            return holders[0]
        return infer_side(self._sample.column(name)[1], self._sample.repeats)
