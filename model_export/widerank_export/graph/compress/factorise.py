"""Replaces a dense layer by two thin ones."""

import numpy as np
from onnx_ir import Node

from widerank.features.contract import Array
from widerank_export.graph.compress.cost import BLOCK
from widerank_export.graph.graph import Builder, operands, set_weights, weights
from widerank_export.graph.tuning.network import Activations

_HIGHEST_RANK = 192


class Spectrum:
    """A dense node's SVD, weighted by how its inputs vary and by how much its outputs matter."""

    def __init__(self, node: Node, sample: Activations) -> None:
        weight = weights(node)[0].astype(np.float64)
        self._mean, covariance = (x.numpy() for x in sample.moments(node))
        after = _root(sample.influences[node.outputs[0]].numpy())
        carried = weight.T @ covariance @ weight
        energies, vectors = np.linalg.eigh(after.T @ carried @ after)
        energies, vectors = energies[::-1].clip(min=0), vectors[:, ::-1][:, :_HIGHEST_RANK]
        strengths = np.sqrt(energies[:_HIGHEST_RANK] + 1e-10 * energies[0] + 1e-30)
        self._into = after @ vectors * strengths**-0.5
        self._out_of = (carried @ self._into / strengths).T
        missing = energies[::-1].cumsum()[::-1]
        ranks = range(BLOCK, min(*weight.shape, _HIGHEST_RANK + 1), BLOCK)
        self.errors = {rank: float(missing[rank]) for rank in ranks}
        """By rank, what cutting to it adds to `BlockBatch.error`."""

    def cut(self, node: Node, rank: int) -> None:
        """`node` becomes the second of the two."""
        assert node.graph is not None
        (weight, bias), mixing = weights(node), _rotation(rank)
        first, second = weight @ self._into[:, :rank] @ mixing, mixing.T @ self._out_of[:rank]
        build = Builder(node.graph, node)
        thin = build.dense(operands(node)[0], first, -self._mean @ first)
        node.replace_input_with(0, thin)
        set_weights(node, second, bias + self._mean @ weight)


def _rotation(size: int) -> Array:
    """One direction carries most of a logit. This spreads it over all the units, so that rounding
    each of them to 8 bits loses far less."""
    return np.linalg.qr(np.random.default_rng(size).normal(size=(size, size))).Q


def _root(moment: Array) -> Array:
    """R such that `R @ R.T` is `moment`."""
    values, vectors = np.linalg.eigh(moment.astype(np.float64))
    root: Array = vectors * np.sqrt(values.clip(min=0))
    return root
