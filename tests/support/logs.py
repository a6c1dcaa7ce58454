"""Small logs written from columns, and ways to read back what was made of them."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

from widerank.features.spec import MISSING
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.formats.files import Source
from widerank_export.formats.reading import Reading
from widerank_export.formats.sources import open_sources

PLANTED_CROSSES = (("installed", "item_id"), ("device", "category"))
"""The pairs of features whose effects `app_store_log` draws at random."""


def write_log(path, **columns):
    """A CSV file of these columns, with every cell as `str` prints it and None as empty."""
    texts = {
        name: [None if value is None else str(value) for value in values]
        for name, values in columns.items()
    }
    pl.DataFrame(texts, dict.fromkeys(texts, pl.String)).write_csv(path)
    return path


def as_version(data, parent=None):
    """What `prepare` reads of an earlier version. With `parent`, its arrays are saved there."""
    folder = Path(tempfile.mkdtemp(dir=parent)) if parent else Path("unsaved")
    if parent:
        data.encoder.save(folder / "vocabularies")
        for side, table in data.tables.items():
            table.save(folder / "tables" / side)
    return SimpleNamespace(
        encoder=data.encoder, tables=data.tables, signals=data.signals, folder=folder, number=1
    )


def coin_flips(rows, seed=0):
    return np.random.default_rng(seed).integers(2, size=rows)


def read_cells(path, name):
    (batch,) = Source(path, [name]).batches()
    return batch[name]


def read_texts(path, expected=("label",), **options):
    """Every column's cells, by folded name."""
    (source,), _ = open_sources([path], expected, Reading.of(**options))
    batches = list(source.batches())
    return {
        key: [text for batch in batches for text in batch[key].texts.gather(batch[key].index)]
        for key in source.columns
    }


def decoded(data, examples, name):
    """A feature in each row, in words; a multi-valued one as a set."""
    field = data.encoder.fields[name]
    rows = field.of(examples.rows(slice(None))).tolist()
    if field.feature.kind == "multi":
        return [{field.codec.describe(code) for code in row if code != MISSING} for row in rows]
    return [field.codec.describe(code) for (code,) in rows]


def write_app_store_log(path, *arguments, **options):
    app_store_log(*arguments, **options).write_csv(path)
    return path
