"""Trains two small towers whose dot product orders candidates as a teacher's logits do."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.contract import Array
from widerank_export.graph.tuning.blocks import BlockBatch

_RANK = 32
_RANK_PER_HEAD = 8  # For each head after the first.
_HIDDEN, _HIDDEN_OF_PAIR = 128, 64  # A pair's tower runs for each candidate.
_BLOCKS_A_STEP = 4
_EPOCHS = 12
_FEWEST_STEPS = 300
_RATE, _RATE_INPUTS = 5e-3, 100  # A layer with more inputs learns more slowly, in proportion.

Dense = tuple[Array, Array]
"""A layer's weight, [inputs, outputs], and its bias."""


@dataclass(frozen=True)
class TowerWeights:
    """A tower's vector is `linear(x) + output(relu(hidden(x)))`."""

    linear: Dense
    hidden: Dense
    output: Dense


def distil_towers(features: list[Tensor], batch: BlockBatch, seed: int) -> list[TowerWeights]:
    """A tower for each of `features`: the request's, the candidate's and perhaps the pair's.

    The request's gives a [rank, heads] matrix. A candidate has one vector
    for all heads: the sum of the other towers'. Their product is the logits.
    """
    heads = batch.logits.shape[-1]
    rank = _RANK + _RANK_PER_HEAD * (heads - 1)
    levels, spreads = batch.logits.mean((0, 1, 2)), batch.logits.std(2).mean((0, 1)) + 1e-6
    standard = BlockBatch({}, (batch.logits - levels) / spreads, batch.weights * spreads)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        sizes = (_HIDDEN, rank * heads), (_HIDDEN, rank), (_HIDDEN_OF_PAIR, rank)
        towers = [_Tower(x, *size) for x, size in zip(features, sizes, strict=False)]
        _fit(towers, standard, rank)
    request, candidate, *others = towers
    gains = np.tile(spreads.numpy(), rank) * rank**-0.5
    # The first number of a candidate's vector is 1, which brings each head to its level.
    rest = (np.arange(rank) > 0).astype(np.float32)
    return [
        request.weights(gains, np.pad(levels.numpy(), (0, (rank - 1) * heads))),
        candidate.weights(rest, 1 - rest),
        *(tower.weights(rest, 0 * rest) for tower in others),
    ]


class _Tower(nn.Module):
    def __init__(self, features: Tensor, hidden: int, width: int) -> None:
        super().__init__()
        rows = features.flatten(0, -2)
        self.mean, deviation = rows.mean(0), rows[:4096].std(0)
        # Inputs are scaled only half-way to unit variance, since those that vary more matter more.
        self.spread = (deviation * deviation.mean()).sqrt() + 1e-2 * deviation.mean() + 1e-9
        self.inputs = (features.flatten(1, 2) - self.mean).div_(self.spread)
        self.first = nn.Linear(rows.shape[1], hidden + width)
        self.first.weight.data *= 0.3  # What is left of a random start is noise in the order.
        self.second = nn.Linear(hidden, width)

    def forward(self, blocks: Tensor) -> Tensor:
        hidden, linear = self.first(self.inputs[blocks]).tensor_split([self.second.in_features], -1)
        vectors: Tensor = linear + self.second(hidden.relu())
        return vectors

    def weights(self, gain: Array, shift: Array) -> TowerWeights:
        """For features that are not scaled, and for `gain * vector + shift`."""
        first, second = (layer.weight.detach().numpy().T for layer in (self.first, self.second))
        first = first / self.spread.numpy()[:, None]
        bias = self.first.bias.detach().numpy() - self.mean.numpy() @ first
        hidden = len(second)
        return TowerWeights(
            linear=(gain * first[:, hidden:], gain * bias[hidden:] + shift),
            hidden=(first[:, :hidden], bias[:hidden]),
            output=(gain * second, gain * self.second.bias.detach().numpy()),
        )


def _fit(towers: list[_Tower], batch: BlockBatch, rank: int) -> None:
    layers = [layer for tower in towers for layer in (tower.first, tower.second)]
    rates = [_RATE * min(1, _RATE_INPUTS / layer.in_features) for layer in layers]
    groups = [{"params": layer.parameters()} for layer in layers]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    epochs = max(_EPOCHS, _FEWEST_STEPS * _BLOCKS_A_STEP // len(batch))
    order = torch.cat([torch.randperm(len(batch)) for _ in range(epochs)])
    steps = torch.split(order, _BLOCKS_A_STEP)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, len(steps), pct_start=0.1)
    for blocks in steps:
        request, *parts = (tower(blocks) for tower in towers)
        candidate = reduce(torch.add, parts).index_fill(2, torch.tensor([0]), 1)
        logits = torch.einsum("brkh,bck->brch", request.unflatten(2, (rank, -1)), candidate)
        optimiser.zero_grad()
        torch.autograd.backward(batch[blocks].error(rank**-0.5 * logits))
        optimiser.step()
        schedule.step()
