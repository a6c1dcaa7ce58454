import gzip
import json
import stat
import time

import polars as pl
import pytest

from tests.support.journal import answer, reaction, write
from tests.support.server import run
from widerank.errors import InputError
from widerank_export.feedback import logs
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period

MINUTE = Period(window=60, since=0, until=10_000)
YEAR = 365 * 86_400


@pytest.fixture(params=[1, logs.BLOCK_BYTES], ids=["a block a line", "one block"])
def joined(request, tmp_path, monkeypatch):
    """`joined(answers, reactions)` gives the join and its rows' labels."""
    monkeypatch.setattr(logs, "BLOCK_BYTES", request.param)

    def join(answers=(), reactions=(), period=MINUTE):
        join = Join([write(tmp_path / "logs", answers, reactions)], period)
        Dataset(join, "label").write(tmp_path / "out.parquet")
        return join, pl.read_parquet(tmp_path / "out.parquet")["label"].to_list()

    return join


def test_the_label_is_that_of_feedback_inside_the_window(joined):
    join, labels = joined(
        [answer("r", 100, ["clicked", "late", "skipped", "ignored", 42, "042"])],
        [
            reaction("r", 160, "clicked"),
            reaction("r", 161, "late"),
            reaction("r", 110, "skipped", 0),
            reaction("r", 110, "42"),
            reaction("r", 110, "never shown"),
            reaction("other", 110, "ignored"),
        ],
    )

    assert labels == [1, 0, 0, 0, 1, 0]
    assert (join.matched, join.late, join.unmatched) == (3, 1, 2)


def test_repeats_change_nothing_and_a_click_beats_a_skip(joined):
    clicks = [reaction("r", time, "a") for time in (500, 110, 120)]
    skips = [reaction("r", time, "a", 0) for time in (105, 130)]

    join, labels = joined([answer("r", 100, ["a"])], clicks + skips)

    assert (labels, join.repeats) == ([1], 4)


def test_feedback_goes_to_the_latest_use_of_a_request_id_at_its_best_position(joined):
    answers = [answer("r", time, ids) for time, ids in [(100, "a"), (110, "baa"), (115, "b")]]
    answers = [line | {"ids": list(line["ids"])} for line in [*answers, answer("r", 121, "a")]]

    _, labels = joined(answers, [reaction("r", 120, "a"), reaction("r", 122, "a")])

    assert labels == [0, 0, 1, 0, 0, 0]


def test_a_replica_whose_clock_is_a_little_behind_still_matches(joined):
    join, labels = joined(
        [answer("r", 100, ["a", "b"])], [reaction("r", 98, "a"), reaction("r", 90, "b")]
    )

    assert (labels, join.unmatched) == ([1, 0], 1)


def test_open_windows_are_left_out_even_with_a_click(joined):
    answers = [answer(f"r{time}", time, ["a"]) for time in (10, 100, 141)]

    join, labels = joined(answers, [reaction("r141", 142, "a")], Period(60, since=50, until=200))

    assert (labels, join.open, join.unmatched) == ([0], 1, 0)


def test_the_last_impressions_of_an_old_copy_are_not_taken_for_unclicked(joined):
    answers = [answer(f"r{time}", time, ["a"]) for time in (10, 100, 141, 170)]
    clicks = [reaction("r10", 20, "a"), reaction("r141", 165, "a")]

    join, labels = joined(answers, clicks, Period.of("1m", None, None))

    assert (labels, join.open) == ([1, 0], 2)
    assert "--until now" in join.notes()[1]
    assert joined(answers, clicks, Period.of("1m", None, "now"))[1] == [1, 0, 1, 0]


@pytest.mark.parametrize("age", [200, 2 * YEAR], ids=["fresh logs", "an old copy"])
def test_feedback_dated_a_year_ahead_does_not_close_open_windows(joined, age):
    start = time.time() - age
    answers = [answer(f"r{delay}", start + delay, ["a"]) for delay in (10, 100, 141, 170)]
    clicks = [reaction("r10", start + 20, "a"), reaction("r141", start + 165, "a")]
    misdated = reaction("r100", start + YEAR, "a")

    join, labels = joined(answers, [*clicks, misdated], Period.of("1m", None, None))

    assert (labels, join.rows, join.open, join.late) == ([1, 0], 2, 2, 1)


def test_lines_of_every_format_up_to_the_current_one_are_read(joined):
    answers = [answer(f"r{number}", 100, ["a"], format=number) for number in (0, 1, 2)]

    join, labels = joined(answers, [reaction("r1", 101, "a")])

    assert (labels, join.damaged) == ([1, 0], 1)


def test_replicas_are_joined_whether_torn_copied_or_compressed(joined, tmp_path):
    first = write(tmp_path / "logs" / "one", [answer("x", 100, ["a"])], name="b")
    write(tmp_path / "logs" / "copy of one", [answer("x", 100, ["a"])], name="b")
    second = write(tmp_path / "logs" / "two", reactions=[reaction("x", 101, "a")], name="c")
    with (first / "impressions-b.jsonl").open("ab") as file:
        file.write(b"\0\0\xff\n" + json.dumps(answer("y", 102, ["b"])).encode() + b'\n{"format":1,')
    plain = second / "feedback-c.jsonl"
    (second / "feedback-c.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()

    join, labels = joined()

    assert (labels, join.damaged) == ([1, 0], 2)


@pytest.mark.parametrize(("cut", "rows"), [(0, 2), (1, 2), (2, 1)])
def test_lines_written_between_the_two_readings_are_not_half_joined(tmp_path, cut, rows):
    file = write(tmp_path, [answer(name, 100, ["a"]) for name in "rst"]) / "impressions-a.jsonl"
    whole = file.read_bytes()
    file.write_bytes(whole[: 2 * len(whole) // 3 - cut])
    join = Join([tmp_path], MINUTE)
    file.write_bytes(whole)

    assert sum(len(part.block) for part in join.blocks()) == join.rows == rows


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([], "has no impressions"),
        ([answer("r", 9_999, ["a"])], "still open"),
        ([{"format": 1}], "none of the 1 lines"),
        ([{"format": 3}], "upgrade widerank"),
        ([answer("r", 100, ["a"], scores=[])], "not as a server writes it"),
        ([answer("r", 100, ["a"], context=[1])], "not as a server writes it"),
    ],
)
def test_logs_that_give_no_rows_are_refused(joined, tmp_path, answers, message):
    with pytest.raises(InputError, match=message):
        joined(answers)
    assert not (tmp_path / "out.parquet").exists()


def test_feedback_that_cannot_be_read_at_all_is_not_taken_for_no_clicks(joined):
    with pytest.raises(InputError, match="none of the 1 lines of feedback"):
        joined([answer("r", 100, ["a"])], [reaction("r", "101", "a")])


@pytest.mark.parametrize(("window", "since"), [("30", None), ("-1m", None), ("1m", "01/02/2025")])
def test_an_unclear_period_is_refused(window, since):
    with pytest.raises(InputError, match="such as"):
        Period.of(window, since, None)


def test_values_are_neither_rounded_nor_retyped(tmp_path):
    values = [2**70 + 1, "007", 0.1 + 0.2, 'é,"\n\\', "null", None, ["a", 1], True, "", 1e-300]
    ids = [2**64 + 1, "042", *range(8)]
    folder = write(tmp_path, [answer('a"b', 100, ids, candidates=[{"price": v} for v in values])])
    for name in ("out.jsonl", "out.csv"):
        Dataset(Join([folder], MINUTE), "label").write(tmp_path / name)

    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert repr([row["price"] for row in rows]) == repr(values)
    assert [(row["request_id"], row["item_id"]) for row in rows] == [('a"b', key) for key in ids]
    texts = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert texts["item_id"].to_list() == list(map(str, ids))
    assert texts["price"].to_list() == [
        *(str(2**70 + 1), "007", "0.30000000000000004", values[3], "null"),
        *(None, '["a",1]', "true", None, "1e-300"),
    ]


def test_the_command_reports_what_it_did_and_keeps_the_rows_private(tmp_path):
    answers = [answer("r", 100, ["a", "b"], source={"item_id": "sku"})]
    folder = write(tmp_path / "logs", answers, [reaction("r", 101, "a"), reaction("q", 101, "a")])

    result = run(
        "dataset", folder, "--out", tmp_path / "out.csv", "--label", "click", "--until", "now"
    )

    assert result.returncode == 0, result.stderr
    assert "Wrote 2 rows" in result.stdout
    assert "1 unmatched" in result.stdout
    assert "--label click --item-id sku" in result.stdout
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "request_id,timestamp,version,position,score,click,user_id,sku,price",
        "r,100.0,1,0,0.5,1,u1,a,",
        "r,100.0,1,1,0.5,0,u1,b,",
    ]
    assert stat.S_IMODE((tmp_path / "out.csv").stat().st_mode) == 0o600
