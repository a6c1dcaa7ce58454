"""A Parquet file, read a block at a time, with every cell as a CSV file would hold it."""

from collections.abc import Iterator

import polars as pl

BLOCK_BYTES = 24 << 20
"""As text."""

_MEASURED_ROWS = 500
_BLOCKS_A_QUERY = 4  # A query decodes the lists of every row group that it touches, in whole.


def blocks(scan: pl.LazyFrame, most_rows: int) -> Iterator[pl.DataFrame]:
    """The rows, in their own types."""
    start, measured = 0, scan.head(_MEASURED_ROWS).collect()
    length = scan.select(pl.len()).collect().item()
    while start < length:
        row_bytes = as_text(measured).estimated_size() / len(measured) + measured.width
        rows = max(1, int(BLOCK_BYTES / row_bytes))
        # One query for all rows would keep the whole file mapped in memory.
        frame = scan.slice(start, min(rows * _BLOCKS_A_QUERY, most_rows)).collect()
        yield from frame.iter_slices(rows)
        start, measured = start + len(frame), frame.tail(_MEASURED_ROWS)


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists become JSON."""
    texts = (_as_text(pl.nth(place), kind) for place, kind in enumerate(frame.dtypes))
    return frame.select(own.alias(name) for own, name in zip(texts, frame.columns, strict=True))


def _as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested():
        encoded = pl.struct(v=column).struct.json_encode()
        inner = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(column.is_not_null()).then(inner)
    if kind == pl.Binary:
        return column.bin.encode("hex")
    if kind == pl.Duration:
        return _as_text(column.dt.total_microseconds() / 1e6, pl.Float64())
    if kind.is_float():
        # Integers turn into floats wherever pandas meets a missing one, and ids must still match.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
