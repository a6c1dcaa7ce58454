"""Columns that give the label away, because they record what happened after the item was shown.

A request cannot send them, so a model that learns from them validates well and serves badly.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from widerank.errors import quoted
from widerank.features.spec import Feature, Side
from widerank_export.formats.cells import Doubles, Integers, Mask
from widerank_export.formats.table_file import TableFile
from widerank_export.metrics import auc
from widerank_export.schema.config import DataConfig
from widerank_export.schema.labelled_sample import LabelledSample, SampledColumn
from widerank_export.schema.log import Log
from widerank_export.schema.outcome_names import Naming, naming

LEAK_AUC = 0.99
"""Alone or with one other column."""
SUGGESTIVE_AUC = 0.85
"""Enough for a column whose name suggests an outcome."""
LEAK_PRECISION = 0.98

_LEAST_OF_A_CLASS = 50
_LEAST_RATIO = 100
"""How many times commoner a telltale value must be among positive rows than among the others."""
_SUGGESTIVE_RATIO = 20
_IMPLIED_SHARE = 0.99
_MOST_IMPLIED_NEGATIVES = 0.3
_SUSPECT_AUC = 0.6
_MOST_SUSPECTS = 4
_SCREENED_ROWS = 2000
_SCREENED_AUC = 0.95


def find_leaks(
    log: Log, features: Sequence[Feature], files: dict[Side, TableFile], config: DataConfig
) -> dict[str, str]:
    """The evidence against each feature that seems to be an outcome, unless `allow_leak` is set.

    Only what changes with each impression can be its outcome, so the other sides are not tried.
    """
    candidates = [
        feature
        for feature in features
        if feature.side is Side.IMPRESSION and not config.settings(feature.name).allow_leak
    ]
    leaks: dict[str, str] = {}
    for place, head in enumerate(log.roles.heads):
        if candidates := [feature for feature in candidates if feature.name not in leaks]:
            others = [feature for feature in features if feature.name not in leaks]
            found = _leaks_in(LabelledSample(log, files, place), candidates, others, log)
            about = f" (for {quoted(head.name)})" if place else ""
            leaks |= {name: evidence + about for name, evidence in found.items()}
    return {feature.name: leaks[feature.name] for feature in features if feature.name in leaks}


def _leaks_in(
    sample: LabelledSample, candidates: Sequence[Feature], features: Sequence[Feature], log: Log
) -> dict[str, str]:
    column = cache(sample.column)
    leaks, suspects = {}, {}
    for feature in candidates:
        tested = column(feature)
        named = naming(feature.name, tested.is_flag)
        # Without an item id, `read_time` may as well be the length of the article.
        if named is Naming.OUTCOME and not (tested.is_flag or Side.ITEM in log.roles.ids):
            named = Naming.SUGGESTIVE
        strength = _strength(tested, sample.positive)
        if evidence := _evidence(tested, named, strength, sample):
            leaks[feature.name] = evidence
        elif strength >= _SUSPECT_AUC:
            suspects[feature] = (-named.value, strength)
    # Of two columns that give the label away together, the likelier outcome is left out.
    for feature in sorted(suspects, key=suspects.__getitem__, reverse=True)[:_MOST_SUSPECTS]:
        others = (other for other in features if other != feature and other.name not in leaks)
        if evidence := _with_another(column(feature), map(column, others), sample.positive):
            leaks[feature.name] = evidence
    return leaks


def _evidence(
    column: SampledColumn, named: Naming, strength: float, sample: LabelledSample
) -> str | None:
    found = []
    is_suggested = named in (Naming.OUTCOME, Naming.SUGGESTIVE)
    if strength >= (SUGGESTIVE_AUC if is_suggested else LEAK_AUC):
        found.append(f"alone it has AUC {strength:.3f}")
    elif _can_judge(positive := sample.positive[column.present]):
        codes = column.codes[column.present]
        unusual = codes != np.bincount(codes[~positive]).argmax()
        if _implies_label(unusual, positive, sample.positive_rate, is_suggested):
            hits = unusual[positive].mean()
            found.append(f"{hits:.0%} of positive rows have a value that almost no other row has")
        elif named is not Naming.KNOWN_BEFORE and _is_implied(column, sample.positive):
            found.append("almost every positive row has it set, and few others do")
    if named is Naming.OUTCOME or (found and is_suggested):
        found.append("it is named like an outcome")
    return ", and ".join(found) or None


def _can_judge(positive: Mask) -> bool:
    return bool(min(positive.sum(), (~positive).sum()) >= _LEAST_OF_A_CLASS)


def _strength(column: SampledColumn, positive: Mask) -> float:
    """The AUC of the column alone, or 0.5 if there are too few rows to tell."""
    rows = column.present
    if not _can_judge(positive[rows]):
        return 0.5
    by_value = _held_out_auc(column.bins[rows], positive[rows])
    if not column.is_ordered:
        return by_value
    return max(by_value, _ordered_auc(column.values[rows], positive[rows]))


def _implies_label(unusual: Mask, positive: Mask, rate: float, is_suggested: bool) -> bool:
    """Whether the rows without the negatives' usual value, such as 0, are nearly all positive."""
    hits, misses = unusual[positive].mean(), unusual[~positive].mean()
    precision = rate * hits / (rate * hits + (1 - rate) * misses) if hits else 0
    # Add one miss, since a sample with none shows only that misses are rare.
    ratio = hits / (misses + 1 / (~positive).sum())
    least_ratio = _SUGGESTIVE_RATIO if is_suggested else _LEAST_RATIO
    return bool(precision >= LEAK_PRECISION and ratio >= least_ratio)


def _is_implied(column: SampledColumn, positive: Mask) -> bool:
    """Whether the label needs this column to be set, as a purchase needs a click."""
    if not column.is_ordered:
        return False
    is_set = np.nan_to_num(column.values) != 0
    hits = is_set[positive & column.present].mean()
    misses = is_set[~positive & column.present].mean()
    return bool(hits >= _IMPLIED_SHARE and misses <= _MOST_IMPLIED_NEGATIVES)


def _with_another(
    suspect: SampledColumn, others: Iterator[SampledColumn], positive: Mask
) -> str | None:
    """The evidence, if the label follows from two columns, as from a watch time and a length."""
    for other in others:
        rows = np.flatnonzero(suspect.present & other.present)
        if not _can_judge(positive[rows]):
            continue
        for measure in _joint_measures(suspect, other, positive):
            # A few rows rule out nearly every pair, at a tenth of the cost.
            if measure(rows[:_SCREENED_ROWS]) < _SCREENED_AUC:
                continue
            joint = measure(rows)
            # Many pairs are tried, so on few rows one of them may look perfect by luck.
            luck = 1 / np.bincount(positive[rows]).min()
            if joint - luck >= LEAK_AUC and _strength(other, positive) < LEAK_AUC:
                return f"together with {quoted(other.name)} it has AUC {joint:.3f}"
    return None


def _joint_measures(
    first: SampledColumn, second: SampledColumn, positive: Mask
) -> Iterator[Callable[[Integers], float]]:
    """For each way to combine two columns, its AUC on the given rows."""
    if first.is_ordered and second.is_ordered:
        with np.errstate(all="ignore"):
            ratio, difference = first.values / second.values, first.values - second.values
        yield lambda rows: _ordered_auc(ratio[rows], positive[rows])
        yield lambda rows: _ordered_auc(difference[rows], positive[rows])
    cells = first.bins * (second.bins.max() + 1) + second.bins
    yield lambda rows: _held_out_auc(cells[rows], positive[rows], first.bins[rows])


def _ordered_auc(values: Doubles, positive: Mask) -> float:
    """Whether the values rise or fall with the label. A missing one counts as the lowest."""
    rising = auc(positive, np.nan_to_num(values, nan=-np.inf))
    return 0.5 if rising is None else max(rising, 1 - rising)


def _held_out_auc(groups: Integers, positive: Mask, wider: Integers | None = None) -> float:
    """Half the rows give each group's positive rate, and the other half is scored by those.

    A group with few rows leans on the rate of the `wider` group that it belongs to.
    """
    half = len(groups) // 2
    rates = np.full(len(groups), positive.mean())
    for level in (groups,) if wider is None else (wider, groups):
        codes = np.unique(level, return_inverse=True)[1]
        seen = np.bincount(codes[:half], minlength=len(codes))
        hits = np.bincount(codes[:half], positive[:half], len(codes))
        rates = (hits[codes] + rates) / (seen[codes] + 1)
    return auc(positive[half:], rates[half:]) or 0.5
