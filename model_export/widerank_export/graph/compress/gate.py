"""Whether compressed graphs rank as the exact ones do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widerank.features.contract import Array, Contract, Rows
from widerank.features.crosses import Cross, cross_logits
from widerank.ranking.heads import predictions, probabilities
from widerank.repository.manifest import Trial
from widerank.runtime.graphs import Graphs
from widerank_export.graph.lists import Lists, top_10_kept
from widerank_export.graph.samples import Sampler
from widerank_export.metrics import auc

MOST_AUC_LOSS = 0.0003
MOST_RATE_SHIFT = 0.005
LEAST_TOP_10_KEPT = 0.98

_VALIDATION_ROWS = 50_000
_FEWEST_OF_A_CLASS = 100


class Gate:
    """Each limit must hold for every head on validation rows, again with unknown ids and extreme
    numbers, and again with no feedback."""

    def __init__(
        self,
        sampler: Sampler,
        crosses: Sequence[Cross],
        exact: Graphs,
        contract: Contract,
        labelled: bool,
    ) -> None:
        valid = sampler.data.valid
        latest = slice(max(0, len(valid) - _VALIDATION_ROWS), len(valid))
        rows, lists = valid.rows(latest), sampler.lists()
        columns = valid.labels[latest].reshape(rows.size, -1).T if labelled else ()
        labels = {
            head: column
            for head, column in enumerate(columns)
            if contract.heads[head] not in contract.amounts and (head == 0 or _is_common(column))
        }
        odd = sampler.odd(rows), replace(lists, rows=sampler.odd(lists.rows))
        cases = [(rows, lists), odd]
        if frozen := sampler.data.without_feedback:
            cases.append((frozen.rows(latest), sampler.lists(frozen)))
        self._cases = [_Case(*case, labels, crosses, exact, contract) for case in cases]

    def judge(self, name: str, units: tuple[int, ...], work: float, graphs: Graphs) -> Trial:
        losses, shifts, kept = np.array([case.damage(graphs) for case in self._cases]).T
        loss, shift, least = float(losses.max()), float(shifts.max()), float(kept.min())
        passed = loss < MOST_AUC_LOSS and shift < MOST_RATE_SHIFT and least >= LEAST_TOP_10_KEPT
        return Trial(name, units, loss, shift, least, passed, work)


def _is_common(labels: Array) -> bool:
    """On a rarer outcome, chance alone moves the AUC by more than the limit."""
    return _FEWEST_OF_A_CLASS <= int(np.count_nonzero(labels)) <= len(labels) - _FEWEST_OF_A_CLASS


class _Case:
    def __init__(
        self,
        rows: Rows,
        lists: Lists,
        labels: dict[int, Array],
        crosses: Sequence[Cross],
        exact: Graphs,
        contract: Contract,
    ) -> None:
        """`labels` is by head. A head without them is judged on agreement with `exact`."""
        self._rows, self._lists, self._labels, self._contract = rows, lists, labels, contract
        self._crossed = cross_logits(crosses, rows), lists.cross_logits(crosses)
        self._exact = self._logits(exact)

    def _logits(self, graphs: Graphs) -> tuple[Array, Array]:
        rows, lists = self._crossed
        return rows + graphs.logits(self._rows), lists + self._lists.logits(graphs)

    def damage(self, graphs: Graphs) -> tuple[float, float, float]:
        """The AUC lost, the shift in the mean prediction, and the share of top 10s kept.

        Each is that of the worst head.
        """
        (exact, exact_lists), (rough, rough_lists) = self._exact, self._logits(graphs)
        losses = [
            _auc_loss(self._labels.get(head), before, after)
            for head, (before, after) in enumerate(zip(exact.T, rough.T, strict=True))
        ]
        before, after = (predictions(self._contract, logits) for logits in (exact, rough))
        shifts = np.abs((after - before).mean(0)) / np.abs(before).mean(0).clip(1e-300)
        return max(losses), shifts.max(), top_10_kept(exact_lists, rough_lists)


def _auc_loss(labels: Array | None, exact: Array, rough: Array) -> float:
    """With no labels, the loss to expect if the exact logits were the true log-odds.

    Each row then counts as a positive and as a negative, weighted by its chance of being each.
    """
    weights = None
    if labels is None:
        chances = probabilities(exact - np.median(exact))
        labels, weights = np.repeat([1, 0], len(exact)), np.append(chances, 1 - chances)
        exact, rough = np.tile(exact, 2), np.tile(rough, 2)
    before, after = auc(labels, exact, weights), auc(labels, rough, weights)
    # Validation rows of one class prove nothing, and so count as a total loss.
    return 1 if before is None or after is None else before - after
