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
from widerank_export.dataset.statistics import sample_rows, weights_of
from widerank_export.evaluation.estimates import (
    auc_estimate,
    gains,
    label_rate,
    list_auc_estimate,
)
from widerank_export.evaluation.predictions import AmountPredictions, Predictions
from widerank_export.evaluation.scoring import ScoredRows
from widerank_export.evaluation.validation import score_validation
from widerank_export.release.segments import segment_rates
from widerank_export.release.units import check_units

_FEWEST_FRESH_ROWS = 100
_RATE_ROWS = 1_000_000


def measured(manifest: Manifest, data: Prepared, scored: ScoredRows) -> Manifest:
    """The manifest, with how its version did on the validation rows."""
    metrics, segments = scored.head_metrics(), segment_rates(data.train)
    return replace(
        manifest,
        metrics=metrics[data.log.roles.label],
        head_metrics=metrics if len(metrics) > 1 else {},
        figures={
            name: replace(
                figures(rows.known(), _training_rate(data.train, head)),
                segment_rates=segments[head],
            )
            for head, (name, rows) in enumerate(scored.heads.items())
        },
        recognised=scored.recognised,
    )


def figures(rows: Predictions, training_rate: Estimate | None) -> Figures:
    negatives, positives = np.bincount(rows.labels[rows.weights > 0] > 0, minlength=2).tolist()
    return Figures(
        positives=positives,
        negatives=negatives,
        training_rate=training_rate,
        validation_rate=label_rate(rows.actual, rows.weights, (rows.users, rows.items, rows.lists)),
        auc=auc_estimate(rows),
        list_auc=list_auc_estimate(rows),
        is_amount=isinstance(rows, AmountPredictions),
    )


def compare(repository: Repository, live: int, data: Prepared, new: ScoredRows) -> Comparison:
    """`new` is the new version on `data`'s validation rows."""
    try:
        version = repository.open(live)
        notes = check_coverage(version, data.log.validation())
        check_units(version.encoder.spec, data)
        scored = score_validation(version, data)
    except WiderankError as error:
        return Comparison(live=live, error=str(error))
    fresh = ~scored.trained
    if fresh.sum() < _FEWEST_FRESH_ROWS:  # Favouring the live version is safer than no test.
        fresh[:] = True
    metrics = scored.head_metrics()
    return Comparison(
        live=live,
        metrics=metrics[data.log.roles.label],
        head_metrics=metrics if len(new.heads) > 1 else {},
        recognised=scored.recognised,
        gains={
            name: gains(new.heads[name].take(fresh).known(), rows.take(fresh).known())
            for name, rows in scored.heads.items()
        },
        trained_rows=int(scored.trained.sum()),
        compared_rows=int(fresh.sum()),
        notes=tuple(notes),
    )


def _training_rate(train: Examples, head: int) -> Estimate | None:
    index = sample_rows(train, _RATE_ROWS)
    index = index[~np.isnan(train.column(head)[index])]
    clusters = [ids[index] for ids in (train.users, train.items) if ids is not None]
    return label_rate(train.column(head)[index], weights_of(train, index), clusters)
