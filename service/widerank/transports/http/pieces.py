"""Cuts a long JSON array into short ones, since a decoder cannot be interrupted."""

import re
from collections.abc import Iterator

from widerank.serving.parsing import LARGE_BYTES

MAX_PART = LARGE_BYTES
"""Bytes in a part of a body that cannot be cut, such as the context or one candidate."""
OVER_MAX_PART = f"over the limit of {MAX_PART >> 20} MiB"

PIECE_BYTES = 64 << 10

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_FLAT = rb'[\[{](?:%b|[^"\[\]{}]++)*+[\]}]' % _STRING
_NESTED = rb'[\[{](?:%b|[^"\[\]{}]++|%b)*+[\]}]' % (_STRING, _FLAT)
# An element of up to two levels, as in an object of lists, and the comma after it.
_ELEMENT = re.compile(rb'(?:%b|[^"\[\]{},]++|%b)++,' % (_STRING, _NESTED))
_ELEMENTS = re.compile(rb"(?:%b)++" % _ELEMENT.pattern)


class ElementError(ValueError):
    """An array's next element cannot be parsed in one short step."""


def array_pieces(array: memoryview) -> Iterator[memoryview]:
    """Runs of a valid JSON array's elements, without the brackets. An element is never cut."""
    start, end = 1, len(array) - 1
    while end - start > PIECE_BYTES:
        run = _ELEMENTS.match(array, start, start + PIECE_BYTES)
        run = run or _ELEMENT.match(array, start, start + MAX_PART + 1)
        if run is None:
            if end - start > MAX_PART:
                raise ElementError(f"an element is {OVER_MAX_PART}, or is nested too deeply")
            break
        yield array[start : run.end() - 1]
        start = run.end()
    yield array[start:end]
