"""Whether compressed graphs rank as the exact ones do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widerank.features.contract import Array, Contract, Rows
from widerank.features.crosses import Cross, cross_logits
from widerank.ranking.heads import predictions, probabilities
from widerank.runtime.graphs import Graphs
from widerank_export.graph.lists import CandidateLists, top_10_shares
from widerank_export.graph.samples import Sampler
from widerank_export.metrics import auc

MOST_AUC_LOSS = 0.0003
MOST_RATE_SHIFT = 0.005
LEAST_TOP_10_KEPT = 0.98

_STANDARD_ERRORS = 1.645  # One-sided, at 95%.
_LISTS, _FRESH_LISTS = 300, 500
_VALIDATION_ROWS = 50_000
_FEWEST_OF_A_CLASS = 100


@dataclass(frozen=True)
class Damage:
    """Each figure is that of the worst head, in the worst case."""

    auc_loss: float
    rate_shift: float
    top_10_kept: float
    """A lower confidence bound."""

    @property
    def passes(self) -> bool:
        within = self.auc_loss < MOST_AUC_LOSS and self.rate_shift < MOST_RATE_SHIFT
        return within and self.top_10_kept >= LEAST_TOP_10_KEPT

    @property
    def share_of_limit(self) -> float:
        """Of the nearest limit, on a scale that grows about as the error in the logits does."""
        missed = (1 - self.top_10_kept) / (1 - LEAST_TOP_10_KEPT)
        lost = (max(self.auc_loss, 0) / MOST_AUC_LOSS) ** 0.5
        return max(missed, lost, self.rate_shift / MOST_RATE_SHIFT)


class AccuracyGate:
    """Each limit must hold for every head on validation rows, again with unknown ids and extreme
    numbers, and again with no feedback. The top 10s must also be kept on the longest histories."""

    def __init__(
        self,
        sampler: Sampler,
        crosses: Sequence[Cross],
        exact: Graphs,
        contract: Contract,
        labelled: bool,
    ) -> None:
        self._sampler, self._crosses, self._exact = sampler, crosses, exact
        valid, frozen = sampler.data.valid, sampler.data.without_feedback
        latest = slice(max(0, len(valid) - _VALIDATION_ROWS), len(valid))
        rows = valid.rows(latest)
        columns = valid.labels[latest].reshape(rows.size, -1).T if labelled else ()
        labels = {
            head: column
            for head, column in enumerate(columns)
            if contract.heads[head] not in contract.amounts and (head == 0 or _is_common(column))
        }
        cases = [rows, sampler.perturbed(rows), *([frozen.rows(latest)] if frozen else [])]
        self._rows = [_RowsCase(case, labels, crosses, exact, contract) for case in cases]
        self._lists = self._new_lists(_LISTS)

    def judge(self, graphs: Graphs) -> Damage:
        """Always on the same lists, so that a search can compare its trials."""
        loss, shift = np.max([case.damage(graphs) for case in self._rows], 0).tolist()
        return Damage(loss, shift, min(case.kept(graphs) for case in self._lists))

    def confirm(self, graphs: Graphs, judged: Damage) -> Damage:
        """`judged`, with the top 10s of lists drawn for this call alone.

        A search stops at a trial that passes, and so favours one that was lucky with its lists.
        """
        kept = min(case.kept(graphs) for case in self._new_lists(_FRESH_LISTS))
        return replace(judged, top_10_kept=kept)

    def _new_lists(self, count: int) -> list["_ListsCase"]:
        sampler, frozen = self._sampler, self._sampler.data.without_feedback
        valid = sampler.data.valid
        lists = sampler.lists(valid, sampler.logged(valid, count))
        cases = [lists, replace(lists, rows=sampler.perturbed(lists.rows))]
        if frozen:
            cases.append(sampler.lists(frozen, sampler.logged(frozen, count)))
        if longest := sampler.longest_histories(valid, count):
            cases.append(sampler.lists(valid, longest))
        return [_ListsCase(case, self._crosses, self._exact) for case in cases]


def lower_bound(shares: Array) -> float:
    """Of the worst head's mean, given [lists, heads]."""
    margins = _STANDARD_ERRORS * shares.std(0, ddof=1) / len(shares) ** 0.5
    return float((shares.mean(0) - margins).min())


def _is_common(labels: Array) -> bool:
    """On a rarer outcome, chance alone moves the AUC by more than the limit."""
    return _FEWEST_OF_A_CLASS <= int(np.count_nonzero(labels)) <= len(labels) - _FEWEST_OF_A_CLASS


class _ListsCase:
    def __init__(self, lists: CandidateLists, crosses: Sequence[Cross], exact: Graphs) -> None:
        self._lists, self._crossed = lists, lists.cross_logits(crosses)
        self._exact = self._crossed + lists.logits(exact)

    def kept(self, graphs: Graphs) -> float:
        return lower_bound(top_10_shares(self._exact, self._crossed + self._lists.logits(graphs)))


class _RowsCase:
    def __init__(
        self,
        rows: Rows,
        labels: dict[int, Array],
        crosses: Sequence[Cross],
        exact: Graphs,
        contract: Contract,
    ) -> None:
        """`labels` is by head. A head without them is judged on agreement with `exact`."""
        self._rows, self._labels, self._contract = rows, labels, contract
        self._crossed = cross_logits(crosses, rows)
        self._exact = self._crossed + exact.logits(rows)

    def damage(self, graphs: Graphs) -> tuple[float, float]:
        """The AUC lost, and the shift in the mean prediction."""
        exact, rough = self._exact, self._crossed + graphs.logits(self._rows)
        losses = [
            _auc_loss(self._labels.get(head), before, after)
            for head, (before, after) in enumerate(zip(exact.T, rough.T, strict=True))
        ]
        before, after = (predictions(self._contract, logits) for logits in (exact, rough))
        shifts = np.abs((after - before).mean(0)) / np.abs(before).mean(0).clip(1e-300)
        return max(losses), shifts.max()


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
