"""How a version was trained, as its manifest keeps it under `training`."""

import msgspec

from widerank_export.training.loop import Check
from widerank_export.training.settings import Settings


class TrainingRecord(msgspec.Struct, frozen=True, kw_only=True):
    settings: Settings
    rows: int
    started_from: int | None = None
    """The version that a warm start began with."""
    workers: int = 1
    batch_size: int | None = None
    checks: tuple[Check, ...] = ()
    best: Check | None = None
    wide_weights: int = 0
    wide_non_zero: int = 0
    position_bias: tuple[float | list[float], ...] = ()
    """On the logit, for each position, beside the first. Several heads have a list for each."""
