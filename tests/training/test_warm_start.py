"""Generations are handed on through the files that a version has, without its graphs."""

import pytest
import torch

from widerank.errors import InputError
from widerank.features.contract import Contract
from widerank.repository.manifest import Manifest
from widerank.repository.version import Version
from widerank_export.dataset.synthetic import PLANTED_CROSSES, app_store_log
from widerank_export.models.family import build_network
from widerank_export.training.batches import TrainingBatch, spread
from widerank_export.training.crosses.pairs import PairWeights, repeated_pairs
from widerank_export.training.learner import Learner
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.trainer import Trainer
from widerank_export.training.warm_start import WarmStart, save_for_warm_start
from widerank_export.training.workers import Workers


def day(number):
    return app_store_log(10_000, day=number, drift=0.1)


def version_of(result, data, folder):
    save_for_warm_start(folder, result.history.result, result.learner.pairs, data.encoder)
    contract = Contract(data.encoder.inputs, ("click",))
    manifest = Manifest(created="", model="", spec=data.encoder.spec, contract=contract)
    return Version(folder, manifest, data.encoder, data.tables, ())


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


def test_known_values_keep_their_weights_and_their_optimiser_state(first, prepared):
    old_data, old, version = first
    data, warm_start = prepared(day(1), version), WarmStart(version)
    crosses = []
    for pair, keys in warm_start.crosses(data.encoder).items():
        left, right = (data.encoder.fields[name] for name in pair)
        crosses.append((left, right, repeated_pairs(left, right, data.train, keys)))
    settings = Settings(model="deepfm", hidden=(32, 16), embedding_dim=8)
    learner = Learner(build_network(data.encoder, settings), PairWeights(crosses), data)
    trainer = Trainer(learner, Plan.of(data.train, settings), settings, Workers())
    warm_start.give(trainer, data.encoder)

    batch = TrainingBatch.of(old_data.valid, spread(old_data.valid, 500))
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
