"""What a network looks like."""

from enum import StrEnum
from typing import Annotated

import msgspec

Width = Annotated[int, msgspec.Meta(ge=1, le=16_384)]
Share = Annotated[float, msgspec.Meta(ge=0, le=0.9)]


class ModelName(StrEnum):
    WIDE_DEEP = "wide-deep"
    DCN = "dcn"
    DCN_V2 = "dcn-v2"
    DEEPFM = "deepfm"
    WIDE_FM_DEEP = "wide-fm-deep"
    WIDE = "wide"
    DEEP = "deep"


class Architecture(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: ModelName = ModelName.DCN_V2
    embedding_dim: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16
    hidden: Annotated[tuple[Width, ...], msgspec.Meta(min_length=1, max_length=16)] = (128, 64)
    dropout: Share = 0.1
    cross_layers: Annotated[int, msgspec.Meta(ge=1, le=16)] = 2
    cross_rank: Width | None = None
    """DCN-V2 only: the rank of each cross layer's matrix, which is full if this is not given."""
    stacked: bool = False
    """DCN-V2 only: whether the deep part reads the cross network instead of standing beside it."""
