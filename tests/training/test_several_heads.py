import numpy as np
import polars as pl
import pytest
import torch

from tests.support.outcomes import HEADS, with_outcomes
from tests.training.test_warm_start import version_of
from widerank.ranking.heads import predictions
from widerank_export.metrics import auc
from widerank_export.models.family import build_network
from widerank_export.models.settings import ModelName
from widerank_export.training.batches import TrainingBatch
from widerank_export.training.crosses.pairs import PairWeights
from widerank_export.training.learner import Learner
from widerank_export.training.losses import Losses
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.trainer import Trainer
from widerank_export.training.warm_start import WarmStart
from widerank_export.training.workers import Workers

LOG = with_outcomes(20_000)
CROSS = ("device", "category")


@pytest.fixture(scope="module")
def data(prepared):
    return prepared(LOG, signals=False, **HEADS)


@pytest.mark.parametrize("negative_rate", [1, 0.3])
def test_every_head_is_calibrated_over_all_rows(data, fitted, served_logits, negative_rate):
    result = fitted(data, negative_rate=negative_rate)
    predicted = predictions(data.contract, served_logits(result, data.train))
    actual = [LOG[name] for name in ("click", "like")] + [LOG["buy"].fill_null(0), LOG["spent"]]
    assert predicted.mean(0) == pytest.approx([column.mean() for column in actual], rel=0.1)
    assert min(result.history.best.auc, *result.history.best.other_aucs) > 0.6


def test_an_amounts_unit_does_not_matter(data, prepared):
    in_cents = prepared(LOG.with_columns(pl.col("spent") * 100), signals=False, **HEADS)
    logits = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))

    def loss(examples, shift):
        outcomes = torch.from_numpy(examples.outcomes(slice(500)))
        return Losses.of(examples).total(logits + shift, outcomes, torch.ones(500)).item()

    shift = torch.tensor([0, 0, 0, np.log(100)], dtype=torch.float32)
    assert loss(in_cents.train, shift) == pytest.approx(loss(data.train, 0), rel=1e-4)


def test_an_unknown_outcome_has_no_gradient(data):
    outcomes = torch.from_numpy(data.train.outcomes(slice(300)))
    logits = torch.full((300, 4), 100.0, requires_grad=True)
    Losses.of(data.train).total(logits, outcomes, torch.ones(300)).backward()
    assert logits.grad.isfinite().all()
    assert not logits.grad[outcomes.isnan()].any()
    assert (logits.grad[outcomes == 0] > 0).all()


def test_one_huge_amount_does_not_spoil_the_order(prepared, fitted, served_logits):
    spent = LOG["spent"].clone().scatter(100, 1e9)
    data = prepared(LOG.with_columns(spent), signals=False, **HEADS)
    logits = served_logits(fitted(data), data.valid)
    assert auc(data.valid.column(3) > 0, logits[:, 3]) > 0.6
    assert np.exp(logits[:, 3]).mean() == pytest.approx(LOG["spent"].mean(), rel=0.3)


def test_crosses_and_position_are_learnt_for_each_head(prepared, fitted):
    random, rows = np.random.default_rng(0), 12_000
    a, b, position = random.integers(4, size=(3, rows))
    columns = {
        "a": a.astype(str) + "x",
        "b": b.astype(str) + "x",
        "position": position,
        "click": random.random(rows) < 0.6 / (1 + position),
        "like": random.random(rows) < np.where(a == b, 0.7, 0.1),
    }
    data = prepared(pl.DataFrame(columns), label="click,like")
    learner = fitted(data, model="wide", search_crosses=True).learner
    (cross,) = learner.pairs.served()
    of_click, of_like = np.ptp(cross.weights, axis=0)
    assert of_like > 2 > 0.5 > of_click
    of_click, of_like = (learner.positions.weight[0] - learner.positions.weight[3]).tolist()
    assert of_click > 1 > 0.4 > abs(of_like)


@pytest.fixture(scope="module")
def growing(prepared):
    """The same log with one head, and with two."""
    log, added = with_outcomes(3000), ("user_id", "item_id")
    return log, {
        1: prepared(log, ignore=("like", "buy", "spent"), add_signals=added),
        2: prepared(log, label="click,like", ignore=("buy", "spent"), add_signals=added),
    }


@pytest.mark.parametrize(
    ("model", "heads"), [*((model, 1) for model in ModelName), ("dcn-v2", 2), ("wide", 2)]
)
def test_adding_heads_keeps_the_old_ones_logits(growing, prepared, fitted, tmp_path, model, heads):
    log, before = growing[0], growing[1][heads]
    result = fitted(before, model=model, crosses=[CROSS], epochs=1)
    version = version_of(result, before, tmp_path)
    after = prepared(log, version, **HEADS)
    settings = Settings(model=ModelName(model), hidden=(32, 16), embedding_dim=8)
    network = build_network(after.encoder, settings, after.tables["item"])
    learner = Learner(network, PairWeights(result.learner.pairs.crosses, 4), after)
    plan = Plan.of(after.train, settings)
    trainer = Trainer(learner, Losses.of(after.train), plan, settings, Workers())
    WarmStart(version).load_into(trainer, after.encoder)

    old, new = (TrainingBatch.of(data.valid, np.arange(50)) for data in (before, after))
    for name, field in after.encoder.all_fields.items():
        values = before.encoder.all_fields[name].of(old.rows)
        field.of(new.rows)[:, -2:] = values[:, -2:]
        field.of(new.rows)[:, : max(values.shape[1] - 2, 0)] = values[:, :-2]
    with torch.no_grad():
        moved = learner.eval()(new)[:, :heads] - result.learner(old).view(50, heads)
    assert moved.std(0).max() < 1e-4  # Only the intercept's calibration is not inherited.
