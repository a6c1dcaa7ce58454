"""Finds the fastest compressed graphs that rank as the exact ones do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx_ir import Graph

from widerank.features.spec import Side
from widerank.repository.manifest import Trial
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.factorise import factorise
from widerank_export.graph.compress.gate import Gate
from widerank_export.graph.compress.layers import hidden_layers
from widerank_export.graph.compress.prune import prune
from widerank_export.graph.compress.quantise import quantisable, quantise
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import is_dense, operands, weights
from widerank_export.graph.samples import Sampler
from widerank_export.graph.split import write_split

_CALIBRATION_ROWS = 6_000, 24_000
_CALIBRATION_VALUES = 80_000_000  # Every dense layer's inputs are in memory at once.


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
    _Recipe(3e-6, 1e-5, everywhere=False),
    _Recipe(1e-5, 0),
    _Recipe(0, 0, everywhere=False),
)


def compress(
    folder: GraphFolder, graph: Graph, sampler: Sampler, new_gate: Callable[[], Gate]
) -> list[Trial]:
    """Try recipes until one passes. The last one tried is left in the folder as "int8"."""
    if not quantisable(graph, sampler.varying, everywhere=False):
        return []
    inputs = sum(len(weights(node)[0]) for node in graph if is_dense(node))
    count = min(len(sampler.data.train), _CALIBRATION_VALUES // inputs)
    rows = sampler.calibration(int(np.clip(count, *_CALIBRATION_ROWS)))
    hidden = [layer.output for layer in hidden_layers(graph)]
    dense_inputs = [operands(node)[0] for node in graph if is_dense(node)]
    seen = folder.run(graph, [*hidden, *dense_inputs], rows)[0]
    if not all(np.isfinite(values).all() for values in seen.values()):
        return []  # An imported model may compute NaN or infinity, which int8 cannot hold.
    activations = [seen[value] for value in hidden]
    del seen
    gate = new_gate()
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
