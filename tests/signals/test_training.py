"""Signals from a log to a served version."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from rich.console import Console
from typer.testing import CliRunner

import widerank_export
from tests.support.news import DAY, START, news_log
from widerank import Ranker
from widerank.errors import InputError
from widerank.ranking.query import Query
from widerank.ranking.signals import request_time
from widerank_export.commands import evaluate, export, score

QUICK = {"label": "click", "hidden": "32,16", "epochs": 4, "batch_size": 128, "precision": "fp32"}


def write(path, *days):
    pl.concat(map(news_log, days)).write_csv(path)
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, console = tmp_path_factory.mktemp("news"), Console(record=True, width=200)
    log = write(folder / "log.csv", 0, 1)
    options = QUICK | {"add_signals": ["history", "User ID * item_id"]}
    outcome = widerank_export.train(log, folder / "models", console=console, **options)
    return folder / "models", outcome.version, console.export_text()


def evaluated(models, log, *options):
    result = CliRunner().invoke(evaluate.app, [str(models), str(log), "--json", *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), result.stderr


def scored(models, log, *options):
    out = log.with_suffix(".parquet")
    result = CliRunner().invoke(score.app, [str(models), str(log), "--out", str(out), *options])
    assert result.exit_code == 0, result.output
    return pl.read_parquet(out)["score"].to_numpy()


def test_evaluate_says_so_when_only_one_of_its_files_lacks_times(trained, tmp_path):
    models, version, _ = trained
    news_log(4).drop(version.manifest.spec.time).write_csv(untimed := tmp_path / "untimed.csv")
    _, notes = evaluated(models, write(tmp_path / "timed.csv", 3), str(untimed))
    assert "No times in" in notes


def test_feedback_ranks_items_that_training_never_saw(trained, tmp_path):
    models, version, printed = trained
    log = write(tmp_path / "next.csv", 3)
    (live, _), (frozen, notes) = evaluated(models, log, "--replay"), evaluated(models, log)

    assert live["list_auc"] > 0.7
    assert frozen["list_auc"] == pytest.approx(0.5, abs=0.03)
    assert "overlaps" not in notes
    assert live["gauc"] is None
    assert version.manifest.metrics["auc"] > version.manifest.metrics["no_feedback_auc"]
    assert version.manifest.first_pass_recall > 0.95
    assert "recent impressions and positive rate by item_id" in printed
    assert "no feedback: AUC" in printed
    assert "signal:item_id" in (version.folder / "report.html").read_text()


def test_a_server_with_no_feedback_gives_what_score_gives(trained, tmp_path):
    log = write(tmp_path / "next.csv", 2)
    expected, ranker = scored(trained[0], log), Ranker.load(trained[0])
    for start in (0, 5, 500, 5995):
        rows = news_log(2)[start : start + 5]
        context = {"user_id": rows["user_id"][0], "timestamp": rows["timestamp"][0]}
        ranking = ranker.rank(context, rows["item_id"].to_list())
        wanted = dict(zip(rows["item_id"], expected[start : start + 5], strict=True))
        assert {item.id: item.score for item in ranking.items} == pytest.approx(wanted, abs=1e-6)


def test_each_candidate_may_have_its_own_user(trained):
    ranker, time = Ranker.load(trained[0]), {"timestamp": START + 2 * DAY}
    alone = [ranker.rank(time | {"user_id": f"u{n}"}, ["a50"]).items[0].score for n in range(3)]
    rows = [{"id": n, "item_id": "a50", "user_id": f"u{n}"} for n in range(3)]
    together = sorted(ranker.rank(time, rows).items, key=lambda item: item.id)
    assert [item.score for item in together] == pytest.approx(alone, abs=1e-6)
    assert ranker.rank(time, []).items == []


@pytest.mark.parametrize("day", [1, 2])
def test_no_replayed_score_depends_on_its_own_outcome_or_a_later_one(trained, tmp_path, day):
    log = news_log(day)
    later = pl.col("timestamp") >= log["timestamp"][3000]
    flipped = log.with_columns(click=pl.when(later).then(1 - pl.col("click")).otherwise("click"))
    scores = []
    for name, rows in (("a.csv", log), ("b.csv", flipped)):
        rows.reverse().write_csv(tmp_path / name)
        scores.append(scored(trained[0], tmp_path / name, "--replay"))
    same = (scores[0] == scores[1])[::-1]
    assert same[: log["timestamp"].search_sorted(log["timestamp"][3000], "right")].all()
    assert not same[3500:].all()


def test_evaluate_says_when_a_file_overlaps_and_keeps_its_outcomes_out(trained, tmp_path):
    # The latest rows validated, so only the signals could know their outcomes.
    log = tmp_path / "seen.csv"
    news_log(1).filter(pl.col("item_id").str.slice(1).cast(int) >= 52).write_csv(log)
    metrics, notes = evaluated(trained[0], log)
    assert "overlaps the log of version 1" in notes
    assert metrics["auc"] == pytest.approx(0.5, abs=0.1)


def test_a_warm_start_carries_the_state_on_and_counts_nothing_twice(trained, tmp_path):
    models = shutil.copytree(trained[0], tmp_path / "models")
    log = write(tmp_path / "log.csv", 1, 2)
    options = QUICK | {"epochs": 1, "warm_start": True, "console": Console(quiet=True)}
    outcome = widerank_export.train(log, models, **options)

    assert outcome.live
    state, engine = outcome.version.signals, Ranker.load(models).engine
    assert state.definition == trained[1].signals.definition
    # The first item is only in the earlier log, the second in both, and the third in the later.
    items, everything = ["a10", "a30", "a60"], pl.concat(map(news_log, (0, 1, 2)))
    rows = engine.assembler.assemble(Query.of({}, items)).rows
    volumes = engine.version.encoder.derived["signal:item_id"].of(rows)[:, 2]
    for item, volume in zip(items, volumes, strict=True):
        ages = state.clock - everything.filter(item_id=item)["timestamp"].to_numpy()
        count = (0.5 ** (ages / state.definition.half_lives[-1])).sum()
        assert volume == pytest.approx(0.3 * np.log1p(count), abs=0.01)


def test_a_warm_start_on_a_burst_sees_its_outcomes_but_no_row_sees_its_own(
    trained, prepared, tmp_path
):
    def warm(times):
        news_log(2).with_columns(timestamp=START + 3 * DAY + times).write_csv(tmp_path / "log.csv")
        return prepared(tmp_path / "log.csv", previous=trained[1], label="click")

    def volumes(examples):
        field = burst.encoder.derived["signal:item_id"]
        return field.of(examples.rows(np.arange(len(examples))))[:, 2]

    lists = np.arange(6000) // 5
    burst = warm(lists / 60)
    assert burst.feedback_delay == pytest.approx(0.9, abs=0.02)
    # These items are new, so all that is counted of them happened in these 20 seconds.
    items = news_log(2)["item_id"].str.slice(1).cast(int).to_numpy()[: len(burst.train)]
    counted, is_new = volumes(burst.train) > 0, items > 55
    assert counted[is_new].mean() > 0.4
    assert (volumes(burst.valid) > 0).mean() > 0.8
    firsts = np.unique(items, return_index=True)[1]
    assert not counted[firsts[is_new[firsts]]].any()
    assert warm(lists * 3).feedback_delay == warm(lists // 200 * DAY).feedback_delay == 60


@pytest.mark.parametrize("change", [{"add_signals": ["weekday"]}, {"forbid_signals": ["history"]}])
def test_a_warm_start_refuses_to_change_the_signals(trained, tmp_path, change):
    models, log = shutil.copytree(trained[0], tmp_path / "models"), write(tmp_path / "log.csv", 2)
    with pytest.raises(InputError, match="a warm start cannot add or drop signal:"):
        widerank_export.train(log, models, warm_start=True, **QUICK, **change)


def test_a_version_with_signals_is_not_exported_for_another_server(trained, tmp_path):
    result = CliRunner().invoke(export.app, [str(trained[0]), "--plain", str(tmp_path / "m.onnx")])
    assert "train one with --no-signals" in str(result.exception)
    assert not list(tmp_path.iterdir())


def test_signals_are_left_out_when_they_cannot_help_or_are_not_wanted(prepared, tmp_path):
    log, noise = write(tmp_path / "log.csv", 0, 1), tmp_path / "noise.csv"
    news_log(0).with_columns(pl.col("click").shuffle(0)).write_csv(noise)

    def derived(log, **settings):
        return set(prepared(log, label="click", **settings).encoder.derived)

    assert "signal:item_id" in derived(log)
    assert "signal:item_id" not in derived(log, forbid_signals=("item_id",))
    assert derived(log, signals=False) == derived(log, time="") == set()
    assert derived(noise, forbid_signals=("history",)) == set()
    with pytest.raises(InputError, match=r"no signal of this log; choose from item_id, user_id"):
        derived(log, add_signals=("brand",))


@pytest.mark.parametrize(
    "sent", [START, START * 1000, str(START), START * 1e9, "2025-06-15T17:06:40+02:00"]
)
def test_a_requests_time_is_unix_time_in_any_unit_or_iso_8601(sent):
    assert request_time(sent, START - DAY) == START


@pytest.mark.parametrize("sent", [None, "15/06/2025", 20250615, 1e300, 10**400, [1], float("nan")])
def test_any_other_time_means_now(sent):
    assert request_time(sent, START - DAY) == pytest.approx(request_time(None, 0), abs=60)


def test_a_file_without_times_is_scored_as_of_now_and_says_so(trained, tmp_path):
    log, note = tmp_path / "untimed.csv", "No times in 'timestamp'"
    news_log(2, 500).drop("timestamp").write_csv(log)
    arguments = [str(trained[0]), str(log), "--out", str(tmp_path / "out.csv")]

    assert note in evaluated(trained[0], log)[1]
    assert note in CliRunner().invoke(score.app, arguments).stderr
    assert note not in evaluated(trained[0], write(tmp_path / "timed.csv", 2))[1]
