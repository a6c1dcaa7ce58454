"""Replaces a large dense layer by two thin ones, where the logit hardly notices."""

import numpy as np

from widerank.features.contract import Array, Rows
from widerank_export.graph.compress.layers import (
    SLOPE_ROWS,
    hidden_layers,
    unit_slopes,
    whole_blocks,
)
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Graph, Node

_MOST_WORK_LEFT = 0.8


def factorise(graph: Graph, folder: GraphFolder, rows: Rows, tolerance: float) -> Graph:
    """Each layer gets the least rank that keeps all but `tolerance` of the variance that it gives
    the logit on `rows`, unless that would save little."""
    layers = hidden_layers(graph)
    if not layers or not tolerance:
        return graph
    names = [name for x in layers for name in (x.relu.output, *(n.inputs[0] for n in x.makers))]
    (seen,) = folder.run(graph, names, [rows])
    slopes: dict[Node, Array] = {}
    for layer in reversed(layers):
        firing = seen[layer.relu.output][:SLOPE_ROWS] > 0
        slopes |= dict.fromkeys(layer.makers, unit_slopes(graph, layer, slopes) * firing)
    result = graph.emptied()
    for node in graph.nodes:
        if node in slopes:
            weight, bias = graph.weights(node)
            inputs = seen[node.inputs[0]]
            first, second = _factors(weight, inputs, slopes[node], tolerance)
            if first.size + second.size < _MOST_WORK_LEFT * weight.size:
                mean = inputs.mean(0, dtype=np.float64)
                thin = result.dense(node.inputs[0], first, -mean @ first)
                result.dense(thin, second, bias + mean @ weight, named=node.output)
                continue
        result.nodes.append(node)
    return result.trimmed()


def _root(samples: Array) -> Array:
    """R such that `R @ R.T` is the samples' mean outer product."""
    values, vectors = np.linalg.eigh((samples.T @ samples).astype(np.float64) / len(samples))
    root: Array = vectors * np.sqrt(values.clip(min=0))
    return root


def _factors(weight: Array, inputs: Array, slopes: Array, tolerance: float) -> tuple[Array, Array]:
    """A truncated SVD, weighted by how the inputs vary and by how much each output matters."""
    before, after = _root(inputs - inputs.mean(0)).T @ weight, _root(slopes)
    left, strengths, right = np.linalg.svd(before @ after, full_matrices=False)
    missing = np.cumsum(strengths[::-1] ** 2)[::-1]
    rank = min(len(strengths), whole_blocks(int((missing > tolerance * missing[0]).sum())))
    balance = (strengths[:rank] + 1e-6 * strengths[0] + 1e-30) ** -0.5
    # One direction carries most of the logit. Spread over all, it loses far less to 8 bits.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank))).Q
    first = weight @ (after @ right[:rank].T * balance) @ rotation
    return first, rotation.T @ (left[:, :rank] * balance).T @ before
