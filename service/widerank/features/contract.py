"""What every model takes and gives: named, typed tensors in, and a column for each head out.

Each input belongs to a side. That is what lets export split a network, and serving compute the
user's share once for a request and an item's share once for all requests.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.spec import LOG_SIDES, Side

Array = NDArray[Any]
Tensors = dict[str, Array]
Logits = NDArray[np.float64]
"""[rows, heads]"""

Encoding = Literal["codes", "floats", "sequences", "dates"]
"""How a feature reaches the model. Each side has one input for each encoding that it uses."""
CODES: Encoding = "codes"
FLOATS: Encoding = "floats"
SEQUENCES: Encoding = "sequences"
DATES: Encoding = "dates"
"""No model reads these, but only the ages that are computed from them."""

OUTPUT = "logit"
"""A graph's output: [rows, heads], or [rows] if there is one head."""

_SHARED = (Side.USER, Side.IMPRESSION)


class Input(msgspec.Struct, frozen=True):
    """A matrix of [rows, width]. Zeros mean that a value is missing."""

    name: str
    side: Side
    dtype: Literal["int32", "float32"]
    width: int


class Contract(msgspec.Struct, frozen=True):
    inputs: tuple[Input, ...]
    heads: tuple[str, ...]
    """The outcomes that the model predicts, in the order of its output's columns."""
    first_pass: bool = True
    """Whether there is also a cheap approximation of the model, for use under overload."""
    amounts: tuple[str, ...] = ()
    """The heads that predict a non-negative quantity. Their logit is the log of its expected
    value. Any other head's logit is the log-odds of its outcome."""
    raw: tuple[str, ...] = ()
    """The heads of an imported model whose output is served as it is, such as a regression's."""
    fallback: tuple[float, ...] = ()
    """For each head of an imported model, the logit that its graph gives in place of one that is
    not finite."""


def input_name(side: Side, encoding: Encoding) -> str:
    return side.value if encoding == CODES else f"{side}_{encoding}"


def inputs_for(widths: Mapping[tuple[Side, Encoding], int]) -> tuple[Input, ...]:
    """The codes of a log's three sides, even if empty, and then whatever other inputs are used.

    So a module that takes only codes is called as `forward(user, impression, item)`.
    """
    return tuple(
        Input(
            input_name(side, encoding),
            side,
            "float32" if encoding == FLOATS else "int32",
            widths.get((side, encoding), 0),
        )
        for encoding in (CODES, FLOATS, SEQUENCES, DATES)
        for side in Side
        if (encoding == CODES and side in LOG_SIDES) or (side, encoding) in widths
    )


def blank(inputs: Iterable[Input], rows: int) -> Tensors:
    """Rows in which every value is missing."""
    return {tensor.name: np.zeros((rows, tensor.width), tensor.dtype) for tensor in inputs}


def take(tensors: Mapping[str, Array], index: slice | Array) -> Tensors:
    """Some rows of each tensor. A tensor of one row is shared by all rows, and stays as it is."""
    return {name: rows if len(rows) == 1 else rows[index] for name, rows in tensors.items()}


class Rows:
    """A model's inputs for some rows. Iterating gives the tensors in the order of `forward`.

    In serving, a tensor that is the same for every candidate has a single row.
    """

    __slots__ = ("sides", "tensors")

    def __init__(self, tensors: Tensors, sides: Mapping[str, Side]) -> None:
        self.tensors = tensors
        self.sides = sides

    def __iter__(self) -> Iterator[Array]:
        return iter(self.tensors.values())

    def __getitem__(self, name: str) -> Array:
        return self.tensors[name]

    @property
    def size(self) -> int:
        lengths = list(map(len, self.tensors.values()))
        return max(lengths) if min(lengths) else 0

    def on(self, side: Side) -> Tensors:
        return {name: rows for name, rows in self.tensors.items() if self.sides[name] is side}

    def without(self, side: Side) -> Tensors:
        return {name: rows for name, rows in self.tensors.items() if self.sides[name] is not side}

    def of_request(self) -> Tensors:
        """The inputs that a request's candidates usually share."""
        return {name: rows for name, rows in self.tensors.items() if self.sides[name] in _SHARED}

    def take(self, index: slice | Array) -> "Rows":
        return Rows(take(self.tensors, index), self.sides)

    def map(self, function: Callable[[Array], Array]) -> "Rows":
        return Rows({name: function(rows) for name, rows in self.tensors.items()}, self.sides)

    def replaced(self, tensors: Mapping[str, Array]) -> "Rows":
        return Rows({**self.tensors, **tensors}, self.sides)

    def resized(self, size: int) -> "Rows":
        """Exactly `size` rows in every tensor, by cutting or repeating."""
        return self.map(lambda rows: np.resize(rows, (size, rows.shape[1])))

    @staticmethod
    def concatenate(parts: Iterable["Rows"]) -> "Rows":
        first, *_ = parts = list(parts)
        joined = {name: np.concatenate([part[name] for part in parts]) for name in first.tensors}
        return Rows(joined, first.sides)
