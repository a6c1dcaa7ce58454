"""Coverage: how many of a file's values a vocabulary or a table knows.

Low coverage gives a note. Values that look respelt, or a category or a table that matches almost
nothing, raise `MismatchError`. New ids alone never do, since most of a news site's are new daily.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from widerank.errors import quoted
from widerank.features.encoder import Encoder
from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Side, fold
from widerank.features.table import Table
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary
from widerank.repository.version import Version
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.dataset.kinds.category import count_texts
from widerank_export.dataset.matching import ALMOST_NOTHING, VocabularyMatch
from widerank_export.formats.cells import Cells, Mask, RawBatch
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.log import Log, Part, sample_times

T = TypeVar("T")

_ROWS_OF_A_BATCH = 5000
_ROWS_OF_THE_FIRST_FILE = 20_000
_FIRST_BATCHES = 2
_BATCH_STEP = 8
_SPREAD_ITEMS = 8
_TABLE_SHARE = 0.9
_END_SHARE = 0.1


def check_coverage(version: Version, batches: Iterable[RawBatch]) -> list[str]:
    """A line for each column of which the version knows little. Raises `MismatchError`."""
    coverage = Coverage.of(version)
    for batch in batches:
        coverage.add(batch)
    return coverage.check()


class Coverage:
    """`check_coverage` for a caller that reads the batches itself. It samples them, to be quick."""

    def __init__(self, encoder: Encoder, tables: Mapping[Side, Table], source: str) -> None:
        """`source` names the encoder in messages. An id is known if its table has it."""
        self._source = source
        self._spec = encoder.spec
        self._features = {name: encoder.fields[name].feature for name in encoder.vocabularies}
        self._vocabularies = dict(encoder.vocabularies) | {
            str(encoder.spec.id_column(side)): table.ids for side, table in tables.items()
        }
        self._matches: dict[tuple[Path, str], VocabularyMatch] = {}
        self._batches: Counter[Path] = Counter()

    @classmethod
    def of(cls, version: Version) -> "Coverage":
        return cls(version.encoder, version.tables, f"version {version.number}")

    def add(self, batch: RawBatch) -> None:
        """Count a batch that has a row per item."""
        for place, name in enumerate(name for name in self._features if name in batch):
            cells = batch[name]
            if place == 0:
                number = self._batches[cells.origin.path]
                self._batches[cells.origin.path] += 1
                if number >= _FIRST_BATCHES and number % _BATCH_STEP:
                    return
            self._add(name, cells)

    def add_table(self, file: TableFile, side: Side) -> None:
        """Count a file of users or items."""
        columns = file.columns | {fold(self._spec.id_column(side) or ""): file.ids}
        for name in self._features:
            if cells := columns.get(fold(name)):
                self._add(name, cells)

    def check(self) -> list[str]:
        for match in self._matches.values():
            match.check_spelling()
            match.check_values()
        return [note for match in self._matches.values() if (note := match.note())]

    def _add(self, name: str, cells: Cells) -> None:
        is_id = name in (self._spec.user_id, self._spec.item_id)
        blank = VocabularyMatch(_place(cells), self._source, self._vocabularies[name], is_id)
        match = self._matches.setdefault((cells.origin.path, name), blank)
        match.add(_counts(cells, self._features[name], is_id))


def check_files(log: Log, features: Iterable[Feature]) -> None:
    """Raise if a later training file spells its values unlike the first one."""
    first_file, *later_files = _files(log)
    first, *compared = (batch.take(rows) for batch, rows in [first_file, *_spread(later_files)])
    for feature in features if compared else ():
        if feature.name not in first or not CODECS[feature.kind].has_vocabulary:
            continue
        is_id, cells = feature.name in log.roles.ids.values(), first[feature.name]
        vocabulary = Vocabulary.of(_counts(cells, feature, is_id, _ROWS_OF_THE_FIRST_FILE))
        vocabulary.hold()
        for other in (batch[feature.name] for batch in compared if feature.name in batch):
            place = f"{_file(other)}, column {quoted(other.origin.column)}"
            match = VocabularyMatch(place, str(_file(cells)), vocabulary, is_id)
            match.add(_counts(other, feature, is_id))
            match.check_spelling()
            # The files of a folder may be partitioned by this column, or by one that decides it.
            if other.origin.path != cells.origin.path:
                match.check_values()


def check_ids_over_time(log: Log) -> None:
    """Raise if the latest rows spell ids unlike the earliest, as after a change to the logging."""
    parts = [part for part in log.parts if part.time_file]
    if not parts:
        return
    early, late = np.quantile(sample_times(parts), [_END_SHARE, 1 - _END_SHARE])
    earliest = [(part, rows) for part in parts if (rows := np.asarray(part.times()) < early).any()]
    latest = [(part, rows) for part in parts if (rows := np.asarray(part.times()) > late).any()]
    for name in log.roles.ids.values():
        vocabulary = Vocabulary.of(_count_ids(earliest, name))
        vocabulary.hold()
        place = f"the latest rows of {log.sources[0].path}, column {quoted(name)}"
        match = VocabularyMatch(place, "the start of the log", vocabulary, is_id=True)
        match.add(_count_ids(latest, name))
        match.check_spelling()


def check_table(log: Log, side: Side, file: TableFile) -> list[str]:
    """A line if `--users` or `--items` lacks many of the log's ids. Raises if it lacks all."""
    name = log.roles.ids[side]
    listed = Vocabulary.of(dict.fromkeys(filter(None, map(id_token, file.ids.texts))))
    listed.hold()
    place = f"{log.sources[0].path}, column {quoted(name)}"
    match = VocabularyMatch(place, str(file.path), listed, is_id=True)
    for part in _spread(log.parts):
        match.add(count_texts(_thinned(part.batch[name], _ROWS_OF_A_BATCH), id_token))
    match.check_spelling()
    if match.share <= ALMOST_NOTHING:
        raise match.error(match.examples())
    return list(filter(None, [match.note(_TABLE_SHARE)]))


def _files(log: Log) -> list[tuple[RawBatch, Mask]]:
    """For training files, the first batch that has rows of it, and which rows those are."""
    files: dict[Path, tuple[RawBatch, Mask]] = {}
    for part in log.training_parts:
        cells = part.batch[log.roles.label]
        starts, paths = zip(*cells.origin.shards or [(0, cells.origin.path)], strict=True)
        places = np.searchsorted(starts, cells.row_numbers()) - 1
        # A batch may join thousands of small files, and a mask takes a byte for each of its rows.
        for place in [places[0], *_spread(np.unique(places).tolist())[::-1]]:
            files.setdefault(paths[place], (part.batch, places == place))
    return list(files.values())


def _count_ids(parts: Sequence[tuple[Part, Mask]], name: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for part, rows in _spread(parts):
        counts += count_texts(_thinned(part.batch.take(rows)[name], _ROWS_OF_A_BATCH), id_token)
    return counts


def _counts(
    cells: Cells, feature: Feature, is_id: bool, most_rows: int = _ROWS_OF_A_BATCH
) -> Counter[str]:
    cells = _thinned(cells, most_rows)
    if is_id:
        return count_texts(cells, id_token)
    return COLUMNS[feature.kind].count_tokens(cells, feature)


def _thinned(cells: Cells, most_rows: int) -> Cells:
    rows = len(cells.index)
    if rows <= most_rows:
        return cells
    return cells.take(np.sort(np.random.default_rng(0).choice(rows, most_rows, replace=False)))


def _spread(items: Sequence[T]) -> list[T]:
    """A few of the items, evenly spread, with the last among them."""
    return list(items[:: -(len(items) // _SPREAD_ITEMS + 1)])


def _place(cells: Cells) -> str:
    return f"{cells.origin.path}, column {quoted(cells.origin.column)}"


def _file(cells: Cells) -> Path:
    return cells.origin.locate(int(cells.rows[-1]))[0]
