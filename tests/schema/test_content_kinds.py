"""Which columns become text, vectors, dates and sequences."""

import json
import time
from collections import defaultdict

import numpy as np
import polars as pl
import pytest

import widerank_export
from tests.support.logs import as_version, coin_flips, write_log
from widerank.errors import InputError
from widerank.features.spec import Kind, Side
from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.template import render
from widerank_export.schema.config import DataConfig, FeatureConfig, load_config

DAY, START, REQUESTS, LENGTH = 86_400, 1_700_000_000, 400, 3
ROWS = REQUESTS * LENGTH
draw = np.random.default_rng(0)
TIME = np.sort(draw.integers(START, START + 40 * DAY, REQUESTS)).repeat(LENGTH)
USER = draw.integers(30, size=REQUESTS).repeat(LENGTH)
ITEM = draw.integers(100, 160, ROWS)
BORN = START - (ITEM - 99) * 3 * DAY
WORDS = [f"{first}{second}" for first in "bcdfghjklm" for second in ("at", "en", "ow", "ip")]


def sentences(count, length=5):
    return np.array([" ".join(draw.choice(WORDS, length)) for _ in range(count)])


def spelt(seconds, pattern):
    return [time.strftime(pattern, time.gmtime(moment)) for moment in seconds]


def item_lists(order=list):
    lists = [order(draw.choice(range(100, 160), 6, replace=False)) for _ in range(30)]
    return ["|".join(map(str, lists[user])) for user in USER]


def windows(step):
    seen, cells = defaultdict(lambda: list(draw.permutation(60) + 100)), []
    for user in USER[::LENGTH]:
        seen[user].pop(0)
        cells.append("|".join(map(str, seen[user][:5][::step])))
    return np.repeat(cells, LENGTH)


COLUMNS = {
    "headline": (sentences(160)[ITEM], "text item"),
    "名前": (["".join(chr(0x4E00 + item * n) for n in range(8)) for item in ITEM], "text item"),
    "query": (sentences(REQUESTS, 1).repeat(LENGTH), "text impression"),
    "page": (sentences(REQUESTS).repeat(LENGTH), "text impression"),
    "bio": (sentences(30)[USER], "text user"),
    "address": (sentences(30)[USER], "free text"),
    "title": (sentences(ROWS), "written after the impression"),
    "spaced": ([f"{item / 997:.3f} -0.5 0.25" for item in ITEM], "vector item"),
    "bracketed": ([json.dumps([user / 7 + 0.1, 0.5]) for user in USER], "vector user"),
    "of_review": (map(json.dumps, draw.random((ROWS, 3)).tolist()), "written after"),
    "ragged": ([json.dumps([0.5] * (item % 4 + 1)) for item in ITEM], "one length"),
    "published": (spelt(BORN, "%m/%d/%Y"), "date item"),
    "created_at": (BORN * 1000, "date item"),
    "watch_time": (3.0 ** (ITEM % 20) * 1e3, "number item"),
    "expires": (spelt(BORN + 400 * DAY, "%Y-%m-%d"), "date item"),
    "last_bought": (spelt(START + (10 + USER) * DAY, "%Y-%m-%d"), "not yet known"),
    "unclear": ([f"{item % 9 + 1}/{item % 7 + 1}/2020" for item in ITEM], "month first"),
    "age_days": ((TIME - BORN) // DAY, "date item"),
    "hours_old": (((TIME - BORN) / 3600).round(2), "date item"),
    "logged_days": (
        np.where(USER % 9, spelt(BORN, "%Y-%m-%dT%H:%M:%SZ"), ((TIME - BORN) // DAY).astype(str)),
        "date",
    ),
    "days_since_launch": ((TIME - START) // DAY, "number impression"),
    "history": (item_lists(), "sequence user"),
    "f1": (windows(1), "sequence impression"),
    "recent_first": (windows(-1), "multi impression"),
    "sorted_history": (item_lists(sorted), "multi user"),
    "installed": (item_lists(), "multi user"),
    "f2": (item_lists(), "multi user"),
}
LOG = {"timestamp": TIME, "user_id": USER, "item_id": ITEM, "label": coin_flips(ROWS)}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    columns = {name: values for name, (values, _) in COLUMNS.items()}
    return write_log(tmp_path_factory.mktemp("content") / "log.csv", **columns, **LOG)


@pytest.fixture(scope="module")
def inferred(log):
    return prepare([log], DataConfig(label="label", signals=False), log.parent)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_gets_its_kind_or_its_reason(inferred, name):
    spec = inferred.encoder.spec
    found = spec.left_out | {f.name: f"{f.kind} {f.side}" for f in spec.features}
    assert COLUMNS[name][1] in found[name]


def test_the_written_config_gives_the_same_features(inferred, log, tmp_path):
    (tmp_path / "w.toml").write_text(render(inferred, load_config(label="label"), tmp_path))
    again = prepare([log], load_config(tmp_path / "w.toml", signals=False).data, tmp_path)
    assert again.encoder.spec.features == inferred.encoder.spec.features


def test_a_table_keeps_the_date_from_which_an_age_counts(inferred):
    table = inferred.tables[Side.ITEM]
    record = table.record(table.ids.code("100", str))
    assert record["published"] == "2023-11-11T00:00:00Z"
    assert record["created_at"] == "2023-11-11T22:13:20Z"
    assert record["hours_old"].startswith("2023-11-11T22:13")
    assert record["spaced"] == [0.1, -0.5, 0.25]


@pytest.mark.parametrize("name", ["headline", "spaced", "published", "age_days", "history", "f1"])
def test_a_column_is_encoded_as_its_values_would_be_in_a_request(inferred, name):
    field, values = inferred.encoder.fields[name], list(COLUMNS[name][0])[:200]
    if name == "published":
        values = spelt(BORN[:200], "%Y-%m-%d")
    expected = field.codec.many(list(map(str, values)))
    assert expected.any(1).all()
    assert (field.of(inferred.train.rows(slice(200))) == expected).all()


def test_a_network_of_ones_own_gets_only_the_three_matrices_of_codes(log):
    with widerank_export.encoded(log, label="label") as data:
        assert [tensor.name for tensor in data.encoder.inputs] == ["user", "impression", "item"]


def test_a_review_is_kept_only_if_it_is_asked_for(prepared):
    data = prepared(LOG | {"review": sentences(ROWS)}, features={"review": FeatureConfig()})
    assert data.encoder.fields["review"].feature.kind is Kind.TEXT


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["[0.5, 0.25]"] * (ROWS - 1) + ["[0.5]"], {"kind": Kind.VECTOR}, "row 1200: expected 2"),
        (["a", "b"] * (ROWS // 2), {"kind": Kind.VECTOR}, "must hold lists of numbers"),
        (["2020-01-01", "the 4th"] * (ROWS // 2), {"kind": Kind.DATE}, "'the 4th' is not a date"),
        (["1|2", "2|3"] * (ROWS // 2), {"of": "user_id"}, "the ids that --item-id names"),
    ],
)
def test_a_column_that_does_not_fit_its_kind_is_refused(prepared, values, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(LOG | {"x": values}, features={"x": FeatureConfig(**settings)})


def test_vectors_of_another_length_are_not_carried_over(prepared, tmp_path):
    first = prepared(LOG | {"v": [f"[0.{item}, 0.5]" for item in ITEM]})
    others = {"item_id": ITEM + 100, "v": [f"[0.{item}, 0.5, 0.5]" for item in ITEM]}
    table = prepared(LOG | others, live=as_version(first, tmp_path)).tables[Side.ITEM]
    assert table.record(table.ids.code("100", str)) == {}
    assert table.record(table.ids.code("200", str)) == {"v": [0.1, 0.5, 0.5]}


def test_a_validation_file_may_have_decimal_commas_beside_a_log_with_dots(prepared, tmp_path):
    rows = pl.DataFrame(LOG | {"price": ITEM % 12 + 0.25})
    rows.head(900).write_csv(tmp_path / "log.csv")
    rows.tail(300).write_csv(tmp_path / "valid.csv", separator=";", decimal_comma=True)
    data = prepared(tmp_path / "log.csv", valid=tmp_path / "valid.csv")
    price = data.encoder.fields["price"]
    assert (price.feature.kind, price.feature.side) == (Kind.NUMBER, Side.ITEM)
    expected = price.codec.many(rows["price"].tail(300).to_list())
    assert (price.of(data.valid.rows(slice(None))) == expected).all()
