"""Every built-in model, as a sum of shared parts."""

from functools import reduce

import torch
from torch import Tensor, nn

from widerank.features.encoder import Encoder
from widerank_export.models.cross import CrossNetwork, CrossNetworkV2, CrossStack
from widerank_export.models.deep import Deep
from widerank_export.models.embeddings import Embeddings, joined
from widerank_export.models.fm import pairwise
from widerank_export.models.settings import Architecture, ModelName
from widerank_export.models.wide import Wide


class Network(nn.Module):
    """Each side's codes, [N, the side's width], -> logits [N], without the cross-products."""

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def terms(self, *codes: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def forward(self, user: Tensor, impression: Tensor, item: Tensor) -> Tensor:
        return reduce(torch.add, self.terms(user, impression, item)) + self.bias


class WideOnly(Network):
    """Logistic regression."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.wide = Wide(encoder)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [self.wide(*codes)]


class DeepOnly(Network):
    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.deep = Deep(self.embeddings.width, shape.hidden, shape.dropout)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [self.deep(joined(self.embeddings(*codes)))]


class WideDeep(DeepOnly):
    """Wide & Deep (Cheng et al. 2016)."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.wide = Wide(encoder)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [self.wide(*codes), *super().terms(*codes)]


class WideFmDeep(WideDeep):
    """Wide & Deep whose wide part is a factorisation machine with factors of its own."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.factors = Embeddings(encoder, shape.embedding_dim)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [*super().terms(*codes), pairwise(self.factors(*codes))]


class DeepFm(WideDeep):
    """DeepFM (Guo et al. 2017): the factorisation machine shares the deep part's embeddings."""

    def terms(self, *codes: Tensor) -> list[Tensor]:
        sides = self.embeddings(*codes)
        return [self.wide(*codes), pairwise(sides), self.deep(joined(sides))]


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

    def terms(self, *codes: Tensor) -> list[Tensor]:
        x0 = joined(self.embeddings(*codes))
        return [self.cross(x0), self.deep(x0)]


class StackedDcn(DeepOnly):
    """DCN-V2 (Wang et al. 2021) with the deep part on top of the cross network."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__(encoder, shape)
        self.cross = CrossStack(self.embeddings.width, shape.cross_layers, shape.cross_rank)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [self.deep(self.cross(joined(self.embeddings(*codes))))]


class Fm(Network):
    """A factorisation machine (Rendle 2010), from which other models' embeddings can start."""

    def __init__(self, encoder: Encoder, shape: Architecture) -> None:
        super().__init__()
        self.embeddings = Embeddings(encoder, shape.embedding_dim)
        self.wide = Wide(encoder)

    def terms(self, *codes: Tensor) -> list[Tensor]:
        return [self.wide(*codes), pairwise(self.embeddings(*codes))]


def build_network(encoder: Encoder, shape: Architecture) -> Network:
    """A new, untrained network of the model that `shape` names."""
    family = {
        ModelName.WIDE: WideOnly,
        ModelName.DEEP: DeepOnly,
        ModelName.WIDE_DEEP: WideDeep,
        ModelName.WIDE_FM_DEEP: WideFmDeep,
        ModelName.DEEPFM: DeepFm,
        ModelName.DCN: Dcn,
        ModelName.DCN_V2: StackedDcn if shape.stacked else Dcn,
    }
    return family[shape.model](encoder, shape)
