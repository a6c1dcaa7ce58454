"""Generations are handed on through the files that a version has, without its graphs."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from tests.support.logs import PLANTED_CROSSES
from widerank.errors import InputError
from widerank.repository.manifest import Manifest
from widerank.repository.version import Version
from widerank_export.dataset.encoding import encode
from widerank_export.dataset.last_seen import KEPT_DAYS
from widerank_export.dataset.statistics import sample_rows
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.models.family import build_network
from widerank_export.training.batches import TrainingBatch
from widerank_export.training.crosses.pairs import PairWeights, repeated_pairs
from widerank_export.training.learner import Learner
from widerank_export.training.losses import Losses
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.trainer import Trainer
from widerank_export.training.warm_start import WarmStart, save_for_warm_start
from widerank_export.training.workers import Workers


def day(number):
    return app_store_log(10_000, day=number, drift=0.1)


def version_of(result, data, folder):
    save_for_warm_start(folder, result.history.result, result.learner.pairs, data.encoder)
    data.encoder.save(folder / "vocabularies")
    for side, table in data.tables.items():
        table.save(folder / "tables" / side)
    contract = data.contract
    manifest = Manifest(created="", model="", spec=data.encoder.spec, contract=contract)
    return Version(folder, manifest, data.encoder, data.tables, (), data.signals)


@pytest.fixture(scope="module")
def prepared(prepared):
    return partial(prepared, signals=False)


@pytest.fixture(scope="module")
def first(prepared, fitted, tmp_path_factory):
    data = prepared(day(0))
    result = fitted(data, model="deepfm", crosses=PLANTED_CROSSES, epochs=6)
    return data, result, version_of(result, data, tmp_path_factory.mktemp("version"))


def test_three_generations_grow_their_vocabularies_and_beat_a_cold_start(
    first, prepared, fitted, tmp_path_factory
):
    *_, version = first
    for number in (1, 2, 3):
        data = prepared(day(number), version)
        before, after = (e.fields["user_id"].codec.size for e in (version.encoder, data.encoder))
        assert after > before
        warm = fitted(data, model="deepfm", warm_start=WarmStart(version), epochs=2)
        version = version_of(warm, data, tmp_path_factory.mktemp("version"))
    cold = fitted(prepared(day(3)), model="deepfm", crosses=PLANTED_CROSSES, epochs=6)
    assert warm.history.best.logloss < cold.history.best.logloss
    assert len(warm.learner.pairs.served()) == len(PLANTED_CROSSES)


def started(data, version, network=None):
    """The trainer as a warm start leaves it, before any step."""
    warm_start, crosses = WarmStart(version), []
    for pair, keys in warm_start.crosses(data.encoder).items():
        left, right = (data.encoder.fields[name] for name in pair)
        crosses.append((left, right, repeated_pairs(left, right, data.train, keys)))
    settings = Settings(model="deepfm", hidden=(32, 16), embedding_dim=8)
    learner = Learner(network or build_network(data.encoder, settings), PairWeights(crosses), data)
    trainer = Trainer(
        learner, Losses.of(data.train), Plan.of(data.train, settings), settings, Workers()
    )
    warm_start.load_into(trainer, data.encoder)
    return trainer


def logits(learner, data, batch):
    rows, _ = encode(batch, data.encoder, data.tables)
    labels = np.zeros(batch.length, np.float32)
    return learner.eval()(TrainingBatch.of(data.valid, [0])._replace(rows=rows, labels=labels))


def half_gone():
    """A log long after the first, without the users and the apps that have odd numbers."""
    return (
        day(0)
        .filter(
            pl.col("user_id").str.contains("[02468]$"), pl.col("item_id").str.contains("[02468]$")
        )
        .with_columns(pl.col("timestamp") + (KEPT_DAYS + 5) * 86400)
    )


def test_expired_ids_are_dropped_and_the_others_keep_their_weights(first, prepared):
    old_data, old, version = first
    data = prepared(half_gone(), version)
    for name in ("user_id", "item_id"):
        before, after = (e.vocabularies[name].tokens for e in (version.encoder, data.encoder))
        assert len(after) < 0.6 * len(before)
        assert list(after) != list(before)[: len(after)]
    learner = started(data, version).learner
    assert len(learner.pairs.weight) < len(old.learner.pairs.weight)
    (part,) = data.log.parts
    batch = part.batch.take(~part.held)
    shifts = logits(learner, data, batch) - logits(old.learner, old_data, batch)
    assert shifts.std() < 1e-5


class ByItem(nn.Module):
    def __init__(self, encoder, spare=0):
        super().__init__()
        self.column = encoder.fields["item_id"].columns.start
        self.items = nn.Embedding(encoder.fields["item_id"].codec.size + spare, 1, sparse=True)

    def forward(self, user, impression, item):
        return self.items(item[:, self.column])[:, 0]


@pytest.mark.parametrize("spare", [0, 7])
def test_a_plain_embedding_is_renumbered_or_refused(first, prepared, tmp_path, spare):
    old_data = first[0]
    learner = Learner(ByItem(old_data.encoder, spare), PairWeights([]), old_data)
    state = Trainer(
        learner,
        Losses.of(old_data.train),
        Plan.of(old_data.train, Settings()),
        Settings(),
        Workers(),
    ).result()
    old = SimpleNamespace(history=SimpleNamespace(result=state), learner=learner)
    version = version_of(old, old_data, tmp_path)
    data = prepared(half_gone(), version)
    if spare:
        with pytest.raises(InputError, match="its rows cannot be matched"):
            started(data, version, ByItem(data.encoder, spare))
    else:
        new, batch = started(data, version, ByItem(data.encoder)).learner, data.log.parts[0].batch
        batch = batch.take(~data.log.parts[0].held)
        assert torch.allclose(logits(new, data, batch), logits(learner, old_data, batch))


def test_known_values_keep_their_weights_and_their_optimiser_state(first, prepared):
    old_data, old, version = first
    trainer = started(prepared(day(1), version), version)
    learner = trainer.learner
    batch = TrainingBatch.of(old_data.valid, sample_rows(old_data.valid, 500))
    shifts = learner.eval()(batch) - old.learner(batch)
    assert shifts.std() < 1e-5  # Only the last calibration of the intercept is not handed on.
    assert len(learner.pairs.weight) > len(old.learner.pairs.weight)
    slots = {name: tensor for name, tensor in trainer.result().items() if ":" in name}
    assert {name.split(":")[1] for name in slots} >= {"z", "root_n", "squares", "exp_avg_sq"}
    for name, tensor in slots.items():
        was = old.history.result[name]
        assert torch.equal(tensor[tensor != 0], was[was != 0]), name


@pytest.mark.parametrize("options", [{"model": "dcn"}, {"model": "deepfm", "embedding_dim": 4}])
def test_another_network_cannot_start_warm(first, fitted, options):
    data, _, version = first
    with pytest.raises(InputError, match="cannot warm-start"):
        fitted(data, warm_start=WarmStart(version), **options)
