"""The deep part."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """`nn.Dropout` in steps of 1/256. Drawing a byte for each value is several times faster."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = round(rate * 256)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()].view(x.shape)
        return x * draws.to(x.dtype).ge_(self.dropped).mul_(256 / (256 - self.dropped))


class Deep(nn.Module):
    """ReLU layers with batch normalisation, which all heads share, and a linear output for each."""

    def __init__(self, width: int, hidden: Sequence[int], dropout: float, heads: int = 1) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise([width, *hidden]):
            linear = nn.Linear(inputs, outputs, bias=False)
            layer = [linear, nn.BatchNorm1d(outputs), nn.ReLU(inplace=True), Dropout(dropout)]
            self.layers.extend(layer)
        self.head = nn.Linear(hidden[-1], heads, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """[N, width] -> [N] or [N, heads]"""
        logits: Tensor = self.head(self.layers(x))
        return logits if self.head.out_features > 1 else logits.squeeze(1)
