"""The requests whose logits a version stores, so that a host can check its own scores."""

import time

from widerank.features.spec import Side
from widerank.features.values import Value
from widerank.repository.manifest import Reference
from widerank_export.graph.samples import Sampler

_CANDIDATES = 16


def reference_requests(sampler: Sampler) -> list[Reference]:
    """Three requests, with no logits yet: unknown ids, known ids, and features given inline."""
    data = sampler.data
    spec, fields = data.encoder.spec, data.encoder.fields
    rows = sampler.logged(data.valid, _CANDIDATES)
    plain = [field for name, field in fields.items() if name not in (spec.user_id, spec.item_id)]

    def values(row: int, varying: bool) -> dict[str, Value]:
        chosen = [field for field in plain if (field.feature.side is sampler.varying) == varying]
        return {
            field.feature.name: field.codec.raw(field.of(rows)[row].tolist()) for field in chosen
        }

    def sample_ids(side: Side) -> list[str]:
        table = data.tables.get(side)
        count = len(table.ids.tokens) if table else 0
        places = sampler.random.permutation(count)[:_CANDIDATES].tolist()
        return [table.ids.tokens[place] for place in places] if table else ["0"]

    new_user = {spec.user_id: "a new user"} if spec.user_id else {}
    user = {spec.user_id: sample_ids(Side.USER)[0]} if spec.user_id else {}
    inline = [{**values(row, True), "id": f"new item {row}"} for row in range(_CANDIDATES)]
    # Signals depend on the time, so a reference says what time it is.
    now = {spec.time: min(data.signals.end, time.time())} if data.signals and spec.time else {}
    if data.encoder.ages and spec.time and not now and data.train.times is not None:
        now = {spec.time: min(float(data.train.times[-1]), time.time())}
    return [
        Reference(new_user | now, ["a new item", *sample_ids(Side.ITEM)[:2]], {}),
        Reference(values(0, False) | user | now, sample_ids(Side.ITEM), {}),
        Reference(values(1, False) | now, inline, {}),
    ]
