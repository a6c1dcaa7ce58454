"""Optimisers for tables, whose steps cost the same however many rows a table has.

A step updates only the rows that the batch read. What concerns every row, which is forgetting
and averaging, is done to one part of the table at each step, in turn.

Forgetting is the regulariser. It draws a row back to where training started from, about
half-way in an epoch, so a row holds about one epoch's evidence however many epochs are run:
it cannot count the same few clicks again and again, which is how such models overfit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings

_PART_VALUES = 1 << 19
_FEWEST_SWEEPS = 4
_RMS_MEMORY = 200
_FTRL_BETA = 1.0


class TableOptimiser(ABC):
    """`slots` are its state: tensors with a row for each of the table's."""

    def __init__(self, weight: Tensor, slots: Mapping[str, Tensor], plan: Plan) -> None:
        self.weight = weight
        self.slots = slots
        self._values = weight.detach()
        self._anchors: list[Tensor] = []
        self._places = torch.empty(len(weight), dtype=torch.int64, device=weight.device)
        most = max(1, plan.steps // _FEWEST_SWEEPS)
        self.parts = max(1, min(math.ceil(weight.numel() / _PART_VALUES), most))

    def part(self, step: int) -> slice:
        size = math.ceil(len(self.weight) / self.parts)
        start = step % self.parts * size
        return slice(start, start + size)

    def anchor(self, share: float) -> None:
        """Set what forgetting draws back to: this share of the present state."""
        self._anchors = [tensor * share for tensor in self._memory()]

    def forget(self, step: int, rate: float) -> None:
        """Forget at `rate` a step, in this step's part of the table."""
        part, lost = self.part(step), -math.expm1(-rate * self.parts)
        for tensor, anchor in zip(self._memory(), self._anchors, strict=True):
            tensor[part].lerp_(anchor[part], lost)

    def step(self, rate_factor: float) -> None:
        """Apply the table's sparse gradient, which is of the loss summed over the batch."""
        gradient, self.weight.grad = self.weight.grad, None
        if gradient is not None:
            self._update(*self._by_row(gradient._indices()[0], gradient._values()), rate_factor)

    def _by_row(self, reads: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct rows and their summed gradients. `coalesce` would sort, which is slower."""
        order = torch.arange(len(reads), device=reads.device)
        self._places.scatter_reduce_(0, reads, order, "amin", include_self=False)
        firsts = self._places.index_select(0, reads)
        is_first = firsts == order
        rows = reads.masked_select(is_first)
        groups = is_first.cumsum(0).sub_(1).index_select(0, firsts)
        sums = gradients.new_zeros(len(rows), gradients.shape[1])
        # On a vector, index_add_ is a plain loop: many times faster than on a one-column matrix.
        sums.squeeze(1).index_add_(0, groups, gradients.squeeze(1))
        return rows, sums

    @abstractmethod
    def _memory(self) -> list[Tensor]:
        """The tensors that forgetting draws back."""

    @abstractmethod
    def _update(self, rows: Tensor, gradients: Tensor, rate_factor: float) -> None:
        """Learn from one summed gradient for each of some distinct rows."""


class RowRmsProp(TableOptimiser):
    """For embeddings: Adam without momentum, and with one mean square for a whole row."""

    def __init__(self, weight: Tensor, plan: Plan, settings: Settings) -> None:
        self._squares, self._visits = weight.new_zeros(2, len(weight))
        self._rate = settings.embedding_learning_rate
        super().__init__(weight, {"squares": self._squares, "visits": self._visits}, plan)

    def _memory(self) -> list[Tensor]:
        return [self._values]

    def _update(self, rows: Tensor, gradients: Tensor, rate_factor: float) -> None:
        visits = self._visits.index_select(0, rows).add_(1).clamp_(max=_RMS_MEMORY)
        squares = self._squares.index_select(0, rows).lerp_(gradients.square().mean(1), 1 / visits)
        self._visits.index_copy_(0, rows, visits)
        self._squares.index_copy_(0, rows, squares)
        steps = squares.add_(1e-12).rsqrt_().mul_(-self._rate * rate_factor)
        moved = self._values.index_select(0, rows).addcmul_(gradients, steps[:, None])
        self._values.index_copy_(0, rows, moved)


class Ftrl(TableOptimiser):
    """FTRL-Proximal with L1 (McMahan et al. 2013), for a table with a column for each head.

    It keeps `z` and `√n`. Forgetting scales both, which discounts every past gradient alike.
    """

    def __init__(
        self, weight: Tensor, plan: Plan, settings: Settings, balance: Tensor | None = None
    ) -> None:
        """`balance` is what the heads' losses were multiplied by. It is taken out again, so that
        L1 and L2 ask as much evidence of a rare head as of any other."""
        self._z, self._root_n = weight.new_zeros(2, *weight.squeeze(1).shape)
        self._balance = balance
        self._alpha, self._l1, self._l2 = settings.wide_learning_rate, settings.l1, settings.l2
        super().__init__(weight, {"z": self._z, "root_n": self._root_n}, plan)

    def forget(self, step: int, rate: float) -> None:
        super().forget(step, rate)
        part = self.part(step)
        self._values.squeeze(1)[part] = self._solve(self._z[part], self._root_n[part])

    def _memory(self) -> list[Tensor]:
        return [self._z, self._root_n]

    def _update(self, rows: Tensor, gradients: Tensor, rate_factor: float) -> None:
        g, weights = gradients.squeeze(1), self._values.squeeze(1)
        if self._balance is not None:
            g = g / self._balance
        before = self._root_n.index_select(0, rows)
        root_n = torch.hypot(before, g)
        sigma = (root_n - before) / self._alpha
        z = self._z.index_select(0, rows) + g - sigma * weights.index_select(0, rows)
        self._z.index_copy_(0, rows, z)
        self._root_n.index_copy_(0, rows, root_n)
        weights.index_copy_(0, rows, self._solve(z, root_n))

    def _solve(self, z: Tensor, root_n: Tensor) -> Tensor:
        shrunk = torch.nn.functional.softshrink(z, self._l1)
        return shrunk / ((_FTRL_BETA + root_n) / -self._alpha - self._l2)
