"""A large body of /v1/rank, parsed in steps. The query and the errors are as for a small one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Raw

from widerank.errors import RequestError
from widerank.ranking.query import MAX_CELLS, Query
from widerank.serving.parsing import Steps
from widerank.serving.service import Service
from widerank.transports.http.bodies import Parser
from widerank.transports.http.pieces import StringPool, array_pieces
from widerank.transports.http.v1.rank_body import OUTLINE, RankParser, RankRequest

_T = TypeVar("_T")


class _Envelope(RankRequest):
    candidates: Raw  # type: ignore[assignment]


_parse_envelope = Parser(_Envelope, OUTLINE)
_parse = RankParser()


def query_steps(body: bytes, service: Service) -> Steps[tuple[Query, float | None]]:
    """The query, and its budget in milliseconds."""
    envelope = yield from _parse_envelope.steps(body)
    yield
    candidates, context = memoryview(envelope.candidates), envelope.context or {}
    item_id = service.rollout.live.version.encoder.spec.item_id
    if candidates[0] == ord("["):
        ids, columns = yield from _from_rows(candidates, service, item_id)
        query = Query(ids, context, columns, envelope.top_k)
    else:
        if candidates[0] != ord("{"):
            _parse(body)  # Raises, naming what was expected.
        columns = yield from _from_columns(candidates, service)
        query = Query.of(context, columns, envelope.top_k, item_id)
    query.options = envelope.options()
    return query, envelope.budget_ms


def _from_rows(
    array: memoryview, service: Service, item_id: str | None
) -> Steps[tuple[list[Any], dict[str, list[Any]]]]:
    def parse(elements: bytes) -> Query:
        return Query.of({}, _parse(b'{"candidates":[%b]}' % elements).candidates, None, item_id)

    ids: list[Any] = []
    columns: dict[str, list[Any]] = {}
    strings = StringPool()
    for part in _parts(array, parse, ids.__len__):
        size = len(ids) + len(part.ids)
        service.check_size(size, or_more=True)
        names = dict.fromkeys([*columns, *part.columns])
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
    for name, raw in msgspec.json.decode(members, type=dict[str, Raw]).items():
        yield
        array = memoryview(raw)
        if array[0] != ord("["):
            _parse(b'{"candidates":{%b:%b}}' % (msgspec.json.encode(name), bytes(array)))  # Raises.
        column = columns[name] = []
        for values in _parts(array, partial(_column_values, name), column.__len__):
            column += strings.shared(values)
            service.check_size(len(column), or_more=True)
            yield
    return columns


def _column_values(name: str, elements: bytes) -> Sequence[Any]:
    body = b'{"candidates":{%b:[%b]}}' % (msgspec.json.encode(name), elements)
    columns: Any = _parse(body).candidates
    return list(columns[name])


def _parts(
    array: memoryview, parse: Callable[[bytes], _T], count_so_far: Callable[[], int]
) -> Iterator[_T]:
    for piece in array_pieces(array):
        try:
            yield parse(bytes(piece))
        except RequestError:
            # With stand-ins for the elements before it, the error gives the place in the whole.
            parse(b"0," * count_so_far() + piece)
            raise
