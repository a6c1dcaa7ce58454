"""What is logged is what was scored, and `train` reads it rightly."""

import numpy as np
import polars as pl
import pytest
from msgspec import UNSET
from rich.console import Console
from torch import nn

from tests.support.journal import reaction, write
from widerank import Ranker
from widerank.journal.values import LineEncoder
from widerank.ranking.query import Query
from widerank.scheduling.caller import Caller
from widerank.scheduling.scheduler import Scheduler
from widerank_export import import_model
from widerank_export.dataset.prepare import prepare
from widerank_export.evaluation.score import score
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period
from widerank_export.formats.files import Source
from widerank_export.schema.config import DataConfig

START = 1_750_000_000
APPS = ["app1", "app2", "app3", "fresh", "unknown", 7]
STORED = {"Age": 18, "installed": ["app2"], "device": "tv", "price": 9.99, "secret": "s"}


def line(engine, query, collected=(), number=0):
    result = Scheduler(1).run(engine.job(query, Caller(0, f"r{number}"))).result
    encoder = LineEncoder(engine.version, collected)
    return encoder.line(result, START + number, list(encoder.candidates(result)))


def dataset(folder, lines, out):
    (folder / "impressions-b.jsonl").write_bytes(b"".join(lines))
    rows = Dataset(Join([folder], Period(60, 0, 2 * START)), "label")
    rows.write(out)
    return rows


@pytest.fixture(scope="module")
def logged(models):
    """Values from every source, under and over each other, while the items' own change."""
    engine = Ranker.load(models).engine
    inline = [{"id": "app1", "price": 4.99}, {"id": "app2", "category": None, "age": "33"}, "app3"]
    others = [{"id": "a", "user_id": "u2", "item_id": "app1"}, {"id": "app2"}]
    queries = [
        Query.of({"user_id": "u1", "device": "phone", "hour": 3}, APPS),
        Query.of({"User ID": "u1", "Country": None, "installed": "app1|app5", "price": 0}, inline),
        Query.of({"user_id": "nobody", "item_id": "app9"}, APPS, top_k=2),
        Query.of({"user_id": "u3"}, [*others, {"id": "app3", "user_id": None}]),
        Query.of({}, APPS),
        Query(APPS, {"user_id": "u1", "age": 60}, stored=STORED),
        Query(APPS, {"user_id": "u1"}, stored={"age": "unreadable", "country": None}),
        Query(APPS[:2], {}, {"user_id": ["u4", "u5"]}, stored={"age": [UNSET, 18]}),
        Query(APPS[:1], {"user_id": "u1"}, {"user_id": ["u6"]}, stored=STORED),
    ]
    changes = [
        {},
        {"app1": {"Price": 9.99, "secret": "s"}, "fresh": {"category": "news", "device": "watch"}},
        {"app1": {"category": "games"}, "app2": {"price": "unreadable"}, "app3": {"price": None}},
    ]
    lines = []
    for change in changes:
        engine.update_items(change)
        lines += [line(engine, query) for query in queries]
    return engine.version, lines


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv.gz", "rows.parquet", "rows.jsonl"])
def test_rescoring_gives_the_logged_score(logged, tmp_path, name):
    version, lines = logged
    dataset(tmp_path, lines, tmp_path / name)

    score(version, [Source(tmp_path / name)], tmp_path / "again.csv", "again")

    rows = pl.read_csv(tmp_path / "again.csv", infer_schema=False)
    assert len(rows) == 3 * 35
    logged_scores, again = (rows[column].cast(float).to_numpy() for column in ("score", "again"))
    # A batch of another size may round one int8 activation the other way.
    assert again == pytest.approx(logged_scores, abs=5e-4)
    assert np.median(np.abs(again - logged_scores)) < 1e-7


class ByPrice(nn.Module):
    def forward(self, price):
        return price - 2


def test_a_warm_start_is_suggested_unless_the_version_was_imported(logged, tmp_path):
    sample, out = tmp_path / "sample.csv", tmp_path / "rows.csv"
    assert dataset(tmp_path, logged[1], out).train_command(out).endswith(" --warm-start")

    apps = np.arange(200) % 20
    pl.DataFrame({"item_id": apps, "price": apps / 4}).write_csv(sample)
    import_model(ByPrice(), sample, tmp_path / "models", console=Console(quiet=True))
    lines = [line(Ranker.load(tmp_path / "models").engine, Query.of({}, [1, 2]))]
    assert dataset(tmp_path, lines, out).train_command(out).endswith(" --out MODELS")


def test_stored_values_that_nobody_asked_for_are_not_logged(logged):
    assert b"secret" not in b"".join(logged[1])


@pytest.mark.parametrize("collected", [["mood"], ["version", "score", "position", "label"]])
def test_train_learns_from_collected_features_and_never_from_the_answer(
    models, tmp_path, collected
):
    engine, draw = Ranker.load(models).engine, np.random.default_rng(0)
    engine.assembler.accept(collected)
    lines, clicks = [], []
    for number in range(150):
        context = {"user_id": f"u{number % 30}"} | {
            name: draw.integers(3).item() for name in collected
        }
        apps = [f"app{number}" for number in draw.choice(40, 6, replace=False)]
        lines.append(line(engine, Query.of(context, apps), collected, number))
        clicks.append(reaction(f"r{number}", START + number, apps[0]))
    out = tmp_path / "rows.parquet"
    command = dataset(write(tmp_path / "logs", reactions=clicks), lines, out).train_command(out)
    label = command.split("--label ")[1].split()[0]

    data = prepare([out], DataConfig(label=label), tmp_path / "scratch")

    trained = {"user_id", "item_id", "country", "age", "installed", "category", "price"}
    assert set(data.encoder.fields) == trained | set(collected)
    assert set(data.train.positions) == set(range(6))
    assert data.train.labels.sum() + data.valid.labels.sum() == 150
    assert data.log.roles.time == "timestamp"
