"""Logs as databases, pandas and spreadsheets export them give what a clean log gives."""

from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.logs import coin_flips, decoded, write_log
from widerank.errors import InputError
from widerank.features.encoder import Encoder
from widerank.features.spec import Side
from widerank.features.vocabulary import Vocabulary
from widerank_export.evaluation.signals import times_of

ROWS = 2000
draw = np.random.default_rng(5)
USER, ITEM = draw.integers(100, 160, ROWS), draw.integers(500, 540, ROWS)
TAGS = {item: draw.permutation(12)[: draw.integers(1, 5)].tolist() for item in range(500, 540)}
START = datetime(2021, 3, 1, tzinfo=UTC).timestamp()
HOURS = START + 3600 * (np.arange(ROWS) // 10)


def kind_and_side(data, name):
    feature = data.encoder.fields[name].feature
    return f"{feature.side} {feature.kind}"


def spelt(time_format, times=HOURS):
    return [datetime.fromtimestamp(moment, UTC).strftime(time_format) for moment in times]


def test_spellings_of_one_value_are_one(prepared):
    plain = {"user_id": USER, "word": ["caf\u00e9", "tea"] * 1000}
    other = {"user_id": USER.astype(float), "word": ["cafe\u0301", "tea"] * 1000}
    assert prepared(plain, other).distinct == {"user_id": 60, "word": 2}


@pytest.mark.parametrize("rounded", ["1.23457E+17", "1.2345678901234568e+17", f"{2**60}.0"])
def test_ids_that_a_float_has_rounded_are_refused(prepared, rounded):
    with pytest.raises(InputError, match=r"row 3: the id .* was rounded as a float"):
        prepared({"user_id": [1, "5e123", rounded] * 20})


def test_a_warm_start_matches_ids_that_were_stored_as_floats(prepared, tmp_path):
    first = prepared({"user_id": USER, "age": USER % 7})
    ids, table = first.encoder.vocabularies["user_id"], first.tables[Side.USER]

    def as_floats(vocabulary):
        return Vocabulary.of(f"{token}.0" for token in vocabulary.tokens)

    Encoder(first.encoder.spec, {"user_id": as_floats(ids)}).save(tmp_path / "encoder")
    as_floats(table.ids).save(tmp_path / "ids")
    stored = SimpleNamespace(
        encoder=Encoder.open(first.encoder.spec, tmp_path / "encoder"),
        tables={Side.USER: replace(table, ids=Vocabulary.open(tmp_path / "ids"))},
        signals=None,
        folder=tmp_path,
        number=1,
    )
    second = prepared({"user_id": USER.astype(float)}, previous=stored)
    assert list(second.encoder.vocabularies["user_id"].tokens) == list(ids.tokens)
    assert decoded(second, second.train, "age") == decoded(first, first.train, "age")


@pytest.mark.parametrize(
    "spell",
    [
        lambda tags: "{" + ",".join(map(str, tags)) + "}",
        lambda tags: "{" + ",".join(f'"{tag}"' for tag in tags) + "}",
        lambda tags: str(np.array(tags, float)),
        lambda tags: repr(np.array(tags)),
        lambda tags: str(tuple(tags)),
        lambda tags: str(set(map(str, tags))),
        lambda tags: "|".join(map(str, draw.permutation(tags))),
    ],
)
def test_a_list_is_the_same_set_however_it_is_printed(prepared, spell):
    data = prepared({"item_id": ITEM, "tags": [spell(TAGS[item]) for item in ITEM]})
    assert kind_and_side(data, "tags") == "item multi"
    items = decoded(data, data.train, "item_id")
    assert decoded(data, data.train, "tags") == [set(map(str, TAGS[int(item)])) for item in items]


def test_braces_around_a_guid_are_no_list(prepared):
    data = prepared({"shop": [f"{{{item:X}-AB}}" for item in ITEM]})
    assert kind_and_side(data, "shop") == "impression category"


def test_a_null_id_is_no_user(prepared):
    users = [user if row % 5 else "\\N" for row, user in enumerate(USER)]
    data = prepared({"user_id": users, "country": [f"c{user % 4}" for user in USER]})
    assert data.distinct["user_id"] == 60
    assert kind_and_side(data, "country") == "user category"


def test_row_numbers_of_two_resets_are_left_out(prepared):
    rows = draw.permutation(10 * ROWS)[:ROWS]
    data = prepared({"item_id": ITEM, "level_0": rows, "index": rows})
    assert list(data.encoder.fields) == ["item_id"]


@pytest.mark.parametrize(
    ("name", "values", "time_format"),
    [
        ("hour", spelt("%y%m%d%H"), None),
        ("hour", spelt("%y%m%d%H"), "%y%m%d%H"),
        ("dt", spelt("%Y%m%d%H"), None),
        ("time", spelt("%Y-%m-%d %I%p"), "%Y-%m-%d %I%p"),
        ("event_time", HOURS / 86_400 + 25_569, None),
        ("time_ms", (HOURS * 1000).astype(int), None),
        ("createdAtUtc", spelt("%Y-%m-%d %H:%M"), None),
    ],
)
def test_times_under_other_names_and_notations(prepared, name, values, time_format):
    data = prepared({name: values, "item_id": ITEM}, time_format=time_format)
    assert data.log.roles.time == name
    assert [*data.train.times, *data.valid.times] == HOURS.tolist()


@pytest.mark.parametrize(
    ("name", "values"), [("hour", ITEM % 24), ("day", ITEM % 7), ("time_ms", USER * ITEM)]
)
def test_hours_and_durations_are_features(prepared, name, values):
    assert list(prepared({name: values}).encoder.fields) == [name]


@pytest.mark.parametrize("time_format", ["%d/%b/%Y:%H:%M:%S %z", "%d-%b-%y %I.%M.%S %p"])
def test_times_in_an_unknown_spelling_ask_for_their_format(prepared, time_format):
    log = {"timestamp": spelt(time_format), "item_id": ITEM}
    with pytest.raises(InputError, match=r"'timestamp'.* is not a time.*--time-format"):
        prepared(log)
    data = prepared(log, time_format=time_format)
    assert [*data.train.times, *data.valid.times] == HOURS.tolist()


def test_a_time_of_day_is_no_category_unless_it_is_a_slot(prepared):
    clock = spelt("%H:%M:%S", START + 37 * np.arange(ROWS))
    data = prepared({"date": spelt("%Y-%m-%d"), "time": clock, "slot": spelt("%H:%M")})
    assert data.log.roles.time == "date+time"
    assert list(data.encoder.fields) == ["slot"]


@pytest.mark.parametrize(
    ("columns", "time_format"),
    [
        ({"Date": "%Y-%m-%d", "Time": "%H:%M:%S"}, None),
        ({"event_date": "%d %b %Y", "event_time": "%I:%M %p"}, None),
        ({"date": "%Y-%m-%d 00:00:00", "time": "%H:%M"}, None),
        ({"date": "%d/%m/%Y", "time": "%H:%M:%S"}, "%d/%m/%Y"),
        ({"date": "%d/%m/%Y", "time": "%H:%M"}, "%d/%m/%Y %H:%M"),
        ({"dt": "%Y%m%d", "hour": "%H"}, None),
    ],
)
def test_a_date_and_its_time_of_day_are_one_time(prepared, columns, time_format):
    log = {name: spelt(spelling) for name, spelling in columns.items()} | {"item_id": ITEM}
    data = prepared(log, time_format=time_format)
    spec = data.encoder.spec
    assert spec.time == "+".join(columns)
    assert [*data.train.times, *data.valid.times] == HOURS.tolist()
    assert next(iter(columns)) not in data.encoder.fields
    assert spec.names() > columns.keys()
    assert times_of(next(data.log.sources[0].batches()), spec).tolist() == HOURS.tolist()
    assert prepared(log, time=spec.time, time_format=time_format).encoder.spec == spec


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        ({"date": spelt("%Y-%m-%d %H:%M"), "hour": spelt("%H")}, {}),
        ({"date": spelt("%Y-%m-%d"), "time": ITEM % 24}, {}),
        ({"date": spelt("%Y-%m-%d"), "time": spelt("%H:%M")}, {"time": "date"}),
    ],
)
def test_a_whole_time_a_duration_and_a_named_date_are_not_joined(prepared, log, settings):
    assert prepared(log, **settings).log.roles.time == "date"


def test_texts_are_counted_over_all_the_training_rows(prepared):
    def log(first):
        return {"query": [f"cheap red shoes {first + row % 50}" for row in range(ROWS)]}

    assert prepared(log(0), log(50)).distinct["query"] == 100


def test_folders_for_the_year_month_and_day_are_one_date(prepared, tmp_path):
    for day in range(1, 11):
        folder = tmp_path / f"lake/year=2021/month=3/day={day:02}"
        folder.mkdir(parents=True)
        write_log(folder / "part.csv", item_id=ITEM[:200], label=coin_flips(200))
    data = prepared(tmp_path / "lake", since="5d")
    assert list(data.encoder.fields) == ["item_id"]
    assert len(data.train) == 800
    assert set(data.valid.times) == {START + 9 * 86_400}


def test_serial_days_follow_the_dates_of_an_earlier_file(prepared):
    early = {"timestamp": spelt("%Y-%m-%d %H:%M", HOURS - 10**6), "item_id": ITEM}
    data = prepared(early, {"timestamp": HOURS / 86_400 + 25_569, "item_id": ITEM})
    assert data.valid.times.tolist() == HOURS[-400:].tolist()


@pytest.mark.parametrize(("since", "rows"), [("2d", 480), ("2021-03-09T02:00", 60), ("99d", ROWS)])
def test_since_counts_back_from_the_latest_row(prepared, since, rows):
    data = prepared({"timestamp": HOURS, "item_id": ITEM}, since=since)
    assert [*data.train.times, *data.valid.times] == HOURS[-rows:].tolist()


@pytest.mark.parametrize("days_late", [0, 4])
def test_since_leaves_old_partitions_unread(prepared, tmp_path, days_late):
    days = np.array(spelt("%Y-%m-%d", HOURS + days_late * 86_400))
    for day in np.unique(days):
        (folder := tmp_path / "lake" / f"dt={day}").mkdir(parents=True)
        rows = days == day
        write_log(folder / "a.csv", timestamp=HOURS[rows], item_id=ITEM[rows], label=USER[rows] % 2)
    if not days_late:
        (tmp_path / "lake" / f"dt={days[0]}" / "b.parquet").write_text("broken")
    data = prepared(tmp_path / "lake", since="2d")
    assert [*data.train.times, *data.valid.times] == HOURS[-480:].tolist()


def test_a_recbole_header_declares_the_kinds(prepared, tmp_path):
    columns = {"level:token": ITEM % 9, "zip:float": USER, "tags:token_seq": ["a b", "c"] * 1000}
    data = prepared(write_log(tmp_path / "a.csv", **columns, **{"label:float": coin_flips(ROWS)}))
    kinds = {name: field.feature.kind for name, field in data.encoder.fields.items()}
    assert kinds == {"level": "category", "zip": "number", "tags": "multi"}
    assert data.distinct["tags"] == 3


def test_since_is_not_moved_by_a_row_from_the_future(prepared):
    data = prepared({"timestamp": [9e9, *HOURS[1:]], "item_id": ITEM}, since="2d")
    assert data.log.rows == 480


@pytest.mark.parametrize("wrong", [32_503_680_000, START + 86_400 * 365])
def test_rows_dated_far_after_the_others_are_skipped(prepared, wrong):
    times = np.where(np.arange(ROWS) % 500 == 7, wrong, HOURS)
    data = prepared({"timestamp": times, "item_id": ITEM})
    assert data.log.rows == ROWS - 4
    assert data.valid.times.max() == HOURS[-1]
    assert "4 of 2,000 rows are dated far after the others" in data.log.notes()[0]


def test_many_placeholder_dates_are_an_error(prepared):
    times = np.where(np.arange(ROWS) % 20 == 7, "9999-12-31", spelt("%Y-%m-%d"))
    with pytest.raises(InputError, match=r"row 8: '9999-12-31' is far after"):
        prepared({"timestamp": times, "item_id": ITEM})


def test_a_log_may_trail_off_or_count_from_its_own_start(prepared):
    trailing = [*HOURS[:-5], *(HOURS[-5:] + 86_400 * 5)]
    for times in (trailing, np.arange(ROWS) * 10**7):
        assert prepared({"timestamp": times, "item_id": ITEM}).log.rows == ROWS


@pytest.mark.parametrize(
    ("time", "since", "message"),
    [(None, "2022-01-01", "no row since"), ("", "2d", "needs the time"), (None, "week", "give a")],
)
def test_since_says_why_it_cannot_apply(prepared, time, since, message):
    with pytest.raises(InputError, match=message):
        prepared({"timestamp": HOURS, "item_id": ITEM}, since=since, time=time)


MANY = 20_000
LEVEL = draw.integers(300, size=MANY)
SCATTERED = np.sort(draw.choice(24_000, 300, replace=False))
BY_LEVEL, RISING, FLAT = draw.random(300)[LEVEL], 0.2 + LEVEL / 600, 0.3


@pytest.mark.parametrize(
    ("values", "chance", "kind"),
    [
        (SCATTERED[LEVEL], FLAT, "category"),
        (SCATTERED[LEVEL], BY_LEVEL, "category"),
        (LEVEL, BY_LEVEL, "category"),
        (SCATTERED[LEVEL], RISING, "number"),
        (LEVEL, RISING, "number"),
        (LEVEL, FLAT, "number"),
        (SCATTERED[LEVEL] * 100 + 99, FLAT, "number"),
        (draw.integers(10**6, size=MANY), FLAT, "number"),
    ],
)
def test_many_whole_numbers_are_codes_if_the_data_shows_it(prepared, values, chance, kind):
    labels = (np.random.default_rng(1).random(MANY) < chance).astype(int)
    assert prepared({"C14": values, "label": labels}).encoder.fields["C14"].feature.kind == kind


def test_a_quantity_of_each_item_is_no_code(prepared):
    labels = (np.random.default_rng(1).random(MANY) < BY_LEVEL).astype(int)
    data = prepared({"item_id": LEVEL, "x": SCATTERED[LEVEL], "label": labels})
    assert kind_and_side(data, "x") == "item number"


def test_codes_in_a_table_are_found(prepared, tmp_path):
    items = draw.integers(3000, size=MANY)
    table = write_log(tmp_path / "items.csv", item_id=range(3000), x=SCATTERED[LEVEL[:3000]])
    assert kind_and_side(prepared({"item_id": items}, items=table), "x") == "item category"


def test_categories_by_pattern_and_features_by_name(prepared):
    log = {"user_id": USER, "C1": ITEM % 9, "c2": ITEM / 4, "C3": [1] * ROWS, "I1": ITEM % 5}
    data = prepared(log, category=("C*",))
    kinds = {name: field.feature.kind for name, field in data.encoder.fields.items()}
    assert kinds == {"user_id": "category", "C1": "category", "c2": "category", "I1": "number"}
    data = prepared(log, only=("i1", "C3"))
    assert list(data.encoder.fields) == ["user_id", "C3", "I1"]
    assert data.encoder.spec.left_out["C1"] == "not among --features"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"category": ("D*",)}, "no column matches 'D\\*'"),
        ({"only": ("prise",)}, "did you mean 'price'"),
        ({"only": ("label",)}, "so it is no feature"),
    ],
)
def test_a_pattern_must_match_a_feature(prepared, options, message):
    with pytest.raises(InputError, match=message):
        prepared({"price": ITEM}, **options)


@pytest.mark.parametrize(("last", "message"), [("500.0", "the same id '500'"), ("\\N", "is empty")])
def test_a_table_reads_its_ids_as_the_log_does(prepared, tmp_path, last, message):
    table = write_log(tmp_path / "items.csv", item_id=[*range(500, 540), last], x=range(41))
    with pytest.raises(InputError, match=message):
        prepared({"item_id": ITEM}, items=table)
