"""Columns such as `rank` and `searchId` get a role only if their values bear it out."""

import numpy as np
import pytest
from rich.console import Console

from widerank_export.dataset.summary import print_summary

LISTS, LENGTH = 120, 5
draw = np.random.default_rng(3)
LIST = np.arange(LISTS).repeat(LENGTH)
PLACE = np.tile(np.arange(LENGTH), LISTS)
ITEM = np.concatenate([draw.choice(30, LENGTH, replace=False) for _ in range(LISTS)])
RECALLED = np.concatenate([draw.choice(50, LENGTH, replace=False) for _ in range(LISTS)]) + 1
SEARCHES = {
    "searchId": [f"s{number}" for number in LIST],
    "timestamp": 1_700_000_000 + 60 * LIST,
    "user_id": LIST % 17,
    "item_id": ITEM,
    "rank": PLACE + 1,
}


def printed(data):
    console = Console(record=True, width=300)
    print_summary(data, console)
    return console.export_text()


def test_a_searchs_id_and_rank_are_no_features_unless_the_user_says_so(prepared):
    data = prepared(SEARCHES)
    assert (data.encoder.spec.group, data.encoder.spec.position) == ("searchId", "rank")
    assert set(data.encoder.fields) == {"user_id", "item_id"}
    assert "pass --group ''" in printed(data)
    assert "pass --position ''" in printed(data)
    assert {"searchId", "rank"} < set(prepared(SEARCHES, group="", position="").encoder.fields)
    assert "rank" in prepared(SEARCHES, only=("rank",)).encoder.fields


@pytest.mark.parametrize(
    ("changes", "group", "position"),
    [
        pytest.param({"searchId": None}, None, "rank", id="lists by user and time"),
        pytest.param({"timestamp": None}, "searchId", "rank", id="no time"),
        pytest.param({"timestamp": 1.7e9 + 60 * LIST + PLACE}, "searchId", "rank", id="scrolled"),
        pytest.param({"rank": PLACE + LIST % 2 * LENGTH}, "searchId", "rank", id="two pages"),
        pytest.param({"rank": ITEM + 1}, "searchId", None, id="sales rank"),
        pytest.param({"item_id": PLACE}, "searchId", None, id="sales rank of a fixed list"),
        pytest.param({"rank": RECALLED}, "searchId", None, id="recall rank"),
        pytest.param({"position": PLACE}, "searchId", "position", id="beside a position"),
        pytest.param({"searchId": LIST % 20}, None, "rank", id="a query of many users"),
        pytest.param({"searchId": LIST % 17}, None, "rank", id="a saved search"),
    ],
)
def test_the_values_decide(prepared, changes, group, position):
    log = {name: values for name, values in (SEARCHES | changes).items() if values is not None}
    encoder = prepared(log).encoder
    assert (encoder.spec.group, encoder.spec.position) == (group, position)
    assert ("rank" in encoder.fields) == (position != "rank")


def test_a_rank_that_stays_a_feature_gets_a_hint_unless_it_is_the_items(prepared):
    assert "pass --position rank" in printed(prepared(SEARCHES | {"rank": RECALLED}))
    assert "--position" not in printed(prepared(SEARCHES | {"rank": ITEM + 1}))
