"""Columns that give the label away, such as `rating` beside `liked`."""

import numpy as np

from widerank.features.encoder import Encoder
from widerank.features.spec import Kind, Side
from widerank_export.data.examples import Examples
from widerank_export.evaluation.metrics import auc

LEAK_AUC = 0.995

_SAMPLED_ROWS = 50_000
_EACH_CLASS = 50


def find_leaks(encoder: Encoder, train: Examples) -> dict[str, float]:
    """The features that alone all but settle the label on rows held out, with their AUC.

    Only what changes with each impression can be its outcome, so the other sides are not tried.
    """
    draw = np.random.default_rng(0)
    index = np.sort(draw.choice(len(train), min(len(train), _SAMPLED_ROWS), replace=False))
    labels = train.labels[index]
    fields = [own for own in encoder.fields.values() if own.feature.side is Side.IMPRESSION]
    if not fields or min(labels.sum(), (1 - labels).sum()) < _EACH_CLASS:
        return {}
    rows, taught = train.rows(index), draw.random(len(index)) < 0.5
    leaks = {}
    for field in fields:
        codes, size = field.of(rows), field.codec.size
        # Of a list, its first code stands for it: that tells at least whether it is empty.
        codes = codes[:, 0]
        seen = np.bincount(codes[taught], minlength=size)
        rates = (np.bincount(codes[taught], labels[taught], size) + labels.mean()) / (seen + 1)
        best = auc(labels[~taught], rates[codes[~taught]]) or 0.5
        if field.feature.kind is Kind.NUMBER:
            rising = auc(labels, codes) or 0.5
            best = max(best, rising, 1 - rising)
        if best >= LEAK_AUC:
            leaks[field.feature.name] = best
    return leaks
