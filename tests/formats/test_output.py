import csv
import stat

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.logs import read_texts
from widerank.errors import InputError
from widerank_export.formats import formulas
from widerank_export.formats.output import write_rows

WRITTEN = {
    "=3+3": "'=3+3",
    "@SUM(1)": "'@SUM(1)",
    "-2+3": "'-2+3",
    "+cmd|x": "'+cmd|x",
    "\t=1": "'\t=1",
    "'=1": "''=1",
    "'-5": "''-5",
    "'tis": "'tis",
    "-5": "-5",
    "-1.5e-07": "-1.5e-07",
    "a=b": "a=b",
}


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_text_stays_text_in_a_spreadsheet_and_is_read_back(tmp_path, name, separator):
    write_rows(tmp_path / name, iter([pl.DataFrame({"=a": list(WRITTEN), "label": -1})]))
    with (tmp_path / name).open() as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=a", "label"]
    assert rows == [[text, "-1"] for text in WRITTEN.values()]
    assert read_texts(tmp_path / name)["=a"] == list(WRITTEN)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("'=-+@ \t1.e$a", max_size=5), min_size=1))
def test_escaping_loses_nothing(texts):
    assert formulas.unescape(formulas.escape(pl.DataFrame({"a": texts})))["a"].to_list() == texts


@pytest.mark.parametrize("name", ["a.csv.gz", "a.tsv.bz2", "a.jsonl.xz", "a.csv.zst", "a.parquet"])
def test_what_is_written_in_blocks_is_read_back(tmp_path, name):
    write_rows(tmp_path / name, (pl.DataFrame({"label": [n], "a": ["x"]}) for n in range(3)))
    assert read_texts(tmp_path / name) == {"label": ["0", "1", "2"], "a": ["x"] * 3}


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv.zip", "a.parquet.gz", "a"])
def test_a_format_that_cannot_be_written_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=name):
        write_rows(tmp_path / name, iter([pl.DataFrame({"a": [1]})]))


@pytest.mark.parametrize("modes", [[0o600], [0o640], [0o644], [0o644, 0o640, 0o600]])
def test_output_is_as_readable_as_its_most_private_input(tmp_path, modes):
    inputs = [tmp_path / f"{mode}.csv" for mode in modes]
    for path, mode in zip(inputs, modes, strict=True):
        path.touch()
        usual = stat.S_IMODE(path.stat().st_mode)
        path.chmod(mode)
    write_rows(tmp_path / "out.csv", iter([pl.DataFrame({"a": [1]})]), inputs)
    assert (tmp_path / "out.csv").stat().st_mode & 0o444 == min(modes) & usual & 0o444
