"""Trains two small towers whose dot product orders candidates as a teacher's logits do."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.contract import Array

_RANK = 32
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


def distil_towers(features: list[Array], teacher: Array, seed: int) -> list[TowerWeights]:
    """A tower for each matrix of `features`. The first is the request's, and a candidate's vector
    is the sum of the others'.

    `teacher` is [blocks, requests in a block, candidates in a block]. The matrices have a row for
    each request or each candidate, block after block.
    """
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        request, *others = towers = list(map(_Tower, features))
        scale = _fit(towers, features, torch.from_numpy(teacher))
    return [request.weights(scale), *(tower.weights(1.0) for tower in others)]


class _Tower(nn.Module):
    def __init__(self, features: Array) -> None:
        super().__init__()
        self.mean = features.mean(0)
        # Inputs are scaled only half-way to unit variance, since those that vary more matter more.
        deviation = features.std(0)
        self.spread = np.sqrt(deviation * deviation.mean()) + 1e-2 * deviation.mean() + 1e-9
        self.first = nn.Linear(features.shape[1], _HIDDEN + _RANK)
        self.first.weight.data *= 0.3  # What is left of a random start is noise in the order.
        self.second = nn.Linear(_HIDDEN, _RANK)

    def forward(self, x: Tensor) -> Tensor:
        hidden, linear = self.first(x).split([_HIDDEN, _RANK], -1)
        vectors: Tensor = linear + self.second(hidden.relu())
        return vectors

    def weights(self, gain: float) -> TowerWeights:
        """For features that are not scaled, and with the vector multiplied by `gain`."""
        first, second = (layer.weight.detach().numpy().T for layer in (self.first, self.second))
        first = first / self.spread[:, None]
        bias = self.first.bias.detach().numpy() - self.mean @ first
        return TowerWeights(
            linear=(gain * first[:, _HIDDEN:], gain * bias[_HIDDEN:]),
            hidden=(first[:, :_HIDDEN], bias[:_HIDDEN]),
            output=(gain * second, gain * self.second.bias.detach().numpy()),
        )


def _fit(towers: list[_Tower], features: list[Array], targets: Tensor) -> float:
    """Train the towers, and return what their product must be multiplied by to be a logit."""
    blocks = len(targets)
    inputs = [
        torch.from_numpy((rows - tower.mean) / tower.spread).view(blocks, -1, rows.shape[1])
        for tower, rows in zip(towers, features, strict=True)
    ]
    deviation = float(targets.std(2).mean()) + 1e-6
    targets = (targets - targets.mean()) / deviation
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
    shrink = _RANK**-0.5
    for step in steps:
        asking, *parts = (tower(x[step]) for tower, x in zip(towers, inputs, strict=True))
        offered = reduce(torch.add, parts)
        errors = shrink * asking @ offered.mT - targets[step]
        # A request's level hardly matters, unless some of its features vary by candidate.
        errors = errors - 0.7 * errors.mean(2, keepdim=True)
        optimiser.zero_grad()
        torch.autograd.backward((weights[step] * errors**2).mean())
        optimiser.step()
        schedule.step()
    return float(deviation * shrink)
