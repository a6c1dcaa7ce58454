"""A model's logits for one head, beside what really happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from widerank.features.contract import Array
from widerank.ranking.heads import probabilities
from widerank_export.metrics import (
    Doubles,
    Metrics,
    auc,
    calibration,
    classes,
    deviances,
    gauc,
    list_auc,
    log_losses,
    logloss,
    ndcg,
    spearman,
)

PER_USER = ("gauc", "ndcg@10")
"""These compare a user's rows from different moments, so they mislead under live feedback: the
user's running rate rises after each positive."""


@dataclass(frozen=True)
class Predictions:
    """Each array has a value for each row."""

    labels: Array
    """NaN where the outcome is unknown. Only `take` and `known` expect such rows."""
    logits: Array
    weights: Array
    users: Array
    items: Array
    lists: Array
    """The last three are numbers that stand for ids, with 0 for a missing one."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def known(self) -> Self:
        unknown = np.isnan(self.labels)
        return self.take(~unknown) if unknown.any() else self

    @property
    def actual(self) -> Array:
        return self.labels

    @property
    def predicted(self) -> Doubles:
        return probabilities(self.logits)

    def losses(self) -> Doubles:
        return log_losses(self.labels, self.logits)

    def row_metrics(self) -> Metrics:
        rows = self.labels, self.logits, self.weights
        return {
            "rows": len(self),
            "auc": auc(*rows),
            "logloss": logloss(*rows),
            "calibration": calibration(*rows),
        }

    def metrics(self) -> Metrics:
        """Rows with no user are left out of the per-user metrics, and likewise for lists."""
        named, listed = self.take(self.users != 0), self.take(self.lists != 0)
        return self.row_metrics() | {
            "gauc": gauc(named.labels, named.logits, named.users, named.weights),
            "ndcg@10": ndcg(named.labels, named.logits, named.users),
            "list_auc": list_auc(listed.labels, listed.logits, listed.lists, listed.weights),
            "list_ndcg@10": ndcg(listed.labels, listed.logits, listed.lists),
        }


@dataclass(frozen=True)
class AmountPredictions(Predictions):
    """`labels` mark the amounts that are above the mean, so that an AUC has a meaning."""

    amounts: Array

    @property
    def actual(self) -> Array:
        return self.amounts

    @property
    def predicted(self) -> Doubles:
        return np.asarray(np.exp(self.logits.clip(max=100)))

    def losses(self) -> Doubles:
        return deviances(self.amounts, self.logits)

    def row_metrics(self) -> Metrics:
        weights = self.weights.astype(np.float64)
        actual, total = float(weights @ self.amounts), float(weights.sum())
        return {
            "rows": len(self),
            "auc": auc(self.labels, self.logits, self.weights),
            "spearman": spearman(self.amounts, self.logits),
            "deviance": float(weights @ self.losses()) / total if total else None,
            "calibration": float(weights @ self.predicted) / actual if actual else None,
        }


class RawPredictions(Predictions):
    """An imported model's scores that are no log-odds, so only their order can be judged."""

    def row_metrics(self) -> Metrics:
        return super().row_metrics() | {"logloss": None, "calibration": None}


def of_head(rows: Predictions, is_amount: bool, is_raw: bool) -> Predictions:
    """`rows.labels` are the head's outcomes as they were read."""
    if not is_amount:
        return RawPredictions(**vars(rows)) if is_raw else rows
    labels = classes(rows.labels, is_amount=True)
    return AmountPredictions(**vars(rows) | {"labels": labels}, amounts=rows.labels)
