"""The click rate and calibration of each version under each policy, with users as the unit.

One user's impressions are alike, so intervals that counted impressions would be far too narrow.
Every figure is a ratio of two sums over users, and its variance comes from the delta method.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import eq

import msgspec
import numpy as np
import polars as pl

from widerank_export.feedback.join import Join, LabelledBlock
from widerank_export.formats.cells import Doubles

FEWEST_USERS = 30
FEWEST_CLICKING = 10
"""With fewer users, or fewer who clicked, a normal approximation cannot be trusted."""

_Z = 1.96
_MERGED_AT_ONCE = 16

Arm = tuple[int, int]
"""A version and a policy, which is 0 if there was none."""

_Overlaps = Mapping[Arm, tuple[Arm, float, float]]


class Interval(msgspec.Struct):
    """With its 95% interval, if there are users enough."""

    value: float
    low: float | None
    high: float | None


class Difference(msgspec.Struct, omit_defaults=True):
    """In click rate, from an older version or policy, over the time in which both were served."""

    baseline: int
    click_rate: Interval
    baseline_policy: int | None = None


class ArmResult(msgspec.Struct, omit_defaults=True):
    version: int
    users: int
    impressions: int
    clicks: int | float
    """Positives of the head, or the sum of an amount."""
    click_rate: Interval | None
    calibration: Interval | None
    """Predicted over actual clicks, among the items that the full model scored."""
    difference: Difference | None
    policy: int | None = None
    head: str | None = None
    """Given if there are several."""
    amount: bool = False


def outcomes(join: Join) -> list[ArmResult]:
    """Head by head, and for each in the order of the versions.

    A copy that `forget` made counts as its original, so that a canary's trial runs on across it.
    """
    originals = {source.version: source.original for source in join.sources}
    spans: dict[Arm, tuple[float, float]] = {}
    for (version, policy), (first, last) in join.spans.items():
        start, end = spans.get(arm := (originals[version], policy), (first, last))
        spans[arm] = min(first, start), max(last, end)
    overlaps, amounts = _overlaps(spans), join.newest.amounts
    parts: list[pl.DataFrame] = []
    for labelled in join.blocks():
        for rows in _rows(labelled, join.heads, overlaps):
            parts.append(_summed(rows.with_columns(pl.col("version").replace(originals))))
        if len(parts) > _MERGED_AT_ONCE:
            parts = [_summed(pl.concat(parts))]
    users = _summed(pl.concat(parts))
    return [
        msgspec.structs.replace(
            _outcome(users.filter(head=place), arm, overlaps),
            head=head if len(join.heads) > 1 else None,
            amount=head in amounts,
        )
        for place, head in enumerate(join.heads)
        for arm in sorted(spans)
    ]


def _outcome(users: pl.DataFrame, arm: Arm, overlaps: _Overlaps) -> ArmResult:
    version, policy = arm
    served = users.filter(version=version, policy=policy)
    clicks = float(served["clicks"].sum())
    return ArmResult(
        version,
        len(served),
        int(served["shown"].sum()),
        int(clicks) if clicks.is_integer() else clicks,
        _estimate(served, "clicks", "shown"),
        _estimate(served, "predicted", "scored_clicks", evidence="scored_clicks"),
        _difference(users, arm, overlaps[arm][0]) if arm in overlaps else None,
        policy or None,
    )


def _overlaps(spans: Mapping[Arm, tuple[float, float]]) -> _Overlaps:
    """For each arm, the older one that was served beside it for longest, and when.

    One with the same version or the same policy comes first, so that a difference has one cause.
    """
    overlaps = {}
    for arm, (first, last) in spans.items():
        shared = [
            (other, max(first, start), min(last, end))
            for other, (start, end) in spans.items()
            if other < arm and max(first, start) < min(last, end)
        ]
        alike = [overlap for overlap in shared if any(map(eq, overlap[0], arm))]
        if shared:
            overlaps[arm] = max(alike or shared, key=lambda overlap: overlap[2] - overlap[1])
    return overlaps


def _rows(
    labelled: LabelledBlock, heads: Sequence[str], overlaps: _Overlaps
) -> Iterator[pl.DataFrame]:
    block = labelled.block
    # A request that names no user is taken for a user of its own.
    users = ("user " + block.users()).fill_null("request " + block.request_ids)
    for place, head in enumerate(heads):
        clicks, predicted = labelled.labels[:, place], block.predictions(head if place else None)
        columns = {
            "head": np.full(len(block), place),
            "version": block.versions,
            "policy": block.policies,
            "user": users.hash(),
            "shown": np.ones(len(block)),
            "clicks": clicks,
            "predicted": predicted.fill_null(0),
            "scored_clicks": clicks * predicted.is_not_null().to_numpy(),
        }
        for arm, (_, start, end) in overlaps.items():
            during = ((block.times >= start) & (block.times <= end)).astype(np.float64)
            columns |= {f"shown {arm}": during, f"clicks {arm}": clicks * during}
        yield pl.DataFrame(columns).filter(labelled.kept)


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("head", "version", "policy", "user").sum()


def _ratio(users: pl.DataFrame, above: str, below: str) -> tuple[float, Doubles]:
    """The ratio of two columns' sums, and each user's part in its error."""
    tops, bottoms = users[above].to_numpy(), users[below].to_numpy()
    ratio = float(tops.sum() / bottoms.sum())
    return ratio, (tops - ratio * bottoms) / bottoms.sum()


def _interval(value: float, errors: Doubles, trusted: bool) -> Interval:
    if not trusted:
        return Interval(value, None, None)
    margin = _Z * float(np.sqrt(np.square(errors).sum() * len(errors) / (len(errors) - 1)))
    return Interval(value, value - margin, value + margin)


def _enough(clicks: pl.Series) -> bool:
    return len(clicks) >= FEWEST_USERS and (clicks > 0).sum() >= FEWEST_CLICKING


def _estimate(
    users: pl.DataFrame, above: str, below: str, evidence: str = "clicks"
) -> Interval | None:
    if not users[below].sum():
        return None
    return _interval(*_ratio(users, above, below), _enough(users[evidence]))


def _difference(users: pl.DataFrame, arm: Arm, baseline: Arm) -> Difference | None:
    shown, clicks = f"shown {arm}", f"clicks {arm}"
    sides = [
        users.filter(pl.col(shown) > 0, version=version, policy=policy)
        for version, policy in (arm, baseline)
    ]
    if not all(map(len, sides)):
        return None
    (new, ours), (old, theirs) = (_ratio(side, clicks, shown) for side in sides)
    # A user who met both arms is still one unit.
    _, owners = np.unique(pl.concat(sides)["user"].to_numpy(), return_inverse=True)
    errors = np.asarray(np.bincount(owners, np.append(ours, -theirs)), np.float64)
    trusted = all(_enough(side[clicks]) for side in sides)
    return Difference(baseline[0], _interval(new - old, errors, trusted), baseline[1] or None)
