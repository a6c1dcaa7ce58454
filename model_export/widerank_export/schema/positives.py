"""A log with only positives, which has no label of its own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import Head, Spec, fold
from widerank_export.formats.cells import Cells, Origin, RawBatch
from widerank_export.formats.files import Source
from widerank_export.schema.config import DataConfig

LABEL = "positive"


def positive_head(logs: Sequence[Source], config: DataConfig, previous: Spec | None) -> Head:
    if config.label or config.amount or config.positive:
        raise InputError(
            "--negatives is for a log in which every row is a positive, and which has no label; "
            "leave out one of the two"
        )
    if previous and not previous.negatives:
        raise InputError(
            "the version to start from was trained on real negatives; "
            "train without --warm-start to sample them"
        )
    for source in logs:
        if LABEL in source:
            raise InputError(
                f"{source.path} has a column {quoted(LABEL)}, which is what --negatives calls its "
                f"label; rename it, or pass --label {LABEL} instead"
            )
    return Head(LABEL)


def as_positives(batch: RawBatch, item_id: str) -> RawBatch:
    """The batch with a label that is 1 in every row."""
    ids = batch[item_id]
    origin = Origin(ids.origin.path, LABEL, shards=ids.origin.shards)
    ones = Cells(pl.Series(["1"]), np.zeros(batch.length, np.uint8), origin, ids.rows)
    return RawBatch(batch.length, {**batch.columns, fold(LABEL): lambda: ones})
