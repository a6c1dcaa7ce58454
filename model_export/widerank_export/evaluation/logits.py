"""A model's logits for a batch of a log, on every core."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from widerank.features.contract import Logits, Rows
from widerank.ranking.model import Model
from widerank.runtime.cores import usable_cores

_CHUNKS_IN_A_PIECE = 16


def batch_logits(model: Model, rows: Rows) -> Logits:
    """Exactly `model.logits(rows)`: a piece is whole chunks, so each run gets the same rows."""
    size = _CHUNKS_IN_A_PIECE * model.graphs.chunk
    if rows.size <= size:
        return model.logits(rows)
    pieces = (rows.take(slice(start, start + size)) for start in range(0, rows.size, size))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return np.concatenate(list(pool.map(model.logits, pieces)))
