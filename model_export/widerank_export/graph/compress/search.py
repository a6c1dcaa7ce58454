"""Finds the fastest compressed graphs that rank as the exact ones do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Graph

from widerank.features.contract import Array, Rows
from widerank.features.crosses import Cross, cross_logits
from widerank.features.spec import Side
from widerank.ranking.heads import probabilities
from widerank.repository.manifest import Trial
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.factorise import factorise
from widerank_export.graph.compress.layers import hidden_layers
from widerank_export.graph.compress.prune import prune
from widerank_export.graph.compress.quantise import quantisable, quantise
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import is_dense, weights
from widerank_export.graph.lists import Lists, top_10_kept
from widerank_export.graph.samples import Sampler
from widerank_export.graph.split import write_split
from widerank_export.metrics import auc

MOST_AUC_LOSS = 0.0003
MOST_RATE_SHIFT = 0.005
LEAST_TOP_10_KEPT = 0.98

_CALIBRATION_ROWS = 6_000, 24_000
_CALIBRATION_VALUES = 80_000_000  # Every dense layer's inputs are in memory at once.
_VALIDATION_ROWS = 50_000


@dataclass(frozen=True)
class _Recipe:
    """`units` is the tolerance for `prune`, and `rank` the tolerance for `factorise`."""

    units: float
    rank: float
    everywhere: bool = True

    def __str__(self) -> str:
        int8 = "int8" if self.everywhere else "int8 per candidate only"
        units = f"units pruned to {self.units:g}" if self.units else "dead units removed"
        return f"{int8}, {units}" + (f", ranks cut to {self.rank:g}" if self.rank else "")


_FASTEST_FIRST = (
    _Recipe(3e-5, 1e-4),
    _Recipe(1e-5, 6e-5),
    _Recipe(1e-5, 3e-5),
    _Recipe(1e-5, 0),
    _Recipe(0, 0, everywhere=False),
)


def compress(
    folder: GraphFolder, graph: Graph, sampler: Sampler, crosses: Sequence[Cross]
) -> list[Trial]:
    """Try recipes until one passes. The last one tried is left in the folder as "int8"."""
    if not quantisable(graph, sampler.varying, everywhere=False):
        return []
    inputs = sum(len(weights(node)[0]) for node in graph if is_dense(node))
    count = min(len(sampler.data.train), _CALIBRATION_VALUES // inputs)
    rows = sampler.calibration(int(np.clip(count, *_CALIBRATION_ROWS)))
    hidden = [layer.output for layer in hidden_layers(graph)]
    activations = list(folder.run(graph, hidden, rows)[0].values())
    gate = _Gate(sampler, crosses, Graphs(folder.path, "fp32"))
    trials, tried = [], []
    for recipe in _FASTEST_FIRST:
        small = graph.clone()
        prune(small, activations, recipe.units)
        factorise(small, folder, rows, recipe.rank)
        chosen = quantisable(small, sampler.varying, recipe.everywhere)
        # Where there is little to cut, several recipes come to the same layers.
        if (layers := [weights(node)[0].shape for node in chosen]) in tried:
            continue
        tried.append(layers)
        units = tuple(len(weights(layer.consumers[0])[0]) for layer in hidden_layers(small))
        work = _multiplications(small, sampler.varying) / _multiplications(graph, sampler.varying)
        quantise(small, chosen, folder, rows)
        write_split(folder, "int8", small, rows)
        trials.append(gate.judge(str(recipe), units, work, Graphs(folder.path, "int8")))
        if trials[-1].passed:
            break
    return trials


def _multiplications(graph: Graph, varying: Side) -> int:
    """In dense layers, for each candidate."""
    return sum(weights(node)[0].size for node in quantisable(graph, varying, False))


class _Gate:
    """Each limit must hold on validation rows, again with unknown ids and extreme numbers, and
    again with no feedback."""

    def __init__(self, sampler: Sampler, crosses: Sequence[Cross], exact: Graphs) -> None:
        valid = sampler.data.valid
        latest = slice(max(0, len(valid) - _VALIDATION_ROWS), len(valid))
        rows, labels, lists = valid.rows(latest), valid.labels[latest], sampler.lists()
        odd = sampler.odd(rows), replace(lists, rows=sampler.odd(lists.rows))
        cases = [(rows, lists), odd]
        if frozen := sampler.data.without_feedback:
            cases.append((frozen.rows(latest), sampler.lists(frozen)))
        self._cases = [_Case(*case, labels, crosses, exact) for case in cases]

    def judge(self, name: str, units: tuple[int, ...], work: float, graphs: Graphs) -> Trial:
        losses, shifts, kept = np.array([case.damage(graphs) for case in self._cases]).T
        loss, shift, least = float(losses.max()), float(shifts.max()), float(kept.min())
        passed = loss < MOST_AUC_LOSS and shift < MOST_RATE_SHIFT and least >= LEAST_TOP_10_KEPT
        return Trial(name, units, loss, shift, least, passed, work)


class _Case:
    def __init__(
        self, rows: Rows, lists: Lists, labels: Array, crosses: Sequence[Cross], exact: Graphs
    ) -> None:
        self._rows, self._lists, self._labels = rows, lists, labels
        self._crossed = cross_logits(crosses, rows), lists.cross_logits(crosses)
        self._exact = self._logits(exact)

    def _logits(self, graphs: Graphs) -> tuple[Array, Array]:
        rows, lists = self._crossed
        rows, lists = rows + graphs.logits(self._rows), lists + self._lists.logits(graphs)
        return rows[:, 0], lists[..., 0]

    def damage(self, graphs: Graphs) -> tuple[float, float, float]:
        """The AUC lost, the shift in the mean probability, and the share of top 10s kept."""
        (exact, exact_lists), (rough, rough_lists) = self._exact, self._logits(graphs)
        # Validation rows of one class prove nothing, and so count as a total loss.
        before, after = auc(self._labels, exact), auc(self._labels, rough)
        loss = 1 if before is None or after is None else before - after
        shift = abs(probabilities(rough).mean() / probabilities(exact).mean() - 1)
        return loss, shift, top_10_kept(exact_lists, rough_lists)
