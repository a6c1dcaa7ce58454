"""Decides whether a new version may go live. It reads only what the manifests hold."""

import math
from collections.abc import Iterator

from widerank.errors import quoted
from widerank.features.spec import Spec, fold
from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison, Estimate, Figures, Verdict
from widerank_export.release import checks
from widerank_export.release.recognition import unrecognised

FIRST_VERSION = "no version was live"
LEAST_RECALL = 0.5

_RECALL_MARGIN = 0.1

Findings = Iterator[tuple[str, str | None]]
"""Each check's name, and its reason to hold the version back if it has one."""


def judge_first(new: Manifest) -> Verdict:
    """With no version to replace, even a poor one is better than none."""
    figures = new.figures[new.spec.label]
    if reason := checks.near_perfect(figures):
        return Verdict(failed="near-perfect", reason=reason)
    return Verdict(
        reason=checks.too_few_rows(figures) or checks.at_chance(figures) or FIRST_VERSION
    )


def judge(new: Manifest, live: Manifest | None, comparison: Comparison) -> Verdict:
    """The first check that fails gives the verdict. `live` is None if it cannot be read."""
    for name, reason in _findings(new, live, comparison):
        if reason:
            return Verdict(
                failed=name, reason=reason + _fairness(comparison), comparison=comparison
            )
    reason = f"not clearly worse than version {comparison.live}"
    if weakness := checks.at_chance(new.figures[new.spec.label]):
        reason += f", though {weakness}"
    return Verdict(reason=reason + _fairness(comparison), comparison=comparison)


def other_label(new: Spec, live: Spec) -> str | None:
    if fold(new.label) == fold(live.label) and _rule(new) == _rule(live):
        return None
    if _is_feedback_on(new, live):
        return None
    return f"it predicts {_target(new)}, and the live version predicts {_target(live)}"


def _findings(new: Manifest, live: Manifest | None, comparison: Comparison) -> Findings:
    """Causes come before their symptoms, so that the reason given is the most useful one."""
    if live:
        yield "other label", other_label(new.spec, live.spec)
    if live is None or comparison.error:
        yield "cannot compare", f"the live version cannot score these rows: {comparison.error}"
        return
    now, gains = new.figures[new.spec.label], comparison.gains[new.spec.label]
    before = live.figures.get(live.spec.label) or _estimated_figures(live, now, comparison)
    yield "unrecognised", unrecognised(live, before, now, comparison)
    yield "label rate", checks.rate_shifted(now, before)
    yield "too few rows", checks.too_few_rows(now)
    yield "inverted", checks.inverted(now, before, gains)
    yield "worse", checks.worse_on_same_rows(gains)
    yield "chance", checks.fell_to_chance(now, before)
    yield "far worse", checks.far_worse(now, before)
    yield "too good", checks.suspiciously_better(now, before)
    yield "first pass", _poor_first_pass(new.first_pass_recall, live.first_pass_recall)


def _poor_first_pass(new: float | None, live: float | None) -> str | None:
    """If the live version's is no better, holding the new one back would gain nothing."""
    if new is None or live is None or new >= min(LEAST_RECALL, live - _RECALL_MARGIN):
        return None
    return (
        f"its first pass, which ranks alone under overload, finds {new:.0%} of the top 10, "
        f"against {live:.0%} for the live version's"
    )


def _estimated_figures(live: Manifest, now: Figures, comparison: Comparison) -> Figures:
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


def _fairness(comparison: Comparison) -> str:
    if not comparison.trained_rows:
        return ""
    if comparison.compared_rows == comparison.metrics["rows"]:
        return "; the live version trained on nearly all the validation rows, which favours it"
    return (
        f"; the two were compared on the {comparison.compared_rows:,} validation rows that the "
        "live version did not train on"
    )


def _is_feedback_on(new: Spec, live: Spec) -> bool:
    """`widerank dataset` writes the served outcome as 0 or 1, by default under the name `label`."""
    label, *others = (fold(name).removeprefix("widerank_") for name in (new.label, *new.left_out))
    is_dataset = {"request_id", "version", "score"}.issubset(others)
    return is_dataset and not new.positive and label in ("label", fold(live.label))


def _rule(spec: Spec) -> set[str]:
    """Equal for rules that differ only in spelling, such as `=buy|cart` and `cart | Buy`."""
    rule = "".join((spec.positive or "").casefold().split()).lstrip("=")
    sign = "!=" if rule.startswith("!=") else ""
    return {sign + value for value in rule.removeprefix(sign).split("|")}


def _target(spec: Spec) -> str:
    return quoted(spec.label) + (f" by the rule {quoted(spec.positive)}" if spec.positive else "")
