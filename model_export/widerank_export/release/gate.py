"""Decides whether a new version may go live. It reads only what the manifests hold."""

from collections.abc import Iterator

from widerank.errors import quoted
from widerank.features.spec import fold
from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison, Figures, Gains, Verdict
from widerank_export.release import checks
from widerank_export.release.format_1 import estimated_figures
from widerank_export.release.recognition import unrecognised
from widerank_export.release.same_heads import other_label
from widerank_export.release.segments import segment_lost

FIRST_VERSION = "no version was live"
LEAST_RECALL = 0.5

_RECALL_MARGIN = 0.1

Findings = Iterator[tuple[str, str | None]]
"""Each check's name, and its reason to hold the version back if it has one."""


def judge_unlabelled(live: int | None) -> Verdict:
    """With no labels nothing shows that it is as good as a live version, so it replaces none."""
    if live is None:
        return Verdict(reason=FIRST_VERSION)
    reason = f"without --label it cannot be compared with version {live}, which is live"
    return Verdict(failed="cannot compare", reason=reason)


def judge_first(new: Manifest) -> Verdict:
    """With no version to replace, even a poor one is better than none."""
    figures = new.figures[new.spec.label]
    for head, measured in new.figures.items():
        # Among items that are drawn at random, popularity alone may rank almost perfectly.
        if not new.spec.negatives and (reason := checks.near_perfect(measured)):
            return Verdict(failed="near-perfect", reason=_about(head, new) + reason)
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


def _findings(new: Manifest, live: Manifest | None, comparison: Comparison) -> Findings:
    """Checks for causes come first, so that the first failure is the most useful to report."""
    if live:
        yield "other label", other_label(new.spec, live.spec)
    if live is None or comparison.error:
        yield "cannot compare", f"the live version cannot score these rows: {comparison.error}"
        return
    now, gains = new.figures[new.spec.label], comparison.gains[new.spec.label]
    before = live.figures.get(live.spec.label) or estimated_figures(live, now, comparison)
    yield "unrecognised", unrecognised(live, before, now, comparison)
    yield from _head_findings(now, before, gains, _about(new.spec.label, new))
    earlier = {fold(name): figures for name, figures in live.figures.items()}
    for head, now in list(new.figures.items())[1:]:
        about = _about(head, new)
        if head not in comparison.gains or fold(head) not in earlier:
            yield "near-perfect", (reason := checks.near_perfect(now)) and about + reason
        elif checks.too_few_rows(now):  # A rare head must not block every retrain.
            yield (
                "label rate",
                (reason := checks.rate_shifted(now, earlier[fold(head)])) and about + reason,
            )
        else:
            yield from _head_findings(now, earlier[fold(head)], comparison.gains[head], about)
    yield "first pass", _poor_first_pass(new.first_pass_recall, live.first_pass_recall)


def _head_findings(now: Figures, before: Figures, gains: Gains, about: str) -> Findings:
    for name, reason in (
        ("label rate", checks.rate_shifted(now, before) or segment_lost(now, before)),
        ("too few rows", checks.too_few_rows(now)),
        ("inverted", checks.inverted(now, before, gains)),
        ("worse", checks.worse_on_same_rows(gains, "deviance" if now.is_amount else "log loss")),
        ("chance", checks.fell_to_chance(now, before)),
        ("far worse", checks.far_worse(now, before)),
        ("too good", checks.suspiciously_better(now, before)),
    ):
        yield name, reason and about + reason


def _about(head: str, new: Manifest) -> str:
    return f"for {quoted(head)}, " if len(new.figures) > 1 else ""


def _poor_first_pass(new: float | None, live: float | None) -> str | None:
    """If the live version's is no better, holding the new one back would gain nothing."""
    if new is None or live is None or new >= min(LEAST_RECALL, live - _RECALL_MARGIN):
        return None
    return (
        f"its first pass, which ranks alone under overload, finds {new:.0%} of the top 10, "
        f"against {live:.0%} for the live version's"
    )


def _fairness(comparison: Comparison) -> str:
    if not comparison.trained_rows:
        return ""
    if comparison.compared_rows >= (comparison.metrics["rows"] or 0):
        return "; the live version trained on nearly all the validation rows, which favours it"
    return (
        f"; the two were compared on the {comparison.compared_rows:,} validation rows that the "
        "live version did not train on"
    )
