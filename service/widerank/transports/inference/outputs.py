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
    """Rows that the full model did not score get placeholders, which are below 0 and below all
    other rows. Those that a filter dropped are lower still than those that the budget cut. The
    parameters `unscored_below` and `dropped_below` give the two dividing lines, which are 0 and
    -1 for probabilities. NaN would not do: JSON lacks it, and it does not sort."""
    values = result.scores() if name == SCORE else _head(result, name)
    scored = result.ranking.scored
    if scored == result.size:
        return Output(name, values, {})
    lowest = float(np.fmin.reduce(values, initial=0))
    step, unscored = 1 - lowest, np.isnan(values)
    cut = result.order[scored:]
    parameters = {"unscored_below": lowest}
    values[unscored] = lowest - step
    if result.query.policy and result.query.policy.rules:
        # An unscored row that is not in the list failed a filter, or is past top_k.
        unscored[cut] = False
        values[unscored] = lowest - 2 * step
        parameters["dropped_below"] = lowest - step
    if name == SCORE:  # Sorting by it must still give the ranking.
        values[cut] = lowest - step * (np.arange(1, len(cut) + 1) / result.size)
    return Output(name, values, parameters)


def _head(result: Result, name: str) -> NDArray[np.float64]:
    heads = result.version.manifest.contract.heads
    check_output(name, heads)  # A canary may lack a head of the live version.
    return result.predictions()[:, list(map(fold, heads)).index(fold(name))]
