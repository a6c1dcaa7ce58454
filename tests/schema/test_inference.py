import json

import numpy as np
import polars as pl
import pytest

from tests.support.logs import coin_flips, decoded, write_log
from widerank.errors import InputError
from widerank.features.spec import Kind, Side
from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.schema.config import DataConfig, FeatureConfig

ROWS = 600
draw = np.random.default_rng(1)
USER, ITEM = draw.integers(40, size=ROWS), draw.integers(30, size=ROWS)


def ints(low, high):
    return draw.integers(low, high, ROWS)


def lists(pool):
    return [draw.choice(pool, size, replace=False).tolist() for size in ints(1, 5)]


WORDS = [f"w{index}" for index in range(25)]
PROSE = [f"{first}{second}" for first in "bcdfghjklm" for second in ("at", "en", "ow", "ip")]
COLUMNS = {
    "price": (draw.choice([0, 0.99, 4.5], ROWS), "number"),
    "year": (ints(1950, 2020), "number"),
    "views": (draw.choice(10**7, ROWS, replace=False), "number"),
    "padded_hour": ([f"{hour:02}" for hour in ints(0, 24)], "number"),
    "clicks_per_user": (ints(0, 50), "number"),
    "gappy": (draw.choice(["1", "2.5", "NA", "", "?"], ROWS), "number"),
    "euros": ([f"{cents / 100:.2f} €".replace(".", ",") for cents in ints(0, 999)], "number"),
    "ad_id": (ints(0, 200), "category"),
    "campaignId": (ints(0, 200), "category"),
    "zip": (ints(90_000, 90_100), "category"),
    "area": ([f"{code:05}" for code in ints(900, 1100)], "category"),
    "long": ([10**17 + int(code) for code in ints(0, 50)], "category"),
    "app_version": (draw.choice(["1.1", "1.10", "2.0"], ROWS), "category"),
    "rooms": (draw.choice(["1", "2", "3", "4+"], ROWS), "category"),
    "place": (draw.choice(["Paris, France", "Lyon, France", "Rome, Italy"], ROWS), "category"),
    "position": (draw.choice(["nurse", "cook"], ROWS), "category"),
    "time": (ints(0, 300), "number"),
    "score": (draw.random(ROWS), "number"),
    "bars": (["|".join(values) for values in lists(WORDS)], "multi"),
    "commas": ([", ".join(values) for values in lists(WORDS)], "multi"),
    "spaces": ([" ".join(values) for values in lists(WORDS)], "multi"),
    "history": ([",".join(map(str, values)) for values in lists(range(101, 140))], "multi"),
    "as_json": ([json.dumps(values) for values in lists(WORDS)], "multi"),
    "": (range(ROWS), "a row number"),
    "line": (draw.permutation(ROWS) + 1, "a row number"),
    "uuid": ([f"k{key:x}" for key in draw.choice(10**12, ROWS)], "a unique key"),
    "session_id": (np.arange(ROWS) // 10, "one occasion"),
    "site": (["shop"] * ROWS, "a constant"),
    "nothing": ([None] * ROWS, "empty"),
    "seen_at": (1_700_000_000 + ints(0, 10**6), "a raw time"),
    "shipped": ([f"2024-03-{day:02}" for day in ints(1, 29)], "a raw time"),
    "review": ([" ".join(draw.choice(PROSE, 6)) for _ in range(ROWS)], "free text"),
    "title": ([f"Story of {PROSE[item]}, The" for item in ITEM], "text"),
    "email": ([f"{PROSE[user]}@example.com" for user in USER], "another value for each user"),
    "vector": ([json.dumps(values) for values in draw.random((ROWS, 3)).tolist()], "a vector"),
    "payload": ([json.dumps({"a": int(value)}) for value in ints(0, 5)], "nested"),
}


@pytest.fixture(scope="module")
def inferred(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    columns = {name: values for name, (values, _) in COLUMNS.items()}
    log = write_log(
        folder / "log.csv", **columns, userId=USER, item_id=ITEM, label=coin_flips(ROWS)
    )
    return prepare([log], DataConfig(label="label"), folder)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_gets_its_kind_or_its_reason(inferred, name):
    expected, spec = COLUMNS[name][1], inferred.encoder.spec
    if expected in Kind.__members__.values():
        assert {feature.name: feature.kind for feature in spec.features}.get(name) == expected
    else:
        (reason,) = [why for key, why in spec.left_out.items() if key.startswith(name or "unnamed")]
        assert expected in reason


def test_lists_are_parted_into_their_values(inferred):
    for name in ("bars", "commas", "spaces", "as_json"):
        assert set(inferred.encoder.vocabularies[name].tokens) == set(WORDS)


def sides(data):
    return {feature.name: feature.side for feature in data.encoder.spec.features}


def test_the_synthetic_log_has_its_sides(prepared, tmp_path):
    app_store_log(2000).write_parquet(tmp_path / "log.parquet")
    assert sides(prepared(tmp_path / "log.parquet", label="click")) == {
        **dict.fromkeys(["user_id", "country", "age", "installed"], "user"),
        **dict.fromkeys(["item_id", "category", "price"], "item"),
        **dict.fromkeys(["device", "hour"], "impression"),
    }


def test_ids_that_occur_once_prove_nothing(prepared):
    users = [*range(ROWS - 2), 0, 1]
    data = prepared({"user_id": users, "device": [user % 3 for user in users]})
    assert sides(data)["device"] == "impression"


def test_a_rare_flag_is_not_mistaken_for_a_users_own(prepared):
    data = prepared({"user_id": USER, "promo": np.arange(ROWS) % 97 == 0})
    assert sides(data)["promo"] == "impression"


def test_what_a_request_shares_is_not_the_users_own(prepared):
    request = np.arange(3000) // 30
    hours, users = np.random.default_rng(0).integers(24, size=100), request % 50
    log = {"user_id": users, "hour": hours[request], "age": 20 + users, "timestamp": request}
    assert sides(prepared(log)) == {"user_id": "user", "hour": "impression", "age": "user"}


def test_a_price_that_changes_now_and_then_is_the_items_own(prepared):
    item, day = np.arange(3000) % 30, np.arange(3000) // 30
    data = prepared({"item_id": item, "price": item + 0.5 * (day > 70), "timestamp": day})
    assert sides(data)["price"] == "item"


def served_log():
    request = np.arange(ROWS) // 6
    return {
        "request_id": [f"r{number}" for number in request],
        "timestamp": 1_700_000_000 + request,
        "position": np.arange(ROWS) % 6 + 1,
        "score": np.linspace(0, 1, ROWS),
        "version": request // 50,
        "item_id": ITEM,
    }


def test_what_the_ranker_logged_about_itself_is_no_feature(prepared):
    data = prepared(served_log())
    assert list(data.encoder.fields) == ["item_id"]
    assert data.train.positions[:7].tolist() == [0, 1, 2, 3, 4, 5, 0]


def test_a_feature_keeps_a_name_that_the_ranker_gave_up(prepared):
    log = served_log()
    log |= {f"widerank_{name}": log[name] for name in ("version", "position")}
    data = prepared(log | {"position": USER})
    assert set(data.encoder.fields) == {"item_id", "version", "position"}
    assert data.train.positions.max() == 5


def test_the_config_overrules_inference(prepared):
    features = {
        "Score": FeatureConfig(buckets=4),
        "year": FeatureConfig(kind=Kind.CATEGORY, side=Side.ITEM),
        "route": FeatureConfig(separator="/", width=2),
    }
    log = served_log() | {"year": 1990 + USER, "route": ["a/b/c", "d"] * (ROWS // 2)}
    data = prepared(log, features=features, position="", ignore=("VERSION",))
    fields = data.encoder.fields
    assert len(fields["score"].feature.edges) == 3
    assert (fields["year"].feature.kind, fields["year"].feature.side) == ("category", "item")
    assert decoded(data, data.train, "route")[:2] == [{"b", "c"}, {"d"}]
    assert "position" in fields
    assert data.train.positions is None
    assert data.encoder.spec.left_out["version"] == "ignored"


@pytest.mark.parametrize("stray", ["#DIV/0!", "about 3"])
def test_a_stray_word_does_not_turn_numbers_into_categories(prepared, stray):
    with pytest.raises(InputError, match="column 'price', row 13: expected a number"):
        prepared({"price": [*np.arange(12) + 0.5, stray, 1.5, 2.5] + [3.5] * 15})


def test_typed_lists_keep_their_values_whole(prepared, tmp_path):
    apps = [["a|b", "c"], [], None, ["c"]] * 10
    frame = pl.DataFrame({"apps": apps, "label": coin_flips(40)})
    frame.write_parquet(tmp_path / "log.parquet")
    frame.write_ndjson(tmp_path / "log.jsonl")
    for name in ("log.parquet", "log.jsonl"):
        data = prepared(tmp_path / name)
        assert decoded(data, data.train, "apps")[:4] == [{"a|b", "c"}, set(), set(), {"c"}]
