"""Estimates of the gate's figures for a live version of format 1, which did not store them."""

import math

from widerank.features.spec import FIRST_KNOWN, Side
from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison, Estimate, Figures


def estimated_figures(live: Manifest, now: Figures, comparison: Comparison) -> Figures:
    """Format 1 stored an AUC, but no errors and no label rate.

    The model is calibrated, so its mean prediction for the new rows stands for its rate.
    """
    rows, area = live.metrics.get("rows") or 1, live.metrics.get("auc")
    calibration, actual = comparison.metrics["calibration"], now.validation_rate
    if not (calibration and actual and actual.value < 1):
        return Figures(positives=0, negatives=0)
    share = calibration * actual.value
    # The same clustering as in the new rows is assumed.
    scale = math.sqrt((now.positives + now.negatives) / rows)
    rate = Estimate(share, actual.error * scale * math.sqrt(calibration))
    return Figures(
        positives=round(rows * share),
        negatives=round(rows * (1 - share)),
        training_rate=rate,
        validation_rate=rate,
        auc=Estimate(area, now.auc.error * scale) if area and now.auc else None,
    )


def estimated_shares(live: Manifest) -> dict[str, float]:
    """From the training rows' distributions, and the count of new ids in the validation rows."""
    shares = {
        name: sum(distribution.counts[FIRST_KNOWN:]) / sum(distribution.counts)
        for name, distribution in live.distributions.items()
    }
    for side in Side:
        name, new = live.spec.id_column(side), live.metrics.get(f"new_{side}s_rows")
        if name in shares and new:
            shares[name] = min(shares[name], 1 - new / (live.metrics["rows"] or new))
    return shares
