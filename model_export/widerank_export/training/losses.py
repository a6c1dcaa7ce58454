"""Each head's loss, and how much it counts beside the others."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from widerank.features.contract import Array
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.statistics import amount_cap, mean_outcome, sample_rows, weights_of

_SAMPLED_ROWS = 2_000_000
_LARGEST_LOG_RATIO = 15.0
_BALANCE = 0.25
"""At 0 a rare head hardly shapes the shared layers, and at 0.5 its noise harms the other heads."""


@dataclass(frozen=True)
class _Amount:
    mean: float
    cap: float
    dispersion: float
    """The variance of the amount over its mean."""

    def losses(self, logits: Tensor, amounts: Tensor) -> Tensor:
        """Half the Tweedie deviance of power 1.5, which is least at the expected value.

        It is measured in means and divided by the dispersion, so that the amount's unit does not
        matter, and a row says as much as it does in a label's log loss.
        """
        ratios = logits - math.log(self.mean)
        # Past the limit the loss stays finite, and its gradient still points back.
        ratios = ratios + (ratios.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO) - ratios).detach()
        predicted, actual = (ratios / 2).exp(), (amounts.clamp(max=self.cap) / self.mean).sqrt()
        return 2 / self.dispersion * (actual - predicted).square() / predicted


@dataclass(frozen=True)
class Losses:
    amounts: dict[int, _Amount]
    """By the head's place. The other heads have the log loss."""
    balance: Array
    """What each head's loss is multiplied by."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        amounts, variances = {}, []
        for place, head in enumerate(examples.heads):
            mean = mean_outcome(examples, place)
            if head.is_amount:
                amounts[place] = _amount(examples, place, mean)
            variances.append(1 / amounts[place].dispersion if head.is_amount else mean * (1 - mean))
        # These are the variances of the heads' gradients, which are small for a rare head.
        return cls(amounts, (max(variances) / np.array(variances)) ** _BALANCE)

    def total(self, logits: Tensor, outcomes: Tensor, weights: Tensor) -> Tensor:
        """Summed over the rows and heads. An unknown outcome, which is NaN, adds nothing."""
        if outcomes.dim() == 1:
            return functional.binary_cross_entropy_with_logits(
                logits, outcomes, weights, reduction="sum"
            )
        known, outcomes = ~outcomes.isnan(), outcomes.nan_to_num()
        columns = [
            self.amounts[place].losses(column, outcomes[:, place])
            if place in self.amounts
            else functional.binary_cross_entropy_with_logits(
                column, outcomes[:, place], reduction="none"
            )
            for place, column in enumerate(logits.view_as(outcomes).unbind(1))
        ]
        return weights @ (torch.stack(columns, 1) * known) @ logits.new_tensor(self.balance)


def _amount(examples: Examples, head: int, mean: float) -> _Amount:
    index = sample_rows(examples, _SAMPLED_ROWS)
    amounts, weights = examples.column(head)[index], weights_of(examples, index)
    known = ~np.isnan(amounts) & (weights > 0)
    amounts, weights = amounts[known].astype(np.float64), weights[known]
    if not amounts.any():  # The sample has missed the few that there are.
        return _Amount(mean, math.inf, len(examples))
    cap = amount_cap(amounts)
    capped = np.minimum(amounts, cap)
    mean = float(np.average(capped, weights=weights))
    # A dispersion under 4 would give a row a larger gradient than any label's, and so outweigh
    # the tables' regularisation.
    return _Amount(mean, cap, max(float(np.average((capped / mean - 1) ** 2, weights=weights)), 4))
