"""Whether the live version recognises far fewer of a new log's values than is usual."""

from widerank.errors import quoted
from widerank.features.spec import Side
from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison, Estimate, Figures
from widerank_export.release.checks import exceeds
from widerank_export.release.format_1 import estimated_shares

_USUALLY_KNOWN = 0.5
_STEADY = 0.8
_SHARE_OF_USUAL = 0.1
_SHARE_OF_USUAL_AT_FIRST = 0.01


def unrecognised(
    live: Manifest, before: Figures, now: Figures, comparison: Comparison
) -> str | None:
    """Lost ids are enough to hold a version back. Any other feature must also have mattered, since
    a weekday or a campaign is new from one log to the next without any harm."""
    area = comparison.metrics["auc"]
    harmed = bool(
        area and before.auc and now.auc and exceeds(before.auc, Estimate(area, now.auc.error))
    )
    # Before the first retrain, nothing shows how many users are new each day. A version's own
    # validation rows understate it, since they continue its training rows' visits.
    least = _SHARE_OF_USUAL if _turnover(live) else _SHARE_OF_USUAL_AT_FIRST
    for name, usual in _usual_shares(live).items():
        share = comparison.recognised.get(name, usual)
        lost = usual >= _USUALLY_KNOWN and share < _SHARE_OF_USUAL * usual
        is_id = name in (live.spec.user_id, live.spec.item_id)
        if lost and (harmed or (is_id and share < least * usual)):
            return (
                f"the live version recognises {quoted(name)} in {share:.0%} of these rows, "
                f"where {usual:.0%} is usual"
            )
    return None


def _turnover(live: Manifest) -> dict[str, float]:
    """By feature, what the version before `live` recognised of its validation rows, if any did."""
    return live.verdict.comparison.recognised if live.verdict and live.verdict.comparison else {}


def _usual_shares(live: Manifest) -> dict[str, float]:
    """By feature, the lesser of what `live` recognised of its own validation rows and what the
    version before it did. Only the second shows how much is new from one log to the next."""
    shares = dict(live.recognised) or estimated_shares(live)
    if earlier := _turnover(live):
        return {name: min(share, earlier.get(name, 1)) for name, share in shares.items()}
    # Nothing yet says how much turns over. All of a news site's items may be new each day.
    items = {feature.name for feature in live.spec.on(Side.ITEM)}
    return {name: share for name, share in shares.items() if name not in items and share >= _STEADY}
