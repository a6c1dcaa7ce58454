"""The requests whose logits a version stores, so that a host can check its own scores."""

import time

from widerank.features.encoder import Field
from widerank.features.spec import FIRST_KNOWN, Codes, Side
from widerank.features.values import Value
from widerank.repository.manifest import Reference
from widerank_export.graph.samples import Sampler

_CANDIDATES = 16
_LIST_VALUES = 20


def reference_requests(sampler: Sampler) -> list[Reference]:
    """Three requests, with no logits yet: unknown ids, known ids, and features given inline."""
    data = sampler.data
    spec, fields = data.encoder.spec, data.encoder.fields
    rows = sampler.logged(data.valid, _CANDIDATES)
    plain = [field for name, field in fields.items() if name not in (spec.user_id, spec.item_id)]

    def values(row: int, varying: bool) -> dict[str, Value]:
        chosen = [field for field in plain if (field.feature.side is sampler.varying) == varying]
        return {field.feature.name: _raw(field, field.of(rows)[row]) for field in chosen}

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
    return [
        Reference(new_user | now, ["a new item", *sample_ids(Side.ITEM)[:2]], {}),
        Reference(values(0, False) | user | now, sample_ids(Side.ITEM), {}),
        Reference(values(1, False) | now, inline, {}),
    ]


def _raw(field: Field, codes: Codes) -> Value:
    """A raw value that encodes to these codes, leaving out the missing and unknown ones."""
    known = [code for code in codes.tolist() if code >= FIRST_KNOWN]
    return field.codec.decode(known[:_LIST_VALUES]) if known else None
