"""Each version's click rate and calibration, with users as the independent unit.

One user's impressions are alike, so intervals that counted impressions would be far too narrow.
Every figure is a ratio of two sums over users, and its variance comes from the delta method.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
import polars as pl

from widerank_export.feedback.join import Join, Labelled
from widerank_export.formats.cells import Doubles

FEWEST_USERS = 30
FEWEST_CLICKING = 10
"""With fewer users, or fewer who clicked, a normal approximation cannot be trusted."""

_Z = 1.96
_MERGED_AT_ONCE = 16


class Estimate(msgspec.Struct):
    """With its 95% interval, if there are users enough."""

    value: float
    low: float | None
    high: float | None


class Difference(msgspec.Struct):
    """In click rate, from an older version, over the time in which both were served."""

    baseline: int
    click_rate: Estimate


class Outcome(msgspec.Struct):
    version: int
    users: int
    impressions: int
    clicks: int
    click_rate: Estimate | None
    calibration: Estimate | None
    """Predicted over actual clicks, among the items that the full model scored."""
    difference: Difference | None


def outcomes(join: Join) -> list[Outcome]:
    overlaps = _overlaps(join.spans)
    parts: list[pl.DataFrame] = []
    for labelled in join.blocks():
        parts.append(_summed(_rows(labelled, overlaps)))
        if len(parts) > _MERGED_AT_ONCE:
            parts = [_summed(pl.concat(parts))]
    users = _summed(pl.concat(parts))
    return [
        Outcome(
            version,
            len(own := users.filter(version=version)),
            int(own["shown"].sum()),
            int(own["clicks"].sum()),
            _estimate(own, "clicks", "shown"),
            _estimate(own, "predicted", "scored_clicks", evidence="scored_clicks"),
            _difference(users, version, overlaps[version][0]) if version in overlaps else None,
        )
        for version in sorted(join.spans)
    ]


def _overlaps(spans: Mapping[int, tuple[float, float]]) -> dict[int, tuple[int, float, float]]:
    """For each version, the older one that was served beside it for longest, and when."""
    overlaps = {}
    for version, (first, last) in spans.items():
        shared = [
            (other, max(first, start), min(last, end))
            for other, (start, end) in spans.items()
            if other < version and max(first, start) < min(last, end)
        ]
        if shared:
            overlaps[version] = max(shared, key=lambda each: each[2] - each[1])
    return overlaps


def _rows(labelled: Labelled, overlaps: Mapping[int, tuple[int, float, float]]) -> pl.DataFrame:
    block, clicks = labelled.block, labelled.labels.astype(np.float64)
    # A request that names no user is taken for a user of its own.
    users = ("user " + block.users()).fill_null("request " + block.request_ids)
    scores = block.scores()
    columns = {
        "version": block.versions,
        "user": users.hash(),
        "shown": np.ones(len(block)),
        "clicks": clicks,
        "predicted": scores.fill_null(0),
        "scored_clicks": clicks * scores.is_not_null().to_numpy(),
    }
    for version, (_, start, end) in overlaps.items():
        during = ((block.times >= start) & (block.times <= end)).astype(np.float64)
        columns |= {f"shown {version}": during, f"clicks {version}": clicks * during}
    return pl.DataFrame(columns).filter(labelled.kept)


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("version", "user").sum()


def _ratio(users: pl.DataFrame, above: str, below: str) -> tuple[float, Doubles]:
    """The ratio of two columns' sums, and each user's part in its error."""
    tops, bottoms = users[above].to_numpy(), users[below].to_numpy()
    ratio = float(tops.sum() / bottoms.sum())
    return ratio, (tops - ratio * bottoms) / bottoms.sum()


def _interval(value: float, errors: Doubles, trusted: bool) -> Estimate:
    if not trusted:
        return Estimate(value, None, None)
    margin = _Z * float(np.sqrt(np.square(errors).sum() * len(errors) / (len(errors) - 1)))
    return Estimate(value, value - margin, value + margin)


def _enough(clicks: pl.Series) -> bool:
    return len(clicks) >= FEWEST_USERS and (clicks > 0).sum() >= FEWEST_CLICKING


def _estimate(
    users: pl.DataFrame, above: str, below: str, evidence: str = "clicks"
) -> Estimate | None:
    if not users[below].sum():
        return None
    return _interval(*_ratio(users, above, below), _enough(users[evidence]))


def _difference(users: pl.DataFrame, version: int, baseline: int) -> Difference | None:
    shown, clicks = f"shown {version}", f"clicks {version}"
    sides = [users.filter(pl.col(shown) > 0, version=each) for each in (version, baseline)]
    if not all(map(len, sides)):
        return None
    (new, ours), (old, theirs) = (_ratio(side, clicks, shown) for side in sides)
    # A user who met both versions is still one unit.
    _, owners = np.unique(pl.concat(sides)["user"].to_numpy(), return_inverse=True)
    errors = np.asarray(np.bincount(owners, np.append(ours, -theirs)), np.float64)
    trusted = all(_enough(side[clicks]) for side in sides)
    return Difference(baseline, _interval(new - old, errors, trusted))
