"""Every built-in model, as a sum of shared parts.

Each `forward` takes the inputs of `widerank.features.contract`, which start with the three sides'
codes, and gives logits: [N], or [N, heads] if there are several. The cross-products and the
intercept are added by whoever trains it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from widerank.features.encoder import Encoder
from widerank.features.table import Table
from widerank_export.models.cross import CrossNetwork, CrossNetworkV2, CrossStack
from widerank_export.models.deep import Deep
from widerank_export.models.dense import DenseInputs
from widerank_export.models.embeddings import Embeddings, joined
from widerank_export.models.fm import pairwise
from widerank_export.models.heads import SharedLogit
from widerank_export.models.settings import Architecture, ModelName
from widerank_export.models.wide import Wide

_TOWER_UNITS = 32


class DeepOnly(nn.Module):
    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.dense = DenseInputs(encoder, shape.embedding_dim, items)
        self.heads = len(encoder.spec.heads)
        width = self.embeddings.width + self.dense.one_sided_width
        self.deep = Deep(width, shape.hidden, shape.dropout, self.heads)
        self.tower = None
        if paired := self.dense.paired_width:
            self.tower = Deep(width + paired, [_TOWER_UNITS], shape.dropout, self.heads)

    def forward(self, *inputs: Tensor) -> Tensor:
        sides = self.embeddings(*inputs[:3])
        return self.deep_logits(joined(sides), sides, inputs)

    def deep_logits(self, x: Tensor, sides: list[Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """The deep part, on `x` and on the inputs that are not embedded."""
        one_sided, paired = self.dense(inputs, self.embeddings, sides[-1])
        logits: Tensor = self.deep(torch.cat([x, *one_sided], 1) if one_sided else x)
        if self.tower:
            return logits + self.tower.forward(torch.cat([x, *one_sided, *paired], 1))
        return logits


class WideDeep(DeepOnly):
    """Wide & Deep (Cheng et al. 2016)."""

    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__(encoder, shape, items)
        self.wide = Wide(encoder)

    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = self.wide(*inputs[:3]) + super().forward(*inputs)
        return logits


class WideFmDeep(WideDeep):
    """Wide & Deep whose wide part is a factorisation machine with factors of its own."""

    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__(encoder, shape, items)
        self.factors = Embeddings(encoder, shape.embedding_dim)
        self.shared = SharedLogit(self.heads)

    def forward(self, *inputs: Tensor) -> Tensor:
        pairs: Tensor = self.shared(pairwise(self.factors(*inputs[:3])))
        return super().forward(*inputs) + pairs


class DeepFm(WideDeep):
    """DeepFM (Guo et al. 2017): the factorisation machine shares the deep part's embeddings."""

    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__(encoder, shape, items)
        self.shared = SharedLogit(self.heads)

    def forward(self, *inputs: Tensor) -> Tensor:
        sides = self.embeddings(*inputs[:3])
        logits: Tensor = (
            self.wide(*inputs[:3])
            + self.shared(pairwise(sides))
            + self.deep_logits(joined(sides), sides, inputs)
        )
        return logits


class Dcn(DeepOnly):
    """DCN (Wang et al. 2017), and DCN-V2 (Wang et al. 2021) in its parallel form."""

    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__(encoder, shape, items)
        width = self.embeddings.width
        self.cross = (
            CrossNetwork(width, shape.cross_layers, self.heads)
            if shape.model is ModelName.DCN
            else CrossNetworkV2(width, shape.cross_layers, shape.cross_rank, self.heads)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        sides = self.embeddings(*inputs[:3])
        x0 = joined(sides)
        logits: Tensor = self.cross(x0) + self.deep_logits(x0, sides, inputs)
        return logits


class StackedDcn(DeepOnly):
    """DCN-V2 (Wang et al. 2021) with the deep part on top of the cross network."""

    def __init__(self, encoder: Encoder, shape: Architecture, items: Table | None = None) -> None:
        super().__init__(encoder, shape, items)
        self.cross = CrossStack(self.embeddings.width, shape.cross_layers, shape.cross_rank)

    def forward(self, *inputs: Tensor) -> Tensor:
        sides = self.embeddings(*inputs[:3])
        return self.deep_logits(self.cross(joined(sides)), sides, inputs)


class Fm(nn.Module):
    """A factorisation machine (Rendle 2010), from which other models' embeddings can start."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.wide = Wide(encoder)
        self.shared = SharedLogit(len(encoder.spec.heads))

    def forward(self, *inputs: Tensor) -> Tensor:
        pairs = self.shared(pairwise(self.embeddings(*inputs[:3])))
        logits: Tensor = self.wide(*inputs[:3]) + pairs
        return logits


def build_network(encoder: Encoder, shape: Architecture, items: Table | None = None) -> nn.Module:
    """A new, untrained network of the model that `shape` names. Sequences need `items`."""
    if shape.model is ModelName.WIDE:
        return Wide(encoder, with_floats=True)
    family = {
        ModelName.DEEP: DeepOnly,
        ModelName.WIDE_DEEP: WideDeep,
        ModelName.WIDE_FM_DEEP: WideFmDeep,
        ModelName.DEEPFM: DeepFm,
        ModelName.DCN: Dcn,
        ModelName.DCN_V2: StackedDcn if shape.stacked else Dcn,
    }
    return family[shape.model](encoder, shape, items)
