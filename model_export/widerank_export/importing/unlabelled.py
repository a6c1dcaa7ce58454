"""Reads a sample that has no label."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from widerank.features.spec import Head, Side, fold
from widerank_export.formats.cells import Cells, Origin, RawBatch
from widerank_export.formats.files import Source
from widerank_export.formats.sources import open_sources
from widerank_export.formats.spool import spool
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.config import DataConfig
from widerank_export.schema.log import Log, Part
from widerank_export.schema.roles import Roles
from widerank_export.schema.usable_rows import check_ids

_NO_LABEL = "widerank_no_label"
"""The code that encodes a log stores a label for each row. It gets zeros, which nothing reads."""


def read_unlabelled(paths: Sequence[Path], config: DataConfig, scratch: Path) -> Log:
    """Half of the rows are held back, to check what is fitted to the other half."""
    expected = [config.user_id or "user_id", config.item_id or "item_id", *config.only]
    sources, _ = open_sources(paths, expected, config)
    given = {Side.USER: config.user_id, Side.ITEM: config.item_id}
    ids = {side: name for side in given if (name := _id_column(side, given[side], sources, config))}
    scratch.mkdir(parents=True, exist_ok=True)
    parts: list[Part] = []
    start = longest = 0
    for source in sources:
        for batch in source.batches():
            spooled, size = spool(batch, scratch / str(start))
            check_ids(spooled, ids.values())
            zeros = pl.Series(["0"]), np.zeros(batch.length, np.uint8)
            label = partial(Cells, *zeros, Origin(source.path, _NO_LABEL), range(batch.length))
            columns: dict[str, Callable[[], Cells]] = {**spooled.columns, _NO_LABEL: label}
            held = np.arange(start, start + batch.length) % 2 == 1
            parts.append(Part(RawBatch(batch.length, columns), start, held, None))
            start, longest = start + batch.length, longest + size
    roles = Roles((Head(_NO_LABEL),), ids, None, None, None)
    return Log(sources, roles, parts, "every other row", longest, BadCells())


def _id_column(
    side: Side, given: str | None, sources: Sequence[Source], config: DataConfig
) -> str | None:
    if given is None:
        usual = (name for name in sources[0].names if fold(name).replace("_", "") == f"{side}id")
        given = next(usual, None)
    if not (name := given or (config.table(side) and f"{side}_id")):
        return None
    remedy = f"add it, or name the right column with --{side}-id"
    spellings = [source.require(name, remedy) for source in sources]
    return spellings[0]
