"""Logs cut into days, and the ways in which a day's export can break."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from loadtest.benchmarks.datasets import movielens
from loadtest.benchmarks.impression_logs import news, videos
from widerank_export.dataset.synthetic import app_store_log

Days = list[pl.DataFrame]

LEAK = "label leaked"

_DAY = 86_400
_SYNTHETIC_DAYS = 8


def _by_day(rows: pl.DataFrame, seed: int) -> Days:
    """Odd seeds take one half of the users, and even ones the other. Part days are left out."""
    users = rows["user_id"].unique().sort().shuffle(0)
    chosen = users.slice(seed % 2 * (len(users) // 2), len(users) // 2)
    rows = rows.filter(pl.col("user_id").is_in(chosen.implode())).sort("timestamp")
    days = rows.with_columns(day=(pl.col("timestamp") - pl.min("timestamp")) // _DAY)
    parts = days.partition_by("day", include_key=False)
    return [part for part in parts if len(part) > len(rows) / len(parts) / 2]


def _news(data: Path, seed: int) -> Days:
    return _by_day(news(data), seed)


def _videos(data: Path, seed: int) -> Days:
    return _by_day(videos(data), seed)


def _films(_: Path, seed: int) -> Days:
    """MovieLens has no regular days, so a day is the next 10,000 ratings."""
    split = movielens("by-time")
    rows = pl.read_csv(split.train).rename({"label": "click"})
    rows = rows.slice(200_000 * seed % 700_000, 80_000)
    for side, file in (("user", split.users), ("item", split.items)):
        table = pl.read_csv(file, infer_schema=False)
        rows = rows.join(table, f"{side}_id", maintain_order="left")
    return list(rows.iter_slices(10_000))


def _synthetic(rows: int) -> Callable[[Path, int], Days]:
    return lambda _, seed: [
        app_store_log(rows, seed, day=day, drift=0.1) for day in range(_SYNTHETIC_DAYS)
    ]


LOGS: dict[str, Callable[[Path, int], Days]] = {
    "ebnerd": _news,
    "kuairand": _videos,
    "ml-1m": _films,
    "synthetic": _synthetic(10_000),
    "small": _synthetic(2_000),
}


def _draws(day: pl.DataFrame) -> pl.Series:
    return pl.Series(np.random.default_rng(0).random(len(day)))


def _leak(day: pl.DataFrame) -> pl.DataFrame:
    """Two columns that give the label away together, under names that say nothing."""
    scale = pl.Series(np.random.default_rng(1).choice([1, 2, 4, 8, 16], len(day)))
    return day.with_columns(x1=scale, x2=scale * (1 + day["click"] + 0.9 * _draws(day)))


_CLICK, _IDS = pl.col("click"), pl.col("user_id", "item_id")
FAULTS: dict[str, Callable[[pl.DataFrame], pl.DataFrame]] = {
    "labels shuffled": lambda day: day.with_columns(_CLICK.shuffle(0)),
    "labels inverted": lambda day: day.with_columns(click=1 - _CLICK),
    "90% of clicks lost": lambda day: day.with_columns(_CLICK * (_draws(day) < 0.1)),
    "half the clicks lost": lambda day: day.with_columns(_CLICK * (_draws(day) < 0.5)),
    LEAK: _leak,
    "ids respelt": lambda day: day.with_columns(_IDS.cast(pl.String) + "_x"),
}
