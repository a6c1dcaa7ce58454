"""Logs with only positives."""

import numpy as np
import polars as pl
import pytest
from rich.console import Console

import widerank_export
from tests.support.logs import write_log
from widerank import Ranker
from widerank.errors import InputError
from widerank.features.spec import Side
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


def test_negatives_are_available_and_not_in_the_basket(data):
    rows = timed_rows(data)
    positives, negatives = (rows.filter(positive=label) for label in (1, 0))
    assert negatives.join(positives, ["user_id", "time", "item_id"]).is_empty()
    firsts = positives.group_by("item_id").agg(first=pl.min("time"))
    assert negatives.join(firsts, "item_id").filter(pl.col("time") <= pl.col("first")).is_empty()
    assert negatives.filter(item_id=41)["time"].max() < WITHDRAWAL + 5 * DAY


def test_training_draws_by_popularity_and_records_that_while_validation_draws_evenly(data):
    def drawn(examples):
        return np.bincount(examples.items[examples.labels == 0], minlength=44)

    train, bought = data.train, np.bincount(data.train.items[data.train.labels == 1], minlength=44)
    lasting = data.tables[Side.ITEM].ids.codes(list(map(str, range(40))), str)
    assert np.corrcoef(bought[lasting], drawn(train)[lasting])[0, 1] > 0.97
    assert drawn(data.valid)[lasting].std() < 0.2 * drawn(data.valid)[lasting].mean()
    assert data.valid.log_q is None
    # Dividing by the recorded factor gives what an even draw would have.
    negative = train.labels == 0
    corrected = np.bincount(train.items[negative], np.exp(-train.log_q[negative]), 44)[lasting]
    assert corrected.std() < 0.15 * corrected.mean() < 0.3 * drawn(train)[lasting].std()
    assert corrected.mean() == pytest.approx(negative.sum() / 41, rel=0.1)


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
        # About half the negatives are of the user's own parity, where only popularity helps.
        assert 0.78 < evaluation.metrics["list_auc"] < 0.9
        assert any("scores are relative" in note for note in evaluation.notes)
        # Under live feedback a per-user figure misleads, in a slice as in the whole file.
        per_user = [
            metrics["gauc"] for metrics in (evaluation.metrics, *evaluation.slices.values())
        ]
        assert {figure is None for figure in per_user} == {delay is not None}
    assert score(version, sources, tmp_path / "scored.csv", "score", delay=60).rows == 900

    # A user of this parity buys item 0 ten times as often as item 38.
    own_parity = list(range(0, 40, 2))
    context = {"user_id": 2, "timestamp": LOG["timestamp"][5100]}
    ranked = Ranker.load(tmp_path / "models").rank(context, own_parity).items
    logits = {item.id: np.log(item.score / (1 - item.score)) for item in ranked}
    chances = np.log(1 / (4 + np.array(own_parity)))
    assert np.corrcoef([logits[item] for item in own_parity], chances)[0, 1] > 0.8


def test_purchases_raise_a_new_items_score(tmp_path):
    """Items come and go, and a few of them sell far more than the rest."""
    random = np.random.default_rng(0)
    launches = random.uniform(-10, 60, 300)
    sales = np.ceil(random.lognormal(2.3, 1.2, 300)).astype(int).clip(max=300)
    days = launches.repeat(sales) + random.uniform(0, 10, sales.sum())
    log = pl.DataFrame({"day": days, "item_id": np.arange(300).repeat(sales)})
    log = log.filter(pl.col("day").is_between(0, 60)).sort("day")
    log.select("item_id", timestamp=START + pl.col("day") * DAY // 1).write_csv(
        tmp_path / "log.csv"
    )
    quick = {"hidden": "16", "epochs": 4, "batch_size": 256, "precision": "fp32"}
    version = widerank_export.train(
        tmp_path / "log.csv", tmp_path / "models", console=Console(quiet=True), negatives=4, **quick
    ).version

    # Both are new, and last sold at the same moment.
    hours = [*np.linspace(1, 72, 60), 1, 36, 72, 73, 73]
    items = ["hit"] * 60 + ["miss"] * 3 + ["hit", "miss"]
    times = START + 60 * DAY + 3600 * np.array(hours)
    later = write_log(tmp_path / "later.csv", item_id=items, timestamp=times.astype(int))
    sources = open_logs([later], version.manifest.spec, Reading())
    score(version, sources, tmp_path / "scored.csv", "score", delay=60)
    scores = pl.read_csv(tmp_path / "scored.csv")["score"]
    assert scores[-2] > 2 * max(scores[-1], scores[1])
