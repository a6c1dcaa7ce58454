"""A version with a longer item table and the very same graphs, so that only the table differs."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl

from widerank.features.arrays import Texts
from widerank.features.spec import UNKNOWN, Side
from widerank.features.table import Table
from widerank.features.vocabulary import Vocabulary
from widerank.repository.repository import Repository


def enlarge(source: Path, items: Path, out: Path) -> None:
    """Make `out` a repository of `source`'s live version, with every item in the file `items`."""
    version, repository = Repository(source).open(), Repository(out)
    encoder, table = version.encoder, version.tables[Side.ITEM]
    known = list(table.ids.tokens)
    new = pl.read_parquet(items).filter(~pl.col("item_id").is_in(known))
    features = new.drop("item_id")
    tensors = table.take([*range(table.ids.size), *[UNKNOWN] * len(new)])
    for column in features:
        field = encoder.fields[column.name]
        field.write_column(tensors[field.input][table.ids.size :], column.to_list())
    records = features.select(pl.struct(pl.all()).struct.json_encode()).to_series()
    longer = Table(
        Vocabulary.of([*known, *new["item_id"]]),
        tensors,
        Texts.of([*table.records, *records]),
    )
    with repository.draft() as draft:
        shutil.copytree(version.graphs, draft / version.graphs.name)
        replace(version, folder=draft, tables={Side.ITEM: longer}).save()
        number = repository.add(draft)
    repository.reroute(lambda routing: routing.promoted(number))
