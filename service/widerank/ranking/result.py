"""A ranked request. Logs, metrics, the shadow and explanations read this, and nothing earlier."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from widerank.features.contract import Logits
from widerank.ranking.answer import Ranking
from widerank.ranking.assembler import Assembled
from widerank.ranking.heads import Predictions, predictions
from widerank.ranking.order import Places
from widerank.ranking.query import Query
from widerank.repository.version import Version


class Result(msgspec.Struct, frozen=True, gc=False):
    version: Version
    query: Query
    assembled: Assembled
    logits: Logits
    """By candidate, in the order sent; NaN where the full model did not run."""
    order: Places
    """The candidates that are in the answer, best first."""
    ranking: Ranking
    by_formula: NDArray[np.float64] | None = None
    """The formula's value for each candidate, if there is one; NaN where the logits are."""

    @property
    def size(self) -> int:
        return len(self.query.ids)

    def predictions(self) -> Predictions:
        """By candidate, as `logits` are."""
        return predictions(self.version.manifest.contract, self.logits)

    def scores(self) -> NDArray[np.float64]:
        """By candidate: the formula's value, or else the first head's prediction."""
        return self.predictions()[:, 0] if self.by_formula is None else self.by_formula.copy()
