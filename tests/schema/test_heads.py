import numpy as np
import pytest

from tests.support.logs import write_log
from widerank.errors import InputError
from widerank.features.spec import Head
from widerank_export.dataset.template import render
from widerank_export.schema.config import Config, DataConfig, load_config

ROWS = 4000
RANDOM = np.random.default_rng(0)
CLICK = (RANDOM.random(ROWS) < 0.4).astype(int)
LIKE = (RANDOM.random(ROWS) < 0.2).astype(int)
BUY = CLICK * (RANDOM.random(ROWS) < 0.3)
WATCH = RANDOM.integers(0, 50, ROWS) / 2
COLUMNS = {"colour": RANDOM.choice(["red", "blue"], ROWS), "click": CLICK, "like": LIKE}


def blanked(values, where):
    return ["" if hidden else value for value, hidden in zip(values, where, strict=True)]


def all_outcomes(data):
    return np.concatenate([data.log.outcomes(part) for part in data.log.parts])


@pytest.fixture
def read(tmp_path, prepared):
    def run(label="click,like", columns=None, **settings):
        log = write_log(tmp_path / "a.csv", **COLUMNS | (columns or {}))
        return prepared(log, label=label, **settings)

    return run


def test_no_head_is_a_feature(read):
    data = read(columns={"seconds": WATCH}, amount=("Seconds",))
    assert data.encoder.spec.heads == (Head("click"), Head("like"), Head("seconds", is_amount=True))
    assert list(data.encoder.fields) == ["colour"]
    assert np.array_equal(all_outcomes(data), np.stack([CLICK, LIKE, WATCH], 1))
    assert data.train.labels.shape == (len(data.train), 3)


def test_an_empty_cell_among_zeros_and_ones_is_unknown(read):
    hidden = np.arange(ROWS) % 3 == 0
    data = read(columns={"like": blanked(LIKE, hidden)})
    assert np.array_equal(all_outcomes(data)[:, 1], np.where(hidden, np.nan, LIKE), equal_nan=True)


def test_a_row_with_no_known_outcome_is_skipped(read):
    hidden = np.arange(ROWS) < 100
    data = read(columns={"like": blanked(LIKE, hidden), "click": blanked(CLICK, hidden)})
    assert data.log.rows == ROWS - 100
    assert "100 of 4,000 rows have no known outcome" in data.log.notes()[0]


def test_a_file_may_lack_a_later_head(tmp_path, prepared):
    old = write_log(tmp_path / "old.csv", colour=COLUMNS["colour"], click=CLICK)
    data = prepared(old, write_log(tmp_path / "new.csv", **COLUMNS), label="click,like")
    assert np.isnan(all_outcomes(data)).sum(0).tolist() == [0, ROWS]


def test_empty_cells_among_only_positives_are_zero(read):
    columns = {"like": blanked(LIKE, LIKE == 0), "spent": blanked(WATCH, WATCH == 0)}
    outcomes = all_outcomes(read(columns=columns, amount=("spent",)))
    assert np.array_equal(outcomes, np.stack([CLICK, LIKE, WATCH], 1))


def test_a_chain_of_outcomes_is_read_over_all_rows(read):
    repeat = BUY * LIKE
    columns = {"buy": blanked(BUY, CLICK == 0), "again": blanked(repeat, BUY == 0)}
    data = read("again,buy,click", columns, ignore=("like",))
    assert [head.follows for head in data.encoder.spec.heads] == ["buy", "click", None]
    assert np.array_equal(all_outcomes(data), np.stack([repeat, BUY, CLICK], 1))


@pytest.mark.parametrize("without_click", ["", 0])
def test_pending_outcomes_do_not_lower_a_rate(read, without_click):
    pending = np.random.default_rng(1).random(ROWS) < 0.5
    buy = np.where(CLICK, np.array(blanked(BUY, pending), object), without_click)
    outcomes = all_outcomes(read("click,buy", {"buy": buy}))
    assert np.nanmean(outcomes[:, 1]) == pytest.approx(BUY.mean(), rel=0.08)


def test_a_rule_is_for_the_labels_that_need_one(read):
    stars = RANDOM.integers(1, 6, ROWS)
    data = read("stars,like,shares", {"stars": stars, "shares": stars[::-1]}, positive=">=4")
    assert [head.positive for head in data.encoder.spec.heads] == [">=4", None, ">=4"]
    assert np.array_equal(all_outcomes(data), np.stack([stars >= 4, LIKE, stars[::-1] >= 4], 1))


def test_a_label_may_have_a_comma_in_its_name(read):
    assert read("yes, bought", {"yes, bought": BUY}).encoder.spec.heads == (Head("yes, bought"),)


def test_each_label_of_a_list_is_a_list_of_ids(prepared):
    lists = {"item_id": ["a b c"] * 60, "seen": ["a b", "c"] * 30, "kept": ["b", ""] * 30}
    data = prepared(lists, label="seen,kept", ignore=("label",))
    assert all_outcomes(data)[:6].tolist() == [[1, 0], [1, 1], [0, 0], [0, 0], [0, 0], [1, 0]]


def test_a_column_that_gives_any_head_away_is_left_out(read):
    data = read(columns={"x": LIKE * 3.5 + RANDOM.random(ROWS)})
    assert "(for 'like')" in data.leaks["x"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "click,lik"}, "lik"),
        ({"label": "click,Click"}, "two roles"),
        ({"amount": ("like",)}, "two roles"),
        ({"amount": ("colour",)}, "is no amount"),
        ({"amount": ("loss",), "columns": {"loss": -WATCH}}, "is no amount"),
        ({"amount": ("none",), "columns": {"none": 0 * LIKE}}, "no amount above 0"),
        ({"columns": {"like": 0 * LIKE}}, "'like' has only negative labels"),
        ({"columns": {"like": 2 * LIKE}}, "give a rule"),
        ({"only": ("like",)}, "so it is no feature"),
    ],
)
def test_bad_heads_are_refused(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(**settings)


def test_init_writes_the_heads(read, tmp_path):
    data = read(columns={"seconds": WATCH}, amount=("seconds",))
    config = Config(DataConfig(label="click,like", score="click + like"), {})
    (tmp_path / "w.toml").write_text(render(data, config, tmp_path))
    written = load_config(tmp_path / "w.toml").data
    assert (written.label, written.amount) == (("click", "like"), ("seconds",))
    assert written.score == "click + like"
