import gzip
import os

import polars as pl
import pytest

from tests.support.logs import read_texts
from widerank.errors import InputError
from widerank.features.spec import Side
from widerank_export.formats.reading import Reading
from widerank_export.formats.sources import open_sources
from widerank_export.formats.table_file import TableFile, TableInput


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pl.DataFrame(content).write_parquet(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sources_of(*paths, valid=None):
    return open_sources(paths, ["label"], Reading(), valid)[0]


@pytest.mark.parametrize("ending", ["", "*", "*/*/*.parquet", "**", "**/*.parquet"])
def test_a_lake_is_read_in_order_with_its_partitions_and_without_its_markers(tmp_path, ending):
    put(tmp_path / "hour=10/os=a%2Fb/part-0.parquet", {"label": [3]})
    put(tmp_path / "hour=9/os=__HIVE_DEFAULT_PARTITION__/part-10.parquet", {"label": [2]})
    put(tmp_path / "hour=9/os=__HIVE_DEFAULT_PARTITION__/part-2.parquet", {"label": [0, 1]})
    put(tmp_path / "hour=9/os=x/no-rows.parquet", {"label": []})
    put(tmp_path / "hour=9/os=x/no-bytes.parquet", b"")
    for marker in ("_SUCCESS", "hour=9/os=x/.a.crc", "_temporary/0/a.parquet", "README.md"):
        put(tmp_path / marker, "x")
    assert read_texts(tmp_path / ending) == {
        "label": ["0", "1", "2", "3"],
        "hour": ["9", "9", "9", "10"],
        "os": ["", "", "", "a/b"],
    }


def test_paths_from_a_shell_keep_their_partitions_and_a_files_column_wins(tmp_path, caplog):
    paths = [put(tmp_path / f"label=x/day={n}/a.csv", f"label\n{n}\n") for n in range(30)]
    empty = put(tmp_path / "b.csv.gz", gzip.compress(b"label\n"))
    (source,) = sources_of(*paths, empty, put(tmp_path / "_SUCCESS", "{}"))
    ((_, block),) = source.blocks()
    assert block.text.rows() == [(str(n), str(n)) for n in range(30)]
    assert "Skipped 1 file with no rows" in caplog.text


def test_an_error_names_the_shard_and_its_row(tmp_path):
    put(tmp_path / "0.csv", "label,a\n1,1\n0,2\n")
    put(tmp_path / "1.csv", "label,a\n1,3\n0,x\n")
    (source,) = sources_of(tmp_path)
    (batch,) = source.batches()
    error = batch["a"].error((batch["a"].texts == "x").to_numpy(), "{} is bad")
    assert str(error).endswith("1.csv, column 'a', row 2: 'x' is bad")


def test_shards_may_differ_in_columns_and_format(tmp_path):
    put(tmp_path / "0.csv", "label,a\n1,x\n")
    put(tmp_path / "1.csv", "a,label\ny,0\n")
    put(tmp_path / "2.jsonl", '{"label": 1, "b": "z"}')
    rows = [next(source.blocks())[1].text.row(0, named=True) for source in sources_of(tmp_path)]
    assert rows == [{"label": "1", "a": "x"}, {"label": "0", "a": "y"}, {"label": "1", "b": "z"}]


def test_no_file_is_read_twice_or_passed_over_in_silence(tmp_path):
    held = put(tmp_path / "log/valid.csv", "label\n1\n")
    with pytest.raises(InputError, match="given twice"):
        sources_of(tmp_path / "log", valid=held)
    put(tmp_path / "log/part.avro", "x")
    with pytest.raises(InputError, match=r"format of .*part\.avro.*--format"):
        sources_of(tmp_path / "log")
    (tmp_path / "log/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        sources_of(tmp_path / "log")
    with pytest.raises(InputError, match="has no files"):
        sources_of(tmp_path / "*.tsv")
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(InputError, match="not a file or a folder"):
        sources_of(tmp_path / "pipe.csv")


def test_a_file_beside_its_archive_is_read_only_if_both_are_named(tmp_path):
    plain = put(tmp_path / "a.csv", "label\n1\n")
    packed = put(tmp_path / "a.csv.gz", gzip.compress(plain.read_bytes()))
    with pytest.raises(InputError, match=r"a\.csv\.gz is beside a\.csv"):
        sources_of(tmp_path)
    assert len(sources_of(plain, packed)) == 2


def test_ids_that_were_wrapped_to_keep_their_zeros_in_a_spreadsheet(tmp_path):
    lines = ["label,id", '1,="007"', '0,"=""0123"""', "1,=3+3", '0,"\'=""5"""']
    texts = read_texts(put(tmp_path / "log.csv", "\n".join(lines)))
    assert texts["id"] == ["007", "0123", "=3+3", '="5"']


def test_a_table_in_shards_counts_an_identical_row_once(tmp_path, caplog):
    folder = tmp_path / "dt=2026-01-01"
    put(folder / "shop=a/0.csv", "id,price\n1,5\n2,6\n1,5\n")
    put(folder / "shop=b/0.csv", "id,size\n3,L\n")
    table = TableFile.read(TableInput(folder), Side.ITEM, "item_id")
    columns = {"id": table.ids} | table.columns
    assert {key: cells.texts.gather(cells.index).to_list() for key, cells in columns.items()} == {
        "id": ["1", "2", "3"],
        "price": ["5", "6", ""],
        "shop": ["a", "a", "b"],
        "size": ["", "", "L"],
    }
    assert "skipped 1 repeated row" in caplog.text
    put(folder / "shop=b/1.csv", "id,size\n2,M\n")
    with pytest.raises(InputError, match=r"0\.csv, column 'id': rows 2 and 1 of .*1\.csv have"):
        TableFile.read(TableInput(folder), Side.ITEM, "item_id")
