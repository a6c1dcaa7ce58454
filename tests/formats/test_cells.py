from datetime import UTC, datetime
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars import Series

from tests.support.logs import read_cells, write_log
from widerank.errors import InputError
from widerank.features.spec import Feature, Kind, Side
from widerank.features.values import BadValueError, number
from widerank_export.formats.cells import Cells, Origin
from widerank_export.formats.lists import TokenLists
from widerank_export.formats.times import Clock
from widerank_export.schema.outcomes import read_labels


@pytest.fixture
def column(tmp_path):
    return lambda *texts: read_cells(
        write_log(tmp_path / "a.csv", n=range(len(texts)), x=texts), "x"
    )


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1.5", " 2 ", "1e3", "", "NA", "-inf"], [1.5, 2, 1000, nan, nan, -inf]),
        (["1,5", "1.234", "1.234,5", "2,000"], [1.5, 1234, 1234.5, 2]),
        (["1,234", "12.5", "1,234,567.5"], [1234, 12.5, 1234567.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1 234,5", "1\u00a0000", "1'234"], [1234.5, 1000, 1234]),
        (["$1.99", "-$2", "3 €", "12.5%", "(4)", "−5", "6-"], [1.99, -2, 3, 0.125, -4, -5, -6]),
    ],
)
def test_numbers_as_spreadsheets_write_them(column, texts, numbers):
    cells = column(*texts)
    np.testing.assert_array_equal(cells.numbers()[cells.index], numbers)


def test_another_column_settles_the_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("price;visits\n1,5;1.234\n2;999\n")
    cells = read_cells(tmp_path / "a.csv", "visits")
    assert cells.numbers()[cells.index].tolist() == [1234, 999]


@pytest.mark.parametrize("text", ['a,x\nb,7\nc,"1,234"\n', "a;x\nb;7\nc;1.234\n"])
def test_an_ambiguous_number_is_refused(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=r"column 'x', row 2: cannot tell whether '1.234'"):
        read_cells(tmp_path / "a.csv", "x").numbers()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats().map(repr) | st.text("0123456789.eE+-_ infa", max_size=6), min_size=1))
def test_a_cell_is_the_number_that_it_is_in_a_request(texts):
    cells = Cells.of(Series(texts), Origin("a.csv", "x"), range(len(texts)))
    for text, value in zip(cells.texts, cells.try_numbers()[0], strict=True):
        try:
            expected = number(text)
        except BadValueError:
            continue
        if text.strip() not in ("f", "n"):  # Among quantities, these are stray words.
            np.testing.assert_equal(value, expected)


@pytest.mark.parametrize(
    "text", ["a|7", " a | 7 |", '["a", 7]', "['a', '7']", "['a' '7']", "[a, 7]", '["a",null,7.0]']
)
def test_a_list_in_any_spelling(column, text):
    assert TokenLists.in_cells(column(text), Feature("x", Kind.MULTI, Side.USER)).values() == [
        ["a", "7"]
    ]


@pytest.mark.parametrize(
    ("texts", "rule", "labels"),
    [
        (["1", "0", "1.0", " 0 "], None, [1, 0, 1, 0]),
        (["TRUE", "false", "Yes", "n"], None, [1, 0, 1, 0]),
        (["1", "-1"], None, [1, 0]),
        (["1,0", "0,0"], None, [1, 0]),
        (["3.5", "4", "10"], ">=4", [0, 1, 1]),
        (["3", "4"], " < 4 ", [1, 0]),
        (["Buy", "cart", "view"], "=buy|cart", [1, 1, 0]),
        (["5.0", "4"], "5", [1, 0]),
        (["skip", "play"], "!=skip", [0, 1]),
        ([">50K", "<=50K"], ">50K", [1, 0]),
    ],
)
def test_labels(column, texts, rule, labels):
    assert read_labels(column(*texts), rule).tolist() == labels


@pytest.mark.parametrize(
    ("texts", "rule", "message"),
    [
        (list("15432"), None, "row 2: the label '5' .* --positive '>=4'"),
        (list("0132"), None, "row 3: the label '3' .* --positive '>0'"),
        (["1", "0", "-1"], None, "row 3: the label '-1'"),
        (["1", None], None, "row 2: the label is empty"),
        (["5", "n/a"], ">=4", "row 2: the label is empty"),
        (["5", "good"], ">=4", "row 2: the label 'good' is no number"),
        (["5"], ">=", "needs a rule"),
    ],
)
def test_a_label_is_never_guessed(column, texts, rule, message):
    with pytest.raises(InputError, match=message):
        read_labels(column(*texts), rule)


def seconds(cells, time_format=None):
    return Clock([cells], time_format).try_seconds(cells)[cells.index].tolist()


MOMENT = datetime(2024, 3, 25, 14, 5, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-25 14:05:00",
        "2024-03-25T14:05:00.000Z",
        "2024-03-25T16:05+02:00",
        "2024-03-25 09:05:00 -0500",
        "2024/3/25 14:05 UTC",
        "25/03/2024 14:05",
        "25.03.24 14:05",
        "3/25/2024 2:05 PM",
        "Mon, 25 Mar 2024 14:05:00 GMT",
        "March 25th, 2024 at 2:05pm",
        "2024-03-25 15:05:00 +0100 CET",
        "Mon Mar 25 2024 15:05:00 GMT+0100 (Central European Standard Time)",
        "20240325140500",
        f"{MOMENT:.0f}",
        f"{MOMENT:.0f}000",
        f"{MOMENT:.0f}000000000",
    ],
)
def test_a_time_in_any_spelling(column, text):
    assert seconds(column(text)) == [MOMENT]


def test_one_late_date_settles_whether_the_day_comes_first(column):
    early, late = column("01/02/2024"), column("01/13/2024")
    assert Clock([early, late], None).try_seconds(early).tolist() == seconds(column("2024-01-02"))


def test_an_ambiguous_date_needs_a_format(column):
    with pytest.raises(InputError, match=r"row 1: '01/02/2024' may have .* --time-format"):
        seconds(column("01/02/2024"))
    assert seconds(column("01/02/2024"), "%d/%m/%Y") == seconds(column("2024-02-01"))


@pytest.mark.parametrize("text", ["soon", None, "2024-02-30", "2024-01-01 31:00"])
def test_what_is_no_time_is_not_read_as_one(column, text):
    read = seconds(column("2024-01-01", "2024-01-02", text))
    assert np.isnan(read).tolist() == [False, False, True]
