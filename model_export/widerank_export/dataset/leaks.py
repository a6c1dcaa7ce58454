"""Columns that give the label away, such as `rating` beside `liked`, or the value of an order."""

import numpy as np

from widerank.features.encoder import Encoder, Field
from widerank.features.spec import Codes, Side
from widerank_export.dataset.examples import Examples
from widerank_export.formats.cells import Integers, Mask
from widerank_export.metrics import auc

LEAK_AUC = 0.995
LEAK_PRECISION = 0.98

_LEAST_RATIO = 100
"""How many times commoner a telltale value must be among positive rows than among the others."""
_DRAWN_ROWS = 2_000_000
_MOST_OF_A_CLASS = 25_000
_LEAST_OF_A_CLASS = 50
_READ_AT_ONCE = 4096


def find_leaks(encoder: Encoder, train: Examples) -> dict[str, str]:
    """The features that seem to be known only after the outcome, each with the evidence.

    Only what changes with each impression can be its outcome, so the other sides are not tried.
    """
    fields = [own for own in encoder.fields.values() if own.feature.side is Side.IMPRESSION]
    index = _balanced(train)
    positive = train.labels[index] > 0
    if not fields or min(positive.sum(), (~positive).sum()) < _LEAST_OF_A_CLASS:
        return {}
    # Of a list, its first code stands for it: that tells at least whether it is empty.
    firsts = [field.columns.start for field in fields]
    pieces = np.array_split(index, len(index) // _READ_AT_ONCE + 1)
    columns = np.concatenate([train.rows(some)[Side.IMPRESSION][:, firsts] for some in pieces]).T
    rate = float(train.labels.mean())
    return {
        field.feature.name: evidence
        for field, codes in zip(fields, np.ascontiguousarray(columns), strict=True)
        if (
            evidence := _settles_all(field, codes, positive) or _settles_some(codes, positive, rate)
        )
    }


def _balanced(train: Examples) -> Integers:
    """Rows drawn from each class apart, so that rare positives are enough to judge by."""
    draw = np.random.default_rng(0)
    if len(train) <= _DRAWN_ROWS:
        drawn = draw.permutation(len(train))
    else:
        drawn = draw.integers(len(train), size=_DRAWN_ROWS)
    labels = train.labels[drawn]
    return np.union1d(*(drawn[labels == label][:_MOST_OF_A_CLASS] for label in (0, 1)))


def _settles_all(field: Field, codes: Codes, positive: Mask) -> str | None:
    taught, size = np.random.default_rng(1).random(len(codes)) < 0.5, field.codec.size
    seen = np.bincount(codes[taught], minlength=size)
    rates = (np.bincount(codes[taught], positive[taught], size) + positive.mean()) / (seen + 1)
    best = auc(positive[~taught], rates[codes[~taught]]) or 0.5
    if field.codec.is_ordered:
        rising = auc(positive, codes) or 0.5
        best = max(best, rising, 1 - rising)
    return f"alone it has AUC {best:.3f}" if best >= LEAK_AUC else None


def _settles_some(codes: Codes, positive: Mask, rate: float) -> str | None:
    """Whether negative rows all but always have one value, such as 0, and many positives do not."""
    unusual = codes != np.bincount(codes[~positive]).argmax()
    hits, misses = unusual[positive].mean(), unusual[~positive].mean()
    # No miss in the sample shows only that they are rarer than one in its size.
    rare = hits >= _LEAST_RATIO * (misses + 1 / (~positive).sum())
    if not rare or rate * hits < LEAK_PRECISION * (rate * hits + (1 - rate) * misses):
        return None
    return f"{hits:.0%} of positive rows have a value that next to no negative row has"
