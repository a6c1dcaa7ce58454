"""The body of /v1/rank."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta
from msgspec.structs import astuple

from widerank.errors import RequestError
from widerank.features.values import EXACT_FLOATS
from widerank.ranking.query import Options, without_float
from widerank.repository.policy import NameList, Rules
from widerank.serving.settings import MAX_BUDGET_MS
from widerank.transports.http.parser import JsonId, JsonValue, Parser, check_value_count

_NEEDS_ID = Meta(extra_json_schema={"required": ["id"]})
OUTLINE = (
    "a body has candidates (ids, or objects with an id), and may have context (the user's id and "
    "other shared features), model, top_k, budget_ms, score, rules and return"
)
_LEAST_SPECIALISED_BYTES = 4096  # A smaller body gains nothing from a decoder made for its names.
_MOST_SPECIALISED_NAMES = 256


class RankRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    candidates: Annotated[
        list[JsonId | Annotated[dict[str, JsonValue], _NEEDS_ID]]
        | Annotated[dict[str, list[JsonValue]], _NEEDS_ID],
        Meta(description="Ids, or objects with an `id` and features; or the same as columns."),
    ]
    context: Annotated[
        dict[str, JsonValue] | None,
        Meta(description="What all candidates share, by the log's column names."),
    ] = None
    top_k: Annotated[int, Meta(ge=1, description="How many items to return.")] | None = None
    budget_ms: Annotated[float, Meta(gt=0, le=MAX_BUDGET_MS)] | None = None
    score: Annotated[str, Meta(description="A formula over heads and numbers.")] | None = None
    rules: Rules | None = None
    returned: Annotated[
        NameList | None, Meta(description="Names whose raw values to give back with each item.")
    ] = msgspec.field(default=None, name="return")
    model: Annotated[str | None, Meta(description="Its name; by default the first.")] = None

    def options(self) -> Options | None:
        if self.score is None and self.rules is None and not self.returned:
            return None
        return Options(self.score, self.rules, self.returned or ())


class _Addressed(msgspec.Struct, gc=False):
    model: str | None = None


_decode_addressed = msgspec.json.Decoder(_Addressed).decode


def model_name(body: bytes) -> str | None:
    """Far quicker than parsing the body. None for a bad one, so that parsing says what is wrong."""
    with suppress(ValueError, RecursionError):
        return _decode_addressed(body).model
    return None


_WholeFloat = Annotated[float, Meta(multiple_of=1, gt=-EXACT_FLOATS, lt=EXACT_FLOATS)]


class _FloatIds(RankRequest):
    candidates: list[JsonId | _WholeFloat]  # type: ignore[assignment]


_parse_float_ids = Parser(_FloatIds, OUTLINE)


class RankParser:
    """Parses a body of /v1/rank.

    Callers send the same features with every candidate, request after request. A decoder made for
    those names is three times faster than a general one, so the last names seen are tried first.
    """

    def __init__(self) -> None:
        self._parse = Parser(RankRequest, OUTLINE)
        self._names: tuple[str, ...] = ()

    def __call__(self, body: bytes) -> RankRequest:
        try:
            return self._parse_plain(body)
        except RequestError as error:
            if "float" not in str(error):
                raise
            # Only a body with ids such as 101.0 pays for converting them.
            try:
                parsed: Any = _parse_float_ids(body)
            except RequestError:
                raise error from None
        parsed.candidates = list(map(without_float, parsed.candidates))
        return cast(RankRequest, parsed)

    def _parse_plain(self, body: bytes) -> RankRequest:
        if len(body) < _LEAST_SPECIALISED_BYTES:
            return self._parse(body)
        if self._names and (parsed := self._parse_with_last_names(body)):
            return parsed
        parsed = self._parse(body)
        match parsed.candidates:
            case [dict() as first, *_] if "id" in first and len(first) <= _MOST_SPECIALISED_NAMES:
                self._names = tuple(first)
        return parsed

    def _parse_with_last_names(self, body: bytes) -> RankRequest | None:
        """With its candidates as columns. None for any other body, good or bad."""
        check_value_count(body)
        with suppress(ValueError, RecursionError):
            parsed: RankRequest = _decoder(self._names).decode(body)
            rows: Any = parsed.candidates
            columns: Any = zip(*map(astuple, rows), strict=True)
            parsed.candidates = dict(zip(self._names, columns, strict=True))
            return parsed
        return None


@lru_cache(16)
def _decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    renames = {f"field_{place}": name for place, name in enumerate(names)}
    fields: Any = [(field, JsonValue) for field in renames]
    candidate: Any = msgspec.defstruct(
        "Candidate", fields, rename=renames, forbid_unknown_fields=True, gc=False
    )
    fields = [("candidates", list[candidate])]
    return msgspec.json.Decoder(msgspec.defstruct("Shaped", fields, bases=(RankRequest,)))
