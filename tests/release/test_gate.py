"""Retrains that must be held back, and ordinary ones that must not."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from rich.console import Console
from typer.testing import CliRunner

import widerank_export
from widerank.commands.models import app as models_app
from widerank.repository.manifest import read_manifest
from widerank.repository.repository import Repository
from widerank.repository.verdict import Comparison, Gains
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.evaluation.validation import score_validation
from widerank_export.release.evidence import compare, measured
from widerank_export.release.gate import judge, judge_first
from widerank_export.release.same_heads import other_label
from widerank_export.release.units import scale_factor

QUICK = {"label": "click", "model": "wide", "epochs": 2, "precision": "fp32", "crosses": []}
CLICK = pl.col("click")


def log(day, rows=3000):
    """Lists of five, from a shop whose items differ much in appeal."""
    random = np.random.default_rng(day)
    item = random.integers(30, size=rows)
    return pl.DataFrame(
        {
            "timestamp": 1_767_225_600 + 86_400 * day + np.arange(rows) // 5,
            "request_id": np.arange(rows) // 5,
            "user_id": random.integers(100, 140, rows // 5).repeat(5),
            "item_id": 500 + item,
            "price": (item * 7 % 30) + 0.5,
            "click": (random.logistic(size=rows) < item / 6 - 3).astype(int),
        }
    )


def train(frame, models, **options):
    path, console = models.with_suffix(".csv"), Console(record=True, width=300)
    frame.write_csv(path)
    return widerank_export.train(path, models, console=console, **QUICK | options), console


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(log(0), tmp_path_factory.mktemp("gate") / "models")


@pytest.fixture
def shop(first, tmp_path):
    return shutil.copytree(first[0].version.folder.parent, tmp_path / "models")


@pytest.fixture
def verdict(tmp_path):
    """The verdict on a copy of a repository's live model, as if it had been trained on a log."""

    def run(models, frame):
        frame.write_csv(tmp_path / "log.csv")
        repository = Repository(models)
        live = repository.open()
        with widerank_export.encoded(tmp_path / "log.csv", label="click") as data:
            scored = score_validation(live, data)
            comparison = compare(repository, live.number, data, scored)
            return judge(measured(live.manifest, data, scored), live.manifest, comparison)

    return run


def test_lists_are_measured_in_training_and_in_the_report(first):
    outcome, console = first
    printed, metrics = console.export_text(clear=False), outcome.version.manifest.metrics
    assert f"per list {metrics['list_auc']:.4f}" in printed
    for text in (printed, outcome.report.read_text()):
        assert "per-list NDCG@10" in text
        assert f"{metrics['list_ndcg@10']:.4f}" in text


def test_figures_with_and_without_the_position_are_told_apart(first, tmp_path):
    _, console = train(log(0).with_columns(position=pl.int_range(3000) % 5), tmp_path / "models")
    assert "The final figures leave it out" in console.export_text()
    assert "The final figures" not in first[1].export_text(clear=False)


def test_a_risen_click_rate_is_explained_and_can_be_tried_in_a_canary(shop):
    more = CLICK | (pl.int_range(3000) % 3 > 0).cast(int)
    outcome, console = train(log(1).with_columns(click=more), shop)
    printed = console.export_text()
    assert outcome.verdict.failed == "label rate"
    for words in ("logging", "a better ranker", "random", "models canary", "models promote"):
        assert words in printed
    started = CliRunner().invoke(models_app, ["canary", str(shop), "2"]).output
    assert started == f"Version 2 takes 5% of users.\nIt was held back: {outcome.verdict.reason}.\n"


def test_a_model_of_another_label_is_held_back_and_listed_so(shop):
    outcome, console = train(log(1).rename({"click": "hide"}), shop, label="hide")
    reason = "it predicts 'hide', and the live version predicts 'click'"
    assert (outcome.held_back, Repository(shop).live()) == (True, 1)
    assert f"Version 2 is kept but held back: {reason}." in console.export_text()
    assert read_manifest(shop / "2").verdict == outcome.verdict
    table = CliRunner().invoke(models_app, ["list", str(shop)]).output.splitlines()
    assert {"click", "passed"} < set(table[1].split())
    assert "hide" in table[2]
    assert "held: other label" in table[2]
    assert reason in table[3]
    listed = json.loads(CliRunner().invoke(models_app, ["list", str(shop), "--json"]).output)
    assert (listed[1]["label"], listed[1]["verdict"]["reason"]) == ("hide", reason)


@pytest.mark.parametrize(
    ("new", "live", "same"),
    [
        (">=4", ">= 4", True),
        ("=buy|cart", "Cart|buy", True),
        (">=4", ">=3", False),
        ("!=a|b", "=a|b", False),
        (">0", None, False),
    ],
)
def test_a_label_rule_must_mean_the_same(first, new, live, same):
    spec = first[0].version.manifest.spec
    assert (other_label(replace(spec, positive=new), replace(spec, positive=live)) is None) == same


def test_feedback_is_the_live_versions_label_under_another_name(first):
    live = replace(first[0].version.manifest.spec, label="rating", positive=">=4")
    feedback = replace(live, label="label", positive=None)
    assert other_label(feedback, live)
    feedback = replace(feedback, left_out=dict.fromkeys(["request_id", "version", "score"], ""))
    assert other_label(feedback, live) is None
    assert other_label(replace(feedback, label="hide"), live)


def test_rows_that_the_live_version_cannot_score_are_held_back(shop):
    outcome, _ = train(log(1).with_columns(price=pl.format("EUR{}x", "price")), shop)
    assert (outcome.verdict.failed, Repository(shop).live()) == ("cannot compare", 1)
    assert "column 'price'" in outcome.verdict.reason


def test_a_live_version_that_is_damaged_vouches_for_nothing(shop, first, tmp_path):
    (shop / "1" / "report.html").write_text("half")
    log(1).write_csv(tmp_path / "log.csv")
    live = first[0].version
    with widerank_export.encoded(tmp_path / "log.csv", label="click") as data:
        comparison = compare(Repository(shop), 1, data, score_validation(live, data))
    assert "checksum" in judge(live.manifest, live.manifest, comparison).reason


def test_an_allowed_leak_is_held_back_after_a_sound_version_or_as_the_first(shop, tmp_path):
    config = tmp_path / "widerank.toml"
    config.write_text("[features.watched]\nallow_leak = true\n")
    outcome, _ = train(log(1).with_columns(watched=CLICK * 30), shop, config=config)
    assert outcome.verdict.failed == "too good"
    assert judge_first(outcome.version.manifest).failed == "near-perfect"


def test_a_first_version_at_chance_goes_live_and_says_so(tmp_path):
    outcome, console = train(log(0).with_columns(CLICK.shuffle(0)), tmp_path / "models")
    assert outcome.live
    assert "is no better than chance" in console.export_text()


def lose_clicks(frame):
    return frame.with_columns(CLICK * (pl.int_range(pl.len()) % 10 == 0))


def rekey_users(frame):
    return frame.with_columns(user_id=pl.col("user_id").cast(pl.String).hash() % 10**9)


FAULTS = [
    (lambda frame: frame, None),
    (lambda frame: frame.with_columns(CLICK.shuffle(0)), "chance"),
    (lose_clicks, "label rate"),
    (rekey_users, "unrecognised"),
    (
        lambda frame: frame.with_columns(
            user_id=pl.when(pl.int_range(pl.len()) < 50).then("user_id")
        ),
        "unrecognised",
    ),
    (lambda frame: frame.head(200), "too few rows"),
]


@pytest.mark.parametrize(("change", "failed"), FAULTS)
def test_a_broken_log_is_held_back(shop, verdict, change, failed):
    assert verdict(shop, change(log(1))).failed == failed


@pytest.mark.parametrize(("change", "failed"), FAULTS)
def test_a_live_version_of_format_1_is_enough_to_judge_by(models, verdict, change, failed):
    assert verdict(models, change(app_store_log(8000, day=1))).failed == failed


@pytest.mark.parametrize("factor", [100, 0.001])
def test_a_number_in_another_unit_on_the_latest_day_is_held_back(shop, verdict, factor):
    today = log(2).with_columns(pl.col("price") * factor)
    judged = verdict(shop, pl.concat([log(1), today]))
    assert judged.failed == "cannot compare"
    assert "'price' is about" in judged.reason


def test_so_is_one_in_the_item_table_after_a_warm_start(shop, tmp_path):
    items = log(1).select("item_id", pl.col("price") * 100).unique()
    items.write_csv(tmp_path / "items.csv")
    outcome, _ = train(log(1).drop("price"), shop, items=tmp_path / "items.csv", warm_start=True)
    assert "'price' is about 100 times larger" in outcome.verdict.reason


@pytest.mark.parametrize(
    ("old", "new"),
    [(range(8, 15), range(359, 366)), (range(359, 366), range(1, 8)), (range(9), range(0, 45, 5))],
)
def test_days_of_the_year_and_growth_are_no_change_of_unit(old, new):
    assert scale_factor(np.array(old) + 0.5, np.array(new) + 0.5) is None


def test_clicks_lost_on_one_device_are_noticed(tmp_path, verdict):
    def with_device(day):
        device = np.random.default_rng(day + 9).choice(["ios", "web"], 3000, p=[0.15, 0.85])
        return log(day).with_columns(device=device)

    models = tmp_path / "models"
    train(with_device(0), models)
    assert verdict(models, with_device(1)).failed is None
    broken = with_device(1).with_columns(CLICK * (pl.col("device") != "ios"))
    reason = "0.00% of its training rows in which 'device' is 'ios' are positive, against 4"
    assert reason in verdict(models, broken).reason


def test_clicks_lost_only_on_the_latest_day_are_noticed(shop, verdict):
    frame = pl.concat([log(1, 9000), lose_clicks(log(2, 1000))]).drop("request_id")
    assert "of its validation rows are positive" in verdict(shop, frame).reason


@pytest.mark.parametrize(
    ("earlier", "failed"), [(None, None), (0.05, None), (0.95, "unrecognised")]
)
def test_new_items_are_held_back_only_where_items_usually_stay(first, earlier, failed):
    new = live = first[0].version.manifest
    if earlier:
        history = Comparison(live=1, recognised={"item_id": earlier})
        live = replace(live, verdict=replace(live.verdict, comparison=history))
    assert judge(new, live, level(new, recognised={"item_id": 0})).failed == failed


@pytest.mark.parametrize(
    ("earlier", "share", "failed"),
    [(None, 0.04, None), (None, 0, "unrecognised"), (0.95, 0.04, "unrecognised")],
)
def test_few_returning_users_pass_unless_more_used_to_return(first, earlier, share, failed):
    new = live = replace(first[0].version.manifest, recognised={"user_id": 0.9})
    if earlier:
        history = Comparison(live=1, recognised={"user_id": earlier})
        live = replace(live, verdict=replace(live.verdict, comparison=history))
    assert judge(new, live, level(new, recognised={"user_id": share})).failed == failed


@pytest.mark.parametrize(
    ("new", "live", "failed"),
    [(0.3, 0.95, "first pass"), (0.8, 0.95, None), (0.3, 0.35, None), (None, 0.95, None)],
)
def test_a_poor_first_pass_does_not_replace_a_good_one(first, new, live, failed):
    manifest = first[0].version.manifest
    pair = (replace(manifest, first_pass_recall=recall) for recall in (new, live))
    assert judge(*pair, level(manifest)).failed == failed


def level(manifest, **fields):
    """A comparison in which neither version is ahead."""
    return Comparison(live=1, metrics=manifest.metrics, gains={"click": Gains()}, **fields)
