"""Every release must open what earlier ones stored, and score it the same."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from rich.console import Console

import widerank_export
from tests.support.logs import coin_flips, write_app_store_log
from tests.support.news import DAY, START, news_log
from widerank import Ranker
from widerank.errors import RepositoryError
from widerank.repository.manifest import FORMAT, read_manifest, seal
from widerank.repository.version import Version

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 5e-3)])
def test_a_stored_version_scores_as_it_did(tmp_path, number, precision, tolerance):
    models = shutil.copytree(STORED / f"format-{number}", tmp_path / "models")
    ranker = Ranker.load(models, exact=precision == "fp32")

    assert ranker.engine.model.precision == precision
    for reference in ranker.engine.version.manifest.references:
        ranking = ranker.rank(reference.context, reference.candidates)
        ids = [each["id"] if isinstance(each, dict) else each for each in reference.candidates]
        stored = 1 / (1 + np.exp(-np.array(reference.logits[precision])[:, 0]))
        expected = pytest.approx(dict(zip(ids, stored, strict=True)), abs=tolerance)
        assert {item.id: item.score for item in ranking.items} == expected


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_version_starts_a_new_one(tmp_path, number):
    models = shutil.copytree(STORED / f"format-{number}", tmp_path / "models")
    log = write_app_store_log(tmp_path / "log.csv", rows=8000, day=1)
    options = {"label": "click", "epochs": 1, "precision": "fp32", "warm_start": True}
    outcome = widerank_export.train(log, models, console=Console(quiet=True), **options)

    assert outcome.version.manifest.format == FORMAT
    assert outcome.version.manifest.training["started_from"] == 1
    # One epoch from random weights would be far behind the stored version.
    assert (
        outcome.version.manifest.metrics["auc"] > outcome.verdict.comparison.metrics["auc"] - 0.01
    )


def test_a_stored_version_with_signals_and_heads_scores_as_it_did_and_starts_a_new_one(tmp_path):
    """It is a small DCN-V2, trained on days 0 and 1 of the log below, with `add_signals` for both
    ids, their pair and the history."""
    models = shutil.copytree(STORED / "format-2-signals", tmp_path / "models")
    context = {"user_id": "u1", "timestamp": START + 2 * DAY}
    items = Ranker.load(models).rank(context, ["a40", "a50", "new"]).items

    assert [item.id for item in items] == ["new", "a50", "a40"]
    scores = [item.scores[head] for head in ("click", "share") for item in items]
    assert scores == pytest.approx([0.39280, 0.28262, 0.23335, 0.12693, 0.09067, 0.07003], abs=1e-5)

    shared = pl.col("click") * (pl.int_range(pl.len()) % 3 == 0)
    news_log(2).with_columns(share=shared).write_csv(log := tmp_path / "log.csv")
    options = {"label": "click,share", "epochs": 1, "precision": "fp32", "warm_start": True}
    outcome = widerank_export.train(log, models, console=Console(quiet=True), **options)
    assert outcome.version.manifest.training["started_from"] == 1
    assert outcome.version.manifest.signals == read_manifest(models / "1").signals


def test_a_version_whose_counters_cannot_be_traced_to_users_is_refused(tmp_path):
    """`widerank forget` would leave those counters behind."""
    folder = shutil.copytree(STORED / "format-2-signals" / "1", tmp_path / "1")
    (folder / "signals" / "counters" / "owners.npy").unlink()
    seal(folder, read_manifest(folder))

    with pytest.raises(RepositoryError, match=r"owners\.npy is missing"):
        Version.open(folder)


def test_a_version_without_a_first_pass_ranks_in_the_order_sent_when_time_is_short(own_models):
    folder = own_models / "1"
    manifest = read_manifest(folder)
    for file in (folder / "graphs").glob("first-pass.*"):
        file.unlink()
    seal(folder, replace(manifest, contract=replace(manifest.contract, first_pass=False)))
    ranker, candidates = Ranker.load(own_models), [f"app{n}" for n in range(40)] * 100

    assert ranker.rank({"user_id": "u1"}, candidates).scored == 4000
    rushed = ranker.rank({"user_id": "u1"}, candidates, budget_ms=0.001)
    assert rushed.degraded == ["budget"]
    assert [item.id for item in rushed.items[rushed.scored :]] == candidates[rushed.scored :]


def test_spellings_that_format_1_told_apart_keep_their_scores_until_a_retrain(tmp_path):
    """0.1.0 trained this wide model on every combination of these values, and gave these scores."""
    models = shutil.copytree(STORED / "format-1-spellings", tmp_path / "models")
    ranker, users, items = Ranker.load(models), ["1", "1.0", "\\N"], ["7", "7.0", "\\N"]
    places = ["caf\u00e9", "cafe\u0301", "bar"]
    scores = [
        ranker.rank({"user_id": user, "place": place}, [item]).items[0].score
        for user, place, item in zip(users, places, items, strict=True)
    ]
    assert scores == pytest.approx([0.16844, 0.41299, 0.7369], abs=1e-5)

    rows = list(product(users, places, items)) * 20
    log = pl.DataFrame(rows, ["user_id", "place", "item_id"], orient="row")
    log.with_columns(click=pl.Series(coin_flips(len(rows)))).write_csv(tmp_path / "log.csv")
    options = {"label": "click", "epochs": 1, "warm_start": True, "console": Console(quiet=True)}
    retrained = widerank_export.train(tmp_path / "log.csv", models, **options).version
    tokens = {name: set(known.tokens) for name, known in retrained.encoder.vocabularies.items()}
    assert tokens == {"user_id": {"1"}, "place": {places[0], "bar"}, "item_id": {"7"}}
    assert [list(table.ids.tokens) for table in retrained.tables.values()] == [["1"], ["7"]]
