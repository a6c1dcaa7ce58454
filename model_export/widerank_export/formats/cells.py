"""A column held as its distinct texts, so that each is parsed and encoded only once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank.features.values import BOOLEANS, BadValueError, number
from widerank_export.formats.numbers import Mark, marks_shown, respell

Mask = NDArray[np.bool_]
Doubles = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]

NUMBER_REMEDY = (
    'write plain numbers such as 1234.5 and leave missing ones empty, or set kind = "category" '
    "for it in a config"
)

_SHORT_BOOLEANS = BOOLEANS.keys() - {"true", "false", "1", "0"}


def factorise(column: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct texts, and each row's place among them."""
    index = column.cast(pl.Categorical(pl.Categories.random())).to_physical().to_numpy()
    examples = np.zeros(int(index.max(initial=0)) + bool(len(index)), np.uint32)
    examples[index] = np.arange(len(index), dtype=np.uint32)
    return column[examples], index.astype(np.min_scalar_type(len(examples)))


def share_matching(texts: pl.Series, pattern: str) -> float:
    """The share of the texts in which a regular expression is found; 0 if there are none."""
    return float(texts.str.contains(pattern).sum()) / max(len(texts), 1)


def detached(texts: pl.Series) -> pl.Series:
    """A copy, since polars keeps all of a column's bytes for as long as any row taken from it."""
    return texts + ""


@dataclass(frozen=True)
class Origin:
    path: Path
    column: str
    decimal_mark: Mark = "."
    """What the file's other numbers suggest."""
    declared: str | None = None
    """The type in a RecBole header such as `age:token`: token, token_seq, float or float_seq."""
    shards: Sequence[tuple[int, Path]] = ()
    """If `path` stands for several files: each, after the number of rows that come before it."""

    def locate(self, row: int) -> tuple[Path, int]:
        """The file that holds a row, and the row's number in that file."""
        earlier = (shard for shard in reversed(self.shards) if shard[0] < row)
        before, path = next(earlier, (0, self.path))
        return path, row - before


@dataclass(frozen=True)
class Cells:
    """Row i holds `texts[index[i]]`. A missing value is "", and `texts` are in no fixed order."""

    texts: pl.Series
    index: Integers
    origin: Origin
    rows: range | Integers
    """Each row's number in its file, from 1."""

    @classmethod
    def of(cls, column: pl.Series, origin: Origin, rows: range | Integers) -> Self:
        return cls(*factorise(column.fill_null("")), origin, rows)

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> Self:
        texts, merged = factorise(pl.concat([part.texts for part in parts]))
        places = np.split(merged, np.cumsum([len(part.texts) for part in parts[:-1]]))
        index = np.concatenate(
            [codes[part.index] for codes, part in zip(places, parts, strict=True)]
        )
        rows = np.concatenate([part.row_numbers() for part in parts])
        return cls(texts, index, parts[0].origin, rows)

    def take(self, rows: Mask | Integers) -> Self:
        index = self.index[rows]
        used = np.bincount(index, minlength=len(self.texts)) > 0
        return replace(
            self,
            texts=self.texts.filter(used),
            index=(used.cumsum(dtype=np.int32) - 1)[index],
            rows=self.row_numbers()[rows],
        )

    def row_numbers(self) -> Integers:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def filled(self) -> Mask:
        """The rows that hold more than spaces."""
        return (self.texts.str.strip_chars() != "").to_numpy()[self.index]

    def counts(self) -> Integers:
        return np.bincount(self.index, minlength=len(self.texts))

    def replaced(self, texts: Mask, new: str) -> Self:
        """The same rows, with `new` in place of the marked texts."""
        if not texts.any():
            return self
        distinct, places = factorise(self.texts.set(pl.Series(texts), new))
        return replace(self, texts=distinct, index=places[self.index])

    def error(self, wrong: Mask, problem: str) -> InputError:
        """An error about the first row that holds one of the `wrong` texts."""
        return InputError(self.describe(int(wrong[self.index].argmax()), problem))

    def describe(self, at: int, problem: str) -> str:
        """Where row `at` is in its file, and its `problem`, with the cell's text for `{}`."""
        text = self.texts[int(self.index[at])]
        path, row = self.origin.locate(int(self.rows[at]))
        return f"{path}, column {quoted(self.origin.column)}, row {row}: " + problem.replace(
            "{}", quoted(text) if text.strip() else "an empty cell", 1
        )

    def try_numbers(self) -> tuple[Doubles, dict[int, str]]:
        """Each text as a number or NaN, and by place, the problem with each that is no number."""
        texts = self.texts.str.strip_chars()
        numbers = texts.cast(pl.Float64, strict=False)
        unusual = numbers.is_null()
        if self.origin.decimal_mark in (",", "either") or texts.str.contains(",").any():
            unusual |= texts.str.contains(".", literal=True)
        spellings = texts.filter(unusual).to_list()
        shown = marks_shown(spellings)
        mark = max(shown) if shown else self.origin.decimal_mark
        values, problems = numbers.to_numpy(writable=True), {}
        for place, text in zip(unusual.arg_true(), spellings, strict=True):
            try:
                values[place] = number(respell(text, mark))
            except BadValueError as error:
                values[place], problems[place] = np.nan, str(error)
        if spellings and not np.isin(values[~np.isnan(values)], (0, 1)).all():
            # Among quantities, `no` or `F` is a stray word and not a 0.
            for place, text in zip(unusual.arg_true(), spellings, strict=True):
                if text.lower() in _SHORT_BOOLEANS:
                    values[place], problems[place] = np.nan, f"expected a number, not {text!r}"
        return values, problems

    def numbers(self, remedy: str = NUMBER_REMEDY) -> Doubles:
        values, problems = self.try_numbers()
        if problems:
            at = int(np.isin(self.index, list(problems)).argmax())
            problem = problems[int(self.index[at])].replace("{}", "{ }")
            raise InputError(self.describe(at, f"{problem}; {remedy}"))
        return values


@dataclass(frozen=True)
class RawBatch:
    """Neighbouring rows of one file. A column is loaded when it is asked for, and not kept."""

    length: int
    columns: Mapping[str, Callable[[], Cells]]
    """By folded name."""

    def __contains__(self, name: str | None) -> bool:
        return name is not None and fold(name) in self.columns

    def __getitem__(self, name: str) -> Cells:
        return self.columns[fold(name)]()

    def changed(self, name: str, change: Callable[[Cells], Cells]) -> "RawBatch":
        """The same batch, with a column passed through `change` whenever it is loaded."""
        load = self.columns[fold(name)]
        return RawBatch(self.length, {**self.columns, fold(name): lambda: change(load())})

    def take(self, rows: Mask) -> "RawBatch":
        if rows.all():
            return self
        columns = {key: partial(self._taken, key, rows) for key in self.columns}
        return RawBatch(int(rows.sum()), columns)

    def _taken(self, key: str, rows: Mask) -> Cells:
        return self.columns[key]().take(rows)
