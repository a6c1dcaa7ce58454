"""What the gate measured and decided, as a version's manifest keeps it."""

import msgspec


class Estimate(msgspec.Struct, frozen=True):
    value: float
    error: float
    """The standard error."""


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """How a version did at one head, on its own log. A figure is None where it is undefined."""

    positives: int
    negatives: int
    """Validation rows."""
    training_rate: Estimate | None = None
    validation_rate: Estimate | None = None
    """The share of rows that are positive, or an amount's mean."""
    segment_rates: dict[str, dict[str, Estimate]] = {}
    """A label's training rate, by category and by each of its common values."""
    auc: Estimate | None = None
    list_auc: Estimate | None = None
    is_amount: bool = False
    """If so, a row counts as positive where the amount is above its mean."""


class Gains(msgspec.Struct, frozen=True, kw_only=True):
    """By how much a version beats another at one head, on the same rows. Below 0 it is worse."""

    auc: Estimate | None = None
    list_auc: Estimate | None = None
    list_ndcg: Estimate | None = None
    logloss: Estimate | None = None
    """As a share of the other version's. For an amount, the deviance."""


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    """The version that was live, on a new version's validation rows."""

    live: int
    error: str | None = None
    """Why it could not score them. The other fields are then empty."""
    metrics: dict[str, float | None] = {}
    head_metrics: dict[str, dict[str, float | None]] = {}
    """If the new version has several heads, for each that the live one predicts."""
    recognised: dict[str, float] = {}
    """By feature, the share of the rows that have a value which the live version knows."""
    gains: dict[str, Gains] = {}
    """The new version's, by head."""
    trained_rows: int = 0
    """How many of the rows the live version had trained on."""
    compared_rows: int = 0
    """How many `gains` are from: the others, unless too few were left."""
    notes: tuple[str, ...] = ()
    """A line for each column of which the live version knows few values."""


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    failed: str | None = None
    """The name of the check that held the version back, if one did."""
    reason: str
    """A sentence, without its capital and full stop."""
    comparison: Comparison | None = None
    """None if no version was live."""
