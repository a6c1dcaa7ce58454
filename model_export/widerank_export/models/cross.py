"""Cross networks, written so that as little as possible is left to do for each candidate."""

import torch
from torch import Tensor, nn

from widerank_export.models.heads import SharedLogit


def _matrix(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) / rows**0.5)


class CrossNetwork(nn.Module):
    """DCN (Wang et al. 2017): layers of `x' = x0·(xᵀw) + b + x`, and a linear head.

    Every layer's x is `scale·x0` plus the sum of the earlier biases, so only dot products with
    x0 are needed.
    """

    def __init__(self, width: int, layers: int, heads: int = 1) -> None:
        super().__init__()
        self.weight = _matrix(width, layers + heads)
        """A column for each layer's w, then one for each head."""
        self.bias = nn.Parameter(torch.zeros(width, layers))
        earlier = torch.ones(layers, layers + heads).triu(1)
        self.register_buffer("earlier", earlier, persistent=False)

    def forward(self, x0: Tensor) -> Tensor:
        """[N, width] -> [N] or [N, heads]"""
        dots, layers = x0 @ self.weight, self.bias.shape[1]
        shifts = (self.bias @ self.get_buffer("earlier") * self.weight).sum(0)
        scale = 1 + dots[:, 0]
        for layer in range(1, layers):
            scale = scale * (1 + dots[:, layer]) + shifts[layer]
        if len(shifts) == layers + 1:
            return scale * dots[:, -1] + shifts[-1]
        return scale[:, None] * dots[:, layers:] + shifts[layers:]


class CrossLayer(nn.Module):
    """DCN-V2 (Wang et al. 2021): `x' = x0 ⊙ (Wx + b) + x`, with `W = UVᵀ` of a lower rank."""

    def __init__(self, width: int, rank: int | None) -> None:
        super().__init__()
        shapes = [(width, rank), (rank, width)] if rank and rank < width else [(width, width)]
        self.factors = nn.ParameterList(_matrix(*shape) for shape in shapes)
        """W is their product."""
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x0: Tensor, x: Tensor) -> Tensor:
        """[N, width] twice -> [N, width]"""
        mixed = x
        for factor in reversed(self.factors):
            mixed = mixed @ factor.T
        return x0 * (mixed + self.bias) + x

    def read(self, head: Tensor, x0: Tensor, x: Tensor) -> Tensor:
        """`forward(x0, x) @ head`, with every matrix product on x0, where it splits by side."""
        pulled = x0 * head
        for factor in self.factors:
            pulled = pulled @ factor
        return ((pulled + head) * x).sum(1) + (x0 @ (head * self.bias)[:, None]).squeeze(1)


class CrossStack(nn.Module):
    """DCN-V2's layers, for a deep part to read."""

    def __init__(self, width: int, layers: int, rank: int | None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(CrossLayer(width, rank) for _ in range(layers))

    def forward(self, x0: Tensor) -> Tensor:
        """[N, width] -> [N, width]"""
        x = x0
        for layer in self.layers:
            x = layer(x0, x)
        return x


class CrossNetworkV2(nn.Module):
    """DCN-V2's layers and a linear head, to stand beside a deep part."""

    def __init__(self, width: int, layers: int, rank: int | None, heads: int = 1) -> None:
        super().__init__()
        self.stack = CrossStack(width, layers - 1, rank)
        self.last = CrossLayer(width, rank)
        self.head = nn.Parameter(torch.randn(width) / width**0.5)
        self.shared = SharedLogit(heads)
        self.linear = nn.Parameter(torch.zeros(width, heads)) if heads > 1 else None
        """A linear term of x0 for each head. The split computes it ahead, so it costs little."""

    def forward(self, x0: Tensor) -> Tensor:
        """[N, width] -> [N] or [N, heads]"""
        logits: Tensor = self.shared(self.last.read(self.head, x0, self.stack(x0)))
        return logits if self.linear is None else logits + x0 @ self.linear
