"""Replaces a large dense layer by two thin ones, where the logit hardly notices."""

import numpy as np
from onnx_ir import Graph, Node

from widerank.features.contract import Array, Rows
from widerank_export.graph.compress.layers import (
    SLOPE_ROWS,
    hidden_layers,
    unit_slopes,
    whole_blocks,
)
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, operands, replace, trim, weights

_MOST_WORK_LEFT = 0.8


def factorise(graph: Graph, folder: GraphFolder, rows: Rows, tolerance: float) -> None:
    """Cut each layer's rank until the error on `rows` reaches `tolerance` times what the layer
    adds to the logit's variance. A layer is left alone if that would save little work."""
    if not tolerance:
        return
    layers = hidden_layers(graph)
    inputs = {node: operands(node)[0] for layer in layers for node in layer.producers}
    (seen,) = folder.run(graph, [*(layer.output for layer in layers), *inputs.values()], rows)
    slopes: dict[Node, Array] = {}
    for layer in reversed(layers):
        firing = seen[layer.output][:SLOPE_ROWS] > 0
        slopes |= dict.fromkeys(layer.producers, unit_slopes(layer, slopes) * firing)
    for node, x in inputs.items():
        weight, bias = weights(node)
        first, second = _factors(weight, seen[x], slopes[node], tolerance)
        if first.size + second.size < _MOST_WORK_LEFT * weight.size:
            build, mean = Builder(graph, node), seen[x].mean(0, dtype=np.float64)
            thin = build.dense(x, first, -mean @ first)
            replace(node.outputs[0], build.dense(thin, second, bias + mean @ weight))
    trim(graph)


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
    # One direction carries most of the logit. A random rotation spreads it over all the units,
    # so that rounding each of them to 8 bits loses far less.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank))).Q
    first = weight @ (after @ right[:rank].T * balance) @ rotation
    return first, rotation.T @ (left[:, :rank] * balance).T @ before
