"""Feedback that names events: what was shown, several heads, amounts, and clients' times."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.support.journal import answer, reaction, records, write
from tests.support.server import run
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period

HEADS = {"heads": ["click", "like", "watch_s"], "amounts": ["watch_s"]}
STORED = Path(__file__).parents[1] / "stored" / "logs-format-2"


def event(item, name, time=110, request_id="r", **fields):
    return reaction(request_id, time, item, int(name != "shown")) | {"event": name} | fields


@pytest.fixture
def rows(tmp_path):
    def join(answers, reactions, *columns):
        folder, out = write(tmp_path / "logs", answers, reactions), tmp_path / "out.parquet"
        Dataset(Join([folder], Period(60, 0, 10_000)), None).write(out)
        return pl.read_parquet(out).select(columns).rows()

    return join


def test_only_shown_items_are_rows_at_the_positions_where_they_were_shown(rows):
    answers = [answer("r", 100, ["a", "b", "c"]), answer("whole", 100, ["a", "b"])]
    events = [event("c", "shown", position=0), event("b", "shown"), event("c", None)]

    assert rows(answers, events, "request_id", "item_id", "position", "label") == [
        ("r", "b", 1, 0),
        ("r", "c", 0, 1),
        ("whole", "a", 0, 0),
        ("whole", "b", 1, 0),
    ]


def test_each_head_has_a_column_which_is_empty_before_it_existed(rows):
    answers = [
        answer("old", 50, ["a"]),
        answer("r", 100, ["a", "b"], source=HEADS | {"version": 2}),
    ]
    events = [
        event("a", None, 60, "old"),
        event("a", "click"),
        event("a", None),
        event("b", "like"),
    ]
    events += [event("a", "watch_s", value=seconds) for seconds in (3, 41.5, 20)]

    assert rows(answers, [*events, event("b", "buy")], *HEADS["heads"]) == [
        (1, None, None),
        (1, 0, 41.5),
        (0, 1, 0),
    ]


def test_the_window_goes_by_the_clients_time_even_if_its_clock_is_behind(rows):
    times = {"timely": 130, "late": 200, "behind": 1}
    events = [event(item, None, 5000, happened=time) for item, time in times.items()]

    assert rows([answer("r", 100, list(times))], events, "label") == [(1,), (0,), (1,)]


@pytest.mark.parametrize(
    ("ranked", "sent", "label"),
    [(101, "101.0", 1), ("101.0", 101, 1), ("é", " e\u0301", 1), ("1.50", "1.5", 0), (1, "01", 0)],
)
def test_ids_join_as_they_do_everywhere_else(rows, ranked, sent, label):
    assert rows([answer("r", 100, [ranked])], [event(sent, None)], "label") == [(label,)]


def test_stored_logs_of_format_2_give_a_data_set_and_a_comparison(tmp_path):
    out, period = tmp_path / "rows.csv", ("--until", "2999-01-01")

    joined = run("dataset", STORED, "--out", out, *period)
    compared = json.loads(run("compare", STORED, "--json", *period).stdout)

    assert "--label click,like --amount watch_s" in joined.stdout
    assert "Left out 1 items" in joined.stdout
    assert sorted(pl.read_csv(out).select("item_id", "position", *HEADS["heads"]).rows()) == [
        ("app1", 1, 1, 1, 41.5),
        ("app3", 0, 0, 0, 0),
    ]
    assert [(head["head"], head["click_rate"]["value"]) for head in compared] == [
        ("click", 0.5),
        ("like", 0.5),
        ("watch_s", 20.75),
    ]
    (line,) = records(STORED, "impressions")
    predicted = sum(line["predictions"]["like"][line["ids"].index(app)] for app in ("app1", "app3"))
    assert compared[1]["calibration"]["value"] == pytest.approx(predicted)
    assert "mean watch_s" in run("compare", STORED, *period).stdout
