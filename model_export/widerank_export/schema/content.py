"""Which columns are text, vectors, dates or sequences.

`judge` sees one column's values. These tests may also need its side, the log's times and its ids.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.kinds.date import UNITS
from widerank.features.kinds.text import UNSPACED
from widerank.features.spec import Feature, Kind, Side, fold
from widerank.features.values import MISSING_NUMBERS, id_token, list_parts, tokens
from widerank_export.formats.cells import Cells, Doubles, Integers, Mask, share_matching
from widerank_export.formats.dates import read_dates, try_dates
from widerank_export.formats.durations import DAY
from widerank_export.formats.table_file import TableFile
from widerank_export.formats.times import Clock, are_dates, are_instants
from widerank_export.schema.config import FeatureConfig
from widerank_export.schema.groups import places_in_table
from widerank_export.schema.kinds import FRACTION, FREE_TEXT, PROSE, Verdict
from widerank_export.schema.names import names_time, words_of
from widerank_export.schema.sample import Sample

BASIC_KINDS = (Kind.CATEGORY, Kind.NUMBER, Kind.MULTI)

_QUERIES = {"query", "q", "search", "searchterm", "prompt", "question"}
_TITLES = {"title", "subtitle", "headline", "description", "abstract", "caption", "synopsis"}
_PERSONAL = {"name", "fullname", "address", "street", "email"}
_HISTORIES = {"history", "hist", "recent", "recently", "last", "latest", "seq", "sequence"}
_SETS = {"installed", "owned", "cart", "basket", "favorites", "favourites", "following", "set"}
_PLANNED = re.compile(r"expir|deadline|due|end|until|start|begin|releas|publi|launch|schedul|valid")
_AFTERWARDS = "may have been written after the impression, as a review is"

_ENOUGH = 20
_JUDGED = 500
_LONGEST_VECTOR = 4096


@dataclass(frozen=True)
class Judged:
    """A column, and what `judge` made of it."""

    name: str
    side: Side
    verdict: Verdict
    given: FeatureConfig | None
    """None if the user did not ask for the column."""
    sample: Sample
    file: TableFile | None
    """The table that has the column, unless the log does."""

    @cached_property
    def cells(self) -> Cells:
        return self.file.columns[fold(self.name)] if self.file else self._logged[0]

    @cached_property
    def _logged(self) -> tuple[Cells, Integers]:
        return self.sample.column(self.name)

    @cached_property
    def texts(self) -> pl.Series:
        """A few of the distinct values."""
        texts = self.cells.texts.str.strip_chars()
        texts = texts.filter(~texts.str.to_lowercase().is_in([*MISSING_NUMBERS, "[]"])).sort()
        return texts.gather_every(len(texts) // _JUDGED + 1)

    @property
    def words(self) -> set[str]:
        return set(words_of(self.name))

    def feature(self, kind: Kind, **settings: object) -> Feature:
        separator = (self.given and self.given.separator) or self.verdict.separator
        plain = Feature(self.name, kind, self.side, separator=separator)
        return msgspec.structs.replace(plain, **settings)

    def places(self) -> Integers:
        """For each sampled row of the log, its place in `cells.texts`, or -1."""
        if self.file is None:
            places = np.full(len(self._logged[1]), -1)
            places[self._logged[1] >= 0] = self.cells.index
            return places
        return places_in_table(self.sample.keys[self.side], self.file, self.name)

    def per_row(self, values: Doubles) -> Doubles:
        """From a value for each of `cells.texts`."""
        return np.append(values, np.nan)[self.places()]


def content_feature(column: Judged, items: TableFile | None) -> Feature | str | None:
    """The feature, or why the column is none; or None if it is of a basic kind."""
    kind = column.given.kind if column.given else None
    if kind in BASIC_KINDS or (kind is None and column.texts.is_empty()):
        return None
    if kind is Kind.TEXT:
        return column.feature(kind)
    if kind is Kind.VECTOR:
        return _required(column, _vector(column, asked=True), "lists of numbers of one length")
    if kind is Kind.DATE:
        found = _age(column) or _date(column, asked=True)
        return _required(column, found, "dates, and the log needs a time for every row")
    if kind is Kind.SEQUENCE:
        return _required(column, _sequence(column), "the ids that --item-id names")
    if column.verdict.kind is Kind.MULTI and _is_history(column, items):
        return _sequence(column)
    found = _vector(column, asked=False) or _age(column) or _date(column, asked=False)
    found = found or (column.feature(Kind.TEXT) if _is_text(column) else None)
    if isinstance(found, Feature) and not column.given and not _is_known_before(column, found):
        return f"{'free text' if found.kind is Kind.TEXT else 'a vector'} that {_AFTERWARDS}"
    return found


def _required(column: Judged, found: Feature | str | None, needed: str) -> Feature:
    if not isinstance(found, Feature):
        raise InputError(
            f"{column.cells.origin.path}: column {quoted(column.name)} does not fit its kind in "
            f"the config; it must hold {needed}" + f" (it has {found})" * bool(found)
        )
    return found


def _is_text(column: Judged) -> bool:
    if column.side is Side.USER and column.words & _PERSONAL:
        return False
    if column.verdict.objection == FREE_TEXT:
        return True
    texts = column.texts
    if len(texts) < _ENOUGH or column.verdict.kind is Kind.NUMBER or "id" in column.words:
        return False
    share = partial(share_matching, texts)
    is_unique = len(column.cells.texts) >= column.verdict.owners / 2
    if share(r"^[\[{]") > 0.5:
        return False
    if column.side is Side.IMPRESSION and Side.USER in column.sample.ids:
        # A request's text is repeated in each of its rows, but a category also in other users'.
        pairs = np.stack([column.places(), column.sample.ids[Side.USER]])
        is_unique = len(column.cells.texts) >= np.unique(pairs, axis=1).shape[1] / 2
        if is_unique and column.verdict.kind is Kind.CATEGORY and share(PROSE) > 0.5:
            return True
    if column.words & _QUERIES or (column.words & _TITLES and is_unique):
        return share(rf"\p{{L}}\S*\s|[{UNSPACED}]|^\p{{L}}+$") > 0.5
    return is_unique and column.verdict.kind is Kind.CATEGORY and share(f"[{UNSPACED}]{{6}}") > 0.5


def _is_known_before(column: Judged, feature: Feature) -> bool:
    """What differs among the items of one request is either the item's, or an outcome."""
    if feature.side is not Side.IMPRESSION or feature.kind is Kind.DATE or column.words & _QUERIES:
        return True
    filled = np.where(column.cells.texts == "", np.nan, np.arange(len(column.cells.texts)))
    return bool(column.sample.is_shared(column.per_row(filled)))


def _vector(column: Judged, *, asked: bool) -> Feature | str | None:
    verdict, texts = column.verdict, column.texts.head(100).to_list()
    if verdict.kind is Kind.NUMBER and not asked:
        return None
    for separator in dict.fromkeys([column.feature(Kind.VECTOR).separator, *"|;, "]):
        lists = [list_parts(text, separator) for text in texts]
        parts = [str(part).strip() for parts in lists for part in parts[:50]]
        numbers = pl.Series(parts, dtype=pl.String).cast(pl.Float64, strict=False)
        if len(parts) <= len(lists) or numbers.null_count() > len(parts) / 20:
            continue
        lengths, counts = np.unique(list(map(len, lists)), return_counts=True)
        width = int(lengths[counts == counts.max()].max())
        fractions = sum(bool(FRACTION.fullmatch(part)) for part in parts)
        nonzero = (numbers != 0).sum()
        if not asked and (fractions <= nonzero / 2 or counts.max() < 0.9 * len(lists)):
            return None
        if width > _LONGEST_VECTOR:
            return f"vectors of over {_LONGEST_VECTOR:,} numbers"
        return column.feature(Kind.VECTOR, width=width, separator=separator)
    return None


def _real_times(sample: Sample) -> Doubles | None:
    """None unless the log's times are dates, and not a count from its start."""
    return sample.times if sample.times is not None and np.median(sample.times) > 1e8 else None


def _date(column: Judged, *, asked: bool) -> Feature | str | None:
    times, cells = _real_times(column.sample), column.cells
    if times is None:
        return None
    # An impression log has a table's date under `age_days`, beside the ages that requests sent.
    spelt = column.texts.filter(column.texts.str.contains(r"^\d{4}-\d\d-\d\dT"))
    units = [unit for unit in UNITS if f"{unit}s" in column.words]
    if units and len(spelt):
        return column.feature(Kind.DATE, width=2, unit=units[0])
    if column.side is Side.IMPRESSION and not asked:
        return None
    if not (asked or are_dates(column.texts)):
        is_number = column.verdict.kind is Kind.NUMBER and names_time(column.name)
        if not (is_number and _are_unix_dates(cells.try_numbers()[0], column.words)):
            return None
    try:
        feature = column.feature(Kind.DATE, width=2, month_first=Clock([cells], None).month_first)
    except InputError:
        return "dates that may have the day or the month first; write them like 2025-01-31"
    if asked:
        read_dates(cells, feature)
        return feature
    seconds, _, bad = try_dates(cells, feature)
    if bad.any():
        return f"dates, and other values such as {quoted(cells.texts[int(bad.argmax())])}"
    ages = times - column.per_row(seconds)
    later = np.count_nonzero(ages < -DAY) / max(np.isfinite(ages).sum(), 1)
    if later > 0.02 and not (column.given or any(map(_PLANNED.match, column.words))):
        return f"a date that is later than {later:.0%} of its rows, so was not yet known to them"
    return feature


def _are_unix_dates(numbers: Doubles, words: set[str]) -> bool:
    """A total such as `watch_time` in milliseconds is a large number too, but is spread wider."""
    given = numbers[numbers > 0]
    if not are_instants(given):
        return False
    low, high = np.quantile(given, [0.05, 0.95])
    return bool(high < 2 * low and (low > 3e8 or "date" in words))


def _age(column: Judged) -> Feature | None:
    """A number of a user or an item that rises with the log's time, such as `age_days`."""
    times = _real_times(column.sample)
    if times is None or column.file or column.verdict.kind is not Kind.NUMBER:
        return None
    values = column.per_row(column.cells.try_numbers()[0])
    sides = [side for side in (Side.ITEM, Side.USER) if side in column.sample.repeats]
    for side in sides:
        pairs = column.sample.repeats[side].random_pairs
        pairs = pairs[:, np.isfinite(values[pairs]).all(0)]
        risen, passed = np.diff(values[pairs], axis=0)[0], np.diff(times[pairs], axis=0)[0]
        for unit, seconds in UNITS.items():
            telling = np.abs(passed) > 2 * seconds
            follows = np.abs(risen - passed / seconds)[telling] <= 1
            if len(follows) < _ENOUGH or follows.mean() < 0.95:
                continue
            # A count of days since the log began rises too, but from the same date for every id.
            is_clock = np.nanstd(times / seconds - values) < 1
            if not is_clock and (column.given is None or column.given.side in (None, side)):
                return replace(column, side=side).feature(Kind.DATE, width=2, unit=unit)
    return None


def _sequence(column: Judged) -> Feature | None:
    item_id = column.sample.log.roles.ids.get(Side.ITEM)
    named = column.given.of if column.given else None
    if item_id is None or fold(named or item_id) != fold(item_id):
        return None
    return column.feature(Kind.SEQUENCE, of=item_id)


def _is_history(column: Judged, items: TableFile | None) -> bool:
    """Whether it lists item ids, in an order that means something."""
    item_id = column.sample.log.roles.ids.get(Side.ITEM)
    if not item_id or column.side is Side.ITEM or column.verdict.objection or column.words & _SETS:
        return False
    separator = column.feature(Kind.SEQUENCE).separator
    lists = [tokens(text, separator) for text in column.texts]
    long = [parts for parts in lists if len(parts) > 2]
    if not long or np.mean([_is_sorted(parts) for parts in long]) > 0.9:
        return False
    ids = items.ids if items else column.sample.column(item_id)[0]
    known, listed = set(map(id_token, ids.texts)), [part for parts in lists for part in parts]
    # Codes of genres or tags may be small numbers, as the first items' ids are, but they are few.
    if np.mean([part in known for part in listed]) < 0.8 or len(set(listed)) < min(
        len(known) / 10, len(listed) / 4
    ):
        return False
    forwards, backwards = _slides(column, separator)
    repeats = np.mean([len(set(parts)) < len(parts) for parts in long]) > 0.05
    return not backwards and bool(forwards or repeats or column.words & _HISTORIES)


def _is_sorted(parts: Sequence[str]) -> bool:
    return list(parts) in (sorted(parts), sorted(parts, key=lambda part: (len(part), part)))


def _slides(column: Judged, separator: str) -> tuple[bool, bool]:
    """Whether a user's next list mostly drops the first ids and adds last ones; and the reverse."""
    if column.file or Side.USER not in column.sample.repeats:
        return False, False
    places = column.places()[column.sample.repeats[Side.USER].neighbours]
    changed: Mask = (places >= 0).all(0) & (places[0] != places[1])
    pairs = [
        [tokens(column.cells.texts[place], separator) for place in pair]
        for pair in places[:, changed].T[:_JUDGED].tolist()
    ]

    def slides(before: list[str], after: list[str]) -> bool:
        return any(before[at:] == after[: len(before) - at] for at in range(1, len(before) - 1))

    forwards = sum(slides(before, after) for before, after in pairs)
    backwards = sum(slides(before[::-1], after[::-1]) for before, after in pairs)
    least = max(_ENOUGH, len(pairs) / 4)
    return forwards >= least, backwards >= least and backwards > forwards
