"""What lets one network give a logit for each head.

With one head, logits are [N] and parameters have no axis for the heads. With several, logits are
[N, heads], and a warm start can add a head by lengthening that axis.
"""

import torch
from torch import Tensor, nn


def head_axis(heads: int) -> tuple[int, ...]:
    return (heads,) if heads > 1 else ()


class SharedLogit(nn.Module):
    """Gives every head its own multiple of a term that would cost too much to compute for each."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.ones(heads)) if heads > 1 else None

    def forward(self, logits: Tensor) -> Tensor:
        """[N] -> [N] or [N, heads]"""
        return logits if self.scales is None else logits[:, None] * self.scales
