"""What a retrain keeps of the live version's users and items."""

from pathlib import Path

import pytest

from tests.support.logs import as_version, write_log
from widerank.features.spec import Kind, Side
from widerank.features.values import id_token
from widerank.repository.repository import Repository
from widerank_export.dataset.last_seen import KEPT_DAYS
from widerank_export.schema.config import FeatureConfig

STARTS = pytest.mark.parametrize("start", ["live", "previous"])


def log(items, day=0, **columns):
    ids = list(items) * 20
    times = [1_700_000_000 + day * 86400 + row for row in range(len(ids))]
    values = {name: list(map(value_of, ids)) for name, value_of in columns.items()}
    return {"item_id": ids, "timestamp": times} | values


def records(data):
    table = data.tables[Side.ITEM]
    return {key: table.record(table.ids.code(key, id_token)) for key in table.ids.tokens}


@STARTS
def test_items_that_the_log_lacks_are_kept(prepared, start):
    first = prepared(log("abcd", price=ord))
    data = prepared(log("cde", 1, price=lambda item: ord(item) + 1), **{start: as_version(first)})
    prices = {key: record["price"] for key, record in records(data).items()}
    assert prices == {"a": 97, "b": 98, "c": 100, "d": 101, "e": 102}
    assert "Kept 2 items of version 1 that this log lacks." in data.notes


def test_values_follow_a_change_of_features_and_kinds(prepared):
    columns = {"size": ord, "tag": str.upper, "grade": "grade {}".format, "gone": str}
    first = prepared(log("abcd", **columns))
    later = log("cde", Size=ord, tag="{0}|x{0}".format, grade=ord, added=str)
    data = prepared(
        later, live=as_version(first), features={"size": FeatureConfig(kind=Kind.CATEGORY)}
    )
    assert records(data)["a"] == {"Size": "97", "tag": ["A"]}
    table, field = data.tables[Side.ITEM], data.encoder.fields["grade"]
    assert field.of(table.take([table.ids.code("a", id_token)])).tolist() == [[0]]


def test_a_file_replaces_the_table_but_for_the_embeddings_of_a_warm_start(prepared, tmp_path):
    def items(ids):
        return write_log(tmp_path / "items.csv", item_id=list(ids), price=map(ord, ids))

    version = as_version(prepared(log("abc"), items=items("abcz")))
    assert set(records(prepared(log("cd"), items=items("cde"), live=version))) == set("cde")
    assert set(records(prepared(log("cd"), items=items("cde"), previous=version))) == set("abcde")


@STARTS
def test_ids_expire_over_the_generations(prepared, tmp_path, start):
    data = prepared(log("abcd"))
    for items, day, kept in [("bcd", 50, "abcd"), ("cd", KEPT_DAYS, "abcd"), ("de", 100, "bcde")]:
        data = prepared(log(items, day), **{start: as_version(data, tmp_path)})
        assert set(records(data)) == set(kept)
    assert set(data.encoder.vocabularies["item_id"].tokens) == set(
        kept if start == "previous" else "de"
    )
    assert data.notes[-1].endswith("and dropped 1 unseen for over 90 days.")


def test_only_a_category_of_many_values_expires(prepared, tmp_path):
    def shown(first, day):
        shops = [f"shop {first + row % 150}" for row in range(800)]
        return log(range(40), day) | {
            "shop": shops,
            "season": [f"s{first}", "x", "y"] * 266 + ["x"] * 2,
        }

    version = as_version(prepared(shown(0, 0)), tmp_path)
    vocabularies = prepared(shown(100, 200), previous=version).encoder.vocabularies
    assert set(vocabularies["shop"].tokens) == {f"shop {number}" for number in range(100, 250)}
    assert set(vocabularies["season"].tokens) == {"s0", "s100", "x", "y"}


def test_a_misdated_row_or_a_log_without_times_expires_nothing(prepared, tmp_path):
    version = as_version(prepared(log("abcd")), tmp_path)
    misdated = log("cdefghij", 1)
    misdated["timestamp"][5] += 1000 * 86400
    assert "a" in records(prepared(misdated, live=version))
    assert "a" in records(prepared({"item_id": list("cd") * 20}, live=version))


def test_a_format_1_version_has_no_days_so_its_ids_count_as_just_seen(prepared):
    version = Repository(Path(__file__).parents[1] / "stored" / "format-1").open()
    kept = records(prepared(log("ab", day=5000), live=version))
    assert set(kept) == {"a", "b", *version.tables[Side.ITEM].ids.tokens}
