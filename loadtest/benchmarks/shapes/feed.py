"""A seeded news feed with every kind of feature, whose users and items grow with its length."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from loadtest import WORK
from loadtest.benchmarks.reference.log import skewed
from loadtest.harness.trainers import train_widerank

FOLDER = WORK / "shapes" / "feed"
PLAIN = ["user_id", "item_id", "country", "device", "author", "tags", "price"]
"""The features that every model of the feed has."""

_START, _SPAN = 1_700_000_000, 30 * 86_400
_SHOWN = 10
_WORDS, _TITLE_WORDS = 20_000, 10
_VECTOR = 64
_HISTORY = 30
_TOPICS = 40


def _named(prefix: str, numbers: np.ndarray) -> pl.Series:
    """An array with two axes gives a list for each row."""
    names = prefix + pl.Series(numbers.ravel()).cast(pl.String)
    return names if numbers.ndim == 1 else names.reshape(numbers.shape).arr.to_list()


@dataclass(frozen=True)
class Feed:
    """A month of lists of ten. There is a user for every 20 rows, and an item for every 10."""

    rows: int

    def items(self, seed: int = 0) -> pl.DataFrame:
        rng, count = np.random.default_rng([seed, 1]), self.rows // 10
        numbers = np.arange(count)
        tags = np.column_stack([numbers % _TOPICS, skewed(rng, _TOPICS, (count, 2))])
        published = _START - rng.integers(_SPAN, size=count)
        columns = {
            "item_id": _named("i", numbers),
            "author": _named("a", skewed(rng, count // 5, count)),
            "tags": _named("t", tags).list.unique(maintain_order=True),
            "price": rng.lognormal(2, 1, count).round(2),
            "title": _named("word", skewed(rng, _WORDS, (count, _TITLE_WORDS))).list.join(" "),
            "embedding": pl.Series(rng.normal(size=(count, _VECTOR)).round(4)).arr.to_list(),
            "published": pl.from_epoch(pl.Series(published)).dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        return pl.DataFrame(columns)

    def frame(self, month: int = 0) -> pl.DataFrame:
        """The log of the month that models are trained on, or of a later one."""
        rng, lists = np.random.default_rng([month, 2]), self.rows // _SHOWN
        users = skewed(rng, self.rows // 20, lists)
        times = _START + month * _SPAN + np.sort(rng.integers(_SPAN, size=lists))
        requests = {
            "request_id": _named(f"r{month}-", np.arange(lists)),
            "timestamp": times,
            "user_id": _named("u", users),
            "country": _named("c", users % 23),
            "device": _named("d", rng.integers(3, size=lists)),
            "history": _named("i", skewed(rng, self.rows // 10, (lists, _HISTORY))),
        }
        of_row = np.arange(lists).repeat(_SHOWN)
        items = skewed(rng, self.rows // 10, len(of_row))
        trending = (items + times[of_row] // 86_400) % 7 == 0
        logits = items % 5 / 2 - 3 + (users[of_row] % _TOPICS == items % _TOPICS) + 2 * trending
        clicks = rng.random(len(items)) < 1 / (1 + np.exp(-logits))
        outcomes = {
            "click": clicks.astype(np.int8),
            "like": (clicks & (rng.random(len(items)) < 0.3)).astype(np.int8),
            "read_s": clicks * rng.lognormal(3, 1, len(items)).round(1),
        }
        parts = [pl.DataFrame(requests)[of_row], self.items()[items], pl.DataFrame(outcomes)]
        return pl.concat(parts, how="horizontal")

    def log(self, month: int = 0) -> Path:
        """`frame` as a Parquet file, which is written if it is not there yet."""
        if not (file := FOLDER / f"log-{self.rows}-{month}.parquet").exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            self.frame(month).write_parquet(draft := file.with_suffix(".draft"))
            draft.replace(file)
        return file

    def models(self, name: str) -> Path:
        """A repository with one of `MODELS`, which is trained now if it is not there yet."""
        folder = FOLDER / f"{name}-{self.rows}"
        if not (folder / "repository" / "routing.json").exists():
            self.items().write_parquet(items := self.log().with_name("items.parquet"))
            tables = ["--items", items] * (name == "content")
            train_widerank(folder, [self.log(), *tables], config(**MODELS[name]))
        return folder / "repository"


def config(*more: str, **data: object) -> dict[str, object]:
    """One pass over the log, with the plain features and `more`, and no signals."""
    plain = {"label": "click", "signals": False, "only": [*PLAIN, *more]}
    return {"data": plain | data, "model": {"epochs": 1}}


MODELS: dict[str, dict[str, object]] = {
    "plain": {},
    "signals": {
        "signals": True,
        "add_signals": ["item_id", "user_id", "user_id*item_id", "history"],
    },
    "content": {"only": [*PLAIN, "title", "embedding", "published", "history"]},
}
