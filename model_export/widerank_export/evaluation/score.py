"""A log's rows, in order and unchanged, with the served model's score beside each."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank.ranking.model import Model, probabilities
from widerank.repository.version import Version
from widerank_export.dataset.encoding import encode
from widerank_export.formats.files import Format, Source
from widerank_export.formats.json_lines import Objects
from widerank_export.formats.output import write_rows


def score(version: Version, sources: Sequence[Source], out: Path, column: str = "score") -> int:
    """Write `out`, and give the number of rows. Cells keep their types where both formats can."""
    kind = Format.of(out)
    if not fold(column):
        raise InputError("--column needs a name, such as new_score")
    names: dict[str, str] = {}
    for source in sources:
        if out.exists() and out.samefile(source.path):
            raise InputError(f"{out} is an input, and would be overwritten; choose another --out")
        if column in source:
            raise InputError(
                f"{source.path} already has a column {quoted(column)}; "
                "give the new one another name, such as --column new_score"
            )
        for name in source.names:
            names.setdefault(fold(name), name)
    schemas = [source.schema() for source in sources]
    typed = kind is Format.PARQUET and all(own and own == schemas[0] for own in schemas)
    model, count = Model(version), 0

    def scored() -> Iterator[pl.DataFrame | Objects]:
        nonlocal count
        for source in sources:
            spelt = dict(zip(source.columns, range(len(source.names)), strict=True))
            aligned = [
                (pl.nth(spelt[key]) if key in spelt else pl.lit(None, pl.String)).alias(name)
                for key, name in names.items()
            ]
            for batch, block in source.blocks():
                rows, _ = encode(batch, version.encoder, version.tables)
                scores = pl.Series(column, probabilities(model.logits(rows)[:, 0]))
                count += batch.length
                if not typed and kind is not Format.JSON_LINES:
                    yield block.text.select(*aligned, scores)
                elif isinstance(block.original, list):
                    pairs = zip(block.original, scores, strict=True)
                    yield [record | {column: value} for record, value in pairs]
                else:
                    yield block.original.with_columns(scores)

    write_rows(out, scored())
    return count
