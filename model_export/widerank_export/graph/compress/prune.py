"""Removes the hidden units that the logits can best do without."""

import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Array
from widerank_export.graph.compress.cost import BLOCK
from widerank_export.graph.compress.layers import Layer
from widerank_export.graph.distribute import add_by_side
from widerank_export.graph.graph import Builder, array, is_dense, operands, replace, weights
from widerank_export.graph.tuning.network import Activations, moments

_RIDGE = 1e-4
_MOST_WITHOUT_SHORTCUT = 512


class UnitOrder:
    """A layer's units, from the most useful to the least.

    A removed unit is replaced by its least-squares fit on the kept ones.
    """

    def __init__(self, layer: Layer, sample: Activations) -> None:
        self._moments = [[x.numpy() for x in sample.moments(node)] for node in layer.consumers]
        most = _MOST_WITHOUT_SHORTCUT if layer.before_activation else layer.units
        covariance = np.mean([covariance for _, covariance in self._moments], 0)
        self._order, self.missing = _by_usefulness(covariance, _influence(layer, sample), most)
        """By the number of units kept, what removing the others adds to `BlockBatch.error`."""

    def cut(self, layer: Layer, width: int) -> None:
        kept = np.sort(self._order[:width])
        for node, (mean, covariance) in zip(layer.consumers, self._moments, strict=True):
            assert node.graph is not None
            build, (weight, *bias) = Builder(node.graph), map(array, operands(node)[1:])
            narrow = _refitted(weight, covariance, kept)
            node.replace_input_with(1, build.constant(narrow))
            if bias:
                shift = mean @ weight - mean[kept] @ narrow
                node.replace_input_with(2, build.constant(bias[0] + shift))
        layer.keep(kept)


class ShortcutUnitOrder:
    """The same for a layer that has a `before_activation`, with its linear part set aside.

    About half of what a ReLU gives is a linear function of its input. That part of all the units
    takes a shortcut, from the producers' inputs to the consumer's output. The units that stay are
    chosen for the rest, and a third as many will do. They also carry less of the logit, so
    rounding them does less harm.
    """

    def __init__(self, layer: Layer, sample: Activations) -> None:
        assert layer.before_activation is not None
        before = sample.values[layer.before_activation]
        after = sample.values[operands(layer.consumers[0])[0]]
        centred = before - before.mean(0)
        slopes = (centred * after).mean(0) / (centred.square().mean(0) + 1e-20)
        self._slopes = slopes.numpy()
        self._mean, self._covariance = (x.numpy() for x in moments(after - slopes * before))
        influence = _influence(layer, sample)
        self._order, self.missing = _by_usefulness(self._covariance, influence, layer.units)

    def cut(self, layer: Layer, width: int) -> None:
        (consumer,), kept = layer.consumers, np.sort(self._order[:width])
        assert consumer.graph is not None
        weight, bias = weights(consumer)
        narrow = _refitted(weight, self._covariance, kept)
        linear = self._slopes[:, None] * weight
        linear[kept] -= self._slopes[kept, None] * narrow
        build = Builder(consumer.graph, consumer)
        terms = [
            build.dense(operands(node)[0], *(part @ linear for part in weights(node)))
            for node in layer.producers
        ]
        layer.keep(kept)
        bias = bias + self._mean @ weight - self._mean[kept] @ narrow
        terms.append(build.dense(operands(consumer)[0], narrow, bias))
        replace(consumer.outputs[0], add_by_side(build, terms)[0])


def widths(layer: Layer) -> list[int]:
    """Those that are worth trying. Int8 kernels want whole blocks."""
    narrow = () if all(map(is_dense, layer.consumers)) else range(4, BLOCK, 4)
    return [width for width in (*narrow, *range(BLOCK, layer.units, BLOCK)) if width < layer.units]


def _influence(layer: Layer, sample: Activations) -> Array:
    """An error e in the units adds `e @ influence @ e` to `BlockBatch.error`."""
    parts = [(array(operands(x)[1]), sample.influences[x.outputs[0]]) for x in layer.consumers]
    total: Array = np.sum([weight @ after.numpy() @ weight.T for weight, after in parts], 0)
    return total


def _refitted(weight: Array, covariance: Array, kept: NDArray[np.intp]) -> Array:
    """Weights for the kept units that best stand in for those of all."""
    among_kept = covariance[np.ix_(kept, kept)].astype(np.float64)
    ridge = _RIDGE * np.diag(among_kept.diagonal() + covariance.diagonal().mean() + 1e-12)
    dropped = np.setdiff1d(np.arange(len(weight)), kept)
    wanted = covariance[np.ix_(kept, dropped)] @ weight[dropped]
    narrow: Array = weight[kept] + np.linalg.solve(among_kept + ridge, wanted)
    return narrow


def _by_usefulness(
    covariance: Array, influence: Array, most: int
) -> tuple[NDArray[np.intp], Array]:
    """The best units in order, and the error that is left after none, one, two and so on.

    Pivoted Cholesky: each step takes the unit that explains most of what is still missing.
    """
    covariance, influence = covariance.astype(np.float64), influence.astype(np.float64)
    steps, variance = min(most, len(covariance)), covariance.diagonal().copy()
    floor = 1e-5 * variance + 1e-12
    effect = covariance @ influence
    strength = (effect * covariance).sum(1)
    # Each factor, and beside it its product with `influence`.
    factors, pulls = np.zeros((2, steps, len(covariance)))
    order, explained = list[int](), np.zeros(steps + 1)
    for step in range(steps):
        gain = np.where(variance > floor, np.maximum(strength, 0) / np.maximum(variance, floor), 0)
        gain[order] = -1
        unit = int(gain.argmax())
        order.append(unit)
        if variance[unit] > floor[unit]:
            earlier, deviation = factors[:step], np.sqrt(variance[unit])
            factor = (covariance[unit] - earlier[:, unit] @ earlier) / deviation
            pull = (effect[unit] - earlier[:, unit] @ pulls[:step]) / deviation
            explained[step + 1] = factor @ pull
            overlap = effect @ factor - (earlier @ pull) @ earlier
            strength += factor * (factor * explained[step + 1] - 2 * overlap)
            variance -= factor**2
            factors[step], pulls[step] = factor, pull
    return np.array(order), (effect.trace() - explained.cumsum()).clip(min=0)
