"""A large body of /v1/rank, parsed in steps. It means what a small one does."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Raw

from widerank.errors import RequestError, quoted
from widerank.ranking.query import MAX_CELLS, Query
from widerank.serving.parsing import Steps
from widerank.serving.service import Service
from widerank.transports.errors import ApiError
from widerank.transports.http.parser import Parser
from widerank.transports.http.pieces import MAX_PART, OVER_MAX_PART, ElementError, array_pieces
from widerank.transports.http.v1.rank_body import OUTLINE, RankParser, RankRequest
from widerank.transports.strings import StringPool

_T = TypeVar("_T")

_MOST_COLUMNS = 10_000
_TOO_MANY_NAMES = f"candidates: there are over {_MOST_COLUMNS:,} feature names; send fewer"

_Unparsed: Any = msgspec.defstruct(
    "_Unparsed",
    [
        (field.encode_name, Raw) if field.required else (field.encode_name, Raw, Raw(b"null"))
        for field in msgspec.structs.fields(RankRequest)
    ],
    forbid_unknown_fields=True,
)

_split = Parser(_Unparsed, OUTLINE)
_parse = RankParser()


def query_steps(body: bytes, service: Service) -> Steps[tuple[Query, float | None]]:
    """The query, and its budget in milliseconds."""
    fields = msgspec.structs.asdict((yield from _split.steps(body)))
    yield
    candidates = memoryview(fields.pop("candidates"))
    envelope = _without_candidates(fields)
    context = envelope.context or {}
    yield
    item_id = service.model(envelope.model).rollout.live.version.encoder.spec.item_id
    if candidates[0] == ord("["):
        ids, columns = yield from _from_rows(candidates, service, item_id)
        query = Query(ids, context, columns, envelope.top_k)
    else:
        if candidates[0] != ord("{"):
            _parse(b'{"candidates":%b}' % bytes(candidates))  # Raises, naming what was expected.
        columns = yield from _from_columns(candidates, service)
        query = Query.of(context, columns, envelope.top_k, item_id)
    query.options = envelope.options()
    return query, envelope.budget_ms


def _without_candidates(fields: dict[str, Raw]) -> RankRequest:
    if sum(map(len, fields.values())) > MAX_PART:
        largest = max(fields, key=lambda name: len(fields[name]))
        raise RequestError(f"{largest}: all but the candidates is {OVER_MAX_PART}; send less")
    return _parse(msgspec.json.encode({**fields, "candidates": []}))


def _from_rows(
    array: memoryview, service: Service, item_id: str | None
) -> Steps[tuple[list[Any], dict[str, list[Any]]]]:
    def parse(elements: bytes) -> Query:
        return Query.of({}, _parse(b'{"candidates":[%b]}' % elements).candidates, None, item_id)

    ids: list[Any] = []
    columns: dict[str, list[Any]] = {}
    strings = StringPool()
    for part in _parts(array, parse, ids.__len__, "candidates"):
        size = len(ids) + len(part.ids)
        service.check_size(size, or_more=True)
        names = dict.fromkeys([*columns, *part.columns])
        if len(names) > _MOST_COLUMNS:
            raise RequestError(_TOO_MANY_NAMES)
        if size * (len(names) + 1) > MAX_CELLS:
            raise RequestError(
                f"{size:,} or more candidates with {len(names) + 1:,} feature names among them "
                f"are over the limit of {MAX_CELLS:,} values; send fewer"
            )
        for name in names:
            if name not in columns:
                columns[name] = [UNSET] * len(ids)
            columns[name] += strings.shared(part.columns.get(name) or [UNSET] * len(part.ids))
        ids += part.ids
        yield
    return ids, columns


def _from_columns(members: memoryview, service: Service) -> Steps[dict[str, list[Any]]]:
    columns: dict[str, list[Any]] = {}
    strings = StringPool()
    for name, raw in _raw_columns(members).items():
        yield
        array = memoryview(raw)
        if array[0] != ord("["):
            _parse(b'{"candidates":{%b:%b}}' % (msgspec.json.encode(name), bytes(array)))  # Raises.
        column = columns[name] = []
        path = f"candidates[{quoted(name)}]"
        for values in _parts(array, partial(_column_values, name), column.__len__, path):
            column += strings.shared(values)
            service.check_size(len(column), or_more=True)
            yield
    return columns


class _ColumnName(str):
    """msgspec calls a hook for each key of a type that it does not know, which can count them."""

    __slots__ = ()


def _raw_columns(members: memoryview) -> dict[str, Raw]:
    numbers = count(1)

    def counted(_: type, name: str) -> _ColumnName:
        if next(numbers) > _MOST_COLUMNS:
            raise ValueError
        return _ColumnName(name)

    try:
        columns = msgspec.json.decode(members, type=dict[_ColumnName, Raw], dec_hook=counted)
    except msgspec.ValidationError:
        raise RequestError(_TOO_MANY_NAMES) from None
    except ValueError:
        raise ApiError(400, "invalid_json", "a column's name is not valid UTF-8") from None
    return {str(name): raw for name, raw in columns.items()}


def _column_values(name: str, elements: bytes) -> Sequence[Any]:
    body = b'{"candidates":{%b:[%b]}}' % (msgspec.json.encode(name), elements)
    columns: Any = _parse(body).candidates
    return list(columns[name])


def _parts(
    array: memoryview, parse: Callable[[bytes], _T], count_so_far: Callable[[], int], path: str
) -> Iterator[_T]:
    try:
        for piece in array_pieces(array):
            yield parse(bytes(piece))
    except ElementError as error:
        raise RequestError(f"{path}[{count_so_far()}]: {error}; send less in it") from None
    except RequestError:
        # With stand-ins for the elements before it, the error gives the place in the whole.
        parse(b"0," * count_so_far() + piece)
        raise
