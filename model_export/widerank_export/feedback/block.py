"""Logged answers as columns, with a row for each returned item."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, count, repeat
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw

from widerank.errors import InputError
from widerank.features.precedence import Layer, lowest_first
from widerank.features.spec import fold
from widerank.features.values import id_token
from widerank.journal.records import Answer, Source

Keys = np.typing.NDArray[np.uint64]

_NOTHING = Raw(b"{}")

_decode_values = msgspec.json.Decoder(dict[str, Raw]).decode
_encode_lines = msgspec.json.Encoder().encode_lines


@lru_cache(1024)
def source_of(text: bytes) -> Source:
    try:
        return msgspec.json.decode(text, type=Source)
    except ValueError as error:
        raise _altered(error) from None


def _altered(cause: object) -> InputError:
    return InputError(
        f"an impression is not as a server writes it ({cause}); use the original logs"
    )


def _split(lines: bytes) -> pl.Series:
    parts: pl.Series = pl.Series([lines.decode()]).str.split("\n")[0]
    return parts


def json_of(values: Sequence[object]) -> pl.Series:
    return _split(_encode_lines(values)).head(len(values))


def as_text(json: pl.Series) -> pl.Series:
    """JSON values as the cells of a log: a string loses its quotes."""
    text = json.str.strip_chars('"')
    escaped = json.str.contains("\\", literal=True).arg_true()
    strings = [
        cell if cell[0] != '"' else msgspec.json.decode(cell) for cell in json.gather(escaped)
    ]
    return text.scatter(escaped, strings) if strings else text


def join_keys(request_ids: pl.Series, json_ids: pl.Series) -> Keys:
    """`42`, `"42"` and `"42.0"` are one id. The hashes hold for one run only."""
    return (request_ids + "\n" + _id_tokens(as_text(json_ids)).fill_null("")).hash().to_numpy()


def _id_tokens(ids: pl.Series) -> pl.Series:
    """`id_token` of each. It changes no id that is printable ASCII without a point."""
    unusual = ids.str.contains(r"[^!-~]|[.\\]").arg_true()
    tokens = pl.Series(list(map(id_token, ids.gather(unusual))), dtype=pl.String)
    return ids.clone().scatter(unusual, tokens) if len(unusual) else ids


class _Column(NamedTuple):
    """Row i holds `json[places[i]]`, which is empty if the row has no such name."""

    json: pl.Series
    places: pl.Series

    def values(self, as_json: bool) -> pl.Series:
        values = self.json.clone() if as_json else as_text(self.json)
        missing = self.json.is_in(["", "null"] if as_json else ["", "null", '""'])
        return values.scatter(missing.arg_true(), None).gather(self.places)

    def present(self) -> pl.Series:
        return (self.json != "").gather(self.places)


class _Objects:
    """JSON objects, of which each distinct one is decoded once."""

    def __init__(self, objects: Iterable[Raw], rows: pl.Series | None = None) -> None:
        """`rows` gives each row's place in `objects`, unless they are one to one."""
        places: dict[bytes, int] = defaultdict(count().__next__)
        index = pl.Series(np.fromiter(map(places.__getitem__, map(bytes, objects)), np.uint32))
        self._index = index if rows is None else index.gather(rows)
        self._records = list(map(_decode_values, places))
        self._spellings: dict[str, list[str]] = {}
        for name in set().union(*self._records):
            self._spellings.setdefault(fold(name), []).append(name)

    def columns(self, name: str) -> Iterator[_Column]:
        """One for each spelling of the name."""
        for spelling in self._spellings.get(fold(name), ()):
            values = map(dict.get, self._records, repeat(spelling), repeat(b""))
            yield _Column(_split(b"\n".join(values)), self._index)


def _predictions(answer: Answer, head: str | None) -> list[float | None]:
    if head is None:
        return next(iter(answer.predictions.values()), answer.scores)
    return answer.predictions.get(head) or [None] * len(answer.ids)


class AnswerBlock:
    def __init__(self, answers: list[Answer]) -> None:
        self._answers = answers
        sizes = np.array([len(answer.ids) for answer in answers])
        for answer, size in zip(answers, sizes.tolist(), strict=True):
            if not {
                len(answer.scores),
                *map(len, answer.predictions.values()),
                len(answer.items) or size,
                len(answer.candidates) or size,
            } == {size}:
                raise _altered("its lists differ in length")
        owners = np.arange(len(answers), dtype=np.uint32).repeat(sizes)
        self._owners = pl.Series(owners)
        self._sources = [source_of(bytes(answer.source)) for answer in answers]
        self._layers: list[_Objects] = []
        self.sources = list(dict.fromkeys(self._sources))
        self.positions = np.arange(len(owners)) - (sizes.cumsum() - sizes)[owners]
        self.times = np.array([answer.time for answer in answers])[owners]
        self.versions = np.array([source.version for source in self._sources])[owners]
        self.policies = np.array([answer.policy or 0 for answer in answers])[owners]
        """0 where no policy was in force."""
        self.request_ids = self._each_row([answer.request_id for answer in answers])

    def __len__(self) -> int:
        return len(self._owners)

    @cached_property
    def keys(self) -> Keys:
        return join_keys(self.request_ids, self._ids())

    def scores(self) -> pl.Series:
        scores = chain.from_iterable(answer.scores for answer in self._answers)
        return pl.Series(list(scores), dtype=pl.Float64)

    def request_times(self) -> pl.Series:
        """The times that the rows were ranked as of, which a request may set."""
        return self._each_row([answer.as_of or answer.time for answer in self._answers])

    def predictions(self, head: str | None = None) -> pl.Series:
        """A head's, by default the first. Null where the full model did not predict it."""
        lists = (_predictions(answer, head) for answer in self._answers)
        return pl.Series(list(chain.from_iterable(lists)), dtype=pl.Float64)

    def decode(self) -> None:
        """Read the values now, and not when a column is first asked for."""
        answers = self._answers
        try:
            if not self._layers:
                # The log's `user` and `items` each hold a table's record under its live values.
                layers = {
                    Layer.LIVE_USER: _Objects((answer.user for answer in answers), self._owners),
                    Layer.LIVE_ITEM: self._per_item([answer.items for answer in answers]),
                    Layer.CONTEXT: _Objects((answer.context for answer in answers), self._owners),
                    Layer.CANDIDATE: self._per_item([answer.candidates for answer in answers]),
                }
                self._layers = [objects for _, objects in lowest_first(layers) if objects]
        except ValueError as error:
            raise _altered(error) from None

    def column(self, name: str, as_json: bool = False) -> pl.Series:
        """The value that each row was scored with, as JSON or as text; null if it was missing."""
        self.decode()
        try:
            columns = [column for layer in self._layers for column in layer.columns(name)]
        except ValueError as error:
            raise _altered(error) from None
        holders = {source for source in self.sources if fold(source.item_id or "") == fold(name)}
        if holders:
            others = ~self._each_row([source in holders for source in self._sources])
            ids = self._ids().scatter(others.arg_true(), "")
            columns.insert(0, _Column(ids, pl.int_range(len(ids), eager=True)))
        values = columns.pop(0).values(as_json) if columns else self._nulls()
        for column in columns:
            values = column.values(as_json).zip_with(column.present(), values)
        return values

    def _ids(self) -> pl.Series:
        return json_of(list(chain.from_iterable(answer.ids for answer in self._answers)))

    def _nulls(self) -> pl.Series:
        return pl.repeat(None, len(self), dtype=pl.String, eager=True)

    def users(self) -> pl.Series:
        """Null where a request named none."""
        users = self._nulls()
        for name in {source.user_id for source in self.sources if source.user_id}:
            rows = self._each_row([source.user_id == name for source in self._sources])
            users = _id_tokens(self.column(name)).zip_with(rows, users)
        return users

    def _each_row(self, values: Sequence[object]) -> pl.Series:
        return pl.Series(values).gather(self._owners)

    def _per_item(self, lists: list[list[Raw]]) -> _Objects | None:
        pairs = zip(lists, self._answers, strict=True)
        filled = (items or [_NOTHING] * len(answer.ids) for items, answer in pairs)
        return _Objects(chain.from_iterable(filled)) if any(lists) else None
