from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.logs import as_version, coin_flips, decoded, write_app_store_log, write_log
from widerank.errors import InputError
from widerank.features.spec import MISSING, UNKNOWN, Kind, Side
from widerank.features.values import id_token
from widerank_export.dataset import example_files, matrix, splitting
from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.evaluation.signals import times_of
from widerank_export.formats import files
from widerank_export.formats.files import Source
from widerank_export.schema.config import DataConfig, FeatureConfig

PAIRS = {"user_id": ["a", "b"] * 20, "item_id": ["x", "x", "y", "y"] * 10}


def record(data, side, name):
    table = data.tables[side]
    return table.record(table.ids.code(name, id_token))


def test_ids_are_opaque_and_no_text_is_special(prepared):
    ids = ["7", "007", "7.5", str(2**64), str(2**64 + 1), "NA", "null", "(unknown)", "0", "1"]
    data = prepared({"user_id": ids * 10, "word": ids[3:] * 14 + ["NaN", "None"]}, min_count=1)
    assert set(data.encoder.vocabularies["user_id"].tokens) == set(ids)
    assert data.train.rows(slice(None))["user"].min() > UNKNOWN
    assert data.train.rows(slice(None))["impression"].min() > UNKNOWN


def test_vocabularies_come_from_training_rows_and_tables_hold_every_id(prepared):
    users = ["often"] * 85 + ["twice"] * 2 + [None] * 3 + ["late"] * 10
    data = prepared({"user_id": users, "timestamp": range(100)})
    assert list(data.encoder.vocabularies["user_id"].tokens) == ["often"]
    assert set(data.tables[Side.USER].ids.tokens) == {"often", "twice", "late"}
    assert data.train.rows(slice(84, 88))["user"].ravel().tolist() == [2, UNKNOWN, UNKNOWN, MISSING]
    assert set(decoded(data, data.valid, "user_id")) == {"(unknown)"}
    assert data.tables[Side.USER].tensors["user"][:2].tolist() == [[MISSING], [UNKNOWN]]


def test_the_latest_rows_validate_and_an_instant_is_never_split(prepared):
    days = np.random.default_rng(0).permutation(np.arange(140) // 20 + 1)
    data = prepared({"date": [f"2024-05-0{day}" for day in days], "x": days % 2})
    assert len(data.valid) == 20
    assert data.train.times.max() < data.valid.times.min()


def test_a_long_log_holds_back_only_as_much_as_validation_needs(prepared, monkeypatch):
    monkeypatch.setattr(splitting, "VALID_ROWS", 30)
    log = {"x": list("ab") * 500, "timestamp": range(1000)}
    assert (len(prepared(log).valid), len(prepared(log, valid_share=0.1).valid)) == (30, 100)


def test_a_session_is_an_occasion_only_if_there_are_many(prepared):
    many = prepared({"x": list("ab") * 300, "Session": [f"s{row // 5}" for row in range(600)]})
    assert "Session" in many.encoder.spec.left_out
    assert "Session" in prepared({"Session": ["morning", "evening"] * 20}).encoder.fields


def test_without_time_a_fixed_tenth_validates(prepared):
    data = prepared({"row_id": range(50)}, features={"row_id": FeatureConfig(kind=Kind.NUMBER)})
    assert np.flatnonzero(data.log.parts[0].held).tolist() == [4, 12, 25, 33, 46]
    assert data.train.times is None


def test_one_date_throughout_is_no_reason_to_fail(prepared):
    data = prepared(PAIRS | {"date": ["2024-05-01"] * 40})
    assert (len(data.train), len(data.valid)) == (36, 4)


@pytest.mark.parametrize("instants", [3, 5000])
def test_rows_stay_whole_and_in_time_order_through_shards(prepared, monkeypatch, instants):
    monkeypatch.setattr(files, "BATCH_ROWS", 300)
    monkeypatch.setattr(example_files, "SHARD_BYTES", 2000)
    monkeypatch.setattr(matrix, "MAPPED_BYTES", 0)
    row, labels = np.arange(1000), coin_flips(1000)
    times = np.random.default_rng(1).integers(instants, size=1000)
    log = {"user_id": row % 7, "x": row * 3 % 11, "w": row, "timestamp": times, "label": labels}
    data = prepared(log, weight="w", features={"x": FeatureConfig(kind=Kind.CATEGORY)})
    order = np.concatenate([data.train.weights, data.valid.weights]).astype(int)
    assert order.tolist() == np.argsort(times, kind="stable").tolist()
    order = order[: len(data.train)]
    assert data.train.labels.tolist() == labels[order].tolist()
    assert decoded(data, data.train, "x") == [str(row * 3 % 11) for row in order]
    assert decoded(data, data.train, "user_id") == [str(row % 7) for row in order]
    index = np.array([5, 6, 7, 0, 400, 400, 1])
    for some, whole in zip(data.train.rows(index), data.train.rows(slice(None)), strict=True):
        np.testing.assert_array_equal(some, whole[index])


def test_batch_size_changes_nothing(prepared, tmp_path, monkeypatch):
    log = write_app_store_log(tmp_path / "log.csv", 1500)
    whole = prepared(log, label="click")
    monkeypatch.setattr(files, "BATCH_ROWS", 400)
    parted = prepared(log, label="click")
    assert parted.encoder.spec == whole.encoder.spec
    np.testing.assert_equal(*(data.train.rows(slice(None)).tensors for data in (parted, whole)))
    assert list(parted.tables[Side.USER].records) == list(whole.tables[Side.USER].records)


def test_a_row_is_encoded_as_its_raw_values_are_in_a_request(prepared, tmp_path):
    data = prepared(write_app_store_log(tmp_path / "log.csv", 1000), label="click")
    raw, rows = app_store_log(1000).head(len(data.train)), data.train.rows(slice(None))
    for name, field in data.encoder.fields.items():
        expected = [np.ravel(field.codec.one(value)) for value in raw[name]]
        np.testing.assert_array_equal(field.of(rows), expected)


def test_several_files_in_any_column_order_are_one_log(prepared):
    second = {"Item ID": ["z"] * 10, "USER_ID": ["c"] * 10, "label": [0, 1] * 5}
    data = prepared(PAIRS, second)
    assert len(data.train) + len(data.valid) == 50
    assert decoded(data, data.train, "item_id")[-1] == "z"


def test_tables_are_joined_by_id_and_not_stored_on_each_row(prepared, tmp_path):
    items = write_log(
        tmp_path / "items.csv",
        id=["y", "x", "new"],
        price=["2", None, "9.5"],
        tags=["p|q", "q", ""],
    )
    data = prepared(PAIRS, items=items)
    assert decoded(data, data.train, "tags")[:3] == [{"q"}, {"q"}, {"p", "q"}]
    assert decoded(data, data.train, "price")[0] == "(missing)"
    assert data.encoder.fields["price"].feature.side is Side.ITEM
    assert record(data, Side.ITEM, "y") == {"price": 2, "tags": ["p", "q"]}
    assert record(data, Side.ITEM, "new") == {"price": 9.5}
    assert data.train.layout.width == 2


def test_the_log_wins_in_a_row_and_the_file_in_the_table(prepared, tmp_path):
    items = write_log(tmp_path / "items.csv", item_id=["x", "z"], colour=["red", "pink"])
    logged = PAIRS | {"colour": ["blue", None, "green", "green"] * 10}
    data = prepared(logged, PAIRS, items=items, min_count=1)
    colours = decoded(data, data.train, "colour")
    assert colours[:3] == ["blue", "(missing)", "green"]
    assert set(colours[-8:]) == {"red", "green"}
    assert record(data, Side.ITEM, "x") == {"colour": "red"}


def test_a_table_keeps_the_latest_value_by_time(prepared):
    log = PAIRS | {"price": range(40), "timestamp": range(40, 0, -1)}
    data = prepared(log, features={"price": FeatureConfig(side=Side.ITEM)})
    assert [record(data, Side.ITEM, name) for name in "xy"] == [{"price": 0}, {"price": 2}]


def test_a_list_is_as_wide_as_the_longest_with_headroom_up_to_the_cap(prepared):
    log = {"apps": ["|".join("abcdefgh"), "a"] * 20}
    assert prepared(log).encoder.fields["apps"].feature.width == 10
    assert prepared(log, max_width=4).encoder.fields["apps"].feature.width == 4


def test_a_validation_file_is_not_learnt_from(prepared, tmp_path):
    valid = write_log(tmp_path / "v.csv", user_id=["c"] * 4, item_id=["x"] * 4, label=[0, 1] * 2)
    data = prepared(PAIRS | {"timestamp": range(40)}, valid=valid)
    assert (len(data.train), len(data.valid)) == (40, 4)
    assert decoded(data, data.valid, "user_id") == ["(unknown)"] * 4


def test_three_warm_starts_keep_every_code_and_edge(prepared, tmp_path):
    before = None
    for day in range(3):
        log = write_app_store_log(tmp_path / f"{day}.csv", 1500, day=day, drift=0.3)
        data = prepared(log, label="click", previous=before and as_version(before))
        if before:
            assert list(data.encoder.fields) == list(before.encoder.fields)
            assert data.encoder.fields["age"].feature == before.encoder.fields["age"].feature
            for name, old in before.encoder.vocabularies.items():
                grown = list(data.encoder.vocabularies[name].tokens)
                assert grown[: len(old.tokens)] == list(old.tokens)
                assert len(set(grown)) == len(grown)
            users, old = data.tables[Side.USER], before.tables[Side.USER]
            gone = sorted(set(old.ids.tokens) - set(app_store_log(1500, day=day, drift=0.3)[:, 0]))
            assert users.ids.size > old.ids.size
            assert record(data, Side.USER, gone[0]) == record(before, Side.USER, gone[0]) != {}
        before = data


def test_a_warm_start_takes_the_table_and_the_rule_from_before(prepared, tmp_path):
    items = write_log(tmp_path / "items.csv", item_id=["x", "y"], colour=["red", "blue"])
    log = PAIRS | {"label": [5, 1, 2, 4, 3] * 8}
    first = prepared(log, items=items, positive=">=4")
    data = prepared(log | {"extra": [1, 2] * 20}, previous=as_version(first))
    assert decoded(data, data.train, "colour") == decoded(first, first.train, "colour")
    assert data.train.labels.tolist() == first.train.labels.tolist()
    assert "extra" in data.encoder.spec.left_out
    with pytest.raises(InputError, match="'colour', which is now left out; train without --warm"):
        prepared(log, previous=as_version(first), ignore=("colour",))


def test_a_warm_start_cannot_make_a_head_of_a_feature(prepared):
    log = PAIRS | {"label": [1, 0, 0, 1, 0] * 8, "f1": [0, 1] * 20}
    with pytest.raises(InputError, match="'f1', so that column cannot become a head"):
        prepared(log, previous=as_version(prepared(log)), label=("label", "f1"))


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({}, {"label": "lable"}, r"log0.csv has no column 'lable' \(did you mean 'label'\?\)"),
        ({}, {"user_id": "who"}, "has no column 'who' .* --user-id"),
        ({}, {"ignore": ("colour",)}, "has no column 'colour' .* --ignore"),
        ({}, {"ignore": ("label",)}, "'label' is needed"),
        ({}, {"weight": "label"}, "two roles"),
        ({}, {"ignore": ("user_id", "item_id")}, "no column to learn from"),
        ({"label": [1] * 40}, {}, "log0.csv: column 'label' has only positive labels"),
        ({"label": [1, 2] * 20}, {"positive": ">=4"}, "only negative .* such as '1', '2'"),
        ({"label": ["a", "b"] * 20}, {}, "name those of 'a', 'b' that count"),
        ({"label": ["a", "b"] * 20}, {"positive": "=a|c"}, "'c', which is no row's .* 'a', 'b'"),
        ({"w": [1, -1] * 20}, {"weight": "w"}, "column 'w', row 2: '-1' is no weight"),
        ({"p": [1, 1.5] * 20}, {"position": "p"}, "column 'p', row 2: '1.5' is no position"),
        ({"item_id": [None] * 40}, {}, "column 'item_id': every id is empty"),
        ({}, {"features": {"user_id": FeatureConfig(kind=Kind.NUMBER)}}, "is the user id"),
    ],
)
def test_an_unusable_log_is_refused(prepared, columns, settings, message):
    with pytest.raises(InputError, match=message):
        prepared(PAIRS | columns, **settings)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"item_id": ["x", "y", " x"], "a": [1, 2, 3]}, "the same id 'x'"),
        ({"item_id": ["x", None], "a": [1, 2]}, "row 2: the id is empty"),
        ({"sku": ["x", "y"]}, "items.csv has no column 'item_id'"),
        ({"item_id": ["X1", "Y1"]}, "only 0% of its ids are in"),
    ],
)
def test_an_unusable_table_is_refused(prepared, tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        prepared(PAIRS, items=write_log(tmp_path / "items.csv", **columns))


def test_the_log_cannot_validate_itself(prepared, tmp_path):
    with pytest.raises(InputError, match="given twice"):
        prepared(PAIRS, valid=tmp_path / "log0.csv")


def test_a_warm_start_keeps_the_weight_time_and_position_columns(prepared):
    log = PAIRS | {"w": [1, 10] * 20, "when": range(40), "slot": [0, 1, 2, 3] * 10}
    first = prepared(log, weight="w", time="when", position="slot")
    train = prepared(log, previous=as_version(first)).train
    assert train.weights.tolist() == first.train.weights.tolist()
    assert train.positions.tolist() == first.train.positions.tolist()
    assert train.times.tolist() == first.train.times.tolist()


def test_weights_that_erase_a_class_are_refused(prepared):
    with pytest.raises(InputError, match="'seconds' weighs every negative training row as 0"):
        prepared(PAIRS | {"label": [0, 1] * 20, "seconds": [0, 30] * 20}, weight="seconds")


def test_rare_positives_reach_both_training_and_validation(prepared):
    data = prepared({"word": list("abcd") * 500, "label": [1, 1, 1] + [0] * 1997})
    assert (data.train.labels.sum(), data.valid.labels.sum()) == (2, 1)


def test_a_feature_named_id_is_refused_since_no_request_could_send_it(prepared):
    log = {"user_id": PAIRS["user_id"], "id": PAIRS["item_id"]}
    with pytest.raises(InputError, match="--item-id id"):
        prepared(log)
    assert prepared(log, item_id="id").encoder.spec.item_id == "id"


def test_a_quantity_stays_a_number_whatever_its_last_word(prepared):
    data = prepared(PAIRS | {"time_on_site": np.arange(40) % 7 * 13})
    assert data.encoder.fields["time_on_site"].feature.kind is Kind.NUMBER


@pytest.mark.parametrize(("spelling", "month"), [("01/{day}/2025", 3), ("{day}/01/2025", 4)])
def test_a_later_file_of_ambiguous_dates_is_read_in_the_logs_order(tmp_path, spelling, month):
    dates = [spelling.format(day=row // 20 + 1) for row in range(400)]
    log = write_log(
        tmp_path / "log.csv", date=dates, x=coin_flips(400, 1), label=coin_flips(400, 2)
    )
    spec = prepare([log], DataConfig(label="label"), tmp_path).encoder.spec
    later = Source(write_log(tmp_path / "later.csv", date=["03/04/2025"], x=[1]))
    expected = datetime(2025, month, 7 - month, tzinfo=UTC).timestamp()
    assert times_of(next(later.batches()), spec).tolist() == [expected]
