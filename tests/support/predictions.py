"""Predictions made up without a model."""

import numpy as np

from widerank_export.evaluation.predictions import Predictions


def predictions(labels, logits, weights=None, users=None, lists=None):
    none = np.zeros(len(labels), np.uint64)
    return Predictions(
        labels=np.array(labels, np.uint8),
        logits=np.array(logits, np.float64),
        weights=np.ones(len(labels)) if weights is None else weights,
        users=none if users is None else np.array(users),
        items=none,
        lists=none if lists is None else np.array(lists),
    )


def world(rows, seed=0, *, mean=-1.0, spread=1.5, weighted=False, list_length=None):
    """Labels drawn from true logits. Gives `model(noise)`, which sees those through that noise."""
    random = np.random.default_rng(seed)
    truth = random.normal(mean, spread, rows)
    labels = random.logistic(size=rows) < truth
    weights = random.random(rows) if weighted else None
    lists = np.arange(rows) // list_length + 1 if list_length else None

    def model(noise):
        return predictions(labels, truth + random.normal(0, noise, rows), weights, lists=lists)

    return model
