"""The outputs of an inference: `score`, and one for each head."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from widerank.errors import RequestError, quoted
from widerank.features.spec import fold
from widerank.ranking.result import Result

SCORE = "score"


def default_outputs(heads: Sequence[str], has_formula: bool) -> list[str]:
    """A lone head with no formula is the score, so it is not sent twice."""
    return list(dict.fromkeys([SCORE, *heads])) if has_formula or len(heads) > 1 else [SCORE]


def check_output(name: str, heads: Sequence[str]) -> None:
    if name != SCORE and fold(name) not in map(fold, heads):
        offered = " or ".join(map(quoted, default_outputs(heads, has_formula=False)))
        raise RequestError(f"there is no output {quoted(name)}; ask for {offered}")


def output_values(result: Result, name: str) -> NDArray[np.float64]:
    """In the order sent. A head is -1 for rows that the budget kept from the full model."""
    if name == SCORE:
        return _scores(result)
    heads = result.version.manifest.contract.heads
    check_output(name, heads)  # A canary may lack a head of the live version.
    return np.nan_to_num(result.predictions()[:, list(map(fold, heads)).index(fold(name))], nan=-1)


def _scores(result: Result) -> NDArray[np.float64]:
    """Rows that the budget kept from the full model get from -1 to below 0, so that sorting by
    score still gives the ranking, which a NaN would not. A formula that gives negative scores
    moves that range below the lowest of them."""
    scores, scored = result.scores(), result.ranking.scored
    if scored < result.size:
        lowest = np.fmin.reduce(scores, initial=0)
        scores[np.isnan(scores)] = 2 * lowest - 1
        rest = result.order[scored:]
        scores[rest] = lowest - (1 - lowest) * np.arange(1, len(rest) + 1) / result.size
    return scores
