"""Logs with only positives."""

import numpy as np
import polars as pl
import pytest
from rich.console import Console

import widerank_export
from tests.support.logs import write_log
from widerank.errors import InputError
from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.template import render
from widerank_export.evaluation.evaluate import evaluate
from widerank_export.evaluation.logs import open_logs
from widerank_export.evaluation.score import score
from widerank_export.formats.reading import Reading
from widerank_export.schema.config import DataConfig, load_config

DAY, START, BASKETS, SIZE = 86_400, 1_700_000_000, 2000, 3
LAUNCH, WITHDRAWAL = START + 50 * DAY, START + 20 * DAY


def purchases():
    """Each user keeps to the items of their own parity. 40 comes late, and 41 goes early."""
    random = np.random.default_rng(0)
    times = np.sort(random.integers(START, START + 100 * DAY, BASKETS))
    users = random.integers(50, size=BASKETS)
    items = []
    for time, user in zip(times, users, strict=True):
        weights = np.append(
            1 / np.arange(4, 44), [0.3 * (time > LAUNCH), 0.3 * (time < WITHDRAWAL)]
        )
        weights *= np.arange(42) % 2 == user % 2
        items += random.choice(42, SIZE, replace=False, p=weights / weights.sum()).tolist()
    quantities = random.integers(1, 4, len(items))
    return pl.DataFrame(
        {
            "timestamp": times.repeat(SIZE),
            "user_id": users.repeat(SIZE),
            "item_id": items,
            "brand": [f"b{item % 5}" for item in items],
            "device": random.choice(["app", "web"], BASKETS).repeat(SIZE),
            "quantity": quantities,
            "paid": quantities * (np.array(items) + 0.5),
            "basket_total": random.random(BASKETS).repeat(SIZE),
        }
    )


LOG = purchases()


def sampled(folder, log=LOG, **settings):
    log.write_csv(folder / "log.csv")
    return prepare([folder / "log.csv"], DataConfig(negatives=4, **settings), folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sampled(tmp_path_factory.mktemp("positives"), add_signals=("item_id",))


def rows_of(data):
    def column(name):
        cells = [part.batch[name] for part in data.log.parts]
        return pl.concat(piece.texts.gather(piece.index) for piece in cells)

    names = ("user_id", "item_id", "positive", "widerank_list", "widerank_weight")
    return pl.DataFrame({name: column(name) for name in names}).cast(pl.Float64, strict=False)


def timed_rows(data):
    return rows_of(data).with_columns(time=np.concatenate([p.times() for p in data.log.parts]))


def test_a_positive_and_its_negatives_are_one_list(data):
    lists = (
        timed_rows(data)
        .drop_nulls()
        .group_by("widerank_list")
        .agg(pl.len(), pl.sum("positive"), pl.n_unique("user_id", "time"))
    )
    assert len(lists) == len(LOG) - LOG["item_id"].n_unique()
    assert (lists["len"] == 5).mean() > 0.99
    assert lists.select("positive", "user_id", "time").unique().rows() == [(1, 1, 1)]


def test_negatives_are_available_popular_and_not_in_the_basket(data):
    rows = timed_rows(data)
    positives, negatives = (rows.filter(positive=label) for label in (1, 0))
    assert negatives.join(positives, ["user_id", "time", "item_id"]).is_empty()
    firsts = positives.group_by("item_id").agg(first=pl.min("time"))
    assert negatives.join(firsts, "item_id").filter(pl.col("time") <= pl.col("first")).is_empty()
    assert negatives.filter(item_id=41)["time"].max() < WITHDRAWAL + 5 * DAY
    bought, drawn = (np.bincount(part["item_id"].cast(int))[:40] for part in (positives, negatives))
    assert np.corrcoef(bought, drawn)[0, 1] > 0.97


def test_an_items_first_row_is_an_event_but_is_not_learnt_from(data):
    unweighed = timed_rows(data).filter(widerank_weight=0)
    assert sorted(unweighed["item_id"]) == list(range(42))
    assert not data.signals.definition.counts_shown
    events = data.signals.definition.counts(data.train.outcomes(slice(None)))
    assert (events.any(0) == data.train.labels).all()


def test_a_sampled_row_has_its_own_items_features_and_no_outcome(data):
    assert data.leaks.keys() == {"quantity", "paid", "basket_total"}
    assert data.encoder.fields.keys() == {"user_id", "item_id", "brand", "device"}
    rows = data.train.rows(slice(None))
    items, brands = (
        [field.codec.describe(code) for code in field.of(rows)[:, 0]]
        for field in map(data.encoder.fields.get, ("item_id", "brand"))
    )
    assert brands == [f"b{int(item) % 5}" for item in items]


def test_the_written_config_samples_the_same_rows(data, tmp_path):
    (tmp_path / "w.toml").write_text(render(data, load_config(negatives=4), tmp_path))
    config = load_config(tmp_path / "w.toml", signals=False).data
    again = prepare([data.log.sources[0].path], config, tmp_path)
    assert rows_of(again).equals(rows_of(data))


def test_without_times_or_baskets_any_item_is_drawn(tmp_path):
    data = sampled(tmp_path, LOG.drop("timestamp"))
    assert data.leaks.keys() == {"quantity", "paid", "basket_total"}
    assert len(rows_of(data)) == 5 * len(LOG)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"item_id": [1, 2] * 20, "click": [1] * 40}, {"label": "click"}, "has no label"),
        ({"sku": [1, 2] * 20}, {}, "--item-id"),
        ({"item_id": [1, 2] * 20, "positive": [1] * 40}, {}, "rename it"),
        ({"item_id": range(40), "timestamp": range(40)}, {}, "too few rows of items that recur"),
        ({"item_id": [1] * 40}, {}, "too few rows"),
    ],
)
def test_a_log_that_cannot_be_sampled_is_refused(tmp_path, columns, settings, message):
    log = write_log(tmp_path / "log.csv", **columns)
    with pytest.raises(InputError, match=message):
        prepare([log], DataConfig(negatives=4, **settings), tmp_path)


def test_a_version_remembers_and_is_evaluated_among_sampled_negatives(tmp_path):
    LOG.head(5100).write_csv(tmp_path / "log.csv")
    LOG.tail(900).write_csv(tmp_path / "test.csv")
    console = Console(record=True, width=200)
    quick = {"hidden": "16", "epochs": 2, "batch_size": 256, "precision": "fp32"}
    outcome = widerank_export.train(
        tmp_path / "log.csv", tmp_path / "models", console=console, negatives=4, **quick
    )
    assert outcome.live
    assert "scores are relative" in console.export_text()
    version = outcome.version
    sources = open_logs([tmp_path / "test.csv"], version.manifest.spec, Reading())
    for delay in (None, 60):
        evaluation = evaluate(version, sources, delay=delay, by="device")
        assert evaluation.metrics["rows"] == 5 * 900
        # About half the negatives are of the user's own parity, and so as likely as the positive.
        assert 0.7 < evaluation.metrics["list_auc"] < 0.85
        assert any("scores are relative" in note for note in evaluation.notes)
    assert score(version, sources, tmp_path / "scored.csv", "score", delay=60).rows == 900
