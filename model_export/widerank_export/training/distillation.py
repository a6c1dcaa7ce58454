"""Trains two small towers whose dot product orders candidates as a teacher's logits do."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.contract import Array

_RANK = 32
_RANK_PER_HEAD = 8  # For each head after the first.
_HIDDEN = 64
_BLOCKS_A_STEP = 4
_EPOCHS = 12
_RATE, _RATE_INPUTS = 8e-3, 100  # A layer with more inputs learns more slowly, in proportion.

Dense = tuple[Array, Array]
"""A layer's weight, [inputs, outputs], and its bias."""


@dataclass(frozen=True)
class TowerWeights:
    """A tower's vector is `linear(x) + output(relu(hidden(x)))`."""

    linear: Dense
    hidden: Dense
    output: Dense


def distil_towers(
    features: list[Array], teacher: Array, seed: int
) -> tuple[list[TowerWeights], Array]:
    """A tower for each matrix of `features`, and what to add to each head's dot product.

    The first tower is the request's, and gives a vector for each head, one after another. A
    candidate has one vector for all heads: the sum of the other towers'.

    `teacher` is [blocks, requests in a block, candidates in a block, heads]. The matrices have a
    row for each request or each candidate, block after block.
    """
    heads = teacher.shape[-1]
    rank = _RANK + _RANK_PER_HEAD * (heads - 1)
    means, deviations = teacher.mean((0, 1, 2)), teacher.std(2).mean((0, 1)) + 1e-6
    targets = torch.from_numpy((teacher - means) / deviations).movedim(3, 2).flatten(1, 2)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        request = _Tower(features[0], heads * rank)
        others = [_Tower(matrix, rank) for matrix in features[1:]]
        _fit([request, *others], features, targets, rank)
    gains = deviations.repeat(rank) * rank**-0.5
    return [request.weights(gains), *(tower.weights(1.0) for tower in others)], means


class _Tower(nn.Module):
    def __init__(self, features: Array, width: int) -> None:
        super().__init__()
        self.mean = features.mean(0)
        # Inputs are scaled only half-way to unit variance, since those that vary more matter more.
        deviation = features.std(0)
        self.spread = np.sqrt(deviation * deviation.mean()) + 1e-2 * deviation.mean() + 1e-9
        self.first = nn.Linear(features.shape[1], _HIDDEN + width)
        self.first.weight.data *= 0.3  # What is left of a random start is noise in the order.
        self.second = nn.Linear(_HIDDEN, width)

    def forward(self, x: Tensor) -> Tensor:
        hidden, linear = self.first(x).tensor_split([_HIDDEN], -1)
        vectors: Tensor = linear + self.second(hidden.relu())
        return vectors

    def weights(self, gain: float | Array) -> TowerWeights:
        """For features that are not scaled, and with the vector multiplied by `gain`."""
        first, second = (layer.weight.detach().numpy().T for layer in (self.first, self.second))
        first = first / self.spread[:, None]
        bias = self.first.bias.detach().numpy() - self.mean @ first
        return TowerWeights(
            linear=(gain * first[:, _HIDDEN:], gain * bias[_HIDDEN:]),
            hidden=(first[:, :_HIDDEN], bias[:_HIDDEN]),
            output=(gain * second, gain * self.second.bias.detach().numpy()),
        )


def _fit(towers: list[_Tower], features: list[Array], targets: Tensor, rank: int) -> None:
    """`targets` is [blocks, requests in a block × heads, candidates in a block]."""
    blocks = len(targets)
    inputs = [
        torch.from_numpy((rows - tower.mean) / tower.spread).view(blocks, -1, rows.shape[1])
        for tower, rows in zip(towers, features, strict=True)
    ]
    # Only the top of a list matters, so errors count for more the better a candidate is.
    places = targets.argsort(2).argsort(2) / (targets.shape[2] - 1)
    weights = 0.1 + 2 * places**5
    layers = [layer for tower in towers for layer in (tower.first, tower.second)]
    rates = [_RATE * min(1, _RATE_INPUTS / layer.in_features) for layer in layers]
    groups = [{"params": layer.parameters()} for layer in layers]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    epochs = max(_EPOCHS, 300 * _BLOCKS_A_STEP // blocks)
    order = torch.cat([torch.randperm(blocks) for _ in range(epochs)])
    steps = torch.split(order, _BLOCKS_A_STEP)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, len(steps), pct_start=0.1)
    for step in steps:
        asking, *parts = (tower(x[step]) for tower, x in zip(towers, inputs, strict=True))
        offered = reduce(torch.add, parts)
        errors = rank**-0.5 * asking.reshape(len(step), -1, rank) @ offered.mT - targets[step]
        # A request's level leaves its order alone, so it counts for less. A formula needs it.
        errors = errors - 0.7 * errors.mean(2, keepdim=True)
        optimiser.zero_grad()
        torch.autograd.backward((weights[step] * errors**2).mean())
        optimiser.step()
        schedule.step()
