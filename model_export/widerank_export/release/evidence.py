"""Measures what the gate judges by: a version on its own log, and the live one on the same rows."""

import numpy as np
from msgspec.structs import replace

from widerank.errors import WiderankError
from widerank.repository.manifest import Manifest
from widerank.repository.repository import Repository
from widerank.repository.verdict import Comparison, Estimate, Figures
from widerank_export.dataset.coverage import check_coverage
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.estimates import (
    auc_estimate,
    gains,
    label_rate,
    list_auc_estimate,
)
from widerank_export.evaluation.predictions import Predictions
from widerank_export.evaluation.scoring import Scored
from widerank_export.evaluation.validation import score_validation
from widerank_export.training.batches import spread, weights_of

_FEWEST_FRESH_ROWS = 100
_RATE_ROWS = 1_000_000


def measured(manifest: Manifest, data: Prepared, scored: Scored) -> Manifest:
    """The manifest, with how its version did on the validation rows."""
    return replace(
        manifest,
        metrics=scored.metrics(),
        figures={manifest.spec.label: figures(scored.predictions, _training_rate(data.train))},
        recognised=scored.recognised,
    )


def figures(rows: Predictions, training_rate: Estimate | None) -> Figures:
    negatives, positives = np.bincount(rows.labels[rows.weights > 0], minlength=2).tolist()
    return Figures(
        positives=positives,
        negatives=negatives,
        training_rate=training_rate,
        validation_rate=label_rate(rows.labels, rows.weights, (rows.users, rows.items, rows.lists)),
        auc=auc_estimate(rows),
        list_auc=list_auc_estimate(rows),
    )


def compare(repository: Repository, live: int, data: Prepared, new: Predictions) -> Comparison:
    """`new` is the new version on `data`'s validation rows."""
    try:
        version = repository.open(live)
        notes = check_coverage(version, data.log.validation())
        scored = score_validation(version, data)
    except WiderankError as error:
        return Comparison(live=live, error=str(error))
    fresh = ~scored.trained
    if fresh.sum() < _FEWEST_FRESH_ROWS:  # A test that favours the live version is safer than none.
        fresh[:] = True
    return Comparison(
        live=live,
        metrics=scored.metrics(),
        recognised=scored.recognised,
        gains={data.log.roles.label: gains(new.take(fresh), scored.predictions.take(fresh))},
        trained_rows=int(scored.trained.sum()),
        compared_rows=int(fresh.sum()),
        notes=tuple(notes),
    )


def _training_rate(train: Examples) -> Estimate | None:
    index = spread(train, _RATE_ROWS)
    clusters = [ids[index] for ids in (train.users, train.items) if ids is not None]
    return label_rate(train.labels[index], weights_of(train, index), clusters)
