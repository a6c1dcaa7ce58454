"""Metrics of a version as it is served, on a log or on a run's validation rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from xxhash import xxh3_64_intdigest

from widerank.errors import InputError, quoted
from widerank.features.contract import Rows
from widerank.features.spec import UNKNOWN, Side, fold
from widerank.features.values import id_token
from widerank.ranking.model import Model
from widerank.repository.version import Version
from widerank_export.dataset.encoding import encode
from widerank_export.dataset.prepare import Prepared
from widerank_export.formats.cells import Cells, Doubles, RawBatch
from widerank_export.formats.files import Source
from widerank_export.metrics import Array, Metrics, auc, calibration, logloss, measure
from widerank_export.schema.outcomes import read_labels, read_weights


@dataclass(frozen=True)
class _Columns:
    label: str
    positive: str | None
    weight: str | None
    user_id: str | None


def evaluate(
    version: Version,
    sources: Sequence[Source],
    positive: str | None = None,
    label: str | None = None,
) -> Metrics:
    """`measure`'s metrics, and some for the rows whose user or item is new to the version.

    The label and the weights are read as in training, unless `label` names another column or
    `positive` gives another rule. Training's rule is for its own column only.
    """
    spec = version.encoder.spec
    label = label or spec.label
    for source in sources:
        source.require(label, "name the label's column with --label")
    if positive is None and fold(label) == fold(spec.label):
        positive = spec.positive
    weight = spec.weight if any(spec.weight in own for own in sources if spec.weight) else None
    columns = _Columns(label, positive, weight, spec.user_id)
    metrics = _measure(version, chain.from_iterable(own.batches() for own in sources), columns)
    if positive and metrics["auc"] is None:
        raise InputError(
            f"{sources[0].path}: the rule {quoted(positive)} puts every row of {quoted(label)} in "
            "one class; give one that fits this file, such as --positive '=1'"
        )
    return metrics


def validate(version: Version, data: Prepared) -> Metrics:
    """`evaluate` on this run's validation rows, for any version, which encodes them its own way."""
    roles = data.log.roles
    columns = _Columns(roles.label, data.log.positive, roles.weight, roles.ids.get(Side.USER))
    return _measure(version, data.log.validation(), columns)


def validation_logits(version: Version, data: Prepared) -> Doubles:
    """Any version's logit for each row of `data.valid`, in that order."""
    return on_validation(version, data, Model(version).logits)[:, 0]


def on_validation(version: Version, data: Prepared, function: Callable[[Rows], Array]) -> Array:
    """A value for each row of `data.valid`, in that order, from the rows as `version` has them."""
    batches = (encode(own, version.encoder, version.tables)[0] for own in data.log.validation())
    values = np.concatenate(list(map(function, batches)))
    if data.valid.times is None:
        return values
    times = [np.asarray(part.times())[part.held] for part in data.log.parts if part.held.any()]
    return values[np.argsort(np.concatenate(times), kind="stable")]


def _measure(version: Version, batches: Iterable[RawBatch], columns: _Columns) -> Metrics:
    model, encoder = Model(version), version.encoder
    parts: dict[str, list[Array]] = defaultdict(list)
    for batch in batches:
        rows, _ = encode(batch, encoder, version.tables)
        parts["labels"].append(read_labels(batch[columns.label], columns.positive))
        parts["logits"].append(model.logits(rows)[:, 0])
        if columns.weight:
            parts["weights"].append(read_weights(batch, columns.weight))
        if columns.user_id and columns.user_id in batch:
            parts["users"].append(_groups(batch[columns.user_id]))
        else:
            parts["users"].append(np.zeros(batch.length, np.uint64))
        for side in Side:
            if name := encoder.spec.id_column(side):
                parts[f"new_{side}s"].append(encoder.fields[name].of(rows)[:, 0] == UNKNOWN)

    whole = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    labels, logits, users = (whole.pop(name) for name in ("labels", "logits", "users"))
    weights = whole.pop("weights", None)
    metrics = measure(labels, logits, users, weights)
    for name, new in whole.items():
        some = labels[new], logits[new], None if weights is None else weights[new]
        metrics[f"{name}_rows"] = int(new.sum())
        metrics |= {f"{name}_{own.__name__}": own(*some) for own in (auc, logloss, calibration)}
    return metrics


def _groups(ids: Cells) -> Array:
    """A number for each user that is the same in every batch, and 0 for a missing one."""
    tokens = map(id_token, ids.texts.to_list())
    hashes = (xxh3_64_intdigest(token.encode()) if token else 0 for token in tokens)
    return np.fromiter(hashes, np.uint64, len(ids.texts))[ids.index]
