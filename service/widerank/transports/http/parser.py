"""From a JSON body to a typed value, or to an error that names the field at fault."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta

from widerank.errors import RequestError, quoted
from widerank.ranking.query import MAX_ID
from widerank.repository.policy import RULE_OUTLINE
from widerank.serving.parsing import Steps
from widerank.transports.errors import ApiError
from widerank.transports.limits import MAX_LIST, MAX_TEXT, MAX_VALUES

MAX_OBJECTS = 200_000
"""In one body, counted as braces. Its values are counted as commas and brackets."""

Text = Annotated[str, Meta(max_length=MAX_TEXT)]
JsonId = Annotated[str, Meta(max_length=MAX_ID)] | int
_Scalar = Text | int | float | bool | None
JsonValue = _Scalar | Annotated[list[_Scalar], Meta(max_length=MAX_LIST)]

_COUNTED_AT_ONCE = 1 << 20
_NOT_FINITE = re.compile(rb"NaN|Infinity")
_T = TypeVar("_T")


def check_value_count(body: bytes) -> None:
    if len(body) >= 3 * MAX_OBJECTS:
        for _ in _count_values(body):
            pass


def _count_values(body: bytes) -> Steps[None]:
    objects = values = 0
    for start in range(0, len(body), _COUNTED_AT_ONCE):
        part = body[start : start + _COUNTED_AT_ONCE]
        objects += part.count(b"{")
        values += part.count(b",") + part.count(b"[")
        if objects > MAX_OBJECTS or objects + values > MAX_VALUES:
            limits = f"{MAX_VALUES:,} values or {MAX_OBJECTS:,} objects"
            raise ApiError(413, "too_large", f"the body has over {limits}; send less at a time")
        yield


class Parser(Generic[_T]):
    def __init__(self, kind: type[_T], outline: str = "/docs describes the body") -> None:
        """`outline` is the remedy for a body of the wrong form."""
        self._outline = outline
        self._decode = msgspec.json.Decoder(kind).decode

    def __call__(self, body: bytes) -> _T:
        check_value_count(body)
        return self._decoded(body)

    def steps(self, body: bytes) -> Steps[_T]:
        """The same in steps. The last is short if the bulk of the body is left as `msgspec.Raw`."""
        if len(body) >= 3 * MAX_OBJECTS:
            yield from _count_values(body)
        return self._decoded(body)

    def _decoded(self, body: bytes) -> _T:
        try:
            return self._decode(body)
        except msgspec.ValidationError as error:
            raise RequestError(_explained(str(error), body, self._outline)) from None
        except (ValueError, RecursionError) as error:
            raise ApiError(400, "invalid_json", _malformed(str(error), body)) from None


def _malformed(problem: str, body: bytes) -> str:
    """Python's `json` writes NaN and Infinity, which msgspec calls only an invalid character."""
    place = re.search(r"\(byte (\d+)\)", problem)
    if place and (word := _NOT_FINITE.match(body, int(place[1]))):
        return (
            f"the body has {word[0].decode()} at byte {place[1]}, and JSON has no NaN or "
            "Infinity; send null for a missing value"
        )
    return f"the body is not valid UTF-8 JSON ({problem[:200]})"


def _explained(problem: str, body: bytes, outline: str) -> str:
    """msgspec says `[...]` for the key of an object; find the feature that it means."""
    what, _, where = problem.rpartition(" - at ") if " - at " in problem else (problem, "", "")
    where = where.strip("`").removeprefix("$").removeprefix(".")
    if "[...]" in where:
        # The body may be broken further on, too.
        with suppress(ValueError, StopIteration, RecursionError, LookupError):
            where = where.replace("...", next(_misfits(body, where.partition("[...]")[0])), 1)
        return f"{where}: {what}; a value is a string, a number, null, or a list of those"
    if where.startswith("rules["):
        outline = RULE_OUTLINE
    return f"{where or 'body'}: {what[:200]}; {outline}"


def _misfits(body: bytes, path: str) -> Iterator[str]:
    found: Any = body
    for step in filter(None, path.replace("]", "").replace("[", ".").split(".")):
        if step.isdecimal():
            found = msgspec.json.decode(found, type=list[msgspec.Raw])[int(step)]
        else:
            found = msgspec.json.decode(found, type=dict[str, msgspec.Raw])[step]
    members = msgspec.json.decode(found, type=dict[str, msgspec.Raw])
    expected = list[JsonValue] if path == "candidates" else JsonValue
    decoder = msgspec.json.Decoder(expected)
    for name, value in members.items():
        try:
            decoder.decode(value)
        except msgspec.ValidationError:
            yield quoted(name)
