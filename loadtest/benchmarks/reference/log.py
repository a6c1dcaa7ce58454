"""A seeded click log in which request and item features interact."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

REQUEST_FEATURES = [f"request_{index}" for index in range(22)]
ITEM_FEATURES = [f"item_{index}" for index in range(15)]
VALUES = 2_000
ITEMS = 100_000
HISTORY = 50

_TRAITS = 4
_TASTES = 40
_SKEW = 1.1
_EVEN_PLACE = 7  # In an even log, every feature is as strong as the eighth is otherwise.

Integers = NDArray[np.int64]


def skewed(rng: np.random.Generator, count: int, size: int | tuple[int, ...]) -> Integers:
    """Integers below `count` by Zipf's law, 0 being the commonest."""
    weights = np.arange(1, count + 1) ** -_SKEW
    return rng.choice(count, size, p=weights / weights.sum())


def write_items(file: Path, count: int) -> None:
    """A longer table starts with the rows of a shorter one, so one log serves both."""
    ids = _named("item_id", "i", np.arange(count))
    pl.DataFrame([ids, *_columns(ITEM_FEATURES, _item_values(count))]).write_parquet(file)


def write_log(file: Path, rows: int, history: bool, even: bool = False) -> None:
    """Half of the impressions are of popular items, and half of any item alike.

    Earlier features matter more, unless the log is `even`: then all are equally weak.
    """
    rng = np.random.default_rng(1)
    requests = skewed(rng, VALUES, (rows, len(REQUEST_FEATURES)))
    items = np.where(rng.random(rows) < 0.5, skewed(rng, ITEMS, rows), rng.choice(ITEMS, rows))
    logits = _logits(requests, _item_values(ITEMS)[items], even)
    columns = [_named("item_id", "i", items), *_columns(REQUEST_FEATURES, requests)]
    if history:
        # A user's past items share a taste, and raise the odds of other items of that taste.
        tastes = np.where(rng.random(rows) < 0.3, items % _TASTES, rng.choice(_TASTES, rows))
        logits += 1.5 * (tastes == items % _TASTES) - 0.5
        past = _past_ranks(rng, rows) * _TASTES + tastes[:, None]
        lists = _named("history", "i", past.ravel()).reshape(past.shape)
        columns.append(lists.arr.join("|"))
    clicks = rng.random(rows) < 1 / (1 + np.exp(-logits))
    pl.DataFrame([*columns, pl.Series("click", clicks.astype(np.int8))]).write_parquet(file)


def _item_values(count: int) -> Integers:
    return skewed(np.random.default_rng(2), VALUES, (count, len(ITEM_FEATURES)))


def _past_ranks(rng: np.random.Generator, rows: int) -> Integers:
    """For each row, distinct places in its taste's order of popularity."""
    strides = np.geomspace(1.3, 150, HISTORY)
    return rng.geometric(1 / strides, (rows, HISTORY)).cumsum(1).clip(max=ITEMS // _TASTES) - 1


def _logits(requests: Integers, items: Integers, even: bool) -> NDArray[np.float64]:
    """Main effects, an interaction for each request feature, and a few of three features.

    Every value has hidden traits of its own, and every interaction a matrix of its own, so no
    small factorisation explains the log.
    """
    rng = np.random.default_rng(3)
    request, item = (
        [rng.standard_normal((VALUES, _TRAITS))[column] for column in side.T]
        for side in (requests, items)
    )

    def scaled(term: NDArray[np.float64], strength: float, place: int) -> NDArray[np.float64]:
        return (
            (term - term.mean())
            / term.std()
            * strength
            / np.sqrt(1 + (_EVEN_PLACE if even else place))
        )

    logits = np.full(len(requests), -1.5)
    for side, strength in ((request, 0.4), (item, 0.6)):
        for place, traits in enumerate(side):
            logits += scaled(traits[:, 0], strength, place)
    for place, traits in enumerate(request):
        mixed = traits @ rng.standard_normal((_TRAITS, _TRAITS))
        logits += scaled((mixed * item[place % len(item)]).sum(1), 0.9, place)
    for place in range(4):
        gate = np.maximum(request[place][:, 1] + request[place + 1][:, 2], 0)
        logits += scaled(gate * item[place + 2][:, 3], 0.6, place)
    return logits


def _columns(names: list[str], values: Integers) -> list[pl.Series]:
    return [_named(name, "v", column) for name, column in zip(names, values.T, strict=True)]


def _named(name: str, prefix: str, numbers: Integers) -> pl.Series:
    return (prefix + pl.Series(numbers).cast(pl.String)).alias(name)
