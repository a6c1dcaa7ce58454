"""Compression that does harm must not be served."""

import msgspec
import numpy as np
import polars as pl
import pytest
import torch

from tests.support.logs import coin_flips, write_app_store_log
from widerank.features.contract import Contract
from widerank.repository.version import FIRST_PASS
from widerank.runtime.graphs import Graphs
from widerank.runtime.sessions import Session
from widerank_export.dataset.prepare import prepare
from widerank_export.graph.compress import gate, quantise
from widerank_export.graph.compress.rounding import round_weights
from widerank_export.graph.export import export_version
from widerank_export.graph.lists import top_10_kept
from widerank_export.graph.plain import write_plain
from widerank_export.graph.samples import Sampler
from widerank_export.release.approximations import approximation_lines
from widerank_export.schema.config import DataConfig


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = (torch.nn.Embedding(200, 16) for _ in range(2))
        layers = torch.nn.Linear(32, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64)
        self.deep = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(64, 1))

    def forward(self, user, impression, item):
        return self.deep(torch.cat([self.users(user[:, 0]), self.items(item[:, 0])], 1))[:, 0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return prepare(
        [write_app_store_log(folder / "log.csv", 2000)],
        DataConfig(label="click", signals=False),
        folder,
    )


def coarsely(weight, inputs):
    whole, scales = round_weights(weight, inputs)
    return np.trunc(whole / 40) * 40, scales


def test_graphs_that_rank_differently_fail_and_fp32_is_served(data, tmp_path, monkeypatch):
    monkeypatch.setattr(quantise, "round_weights", coarsely)
    torch.manual_seed(0)
    settings = {"model": "own", "precision": "auto", "seed": 0}
    version = export_version(tmp_path, Network(), (), data, **settings)
    trial = version.manifest.trials[-1]
    assert trial.top_10_kept < gate.LEAST_TOP_10_KEPT
    assert (trial.passed, version.manifest.precision) == (False, "fp32")
    assert not list(version.graphs.glob("int8.*"))
    assert approximation_lines(version.manifest)[0].startswith("Not compressed")
    forced = msgspec.structs.replace(version.manifest, precision="int8")
    assert approximation_lines(forced)[0].startswith("Compressed past the limits")


class TwoHeads(Network):
    def __init__(self):
        super().__init__()
        self.plain = torch.nn.Linear(32, 1)

    def forward(self, user, impression, item):
        """Compression cannot harm the first head. The second is far from 0."""
        plain = self.plain(torch.cat([self.users(user[:, 0]), self.items(item[:, 0])], 1))
        return torch.stack([plain[:, 0], 3 * super().forward(user, impression, item) - 4], 1)


def test_every_head_is_gated_and_has_a_first_pass_at_its_own_level(data, tmp_path, monkeypatch):
    monkeypatch.setattr(quantise, "round_weights", coarsely)
    torch.manual_seed(0)
    contract = Contract(data.encoder.inputs, ("click", "buy"))
    settings = {"model": "own", "precision": "auto", "seed": 0, "contract": contract}
    version = export_version(tmp_path, TwoHeads(), (), data, **settings)
    trial = version.manifest.trials[-1]
    assert trial.top_10_kept < gate.LEAST_TOP_10_KEPT
    assert trial.auc_loss > gate.MOST_AUC_LOSS

    rows = data.valid.rows(slice(None))
    exact, rough = (Graphs(version.graphs, name).logits(rows) for name in ("fp32", FIRST_PASS))
    assert ((rough - exact).std(0) < 0.7 * exact.std(0)).all()
    np.testing.assert_allclose(rough.mean(0), exact.mean(0), atol=0.15)
    write_plain(version, tmp_path / "plain.onnx")
    (plain,) = Session(tmp_path / "plain.onnx").run(rows.tensors).values()
    np.testing.assert_allclose(plain, exact, atol=1e-5)


@pytest.mark.parametrize(
    ("auc_loss", "rate_shift", "top_10_kept", "passed"),
    [
        (0.0002, 0.004, 0.985, True),
        (0.0004, 0, 1, False),
        (0, 0.006, 1, False),
        (0, 0, 0.975, False),
    ],
)
def test_each_limit_alone_fails_a_trial(auc_loss, rate_shift, top_10_kept, passed):
    assert gate.Damage(auc_loss, rate_shift, top_10_kept).passes == passed


def test_a_mean_at_the_limit_does_not_pass():
    def shares(imperfect):
        return np.repeat([[1, 0.9], [1, 1]], [imperfect, 300 - imperfect], 0)

    assert shares(60)[:, 1].mean() == pytest.approx(gate.LEAST_TOP_10_KEPT)
    assert gate.lower_bound(shares(60)) == pytest.approx(0.98 - 1.645 * 0.04 / 300**0.5, abs=1e-5)
    assert gate.lower_bound(shares(45)) > gate.LEAST_TOP_10_KEPT


def test_graphs_that_fail_on_fresh_lists_are_not_served(data, tmp_path, monkeypatch):
    monkeypatch.setattr(gate.AccuracyGate, "judge", lambda *_: gate.Damage(0, 0, 1))
    monkeypatch.setattr(quantise, "round_weights", coarsely)
    version = export_version(tmp_path, Network(), (), data, model="own", precision="auto", seed=0)
    assert [trial.passed for trial in version.manifest.trials] == [True, False] * 2
    assert version.manifest.precision == "fp32"


class WrongOnLongHistories(torch.nn.Module):
    """Two of these with the same seed differ only where a history has over `most` items."""

    def __init__(self, history, most):
        super().__init__()
        torch.manual_seed(0)
        self.items, self.columns, self.most = torch.nn.Embedding(200, 1), history.columns, most

    def forward(self, user, impression, item):
        length = (impression[:, self.columns] > 0).sum(1)
        return self.items(item[:, 0])[:, 0] * (1 - 2 * (length > self.most).float())


def test_an_error_on_the_few_longest_histories_fails_the_gate(prepared, tmp_path):
    rows = range(6000)
    histories = [[f"h{n}" for n in range(row % 7, 20 if row % 200 == 0 else 8)] for row in rows]
    log = {"item_id": [f"i{row % 97}" for row in rows], "history": histories}
    pl.DataFrame(log | {"label": coin_flips(6000)}).write_parquet(tmp_path / "log.parquet")
    data = prepared(tmp_path / "log.parquet", signals=False)
    graphs = []
    for most in (100, 10):
        network = WrongOnLongHistories(data.encoder.fields["history"], most)
        settings = {"model": "own", "precision": "fp32", "seed": 0}
        (folder := tmp_path / str(most)).mkdir()
        version = export_version(folder, network, (), data, **settings)
        graphs.append(Graphs(version.graphs, "fp32"))
    exact, wrong = graphs
    lists = Sampler(data, seed=0).lists(data.valid)
    assert top_10_kept(lists.logits(exact), lists.logits(wrong)) > gate.LEAST_TOP_10_KEPT
    judge = gate.AccuracyGate(Sampler(data, seed=0), (), exact, data.contract, labelled=False).judge
    assert judge(exact).top_10_kept == 1
    assert judge(wrong).top_10_kept < 0.9


class Large(Network):
    """Its large layers add little to a logit that is mostly a dot product."""

    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(32, 384), torch.nn.ReLU(), torch.nn.Linear(384, 256)
        self.deep = torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(256, 1))

    def forward(self, user, impression, item):
        dots = (self.users(user[:, 0]) * self.items(item[:, 0])).sum(1)
        return 0.2 * dots + 0.03 * super().forward(user, impression, item)


def test_layers_that_hardly_matter_are_cut_far(data, tmp_path):
    torch.manual_seed(0)
    version = export_version(tmp_path, Large(), (), data, model="own", precision="auto", seed=0)
    served = version.manifest.trials[-1]
    assert served.passed
    assert served.name.endswith("on fresh lists")
    assert max(served.units) <= 32
    said, kept, *_ = approximation_lines(version.manifest)
    assert said.startswith("Compressed within the limits: cut and fine-tuned")
    assert f"keep {served.top_10_kept:.2%} of their exact top 10" in kept
    lists = Sampler(data, seed=1).lists(data.valid)
    exact, rough = (lists.logits(Graphs(version.graphs, name)) for name in ("fp32", "int8"))
    assert top_10_kept(exact, rough) >= gate.LEAST_TOP_10_KEPT
