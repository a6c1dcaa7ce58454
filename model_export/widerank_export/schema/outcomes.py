"""What a row says about its outcome: its label, its weight and where it was shown."""

import operator
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.values import NUMBER, token
from widerank_export.formats.cells import Cells, Doubles, Mask, RawBatch

_YES = {"1", "true", "t", "yes", "y"}
_NO = {"0", "-1", "false", "f", "no", "n"}
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE = re.compile(r"\s*(>=|<=|!=|==|=|>|<|)\s*(.*?)\s*", re.DOTALL)


def read_labels(cells: Cells, positive: str | None) -> NDArray[np.uint8]:
    """0 or 1 for each row. `positive` is a rule such as `>=4`, `=buy|cart` or `!=skip`."""
    words = np.array([_word(text) for text in cells.texts], object)
    if (empty := words == "").any():
        raise cells.error(empty, "the label is empty; fill it in or remove the row")
    truths = _plain(cells, words) if positive is None else _by_rule(cells, words, positive)
    return truths.astype(np.uint8)[cells.index]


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
                f"the labels are {_some(seen)}"
            )


def read_weights(batch: RawBatch, name: str) -> NDArray[np.float32]:
    """A file without the column weighs 1 a row."""
    if name not in batch:
        return np.ones(batch.length, np.float32)
    cells, remedy = batch[name], "a weight is a number from 0 up"
    weights = cells.numbers(remedy)
    if (wrong := ~((weights >= 0) & (weights <= np.finfo(np.float32).max))).any():
        raise cells.error(wrong, "{} is no weight; " + remedy)
    return weights.astype(np.float32)[cells.index]


def read_positions(batch: RawBatch, name: str) -> Doubles:
    """NaN where a row or its file has none."""
    if name not in batch:
        return np.full(batch.length, np.nan)
    cells, remedy = batch[name], "a position is a whole number from 0 up; --position '' uses none"
    places = cells.numbers(remedy)
    if (wrong := (places < 0) | (np.floor(places) < places) | np.isinf(places)).any():
        raise cells.error(wrong, "{} is no position; " + remedy)
    return places[cells.index]


def _some(words: Iterable[str]) -> str:
    first, *more = sorted(set(words))
    return ", ".join(map(quoted, [first, *more[:7]])) + ", …" * (len(more) > 7)


def _word(text: str) -> str:
    return (token(text) or "").casefold()


def _plain(cells: Cells, words: NDArray[np.object_]) -> Mask:
    numbers, _ = cells.try_numbers()
    yes = np.array([word in _YES for word in words]) | (numbers == 1)
    no = np.array([word in _NO for word in words]) | (numbers == 0)
    if (numbers == 0).any():
        no &= numbers != -1
    if (wrong := ~(yes | no)).any():
        if np.isnan(numbers[wrong]).all():
            rule = f"name those of {_some(words)} that count, as in --positive '=a|b'"
        else:
            rule = "give a rule such as --positive '>=4'"
        raise cells.error(
            wrong,
            "the label {} is not 0/1, true/false or yes/no; "
            f"{rule}, or remove the row if it is not data",
        )
    truths: Mask = yes
    return truths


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


def _by_rule(cells: Cells, words: NDArray[np.object_], rule: str) -> Mask:
    sign, value = _parse(rule)
    if sign in _ORDERS:
        remedy = f"the rule {rule.strip()} needs a number in every row"
        numbers = cells.numbers(remedy)
        if (missing := np.isnan(numbers)).any():
            raise cells.error(missing, "the label {} is missing; " + remedy)
        truths: Mask = _ORDERS[sign](numbers, float(value))
        return truths
    wanted = set(map(_word, value.split("|")))
    return np.array([(word in wanted) != (sign == "!=") for word in words])
