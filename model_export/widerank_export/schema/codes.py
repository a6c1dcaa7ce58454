"""Whether a column of many whole numbers holds codes, whose order means nothing, or a quantity."""

import numpy as np

from widerank_export.formats.cells import Doubles, Integers

_FEW_VALUES = 128
"""Up to this many values get a bucket each, so it hardly matters which they are."""
_RANGES = 8


def are_codes(numbers: Doubles, outcomes: Doubles) -> bool:
    """Both have an entry for each row, user or item: its number, and its share of positives.

    Codes recur. Beyond that, either neighbouring values differ in their outcomes about as much as
    distant ones do, or the values lie scattered with no trend in their outcomes.
    """
    given = np.isfinite(numbers) & np.isfinite(outcomes)
    numbers, outcomes = numbers[given], outcomes[given]
    values, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(values) <= _FEW_VALUES or (values != values.round()).any() or not outcomes.std():
        return False
    recurring = counts > 1
    if counts[recurring].sum() < 0.9 * len(numbers) or np.median(counts) < 2:
        return False
    # Each value's mean outcome, in standard deviations of one row's.
    means = np.bincount(places, (outcomes - outcomes.mean()) / outcomes.std()) / counts
    near = _differences(means, counts, np.arange(len(values)))
    far = _differences(means, counts, np.random.default_rng(0).permutation(len(values)))
    scattered = _are_scattered(values)
    # Dense values may be counts or durations, whose rows are seldom independent. They need
    # stronger evidence.
    noise = max(5 * np.sqrt(3 / len(values)), 0 if scattered else 0.5)
    if near - 1 > max(noise, (far - 1) / 2):
        return True
    return scattered and not _has_trend(means, counts)


def _differences(means: Doubles, counts: Integers, order: Integers) -> float:
    """The mean squared difference between successive values' outcomes, where chance gives 1."""
    means, spreads = means[order], 1 / counts[order]
    return float((np.diff(means) ** 2 / (spreads[1:] + spreads[:-1])).mean())


def _are_scattered(values: Doubles) -> bool:
    """Quantities that recur lie next to each other somewhere, or else are round: 1500, 1999."""
    gaps = np.diff(values)
    last_digits = np.bincount((values % 10).astype(np.intp)) / len(values)
    on_grid = np.unique(gaps, return_counts=True)[1].max() > len(gaps) / 3
    return bool(not on_grid and last_digits.max() < 0.25)


def _has_trend(means: Doubles, counts: Integers) -> bool:
    """Whether whole ranges of values differ in their outcomes by more than single values do."""
    scores = means * np.sqrt(counts)
    ranges = [part.sum() ** 2 / len(part) for part in np.array_split(scores, _RANGES)]
    return bool(np.mean(ranges) > 3 * np.mean(scores**2))
