import bz2
import datetime
import gzip
import io
import lzma
import uuid
import zipfile
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.logs import read_texts
from widerank.errors import InputError
from widerank_export.formats import parquet
from widerank_export.formats.files import Source

TEXT = "city,label\nKöln,1\nOslo,0\n"
DATA = TEXT.encode()
CELLS = {"city": ["Köln", "Oslo"], "label": ["1", "0"]}


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(rows):
    def cell(value):
        is_text = isinstance(value, str)
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"
        )

    sheet = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="a" Type="{}/{}" Target="{}"/></Relationships>'
    return zipped(
        {
            "_rels/.rels": link.format(kinds, "officeDocument", "xl/workbook.xml"),
            "xl/_rels/workbook.xml.rels": link.format(kinds, "worksheet", "worksheets/a.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="{kinds}"><sheets><sheet name="a" r:id="a"/>'
            "</sheets></workbook>",
            "xl/worksheets/a.xml": f"<worksheet><sheetData>{sheet}</sheetData></worksheet>",
        }
    )


COMPRESSED = {
    "a.csv.bz2": bz2.compress(DATA),
    "a.csv.xz": lzma.compress(DATA),
    "a.csv.zst": pa.compress(DATA, "zstd", asbytes=True),
    "a.zip": zipped({"logs/a.csv": DATA, "__MACOSX/logs/._a.csv": "x"}),
    "a.xlsx": workbook([["Clicks"], ["city", "label"], ["Köln", 1], ["Oslo", 0]]),
}


@pytest.mark.parametrize(
    ("name", "content"),
    [*COMPRESSED.items(), ("a.json", pl.DataFrame(CELLS).write_json().encode())],
)
def test_a_file_is_read_by_its_name_and_refused_if_it_is_cut_short(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_texts(tmp_path / name) == CELLS
    (tmp_path / name).write_bytes(content[:-12])
    with pytest.raises(InputError, match=name):
        read_texts(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "option", "value"),
    [
        ("000000", DATA, "format", "csv"),
        ("a.csv", gzip.compress(DATA), "format", "csv.gz"),
        ("a.txt", TEXT.encode("utf-16"), "encoding", "utf-16"),
        ("a.csv", TEXT.encode("cp1252"), "encoding", "cp1252"),
        ("a.dat", DATA.replace(b",", b"::"), "separator", "::"),
        ("a.dat", DATA.replace(b",", b"\x01"), "separator", r"\x01"),
        ("a.dat", TEXT.replace(",", "¦").encode(), "separator", "¦"),
        ("a.csv", DATA.partition(b"\n")[2], "columns", "city,label"),
    ],
)
def test_the_error_names_the_option_that_reads_the_file(tmp_path, name, content, option, value):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"--{option}"):
        read_texts(tmp_path / name)
    assert read_texts(tmp_path / name, **{option: value}) == CELLS


def test_wrong_options_are_refused(tmp_path):
    (tmp_path / "a.csv").write_bytes(DATA)
    for options, message in [
        ({"columns": "a,b,label"}, "2 cells in a row, but 3 columns"),
        ({"encoding": "zip"}, "not an encoding"),
        ({"format": "orc"}, "not a format"),
        ({"separator": '"'}, "cannot be the separator"),
    ]:
        with pytest.raises(InputError, match=message):
            read_texts(tmp_path / "a.csv", **options)
    assert read_texts(tmp_path / "a.csv", columns="label,city") == CELLS


def test_a_long_separator_stays_inside_quotes(tmp_path):
    (tmp_path / "a.dat").write_text('a::label\n"x::y"::1\nb: c::0\n')
    assert read_texts(tmp_path / "a.dat", separator="::")["a"] == ["x::y", "b: c"]


@pytest.mark.parametrize("text", ['{"a": NaN}\n{"a": "NaN"}', '[{"a": -Infinity}, {"a": "NaN"}]'])
def test_pythons_nan_in_json_is_missing(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert read_texts(tmp_path / "a.json") == {"a": ["", "NaN"]}


def test_the_headers_of_r_and_recbole(tmp_path):
    (tmp_path / "a.csv").write_text('"city","label"\n"7","Köln",1\n"2","Oslo",0\n')
    assert read_texts(tmp_path / "a.csv") == {"unnamed_1": ["7", "2"], **CELLS}
    (tmp_path / "a.inter").write_text("city:token\tlabel:float\nKöln\t1\nOslo\t0\n")
    assert read_texts(tmp_path / "a.inter") == CELLS
    assert next(Source(tmp_path / "a.inter").batches())["city"].origin.declared == "token"
    assert Source(tmp_path / "a.inter", ["label:float"]).names == ["city:token", "label:float"]


@pytest.mark.parametrize(
    ("name", "header", "good", "bad"),
    [
        ("a.csv", "a,label\n", "x,1\n", "x"),
        ("a.csv", "a,label\n", "x,1\n", "x,y,1"),
        ("a.csv", "a,label\n", "x,1\n", '"x'),
        ("a.jsonl", "\n", '{"label": 1}\n', '{"lab'),
    ],
)
def test_one_broken_line_in_a_hundred_is_skipped(tmp_path, caplog, name, header, good, bad):
    (tmp_path / name).write_text(header + good * 99 + bad)
    source = Source(tmp_path / name, ["label"])
    assert [batch.length for _ in range(2) for batch in source.batches()] == [99, 99]
    assert source.skipped.count == 1
    (warning,) = caplog.messages
    assert "Skipped 1 broken line" in warning
    assert f"{name}, line 101" in warning
    (tmp_path / name).write_text(header + good * 98 + bad)
    with pytest.raises(InputError, match=r"line 100: .*1 of 99 lines"):
        read_texts(tmp_path / name)


def test_the_lines_that_an_open_quote_swallows_all_count(tmp_path):
    (tmp_path / "a.csv").write_text("a,label\n" + "x,1\n" * 500 + '"' + "x,1\n" * 50)
    with pytest.raises(InputError, match="50 of 550 lines"):
        read_texts(tmp_path / "a.csv")


KEY = uuid.UUID(int=2**127 + 5)
MIDNIGHT = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (pa.decimal128(38, 9), Decimal(100), "100"),
        (pa.decimal128(38, 9), Decimal(0), "0"),
        (pa.decimal128(9, 0), Decimal(100), "100"),
        (pa.decimal256(76, 38), Decimal("1.050"), "1.05"),
        (pa.binary(), "tél 1".encode(), "tél 1"),
        (pa.binary(), b"\xff\x00", "ff00"),
        (pa.binary(2), b"ab", "6162"),
        (pa.uuid(), KEY.bytes, str(KEY)),
        (pa.json_(), "[1]", "[1]"),
        (pa.opaque(pa.int64(), "period", "pandas"), 20454, "20454"),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a"),
        (pa.list_(pa.binary()), [b"a", b"b"], '["a","b"]'),
        (pa.list_(pa.decimal128(38, 9)), [Decimal(7)], '["7"]'),
        (pa.struct({"a": pa.binary()}), {"a": b"x"}, '{"a":"x"}'),
        (pa.map_(pa.string(), pa.binary()), [("a", b"x")], '[{"key":"a","value":"x"}]'),
        (pa.timestamp("ms", "+05:30"), MIDNIGHT, "2026-01-01 00:00:00.000+00:00"),
    ],
    ids=str,
)
def test_a_parquet_cell_is_what_a_request_would_send(tmp_path, kind, value, text):
    table = pa.table({"a": pa.array([value, None, value], kind)})
    pq.write_table(table, tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet") == {"a": [text, "", text]}


def test_a_panic_is_an_error_that_names_the_file(tmp_path, monkeypatch):
    def panic(table):
        raise pl.exceptions.PanicException("not implemented")

    monkeypatch.setattr(parquet, "as_frame", panic)
    pl.DataFrame(CELLS).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet \(not implemented\)"):
        read_texts(tmp_path / "a.parquet")
