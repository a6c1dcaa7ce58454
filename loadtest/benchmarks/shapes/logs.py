"""Seeded click logs of several shapes and any length, and a small model of each shape."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from loadtest import WORK
from loadtest.benchmarks.reference.log import Integers, skewed
from loadtest.harness.trainers import train_widerank

USERS = 2_000
ITEMS = 5_000

_VALUES = 50
_TASTES = 10
_BATCH_ROWS = 5_000
_START = 1_700_000_000


@dataclass(frozen=True)
class Shape:
    """Columns: `timestamp`, `user_id`, `item_id`, features, `history` if any, and `click`.

    Features are named like `user_c0` (a category) or `item_n4` (a number), and belong to the
    user, the item and the impression (`context_`) in turn.
    """

    name: str
    rows: int
    """The length of the log that its model is trained on."""
    categories: int = 12
    numbers: int = 3
    history: int = 0
    """The items in each row's list."""
    rare_share: float = 0
    """The share of rows whose user, and of those whose item, is hardly ever seen again."""
    id_length: int = 0

    @property
    def folder(self) -> Path:
        return WORK / "shapes" / self.name

    def frame(self, rows: int, seed: int = 0) -> pl.DataFrame:
        """Every seed draws from the same users and items, and the same rule for clicks."""
        starts = range(0, rows, _BATCH_ROWS)
        return pl.concat(
            self._batch(start, min(_BATCH_ROWS, rows - start), seed) for start in starts
        )

    def log(self, rows: int, suffix: str = ".parquet", seed: int = 0) -> Path:
        """`frame` as a `.parquet` or `.csv` file, which is written if it is not there yet."""
        file = self.folder / f"log-{rows}-{seed}{suffix}"
        if not file.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            frame, draft = self.frame(rows, seed), file.with_name(f"{file.name}.draft")
            if suffix == ".csv":
                frame.with_columns(pl.col(pl.List(pl.String)).list.join("|")).write_csv(draft)
            else:
                frame.write_parquet(draft)
            draft.replace(file)
        return file

    def models(self) -> Path:
        """The model repository, which is trained now if it is not there yet."""
        repository = self.folder / "model" / "repository"
        if not (repository / "routing.json").exists():
            train_widerank(repository.parent, [self.log(self.rows)], self.config())
        return repository

    def config(self) -> dict[str, object]:
        return {"data": {"label": "click", "signals": False}, "model": {"epochs": 1}}

    def _batch(self, start: int, rows: int, seed: int) -> pl.DataFrame:
        rng = np.random.default_rng([seed, start])
        users, items = self._draw(rng, USERS, rows), self._draw(rng, ITEMS, rows)
        owners = {"user": users, "item": items, "context": rng.integers(2**40, size=rows)}
        columns = [
            pl.Series("timestamp", _START + start + np.arange(rows)),
            self._ids("user_id", "u", users),
            self._ids("item_id", "i", items),
        ]
        logits = 2 * _trait(items, 0) - 2.5 + (users % _TASTES == items % _TASTES)
        for place in range(self.categories + self.numbers):
            side = list(owners)[place % len(owners)]
            trait = _trait(owners[side], 1 + place)
            logits += (trait - 0.5) * 4 / (2 + place)
            if place < self.categories:
                values = pl.Series((trait**2 * _VALUES).astype(np.int64)).cast(pl.String)
                columns.append(("v" + values).alias(f"{side}_c{place}"))
            else:
                columns.append(pl.Series(f"{side}_n{place}", np.exp(5 * trait).round(3)))
        if self.history:
            # Distinct items, mostly of the user's taste, and other ones in every row.
            steps = rng.choice([_TASTES, 1], (rows, self.history), p=[0.8, 0.2])
            past = self._ids("history", "i", (users[:, None] + steps.cumsum(1)).ravel() % ITEMS)
            columns.append(past.reshape((rows, self.history)).arr.to_list())
        clicks = rng.random(rows) < 1 / (1 + np.exp(-logits))
        return pl.DataFrame([*columns, pl.Series("click", clicks.astype(np.int8))])

    def _draw(self, rng: np.random.Generator, count: int, rows: int) -> Integers:
        rare = rng.integers(count, 2**32, size=rows)
        return np.where(rng.random(rows) < self.rare_share, rare, skewed(rng, count, rows))

    def _ids(self, name: str, prefix: str, numbers: Integers) -> pl.Series:
        digits = pl.Series(numbers).cast(pl.String).str.pad_start(max(self.id_length - 1, 0), "x")
        return (prefix + digits).alias(name)


def _trait(owners: Integers, place: int) -> NDArray[np.float64]:
    """A number in [0, 1) that looks random, and depends only on the owner and the place."""
    mixed = (owners.astype(np.uint64) + np.uint64(place << 44)) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2**53


SHAPES = {
    shape.name: shape
    for shape in (
        Shape("usual", 20_000),
        Shape("wide", 5_000, categories=160, numbers=40),
        Shape("histories", 3_000, history=500),
        Shape("numeric", 10_000, categories=3, numbers=57),
        Shape("unknown-ids", 20_000, rare_share=0.9),
        Shape("long-ids", 20_000, id_length=200),
    )
}
