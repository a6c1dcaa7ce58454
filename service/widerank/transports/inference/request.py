"""An inference request, and the query that it stands for."""

from collections.abc import Collection
from functools import lru_cache
from math import prod
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from widerank.errors import RequestError, quoted
from widerank.features.spec import Spec, fold
from widerank.ranking.query import Query
from widerank.serving.parsing import Steps
from widerank.serving.settings import MAX_BUDGET_MS
from widerank.transports.errors import ApiError
from widerank.transports.inference.tensors import Tensor, Values, rows_in_steps, rows_of
from widerank.transports.limits import MAX_VALUES

MAX_TENSORS = 2_000

RequestId = Annotated[str, Meta(max_length=1024)]

# Ignoring one of these would give the client an answer that it then misreads.
_UNSUPPORTED = ("classification", "shared_memory_region")
_folded = lru_cache(1024)(fold)  # A client sends the same names in every request.


class RequestParameters(msgspec.Struct, frozen=True):
    budget_ms: Annotated[float, Meta(gt=0, le=MAX_BUDGET_MS)] | None = None
    top_k: Annotated[int, Meta(ge=1, description="How many rows will be shown.")] | None = None
    binary_data_output: bool | None = None


class Inference(NamedTuple):
    """A request, whichever transport it came by."""

    id: str | None
    parameters: RequestParameters
    inputs: list[Tensor]
    outputs: dict[str, bool]
    """The outputs that it names, and whether each is wanted in binary."""
    binary: bool
    """Whether the default outputs are wanted in binary, if it names none."""

    def rows(self) -> int:
        sizes = {tensor.shape[0] for tensor in self.inputs if tensor.shape} - {1}
        if len(sizes) > 1:
            raise RequestError(
                f"inputs have {min(sizes):,} and {max(sizes):,} rows; give each a row for every "
                "candidate, or one row to share"
            )
        return max(sizes, default=1)


def check_output_parameters(output: str, parameters: Collection[str]) -> None:
    for name in _UNSUPPORTED:
        if name in parameters:
            raise RequestError(f"output {quoted(output)}: {name} is not supported; leave it out")


def query_of(request: Inference, rows: int, spec: Spec) -> Steps[Query]:
    named = yield from _values_by_name(request.inputs)
    item_id = spec.item_id
    if item_id and item_id not in named:
        wanted = _folded(item_id)
        item_id = next((name for name in named if _folded(name) == wanted), None)
    if spec.item_id and item_id:
        ids = named.pop(item_id)
        ids = ids if len(ids) == rows else ids * rows
        if not set(map(type, ids)) <= {str, int}:
            raise RequestError(f"input {quoted(item_id)}: send one id a row, as BYTES or integers")
    else:
        ids = list(range(rows))
        if spec.item_id:
            named[spec.item_id] = [None] * rows  # So that no row's number is taken for an item's.
    context, columns = {}, {}
    for name, values in named.items():
        # Clients of general model servers repeat the user on every row; once is enough.
        shared = len(values) == 1 or (
            values and values[0] == values[-1] and values.count(values[0]) == len(values)
        )
        if shared and name != spec.item_id:
            context[name] = values[0]
        else:
            columns[name] = values
    return Query(ids, context, columns, request.parameters.top_k)


def _values_by_name(inputs: list[Tensor]) -> Steps[dict[str, Values]]:
    # A row with no columns still becomes a list.
    if sum([prod(tensor.shape) or tensor.shape[0] for tensor in inputs]) > MAX_VALUES:
        message = f"the inputs have over {MAX_VALUES:,} values; send less at a time"
        raise ApiError(413, "too_large", message)
    named = {}
    for tensor in inputs:
        if tensor.name in named:
            raise RequestError(f"input {quoted(tensor.name)} is given twice; give it once")
        if isinstance(values := tensor.values, list):
            named[tensor.name] = rows_of(tensor, values)
        else:
            named[tensor.name] = yield from rows_in_steps(tensor, values)
    return named
