"""Removes the hidden units that never fire, or that say nothing which the others do not."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from widerank.ranking.sessions import Tensors
from widerank_export.graph.graph import Array, Graph
from widerank_export.graph.layers import hidden_layers

_BLOCK = 16  # Matrix kernels work on this many columns at once, so fewer would save nothing.
_RIDGE = 1e-4


def prune(graph: Graph, activations: Tensors, tolerance: float) -> Graph:
    """`activations` has each hidden layer's output on sample rows.

    A layer keeps the fewest units from which least squares recovers all but `tolerance` of the
    variance that it passes on. With a tolerance of 0, only units that never change are removed.
    """
    graph = replace(graph, constants=dict(graph.constants))
    # Last layer first, so that no unit is kept for the sake of one that is then removed.
    for layer in reversed(hidden_layers(graph)):
        values = activations[layer.relu.output]
        mean = values.mean(0, dtype=np.float64)
        centred = values - mean.astype(np.float32)
        covariance = (centred.T @ centred).astype(np.float64) / len(values)
        onward = np.hstack([graph.weights(reader)[0] for reader in layer.readers])
        if tolerance:
            kept = _telling_units(covariance, onward.astype(np.float64), tolerance)
        else:
            changing = np.ptp(values, axis=0) > 0
            kept = np.argsort(~changing, kind="stable")[: _whole_blocks(changing.sum())]
        kept.sort()
        dropped = np.setdiff1d(np.arange(len(mean)), kept)
        among_kept = covariance[np.ix_(kept, kept)]
        ridge = _RIDGE * np.diag(among_kept.diagonal() + covariance.diagonal().mean() + 1e-12)
        stand_ins = np.linalg.solve(among_kept + ridge, covariance[np.ix_(kept, dropped)])
        for reader in layer.readers:
            weight, bias = graph.weights(reader)
            narrow = weight[kept] + stand_ins @ weight[dropped]
            graph.reweigh(reader, narrow, bias + mean @ weight - mean[kept] @ narrow)
        for maker in layer.makers:
            weight, bias = graph.weights(maker)
            graph.reweigh(maker, weight[:, kept], bias[kept])
    return graph


def _whole_blocks(units: int) -> int:
    return max(_BLOCK, -(-units // _BLOCK) * _BLOCK)


def _telling_units(covariance: Array, onward: Array, tolerance: float) -> NDArray[np.intp]:
    """Pivoted Cholesky: each step takes the unit that explains most of what is still missing."""
    units = len(covariance)
    variance = covariance.diagonal().copy()
    floor = 1e-6 * variance + 1e-12
    effect = covariance @ onward
    missing = total = float((effect * onward).sum())
    strength = (effect * effect).sum(1)
    factors, passed = np.zeros((units, units)), np.zeros((units, onward.shape[1]))
    kept: list[int] = []
    for step in range(units):
        if step and step % _BLOCK == 0 and missing <= tolerance * total:
            break
        gain = np.where(variance > floor, np.maximum(strength, 0) / np.maximum(variance, floor), 0)
        gain[kept] = -1
        unit = int(gain.argmax())
        kept.append(unit)
        if variance[unit] > floor[unit]:
            column = covariance[unit] - factors[:step, unit] @ factors[:step]
            factors[step] = column / np.sqrt(variance[unit])
            passed[step] = factors[step] @ onward
            explained = passed[step] @ passed[step]
            overlap = effect @ passed[step] - (passed[:step] @ passed[step]) @ factors[:step]
            strength += factors[step] * (factors[step] * explained - 2 * overlap)
            variance -= factors[step] ** 2
            missing -= explained
    return np.array(kept)
