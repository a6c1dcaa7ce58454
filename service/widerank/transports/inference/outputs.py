"""The outputs of an inference: `score`, and one for each head."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widerank.errors import RequestError, quoted
from widerank.features.spec import fold
from widerank.ranking.result import Result

SCORE = "score"
DATATYPE = "FP64"


class Output(NamedTuple):
    name: str
    values: NDArray[np.float64]
    """For each row, in the order sent."""
    parameters: dict[str, float]

    def binary(self) -> bytes:
        return self.values.astype("<f8", copy=False).tobytes()


def default_outputs(heads: Sequence[str], has_formula: bool) -> list[str]:
    """A lone head with no formula is the score, so it is not sent twice."""
    return list(dict.fromkeys([SCORE, *heads])) if has_formula or len(heads) > 1 else [SCORE]


def check_output(name: str, heads: Sequence[str]) -> None:
    if name != SCORE and fold(name) not in map(fold, heads):
        offered = " or ".join(map(quoted, default_outputs(heads, has_formula=False)))
        raise RequestError(f"there is no output {quoted(name)}; ask for {offered}")


def output_of(result: Result, name: str) -> Output:
    """Rows that the budget kept from the full model get values below those of all other rows,
    and below 0. The parameter `unscored_below` then gives the dividing line, which is 0 for
    probabilities. NaN would not do: JSON lacks it, and it does not sort."""
    values = result.scores() if name == SCORE else _head(result, name)
    scored = result.ranking.scored
    if scored == result.size:
        return Output(name, values, {})
    lowest = float(np.fmin.reduce(values, initial=0))
    values[np.isnan(values)] = 2 * lowest - 1
    if name == SCORE:  # Sorting by it must still give the ranking.
        rest = result.order[scored:]
        values[rest] = lowest - (1 - lowest) * np.arange(1, len(rest) + 1) / result.size
    return Output(name, values, {"unscored_below": lowest})


def _head(result: Result, name: str) -> NDArray[np.float64]:
    heads = result.version.manifest.contract.heads
    check_output(name, heads)  # A canary may lack a head of the live version.
    return result.predictions()[:, list(map(fold, heads)).index(fold(name))]
