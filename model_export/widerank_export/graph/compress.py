"""Finds the fastest compressed graphs that rank as the exact ones do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from widerank.features.spec import Rows, Side
from widerank.ranking.graphs import Graphs
from widerank.ranking.model import Logits, probabilities
from widerank.repository.manifest import Trial
from widerank_export.evaluation.metrics import auc
from widerank_export.graph.factorise import factorise
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Graph
from widerank_export.graph.layers import hidden_layers
from widerank_export.graph.prune import prune
from widerank_export.graph.quantise import quantisable, quantise
from widerank_export.graph.samples import Sampler, top_10_kept
from widerank_export.graph.split import write_split

MOST_AUC_LOSS = 0.0003
MOST_RATE_SHIFT = 0.005
LEAST_TOP_10_KEPT = 0.98

_CALIBRATION_ROWS = 24_000
_VALIDATION_ROWS = 50_000
_LISTS = 100

Scorer = Callable[[Graphs, Rows], Logits]
"""The whole model's logits, crosses included, with the given graphs as its network."""


@dataclass(frozen=True)
class _Recipe:
    """The tolerances are shares of a layer's effect on the logit; see `prune` and `factorise`."""

    units: float
    rank: float
    everywhere: bool = True

    def __str__(self) -> str:
        int8 = "int8" if self.everywhere else "int8 per candidate only"
        units = f"units pruned to {self.units:g}" if self.units else "dead units removed"
        return f"{int8}, {units}" + (f", ranks cut to {self.rank:g}" if self.rank else "")


_FASTEST_FIRST = (
    _Recipe(3e-5, 1e-4),
    _Recipe(1e-5, 3e-5),
    _Recipe(1e-5, 0),
    _Recipe(0, 0, everywhere=False),
)


def compress(folder: GraphFolder, graph: Graph, sampler: Sampler, score: Scorer) -> list[Trial]:
    """Try recipes until one passes. The last one tried is left in the folder as "int8"."""
    if not quantisable(graph, sampler.varying, everywhere=False):
        return []
    rows = sampler.calibration(min(_CALIBRATION_ROWS, max(6000, len(sampler.data.train))))
    hidden = [layer.relu.output for layer in hidden_layers(graph)]
    (activations,) = folder.run(graph, hidden, [rows]) if hidden else ({},)
    gate = _Gate(sampler, score, Graphs(folder.path, "fp32"))
    trials = []
    for recipe in _FASTEST_FIRST:
        pruned = factorise(prune(graph, activations, recipe.units), folder, rows, recipe.rank)
        chosen = quantisable(pruned, sampler.varying, recipe.everywhere)
        write_split(folder, "int8", quantise(pruned, chosen, folder, rows), rows)
        units = tuple(len(pruned.weights(each.readers[0])[0]) for each in hidden_layers(pruned))
        work = _multiplications(pruned, sampler.varying) / _multiplications(graph, sampler.varying)
        trials.append(gate.judge(str(recipe), units, work, Graphs(folder.path, "int8")))
        if trials[-1].passed:
            break
    return trials


def _multiplications(graph: Graph, varying: Side) -> int:
    """In dense layers, for each candidate."""
    return sum(graph.weights(node)[0].size for node in quantisable(graph, varying, False))


class _Gate:
    """Each limit must hold on validation rows, and again with unknown ids and extreme numbers."""

    def __init__(self, sampler: Sampler, score: Scorer, exact: Graphs) -> None:
        valid = sampler.data.valid
        latest = slice(max(0, len(valid) - _VALIDATION_ROWS), len(valid))
        rows, lists = valid.rows(latest), sampler.lists(_LISTS)
        self._labels = valid.labels[latest]
        self._cases = [[rows, *lists], [sampler.odd(each) for each in (rows, *lists)]]
        self._score = score
        self._exact = self._logits(exact)

    def _logits(self, graphs: Graphs) -> list[list[Logits]]:
        return [[self._score(graphs, rows) for rows in case] for case in self._cases]

    def judge(self, name: str, units: tuple[int, ...], work: float, graphs: Graphs) -> Trial:
        losses, shifts, kept = [], [], []
        for exact, rough in zip(self._exact, self._logits(graphs), strict=True):
            # Validation rows of one class prove nothing, and so count as a total loss.
            before, after = auc(self._labels, exact[0]), auc(self._labels, rough[0])
            losses.append(1 if before is None or after is None else before - after)
            shifts.append(abs(probabilities(rough[0]).mean() / probabilities(exact[0]).mean() - 1))
            kept.append(top_10_kept(exact[1:], rough[1:]))
        loss, shift = float(np.max(losses)), float(np.max(shifts))
        passed = loss < MOST_AUC_LOSS and shift < MOST_RATE_SHIFT and min(kept) >= LEAST_TOP_10_KEPT
        return Trial(name, units, loss, shift, min(kept), passed, work)
