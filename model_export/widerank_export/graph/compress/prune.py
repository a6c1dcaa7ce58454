"""Removes the hidden units that never fire, or that the other units can predict."""

import numpy as np
from numpy.typing import NDArray
from onnx_ir import Graph, Node

from widerank.features.contract import Array
from widerank_export.graph.compress.layers import (
    BLOCK,
    SLOPE_ROWS,
    hidden_layers,
    unit_slopes,
    whole_blocks,
)
from widerank_export.graph.graph import set_weights, trim, weights

_RIDGE = 1e-4


def prune(graph: Graph, activations: list[Array], tolerance: float) -> None:
    """`activations` has each hidden layer's output on sample rows, in the layers' order.

    A removed unit is replaced by its least-squares fit on the kept ones. Units are removed until
    the error reaches `tolerance` times what the layer adds to the logit's variance. With a
    tolerance of 0, only units that never change go.
    """
    slopes: dict[Node, Array] = {}  # Of the logit on a dense node's outputs, by sample row.
    # Last layer first, so that no unit is kept for the sake of one that is then removed.
    for layer, values in reversed(list(zip(hidden_layers(graph), activations, strict=True))):
        mean = values.mean(0, dtype=np.float64)
        centred = values - mean.astype(np.float32)
        covariance = (centred.T @ centred).astype(np.float64) / len(values)
        on_units = unit_slopes(layer, slopes)
        if tolerance:
            influence = (on_units.T @ on_units).astype(np.float64) / len(on_units)
            kept = _informative_units(covariance, influence, tolerance)
        else:
            changing = np.ptp(values, axis=0) > 0
            kept = np.argsort(~changing, kind="stable")[: whole_blocks(changing.sum())]
        kept.sort()
        dropped = np.setdiff1d(np.arange(len(mean)), kept)
        among_kept = covariance[np.ix_(kept, kept)]
        ridge = _RIDGE * np.diag(among_kept.diagonal() + covariance.diagonal().mean() + 1e-12)
        regression = np.linalg.solve(among_kept + ridge, covariance[np.ix_(kept, dropped)])
        for consumer in layer.consumers:
            weight, bias = weights(consumer)
            narrow = weight[kept] + regression @ weight[dropped]
            set_weights(consumer, narrow, bias + mean @ weight - mean[kept] @ narrow)
        for producer in layer.producers:
            weight, bias = weights(producer)
            set_weights(producer, weight[:, kept], bias[kept])
        on_kept = on_units[:, kept] + on_units[:, dropped] @ regression.T.astype(np.float32)
        slopes |= dict.fromkeys(layer.producers, on_kept * (values[:SLOPE_ROWS, kept] > 0))
    trim(graph)


def _informative_units(covariance: Array, influence: Array, tolerance: float) -> NDArray[np.intp]:
    """Pivoted Cholesky: each step takes the unit that explains most of what is still missing.

    An error e in the units costs the logit a variance of `e @ influence @ e`.
    """
    units = len(covariance)
    variance = covariance.diagonal().copy()
    floor = 1e-6 * variance + 1e-12
    effect = covariance @ influence
    missing = total = float(effect.trace())
    strength = (effect * covariance).sum(1)
    factors = np.zeros((units, units))
    kept: list[int] = []
    for step in range(units):
        if step and step % BLOCK == 0 and missing <= tolerance * total:
            break
        gain = np.where(variance > floor, np.maximum(strength, 0) / np.maximum(variance, floor), 0)
        gain[kept] = -1
        unit = int(gain.argmax())
        kept.append(unit)
        if variance[unit] > floor[unit]:
            earlier = factors[:step]
            factor = (covariance[unit] - earlier[:, unit] @ earlier) / np.sqrt(variance[unit])
            pull = influence @ factor
            explained = factor @ pull
            overlap = effect @ factor - (earlier @ pull) @ earlier
            strength += factor * (factor * explained - 2 * overlap)
            variance -= factor**2
            missing -= explained
            factors[step] = factor
    return np.array(kept)
