"""What a row says about its outcome: its labels and amounts, its weight and where it was shown."""

import operator
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.values import BOOLEANS, MISSING_NUMBERS, NUMBER, token
from widerank_export.formats.cells import Cells, Doubles, Mask, RawBatch
from widerank_export.formats.numbers import AMBIGUOUS

_YES = {word for word, truth in BOOLEANS.items() if truth}
_NO = {"-1", *BOOLEANS} - _YES
_EMPTY = {"", "\\n"}
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"\s*(>=|<=|!=|==|=|>|<|)\s*(.*?)\s*", re.DOTALL)

EMPTY_LABEL = "the label is empty; fill it in or remove the row"
EMPTY_NEGATIVE = "\0empty"
"""Replaces an empty label that is known to be negative, and is negative under any rule."""

BAD_AMOUNT = "{} is no amount; an amount is a number from 0 up"
BAD_WEIGHT = "{} is no weight; a weight is a number from 0 up"
BAD_POSITION = "{} is no position; a position is a whole number from 0 up; --position '' uses none"


class Labels(NamedTuple):
    """What each of a label column's distinct texts says. A text that is none of these is bad."""

    positive: Mask
    negative: Mask
    empty: Mask
    problem: str
    """What is wrong with a bad one, for `Cells.error`."""

    @property
    def bad(self) -> Mask:
        return ~(self.positive | self.negative | self.empty)


def parse_labels(cells: Cells, rule: str | None) -> Labels:
    """`rule` is what `--positive` takes, such as `>=4`, `=buy|cart` or `!=skip`."""
    words = np.array([_word(text) for text in cells.texts], object)
    labels = _plain(cells, words) if rule is None else _by_rule(cells, words, rule)
    filled_in = words == EMPTY_NEGATIVE
    return labels._replace(
        positive=labels.positive & ~filled_in, negative=labels.negative | filled_in
    )


def read_labels(cells: Cells, positive: str | None) -> NDArray[np.uint8]:
    """0 or 1 for each row; a row without a good label is an error."""
    labels = parse_labels(cells, positive)
    if labels.empty.any():
        raise cells.error(labels.empty, EMPTY_LABEL)
    if labels.bad.any():
        raise cells.error(labels.bad, labels.problem)
    return labels.positive.astype(np.uint8)[cells.index]


def parse_amounts(cells: Cells) -> tuple[Doubles, Labels]:
    """Each distinct text as an amount or NaN, and as a label that is positive above 0."""
    amounts, problems = cells.try_numbers()
    empty = np.isnan(amounts)
    for place, problem in problems.items():
        # Skipping the likes of `1,234` would drop all of a column's largest values.
        if problem.startswith(AMBIGUOUS):
            raise cells.error(np.arange(len(empty)) == place, f"{problem}; write plain numbers")
        empty[place] = False
    amounts[(cells.texts == EMPTY_NEGATIVE).to_numpy()] = 0
    amounts[(amounts < 0) | (amounts > np.finfo(np.float32).max)] = np.nan
    return amounts, Labels(amounts > 0, amounts == 0, empty, BAD_AMOUNT)


def only_positives(columns: Iterable[Labels]) -> bool:
    """Whether there are positive labels and no negative ones, as after a left join to clicks."""
    found = False
    for labels in columns:
        if labels.negative.any():
            return False
        found |= bool(labels.positive.any())
    return found


def check_rule(rule: str, columns: Iterable[Cells]) -> None:
    """Refuses a rule such as `=clik|buy`, which would quietly make negatives of the clicks."""
    sign, value = _parse(rule)
    if sign in _ORDERS:
        return
    seen = {_word(text) for cells in columns for text in cells.texts}
    for named in value.split("|"):
        if _word(named) not in seen:
            raise InputError(
                f"--positive names {quoted(named)}, which is no row's label; "
                f"the labels are {_listing(seen)}"
            )


def parse_weights(cells: Cells) -> tuple[Doubles, Mask]:
    """Each distinct text as a weight, and which of them are none."""
    weights, _ = cells.try_numbers()
    return weights, ~((weights >= 0) & (weights <= np.finfo(np.float32).max))


def read_weights(batch: RawBatch, name: str) -> NDArray[np.float32]:
    """A file without the column weighs 1 a row."""
    if name not in batch:
        return np.ones(batch.length, np.float32)
    weights, bad = parse_weights(cells := batch[name])
    if bad.any():
        raise cells.error(bad, BAD_WEIGHT)
    return weights.astype(np.float32)[cells.index]


def parse_positions(cells: Cells) -> tuple[Doubles, Mask]:
    """Each distinct text as a position, NaN if it is missing, and which of them are neither."""
    places, problems = cells.try_numbers()
    bad = (places < 0) | (np.floor(places) < places) | np.isinf(places)
    bad[list(problems)] = True
    return places, bad


def read_positions(batch: RawBatch, name: str) -> Doubles:
    """NaN where a row or its file has none."""
    if name not in batch:
        return np.full(batch.length, np.nan)
    places, bad = parse_positions(cells := batch[name])
    if bad.any():
        raise cells.error(bad, BAD_POSITION)
    return places[cells.index]


def _listing(words: Iterable[str]) -> str:
    first, *more = sorted(set(words))
    return ", ".join(map(quoted, [first, *more[:7]])) + ", …" * (len(more) > 7)


def _word(text: str) -> str:
    return (token(text) or "").casefold()


def _among(words: NDArray[np.object_], wanted: Collection[str]) -> Mask:
    return np.array([word in wanted for word in words], np.bool_)


def _plain(cells: Cells, words: NDArray[np.object_]) -> Labels:
    numbers, _ = cells.try_numbers()
    yes = _among(words, _YES) | (numbers == 1)
    no = _among(words, _NO) | (numbers == 0)
    if (numbers == 0).any():
        no &= numbers != -1
    # In a column of words, `none` is an outcome like any other.
    empty = _among(words, MISSING_NUMBERS if (yes | no).any() else _EMPTY)
    if np.isnan(numbers[~(yes | no)]).all():
        rule = f"name those of {_listing(words)} that count, as in --positive '=a|b'"
    else:
        rule = f"give a rule such as --positive '{_likely_rule(numbers)}'"
    problem = "the label {} is not 0/1, true/false or yes/no; "
    return Labels(yes, no, empty, f"{problem}{rule}, or remove the row if it is not data")


def _likely_rule(numbers: Doubles) -> str:
    """A rule that parts these labels: counts from 0, or else ratings."""
    levels = np.unique(numbers[np.isfinite(numbers)])
    if len(levels) < 2 or levels[0] <= 0:
        return ">0"
    return f">={levels[len(levels) * 2 // 3]:g}"


def _parse(rule: str) -> tuple[str, str]:
    """The sign, which is an order, `=` or `!=`, and what follows it."""
    match = _RULE.fullmatch(rule)
    if not match or not match[2]:
        raise InputError("--positive needs a rule, such as '>=4' or '=buy'")
    sign, value = match.groups()
    if sign not in _ORDERS:
        return "!=" if sign == "!=" else "=", value
    # What starts like a comparison but has no number, such as `>50K`, is itself the value.
    return (sign, value) if NUMBER.fullmatch(value.lower()) else ("=", rule)


def _by_rule(cells: Cells, words: NDArray[np.object_], rule: str) -> Labels:
    sign, value = _parse(rule)
    problem = f"the label {{}} is no number; the rule {rule.strip()} needs a number in every row"
    if sign in _ORDERS:
        numbers, _ = cells.try_numbers()
        meets = _ORDERS[sign](numbers, float(value))
        return Labels(meets, ~meets & ~np.isnan(numbers), _among(words, MISSING_NUMBERS), problem)
    meets = _among(words, set(map(_word, value.split("|")))) != (sign == "!=")
    empty = _among(words, _EMPTY)
    return Labels(meets & ~empty, ~meets & ~empty, empty, problem)
