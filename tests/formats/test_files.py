import gzip

import polars as pl
import pytest

from tests.support.logs import read_texts
from widerank.errors import InputError
from widerank_export.formats import delimited, files, parquet
from widerank_export.formats.files import Source

CLEAN = 'user_id,note,label\n007,"a, b",1\n42,,0\n'
CELLS = {"user_id": ["007", "42"], "note": ["a, b", ""], "label": ["1", "0"]}

SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": "user_id;note;label\n007;a, b;1\n42;;0\n",
    "tabs": "user_id\tnote\tlabel\n007\ta, b\t1\n42\t\t0\n",
    "bars": "user_id|note|label\n007|a, b|1\n42||0\n",
    "separator hint": "sep=;\nuser_id;note;label\n007;a, b;1\n42;;0\n",
    "title": "Clicks, by label\nExported today\n\n" + CLEAN,
    "padded title": "label,,\n,,\n" + CLEAN,
    "blank rows": 'user_id,note,label\n\n007,"a, b",1\n,,\n  \n42,,0\n\n\n',
    "header spelling": CLEAN.replace("user_id,note,label", " User ID,NOTE ,Label"),
    "wrapped header": CLEAN.replace("user_id", '"user\nid"'),
    "other order": 'label,user_id,note\n1,007,"a, b"\n0,42,\n',
    "all quoted": '"user_id","note","label"\n"007","a, b","1"\n"42","","0"\n',
    "space after commas": 'user_id, note, label\n007, "a, b", 1\n42, , 0\n',
    "trailing separators": 'user_id,note,label\n007,"a, b",1,\n42,,0,\n',
    "files joined": 'user_id,note,label\n007,"a, b",1\n\ufeffuser_id,note,label\n42,,0\n',
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert read_texts(tmp_path / "log.csv") == CELLS


@pytest.mark.parametrize("name", ["a.tsv", "a.parquet", "a.jsonl", "a.CSV", "a[1].parquet"])
@pytest.mark.parametrize("zipped", [False, True])
def test_every_format_reads_alike(tmp_path, name, zipped):
    frame = pl.DataFrame({"user_id": ["007", "42"], "note": ["a, b", None], "label": [1, 0]})
    path = tmp_path / name
    {
        ".tsv": lambda: frame.write_csv(path, separator="\t"),
        ".CSV": lambda: frame.write_csv(path),
        ".parquet": lambda: frame.write_parquet(path),
        ".jsonl": lambda: frame.write_ndjson(path),
    }[path.suffix]()
    if zipped:
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = tmp_path / f"{name}.gz"
    assert read_texts(path) == CELLS


def test_large_ids_never_pass_through_floats(tmp_path):
    ids = [2**53 + 1, 2**64 + 1, 10**30 + 1]
    lines = [f'{{"id": {value}}}\n' for value in [*ids, "null"]]
    (tmp_path / "a.jsonl").write_text("".join(lines))
    assert read_texts(tmp_path / "a.jsonl")["id"] == [*map(str, ids), ""]
    pl.DataFrame({"id": [2**53 + 1, None]}).write_parquet(tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet")["id"] == [str(2**53 + 1), ""]
    pl.DataFrame({"id": ids}, {"id": pl.Int128}).write_parquet(tmp_path / "a.parquet")
    assert read_texts(tmp_path / "a.parquet")["id"] == list(map(str, ids))


def test_typed_cells_become_the_text_of_a_csv_file(tmp_path):
    columns = {"id": [42.0, float("nan")], "on": [True, False], "apps": [["a|b", 'c"'], None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    texts = {"id": ["42", ""], "on": ["true", "false"], "apps": ['["a|b","c\\""]', ""]}
    assert read_texts(tmp_path / "a.parquet") == texts


def test_a_parquet_file_of_long_lists_comes_in_batches_of_few_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(parquet, "_MEASURED_ROWS", 10)
    monkeypatch.setattr(files, "JOINED_BYTES", 5000)
    frame = pl.DataFrame({"n": range(100), "history": [list(range(1000, 1200))] * 100})
    frame.write_parquet(tmp_path / "a.parquet")
    assert max(batch.length for batch in Source(tmp_path / "a.parquet").batches()) <= 20
    assert read_texts(tmp_path / "a.parquet")["n"] == list(map(str, range(100)))


def test_a_key_that_first_appears_late_is_a_column(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n\n' * 200 + '{"a": 2, "b": "x"}\n')
    assert read_texts(tmp_path / "a.jsonl")["b"] == [""] * 200 + ["x"]


@pytest.mark.parametrize("block", [1, 7, 30, 1000])
def test_quotes_are_read_wherever_a_block_ends(tmp_path, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block)
    (tmp_path / "a.csv").write_text(
        'label,note\n1,"two\nlines\n"\n0,5" disk\n1,"say ""hi"""\n0,7"\n'
    )
    assert read_texts(tmp_path / "a.csv")["note"] == ["two\nlines\n", '5" disk', 'say "hi"', '7"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"label,a\n\n", "a header but no rows"),
        ("a.csv", b"label,a,A\n1,2,3\n", "two columns named 'A'"),
        ("a.csv", b"label,a,b\n1,2,3\n0,2\n", "line 3: the header has 3 cells and this line 2"),
        ("a.csv", b"T\nlabel,a\n1,2\n0,2,3\n", "line 4: the header has 2 cells and this line 3"),
        ("a.csv", b'label,a\n1,"2\n0,3\n', "line 2: a quoted cell does not end"),
        ("a.csv", "label,a\n1,é\n".encode("latin-1"), "not UTF-8 text, as at .*1,\ufffd"),
        ("a.csv", "label,a\n1,b\n".encode("utf-16-le"), "not UTF-8"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "check that it is whole"),
        ("a.csv.gz", CLEAN.encode(), "check that it is whole"),
        ("a.parquet", CLEAN.encode(), "check that it is whole"),
        ("a.jsonl", b'{"a": 1}\n[1]\n', "line 2: .*one JSON object on each line"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.xlsx", b"PK", "check that it is whole"),
        ("a.csv", None, "does not exist"),
    ],
)
def test_a_broken_file_is_refused_in_one_line_that_names_it(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_texts(tmp_path / name)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_list_that_holds_a_column_name_is_not_the_header(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("device,actions,label\nphone,view|label|buy|cart|x,1\ntv,a|b|c|d|e,0\n")
    assert read_texts(path)["device"] == ["phone", "tv"]
