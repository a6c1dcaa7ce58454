"""The `[model]` table of a config: the network's shape, and how it is trained."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.models.settings import Architecture, ModelName

Rate = Annotated[float, Meta(gt=0, le=1)]
Strength = Annotated[float, Meta(ge=0, le=1e6)]
Pair = tuple[str, str]

_TOTAL_LENGTH = 288
_LONGEST_AT_FULL_RANK = 512
_LOW_RANK = 64
_FORGETTING_WITH_SIGNALS = 3.0
_CHOICES = {"model": ", ".join(ModelName), "precision": "auto, fp32, int8"}


class Settings(Architecture, frozen=True, kw_only=True):
    """What is None follows from the size of the log."""

    epochs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    batch_size: Annotated[int, Meta(ge=8)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    precision: Literal["auto", "fp32", "int8"] = "auto"
    warm_start: bool = False
    pretrain_fm: bool = False
    negative_rate: Rate = 1.0
    """The share of negative rows that each epoch trains on."""
    learning_rate: Rate = 0.002
    embedding_learning_rate: Rate = 0.03
    wide_learning_rate: Rate = 0.3
    forgetting: Strength = 0.7
    """What the tables have learnt shrinks by `exp(-forgetting)` an epoch."""
    l1: Strength = 2.0
    l2: Strength = 3.0
    crosses: tuple[Pair, ...] = ()
    forbid_crosses: tuple[Pair, ...] = ()
    search_crosses: bool | None = None
    """By default, yes for every model but `deep`."""

    def searches(self) -> bool:
        return (
            self.model is not ModelName.DEEP if self.search_crosses is None else self.search_crosses
        )


def sized_settings(
    table: Mapping[str, object], features: int, *, signals: bool = False
) -> Settings:
    """`parse_settings`, with the defaults that depend on the features.

    A full cross layer costs the square of the embeddings' total length. So they shorten as
    features grow more, and when that is not enough, the layer gets a low rank.

    With signals the tables forget faster. Otherwise an id's embedding memorises all its training
    outcomes. The model could then subtract the counter of the earlier ones, and infer the rest.
    """
    dim = min(max(_TOTAL_LENGTH // features // 8 * 8, 8), 24)
    forgetting = {"forgetting": _FORGETTING_WITH_SIGNALS} if signals else {}
    settings = parse_settings({"embedding_dim": dim, **forgetting, **table})
    too_long = settings.embedding_dim * features > _LONGEST_AT_FULL_RANK
    if too_long and settings.model is ModelName.DCN_V2 and "cross_rank" not in table:
        return msgspec.structs.replace(settings, cross_rank=_LOW_RANK)
    return settings


def parse_settings(table: Mapping[str, object]) -> Settings:
    """Check a `[model]` table, whose values may also be text, as options are."""
    for key in table:
        if key not in Settings.__struct_fields__:
            (near,) = get_close_matches(fold(key), Settings.__struct_fields__, 1, cutoff=0)
            raise InputError(f"[model] has an unknown key {quoted(key)}; did you mean {near}?")
    values = dict(table)
    if isinstance(hidden := values.get("hidden"), str):
        values["hidden"] = [width.strip() for width in hidden.split(",")]
    for key, value in values.items():
        try:
            msgspec.convert({key: value}, Settings, strict=False)
        except msgspec.ValidationError as error:
            remedy = str(error).split(" - at ")[0].replace("`", "").lower()
            if key in _CHOICES:
                remedy = f"choose from {_CHOICES[key]}"
            elif key == "hidden":
                remedy = "give up to 16 layer widths of 1 to 16384, such as 256,128"
            elif key in ("crosses", "forbid_crosses"):
                remedy = 'give pairs of features, such as [["installed", "item_id"]]'
            raise InputError(f"{key} cannot be {quoted(table[key])}; {remedy}") from None
    settings = msgspec.convert(values, Settings, strict=False)
    if settings.model is not ModelName.DCN_V2 and (settings.stacked or settings.cross_rank):
        raise InputError("stacked and cross_rank are for dcn-v2 only; pass --model dcn-v2")
    if settings.model is ModelName.WIDE and settings.pretrain_fm:
        raise InputError("wide has no embeddings for pretrain_fm to start; choose another model")
    return settings
