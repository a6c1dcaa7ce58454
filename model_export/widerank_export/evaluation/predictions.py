"""A model's logits for one label, beside what really happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from widerank_export.metrics import (
    Array,
    Metrics,
    auc,
    calibration,
    gauc,
    list_auc,
    logloss,
    ndcg,
)

PER_USER = ("gauc", "ndcg@10")
"""These compare a user's rows from different moments, so they mislead under live feedback: the
user's running rate rises after each positive."""


@dataclass(frozen=True)
class Predictions:
    """Each array has a value for each row."""

    labels: Array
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
