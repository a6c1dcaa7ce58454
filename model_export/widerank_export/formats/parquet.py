"""A Parquet file, read a block at a time, with every cell as a CSV file would hold it.

pyarrow reads it, because polars drops the UUID type and panics on zones such as `+05:30`.
"""

import io
import uuid
from collections.abc import Callable, Iterator, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from widerank_export.formats.blocks import Block, Skipped
from widerank_export.formats.downloads import on_disk
from widerank_export.formats.reading import InputFile

BLOCK_BYTES = 24 << 20

_MEASURED_ROWS = 2000


class Parquet:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        with self._open() as opened:
            self.layout: pa.Schema = opened.schema_arrow.remove_metadata()
            self.has_rows: bool = opened.metadata.num_rows > 0
        self.header: list[str] = self.layout.names

    def chunks(self, most_rows: int, skipped: Skipped) -> Iterator[tuple[pa.RecordBatch, int]]:
        with self._open() as opened:
            rows = min(most_rows, _rows_in_a_block(opened))
            threads = opened.metadata.num_rows > _MEASURED_ROWS
            for batch in opened.iter_batches(rows, use_threads=threads):
                yield batch, batch.get_total_buffer_size()

    def join(self, chunks: Sequence[pa.RecordBatch]) -> Block:
        table = pa.Table.from_batches(chunks).replace_schema_metadata()
        frame = as_frame(table.rename_columns(list(map(str, range(table.num_columns)))))
        texts = (_as_text(pl.col(name), kind).alias(name) for name, kind in frame.schema.items())
        return Block(frame.select(texts), table)

    def _open(self) -> pq.ParquetFile:
        source = on_disk(self._file.path).absolute()
        if self._file.compression:
            with self._file.open() as stream:
                source = pa.BufferReader(stream.read())
        try:
            return _parquet_file(source)
        except pa.ArrowNotImplementedError:
            # polars writes ids past 64 bits in a type of its own, which only it can read.
            with self._file.open() as stream:
                frame = pl.read_parquet(stream.read())
            frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String}).write_parquet(
                copy := io.BytesIO()
            )
            return _parquet_file(copy)


def _parquet_file(source: object) -> pq.ParquetFile:
    # Buffered, so that a large row group is not held in memory at once.
    return pq.ParquetFile(
        source, buffer_size=1 << 20, pre_buffer=False, arrow_extensions_enabled=True
    )


def _rows_in_a_block(opened: pq.ParquetFile) -> int:
    """From the larger of two estimates of a row's size.

    The stored size is too low for data that compresses well, and the first rows may be unusually
    short.
    """
    metadata = opened.metadata
    if metadata.num_rows <= _MEASURED_ROWS:
        return _MEASURED_ROWS
    first = next(opened.iter_batches(_MEASURED_ROWS))
    measured = sum(_plain(column).nbytes for column in first.columns) / len(first)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    stored = sum(group.total_byte_size for group in groups) / metadata.num_rows
    return max(1, int(BLOCK_BYTES / max(measured, stored, 1)))


def as_frame(table: pa.Table) -> pl.DataFrame:
    """In types that JSON can hold."""
    columns = zip(table.column_names, table.columns, strict=True)
    return pl.DataFrame({name: _plain(column.combine_chunks()) for name, column in columns})


def _plain(array: pa.Array) -> pa.Array:
    """With bytes, UUIDs and decimals as the text that a request would send, at any depth."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        return _spelt(array.storage, lambda value: str(uuid.UUID(bytes=value)))
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if types.is_fixed_size_binary(kind):
        return _spelt(array, bytes.hex)
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return _spelt(array.cast(pa.large_binary()), _text_or_hex)
    if types.is_string_view(kind):
        return array.cast(pa.large_string())
    if types.is_decimal(kind):
        return _decimal_text(array)
    if types.is_timestamp(kind) and kind.tz:
        return array.cast(pa.timestamp(kind.unit, "UTC"))
    if types.is_struct(kind):
        fields = [_plain(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [f.name for f in kind], mask=array.is_null())
    if types.is_map(kind):
        return _plain(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if types.is_nested(kind):
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int64())
        offsets = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(lengths)])
        return pa.LargeListArray.from_arrays(offsets, _plain(array.flatten()), mask=array.is_null())
    return array


def _spelt(array: pa.Array, spell: Callable[[bytes], str]) -> pa.Array:
    encoded = array.dictionary_encode()
    texts = [spell(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.large_string()).take(encoded.indices)


def _text_or_hex(value: bytes) -> str:
    """Hive and Impala store text as plain bytes. Other bytes are hashes and the like."""
    text = value.decode(errors="surrogateescape")
    return text if "".join(text.split()).isprintable() else value.hex()


def _decimal_text(array: pa.Array) -> pa.Array:
    """Without the zeros that fill the scale, so that the id 101 is not `101.000000000`."""
    texts = pc.replace_substring_regex(array.cast(pa.large_string()), r"^0E[-+]\d+$", "0")
    return pc.replace_substring_regex(texts, r"\.0+$|(\.\d*[1-9])0+$", r"\1")


def _as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind.is_nested():
        encoded = pl.struct(v=column).struct.json_encode()
        inner = encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
        return pl.when(column.is_not_null()).then(inner)
    if kind == pl.Duration:
        return _as_text(column.dt.total_microseconds() / 1e6, pl.Float64())
    if kind.is_float():
        # Integers turn into floats wherever pandas meets a missing one, and ids must still match.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)
