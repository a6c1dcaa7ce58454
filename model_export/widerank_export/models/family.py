"""Every built-in model, as a sum of shared parts.

Each `forward` takes the three sides' codes, [N, the side's width], and gives logits, [N]. The
cross-products and the intercept are added by whoever trains it.
"""

from torch import Tensor, nn

from widerank.features.encoder import Encoder
from widerank_export.models.cross import CrossNetwork, CrossNetworkV2, CrossStack
from widerank_export.models.deep import Deep
from widerank_export.models.embeddings import Embeddings, joined
from widerank_export.models.fm import pairwise
from widerank_export.models.settings import Architecture, ModelName
from widerank_export.models.wide import Wide


class DeepOnly(nn.Module):
    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.deep = Deep(self.embeddings.width, shape.hidden, shape.dropout)

    def forward(self, *codes: Tensor) -> Tensor:
        logits: Tensor = self.deep(joined(self.embeddings(*codes)))
        return logits


class WideDeep(DeepOnly):
    """Wide & Deep (Cheng et al. 2016)."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.wide = Wide(encoder)

    def forward(self, *codes: Tensor) -> Tensor:
        logits: Tensor = self.wide(*codes) + super().forward(*codes)
        return logits


class WideFmDeep(WideDeep):
    """Wide & Deep whose wide part is a factorisation machine with factors of its own."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.factors = Embeddings(encoder, shape.embedding_dim)

    def forward(self, *codes: Tensor) -> Tensor:
        return super().forward(*codes) + pairwise(self.factors(*codes))


class DeepFm(WideDeep):
    """DeepFM (Guo et al. 2017): the factorisation machine shares the deep part's embeddings."""

    def forward(self, *codes: Tensor) -> Tensor:
        sides = self.embeddings(*codes)
        logits: Tensor = self.wide(*codes) + pairwise(sides) + self.deep(joined(sides))
        return logits


class Dcn(DeepOnly):
    """DCN (Wang et al. 2017), and DCN-V2 (Wang et al. 2021) in its parallel form."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        width = self.embeddings.width
        self.cross = (
            CrossNetwork(width, shape.cross_layers)
            if shape.model is ModelName.DCN
            else CrossNetworkV2(width, shape.cross_layers, shape.cross_rank)
        )

    def forward(self, *codes: Tensor) -> Tensor:
        x0 = joined(self.embeddings(*codes))
        logits: Tensor = self.cross(x0) + self.deep(x0)
        return logits


class StackedDcn(DeepOnly):
    """DCN-V2 (Wang et al. 2021) with the deep part on top of the cross network."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.cross = CrossStack(self.embeddings.width, shape.cross_layers, shape.cross_rank)

    def forward(self, *codes: Tensor) -> Tensor:
        logits: Tensor = self.deep(self.cross(joined(self.embeddings(*codes))))
        return logits


class Fm(nn.Module):
    """A factorisation machine (Rendle 2010), from which other models' embeddings can start."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.wide = Wide(encoder)

    def forward(self, *codes: Tensor) -> Tensor:
        logits: Tensor = self.wide(*codes) + pairwise(self.embeddings(*codes))
        return logits


def build_network(encoder: Encoder, shape: Architecture) -> nn.Module:
    """A new, untrained network of the model that `shape` names."""
    if shape.model is ModelName.WIDE:
        return Wide(encoder)
    family = {
        ModelName.DEEP: DeepOnly,
        ModelName.WIDE_DEEP: WideDeep,
        ModelName.WIDE_FM_DEEP: WideFmDeep,
        ModelName.DEEPFM: DeepFm,
        ModelName.DCN: Dcn,
        ModelName.DCN_V2: StackedDcn if shape.stacked else Dcn,
    }
    return family[shape.model](encoder, shape)
