"""The gate's checks of one head. Each gives the reason to hold a version back, or None.

A check has a margin for what ordinary days and seeds change, and beyond that allows for the
standard error. The manual lists the limits.
"""

import math

from widerank.repository.verdict import Estimate, Figures, Gains

STANDARD_ERRORS = 2.5
NEAR_PERFECT = 0.98

_FEWEST_ROWS = 30
_FEWEST_OF_A_CLASS = 3
_CHANCE = Estimate(0.5, 0)
_CHANCE_MARGIN = 0.01
_WEAK_AUC = 0.55
_BACKWARDS_AUC = 0.45
_RATE_FACTOR = 1.5
_AUC_MARGIN = 0.003
_LIST_MARGIN = 0.02
_LOGLOSS_MARGIN = 0.02
_SUSPECT_AUC = 0.85
_SUSPECT_GAIN = 0.02
_NEAR_PERFECT_GAIN = 0.05


def too_few_rows(new: Figures) -> str | None:
    rows = new.positives + new.negatives
    if rows >= _FEWEST_ROWS and min(new.positives, new.negatives) >= _FEWEST_OF_A_CLASS:
        return None
    return f"{rows:,} validation rows, {new.positives:,} of them positive, are too few to judge it"


def near_perfect(new: Figures) -> str | None:
    if new.auc is None or new.auc.value < NEAR_PERFECT or too_few_rows(new):
        return None
    return f"its AUC of {new.auc.value:.3f} is near-perfect, as when a feature gives the label away"


def at_chance(new: Figures) -> str | None:
    """Neither over all rows nor within lists is its order clearly better than a random one."""
    areas = _areas(new)
    if not areas or any(exceeds(area, _CHANCE, _CHANCE_MARGIN, errors=2) for area in areas):
        return None
    return f"its AUC of {areas[0].value:.3f} is no better than chance"


def fell_to_chance(new: Figures, live: Figures) -> str | None:
    """`at_chance`, but only if the rows are enough to show that it is clearly weak or worse."""
    fell = new.auc and live.auc and exceeds(live.auc, new.auc, errors=2)
    certain = all(area.value <= max(0.5, _WEAK_AUC - 2 * area.error) for area in _areas(new))
    return at_chance(new) if fell or certain else None


def rate_shifted(new: Figures, live: Figures) -> str | None:
    """Training rows are compared with training rows, as the latest may always lack late clicks."""
    for rows, now, before in (
        ("training", new.training_rate, live.training_rate),
        ("validation", new.validation_rate, live.validation_rate),
    ):
        if now and before:
            scale = _log_mean if new.is_amount else _log_odds
            odds = scale(now), scale(before)
            if any(exceeds(a, b, math.log(_RATE_FACTOR)) for a, b in (odds, odds[::-1])):
                if new.is_amount:
                    return (
                        f"its {rows} rows have the mean {now.value:,.6g}, "
                        f"against {before.value:,.6g} for the live version"
                    )
                return (
                    f"{now.value:.2%} of its {rows} rows are positive, "
                    f"against {before.value:.2%} for the live version"
                )
    return None


def inverted(new: Figures, live: Figures, gains: Gains) -> str | None:
    """Catches swapped labels, which in a balanced log would pass every other check."""
    if not (new.auc and live.auc and gains.auc) or at_chance(live):
        return None
    area = Estimate(new.auc.value - gains.auc.value, gains.auc.error)
    if area.value < _BACKWARDS_AUC and exceeds(_CHANCE, area):
        return (
            f"the live version ranks these rows backwards (AUC {area.value:.3f}), "
            "as when the labels are inverted"
        )
    return None


def worse_on_same_rows(gains: Gains, loss: str = "log loss") -> str | None:
    for name, gain, margin in (
        ("AUC", gains.auc, _AUC_MARGIN),
        ("list AUC", gains.list_auc, _LIST_MARGIN),
        ("list NDCG@10", gains.list_ndcg, _LIST_MARGIN),
    ):
        if gain and -gain.value > (allowed := margin + STANDARD_ERRORS * gain.error):
            return (
                f"its {name} is {-gain.value:.4f} lower than the live version's on the same rows "
                f"(up to {allowed:.4f} could be chance)"
            )
    gain = gains.logloss
    if gain and -gain.value > (allowed := _LOGLOSS_MARGIN + STANDARD_ERRORS * gain.error):
        return (
            f"its {loss} is {-gain.value:.1%} higher than the live version's on the same rows "
            f"(up to {allowed:.1%} could be chance)"
        )
    return None


def far_worse(new: Figures, live: Figures) -> str | None:
    """It has lost over half of the live version's lead over chance."""
    for name, now, before in (
        ("AUC", new.auc, live.auc),
        ("list AUC", new.list_auc, live.list_auc),
    ):
        if now and before and exceeds(_halfway(before, 0.5), now):
            return (
                f"its {name} of {now.value:.3f} is far below the {before.value:.3f} that the live "
                "version had on its own log"
            )
    return None


def suspiciously_better(new: Figures, live: Figures) -> str | None:
    """It misorders under half the pairs that the live version did, or it alone is near-perfect."""
    now, before = new.auc, live.auc
    if now is None or before is None:
        return near_perfect(new)
    gain = now.value - before.value
    halved = now.value >= _SUSPECT_AUC and exceeds(now, _halfway(before, 1))
    if (halved and gain > _SUSPECT_GAIN) or (near_perfect(new) and gain > _NEAR_PERFECT_GAIN):
        return (
            f"its AUC of {now.value:.3f} is suspiciously far above the {before.value:.3f} that the "
            "live version had on its own log, as when a feature gives the label away"
        )
    return None


def exceeds(
    high: Estimate, low: Estimate, margin: float = 0, errors: float = STANDARD_ERRORS
) -> bool:
    """Whether `high` is above `low` by more than the margin plus so many standard errors."""
    return high.value - low.value > margin + errors * math.hypot(high.error, low.error)


def _areas(figures: Figures) -> list[Estimate]:
    return [area for area in (figures.auc, figures.list_auc) if area]


def _halfway(estimate: Estimate, target: float) -> Estimate:
    return Estimate((estimate.value + target) / 2, estimate.error / 2)


def _log_mean(mean: Estimate) -> Estimate:
    value = max(mean.value, 1e-30)
    return Estimate(math.log(value), mean.error / value)


def _log_odds(rate: Estimate) -> Estimate:
    share = min(max(rate.value, 1e-9), 1 - 1e-9)
    return Estimate(math.log(share / (1 - share)), rate.error / (share * (1 - share)))
