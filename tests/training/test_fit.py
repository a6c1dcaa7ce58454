"""What is learnt, judged before export."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from rich.console import Console

from tests.support.logs import PLANTED_CROSSES
from widerank.features.spec import MISSING, UNKNOWN, Kind
from widerank.ranking.heads import probabilities
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.metrics import auc, calibration, logloss
from widerank_export.models.settings import ModelName
from widerank_export.training.batches import Batches
from widerank_export.training.loop import run_loop
from widerank_export.training.masking import Masking
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.state import Checkpoint


@pytest.mark.parametrize(
    "options",
    [
        *({"model": name} for name in ModelName),
        {"model": "dcn-v2", "stacked": True, "cross_rank": 8},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_every_model_learns(store, fitted, served_logits, options):
    logits = served_logits(fitted(store, **options), store.valid)
    assert auc(store.valid.labels, logits) > 0.65


def test_forgetting_draws_pre_trained_embeddings_back_to_the_fm(store, fitted, monkeypatch):
    embeddings = []

    def forget_all_first(trainer, *arguments):
        for table in trainer.tables.values():
            for step in range(table.parts):
                table.forget(step, rate=1e6)
        start = deepcopy(trainer.learner.served.network.embeddings.state_dict())
        history = run_loop(trainer, *arguments)
        embeddings.append((start, deepcopy(trainer.average.served.network.embeddings.state_dict())))
        return history

    monkeypatch.setattr("widerank_export.training.fit.run_loop", forget_all_first)
    result = fitted(store, model="wide-deep", pretrain_fm=True)
    (untrained, fm), (start, _) = embeddings
    torch.testing.assert_close(start, fm)
    assert not torch.allclose(fm["tables.item.weight"], untrained["tables.item.weight"], atol=0.01)
    assert result.history.best.auc > 0.65


def test_crosses_help_and_l1_keeps_them_sparse(store, fitted):
    plain = fitted(store, model="wide")
    loose, tight = (fitted(store, model="wide", crosses=PLANTED_CROSSES, l1=l1) for l1 in (0, 4))
    assert tight.history.best.auc > plain.history.best.auc + 0.02
    assert tight.wide_non_zero < loose.wide_non_zero / 2


def test_the_seed_alone_decides_the_result(store, fitted, served_logits):
    first, again, other = (
        served_logits(fitted(store, seed=seed, epochs=1), store.valid) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_training_stops_when_it_overfits_and_keeps_the_best_epoch(prepared, fitted, served_logits):
    data = prepared(app_store_log(2_000), valid_share=0.3)
    result = fitted(data, epochs=60, batch_size=64, forgetting=0, learning_rate=0.02)
    losses = [check.logloss for check in result.history.checks]
    assert len(losses) < 30
    assert result.history.best.logloss == min(losses) < losses[-1]
    logits = served_logits(result, data.valid)
    assert auc(data.valid.labels, logits) == pytest.approx(result.history.best.auc, abs=1e-4)


def test_an_epoch_has_each_row_once_and_every_feature_is_sometimes_hidden(store):
    settings = Settings(epochs=2)
    numbered = replace(store.train, positions=np.arange(len(store.train), dtype=np.int32))
    plan = Plan.of(numbered, settings)
    batches = Batches(numbered, Masking(store), plan, settings)
    epoch = [batch for number in range(plan.rounds) for batch in batches.round(number)]
    order = np.concatenate([batch.positions for batch in epoch])
    assert plan.rounds > 1
    assert np.array_equal(np.sort(order), np.arange(len(store.train)))
    assert np.array_equal(np.concatenate([b.labels for b in epoch]), store.train.labels[order])
    for field in store.encoder.fields.values():
        firsts = np.concatenate([field.of(batch.rows)[:, 0] for batch in epoch])
        assert 0 < np.mean(firsts == MISSING) < 0.05
        assert (UNKNOWN in firsts) == (field.feature.kind is not Kind.NUMBER)


def test_a_stranger_scores_like_the_average_row(store, fitted):
    learner = fitted(store).learner
    rows = store.valid.rows(slice(None))
    rows["user"][:] = MISSING
    store.encoder.fields["user_id"].of(rows)[:] = UNKNOWN
    with torch.no_grad():
        logits = learner.served(*map(torch.from_numpy, rows)).numpy()
    assert calibration(store.valid.labels, logits) == pytest.approx(1, abs=0.2)
    assert auc(store.valid.labels, logits) > 0.6


def test_down_sampled_negatives_leave_probabilities_calibrated(store, fitted, served_logits):
    whole, sampled = fitted(store), fitted(store, negative_rate=0.2)
    assert sampled.history.checks[-1].steps < whole.history.checks[-1].steps * 0.6
    assert sampled.history.best.logloss < whole.history.best.logloss * 1.1
    logits = served_logits(sampled, store.valid)
    assert calibration(store.valid.labels, logits) == pytest.approx(1, abs=0.12)


def test_probabilities_follow_a_rate_that_has_changed(prepared, fitted, served_logits):
    random, moment = np.random.default_rng(0), np.arange(20_000)
    click = random.random(len(moment)) < np.where(moment < 10_000, 0.5, 0.25)
    colour = random.choice(["red", "blue"], len(moment))
    data = prepared(pl.DataFrame({"colour": colour, "at": moment, "click": click}), time="at")
    chances = probabilities(served_logits(fitted(data, model="wide", epochs=1), data.valid))
    assert chances.mean() == pytest.approx(0.25, abs=0.015)


def test_a_row_counts_as_much_as_its_weight(prepared, fitted, served_logits):
    random = np.random.default_rng(0)
    colour, click = random.choice(["red", "blue"], 8_000), random.random(8_000) < 0.5
    weight = np.where((colour == "red") & click, 400.0, 100.0)
    data = prepared(pl.DataFrame({"colour": colour, "w": weight, "click": click}), weight="w")
    chances = probabilities(served_logits(fitted(data, model="wide", epochs=6), data.valid))
    assert np.unique(chances) == pytest.approx([0.5, 0.8], abs=0.03)


def test_position_is_learnt_as_a_bias_and_not_credited_to_the_item(prepared, fitted, served_logits):
    random = np.random.default_rng(0)
    item = random.integers(2, size=30_000)
    # The worse item is usually shown first, and so it is clicked more.
    slot = np.where(random.random(len(item)) < 0.8, item, 1 - item)
    click = random.logistic(size=len(item)) < 0.7 * item - 2.0 * slot
    frame = pl.DataFrame(
        {"kind": np.array(["worse", "better"])[item], "slot": slot, "click": click}
    )
    data = prepared(frame, position="slot")
    result = fitted(data, epochs=4)
    logits, field = served_logits(result, data.valid), data.encoder.fields["kind"]
    better = field.of(data.valid.rows(slice(None)))[:, 0] == field.codec.one("better")
    assert logits[better].mean() - logits[~better].mean() == pytest.approx(0.7, abs=0.2)
    first, second = result.learner.positions.weight.tolist()
    assert second - first == pytest.approx(-2, abs=0.25)
    assert calibration(data.valid.labels, logits) == pytest.approx(1, abs=0.08)


def test_a_log_of_a_few_dozen_rows_trains(prepared, fitted, served_logits):
    data = prepared(app_store_log(40))
    logits = served_logits(fitted(data, batch_size=None, search_crosses=True), data.valid)
    assert logloss(data.valid.labels, logits) < 2


class Interrupting(Console):
    def print(self, *objects, **options):
        if objects and str(objects[0]).startswith("  epoch"):
            raise KeyboardInterrupt


def test_an_interrupted_run_resumes_to_the_same_result(store, fitted, served_logits, tmp_path):
    options = {"crosses": PLANTED_CROSSES}
    with pytest.raises(KeyboardInterrupt):
        fitted(store, console=Interrupting(), checkpoint=Checkpoint(tmp_path, "a"), **options)
    console, checkpoint = Console(record=True), Checkpoint(tmp_path, "a")
    resumed = fitted(store, console=console, checkpoint=checkpoint, **options)
    assert "Resuming" in console.export_text()
    straight = fitted(store, **options)
    assert np.array_equal(served_logits(resumed, store.valid), served_logits(straight, store.valid))
    checkpoint.discard()
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_that_was_cut_short_is_ignored(tmp_path):
    Checkpoint(tmp_path, "a").save_if_due({"weight": torch.ones(1000)})
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:2000])
    assert Checkpoint(tmp_path, "a").load() is None
