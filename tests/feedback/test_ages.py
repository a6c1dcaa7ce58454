"""A data set keeps the time that its rows were ranked as of, whatever the log called it."""

import time

import polars as pl
import pytest

import widerank_export
from tests.feedback.test_rescoring import line
from tests.support.journal import reaction, write
from tests.support.news import DAY, START, news_log
from widerank import Ranker
from widerank.ranking.query import Query
from widerank_export.dataset.prepare import prepare
from widerank_export.evaluation.score import score
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period
from widerank_export.formats.files import Source
from widerank_export.schema.config import DataConfig

HOUR = 3600
ASKED = [START + DAY + 60 * number for number in range(60)]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A version whose log has the time `seen_on`, and a data set of requests that each gave it."""
    folder = tmp_path_factory.mktemp("ages")
    published = START + (pl.col("item_id").str.slice(1).cast(int) - 8) * HOUR
    log = news_log(0, 2000).rename({"timestamp": "seen_on"})
    log = log.with_columns(published=pl.from_epoch(published))
    log = log.with_columns(
        click=(pl.col("seen_on") - published < 4 * HOUR).cast(int) * pl.col("click")
    )
    log.write_csv(folder / "log.csv")
    options = {"hidden": "16", "epochs": 2, "precision": "fp32", "time": "seen_on"}
    widerank_export.train(folder / "log.csv", folder / "models", label="click", **options)

    engine, lines, clicks = Ranker.load(folder / "models").engine, [], []
    for number, at in enumerate(ASKED):
        query = Query.of({"user_id": f"u{number % 30}", "seen_on": at}, ["a25", "a27", "a29"])
        lines.append(line(engine, query, number=number))
        clicks.append(reaction(f"r{number}", START + number, f"a{25 + number % 3 * 2}"))
    (write(folder / "logs", reactions=clicks) / "impressions-b.jsonl").write_bytes(b"".join(lines))
    Dataset(Join([folder / "logs"], Period(60, 0, time.time())), None).write(folder / "rows.csv")
    return engine.version, folder / "rows.csv"


def test_rescoring_gives_the_logged_ages(served, tmp_path):
    version, rows = served
    score(version, [Source(rows)], tmp_path / "again.csv", "again")

    again = pl.read_csv(tmp_path / "again.csv")
    assert list(version.encoder.ages) == ["published"]
    assert again["timestamp"].unique().sort().to_list() == ASKED
    assert again["again"].to_list() == pytest.approx(again["score"].to_list(), abs=1e-5)


def test_a_warm_start_from_a_data_set_keeps_the_name_of_the_time(served, tmp_path):
    version, rows = served
    data = prepare([rows], DataConfig(label="label"), tmp_path, version)

    assert (data.log.roles.time, data.encoder.spec.time) == ("timestamp", "seen_on")
    for name in ("score", "version", "signal:lag"):
        assert "the ranker's own record" in data.encoder.spec.left_out[name]
