"""Rows that were shown as one list, in files with a row per item and with a row per list."""

import json

import numpy as np
import polars as pl
import pytest

from tests.support.logs import coin_flips, write_log
from widerank.errors import InputError
from widerank.features.spec import Head
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.files import Source
from widerank_export.schema import list_rows
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.groups import LIST_NUMBER
from widerank_export.schema.list_rows import ListRows

LISTS = 300
draw = np.random.default_rng(0)
SHOWN = [(draw.permutation(40)[:size] + 500).tolist() for size in draw.integers(1, 7, LISTS)]
CLICKED = [[item for item in shown if draw.random() < 0.3] for shown in SHOWN]
PAIRS = list(zip(SHOWN, CLICKED, strict=True))
ITEMS = [str(item) for shown in SHOWN for item in shown]
LABELS = [str(int(item in ids)) for shown, ids in PAIRS for item in shown]
OWNERS = np.arange(LISTS).repeat(list(map(len, SHOWN)))


def column(batches, name):
    return [text for batch in batches for text in batch[name].texts.gather(batch[name].index)]


def expanded(path, bad_cells=None, items=None):
    rows = ListRows("shown", [Head("clicked")], None, bad_cells or BadCells(), items)
    return [part for batch in Source(path, ["shown"]).batches() for part in rows.expand(batch)]


def joined(separator):
    return lambda values: separator.join(map(str, values))


@pytest.mark.parametrize("spell", [None, json.dumps, *map(joined, "|, ")])
def test_a_row_per_list_becomes_a_row_per_shown_item(tmp_path, monkeypatch, spell):
    monkeypatch.setattr(list_rows, "BATCH_ROWS", 256)
    lists = {
        "shown": SHOWN,
        "clicked": CLICKED,
        "price": [[item / 4 for item in shown] for shown in SHOWN],
        "history": [[1, 2, 3]] * LISTS,
    }
    if spell:
        texts = {name: list(map(spell, values)) for name, values in lists.items()}
        path = write_log(tmp_path / "a.csv", **texts, hour=range(LISTS))
    else:
        pl.DataFrame(lists | {"hour": range(LISTS)}).write_parquet(path := tmp_path / "a.parquet")
    batches, owners = zip(*expanded(path), strict=True)
    assert len(batches) > 2
    assert column(batches, "shown") == ITEMS
    assert column(batches, "clicked") == LABELS
    assert list(map(float, column(batches, "price"))) == [int(item) / 4 for item in ITEMS]
    assert len(set(column(batches, "history"))) == 1
    assert column(batches, "hour") == list(map(str, OWNERS))
    assert column(batches, LIST_NUMBER) == [f"list {owner}" for owner in OWNERS]
    assert np.concatenate(owners).tolist() == OWNERS.tolist()


def test_the_label_may_list_an_outcome_for_each_item(tmp_path):
    flags = [[int(item in ids) for item in shown] for shown, ids in PAIRS]
    ((batch, _),) = expanded(write_log(tmp_path / "a.csv", shown=SHOWN, clicked=flags))
    assert column([batch], "clicked") == LABELS


@pytest.mark.parametrize("ids", [["Toy Story", "Rocky 1"], ["a|b", "c|d"], ["[1, 2]", "[3, 4]"]])
def test_ids_that_look_like_lists_stay_ids(tmp_path, ids):
    path = write_log(tmp_path / "a.csv", shown=ids * 10, clicked=coin_flips(20))
    ((batch, owners),) = expanded(path)
    assert owners is None
    assert column([batch], "shown") == ids * 10


def test_without_a_label_the_known_items_tell_lists_from_ids(tmp_path):
    path = write_log(tmp_path / "a.csv", shown=["a b", "b c"], hour=[1, 2])
    for known, ids in ((["a", "b"], ["a", "b", "b", "c"]), (["a b", "a"], ["a b", "b c"])):
        ((batch, _),) = expanded(path, items=Vocabulary.of(known))
        assert column([batch], "shown") == ids


def test_clicks_on_ids_that_were_not_shown_are_an_error(tmp_path, prepared):
    respelt = [[f"a{item}" for item in ids] for ids in CLICKED]
    path = write_log(tmp_path / "a.csv", shown=SHOWN, label=respelt)
    with pytest.raises(InputError, match=r"a5\d\d.* not among those shown, '\[5\d\d"):
        prepared(path, item_id="shown")


def test_a_file_of_lists_has_a_group_without_a_list_id(tmp_path, prepared):
    data = prepared(write_log(tmp_path / "a.csv", shown=SHOWN, label=CLICKED), item_id="shown")
    assert data.log.roles.group == LIST_NUMBER
    assert len(data.train) + len(data.valid) == len(ITEMS)
    assert list(data.encoder.fields) == ["shown"]


@pytest.mark.parametrize("times", [None, "rising", "throughout"])
def test_validation_never_splits_a_list(tmp_path, prepared, times):
    rows = np.arange(3000)
    lists = rows % 100 if times == "throughout" else rows // 23
    columns = {"Request ID": lists, "item_id": rows % 31, "label": coin_flips(len(rows))}
    if times:
        columns["timestamp"] = 1_700_000_000 + rows
    data = prepared(write_log(tmp_path / "a.csv", **columns))
    held = np.concatenate([part.held for part in data.log.parts])
    assert data.log.roles.group == "Request ID"
    assert "Request ID" in data.encoder.spec.left_out
    assert 0.03 < held.mean() < 0.2
    assert set(lists[held]).isdisjoint(lists[~held])
    assert ("latest" in data.log.split) == (times == "rising")


@pytest.mark.parametrize(
    ("name", "size", "option", "group"),
    [
        ("impression_id", 5, None, "impression_id"),
        ("impression_id", 1, None, None),
        ("impression_id", 5, "", None),
        ("page", 5, "page", "page"),
    ],
)
def test_the_group_is_named_or_found(tmp_path, prepared, name, size, option, group):
    rows = np.arange(500)
    columns = {name: rows // size, "item_id": rows % 31, "label": coin_flips(len(rows))}
    data = prepared(write_log(tmp_path / "a.csv", **columns), group=option)
    assert data.log.roles.group == group
    assert list(data.encoder.fields) == ["item_id"]
