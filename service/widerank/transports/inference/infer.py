"""From a request that has been admitted to its answer."""

from time import perf_counter
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from widerank.features.spec import Spec
from widerank.ranking.query import Query
from widerank.ranking.result import Result
from widerank.serving.model import ServedModel
from widerank.serving.parsing import Steps
from widerank.serving.service import Service
from widerank.serving.settings import MAX_BUDGET_MS
from widerank.telemetry.record import RequestRecord
from widerank.transports.inference.metadata import live_engine
from widerank.transports.inference.outputs import Output, check_output, default_outputs, output_of
from widerank.transports.inference.request import Inference, query_of
from widerank.transports.limits import USABLE_ID


class AnswerParameters(msgspec.Struct, omit_defaults=True):
    scored: int
    degraded: Annotated[str, Meta(description="The reasons, with commas between them.")]
    unknown_user: Annotated[bool, Meta(description="As in `/v1/rank`.")] = False
    policy: Annotated[int | None, Meta(description="The policy in force, if there is one.")] = None


class Answer(NamedTuple):
    result: Result
    id: str
    parameters: AnswerParameters
    outputs: list[tuple[Output, bool]]
    """Each with whether to send it in binary."""


async def infer(
    service: Service,
    model: ServedModel,
    version: str | None,
    caller: RequestRecord,
    decoding: Steps[Inference],
    size: int,
    deadline_ms: float | None = None,
) -> Answer:
    """`decoding` gives the request, from a message of `size` bytes. Naming a `version` bypasses
    a canary. `deadline_ms` is how long after its arrival the client will give up."""
    start, live = perf_counter(), live_engine(model, version)
    steps = _parse(decoding, service, live.version.encoder.spec)
    request, query = await model.large_requests.parse(steps, size)
    for name in request.outputs:
        check_output(name, live.scope.heads)
    if request.id and USABLE_ID.fullmatch(request.id.encode()):
        caller.request_id = request.id
    caller.parse_seconds = perf_counter() - start
    budget_ms = request.parameters.budget_ms
    if deadline_ms is not None:
        budget_ms = min(budget_ms or MAX_BUDGET_MS, deadline_ms)
    result = await model.rank(query, caller, budget_ms, live=bool(version), only_filters=True)
    return _answer(request, result)


def _parse(
    decoding: Steps[Inference], service: Service, spec: Spec
) -> Steps[tuple[Inference, Query]]:
    request = yield from decoding
    rows = request.rows()
    service.check_size(rows)
    yield
    return request, (yield from query_of(request, rows, spec))


def _answer(request: Inference, result: Result) -> Answer:
    ranking, wanted = result.ranking, request.outputs
    if not wanted:
        heads = result.version.manifest.contract.heads
        names = default_outputs(heads, result.by_formula is not None)
        wanted = dict.fromkeys(names, request.binary)
    degraded = ",".join(ranking.degraded)
    return Answer(
        result,
        ranking.request_id if request.id is None else request.id,
        AnswerParameters(ranking.scored, degraded, ranking.unknown_user, ranking.policy),
        [(output_of(result, name), binary) for name, binary in wanted.items()],
    )
