"""Compression that does harm must not be served."""

import pytest
import torch

from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.synthetic import write_app_store_log
from widerank_export.graph.compress import search
from widerank_export.graph.export import export_version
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
        [write_app_store_log(folder / "log.csv", 2000)], DataConfig(label="click"), folder
    )


def test_graphs_that_rank_differently_fail_and_fp32_is_served(data, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_FASTEST_FIRST", (search._Recipe(units=0.2, rank=0),))
    torch.manual_seed(0)
    settings = {"model": "own", "precision": "auto", "seed": 0}
    version = export_version(tmp_path, Network(), (), data, **settings)
    (trial,) = version.manifest.trials
    assert trial.top_10_kept < search.LEAST_TOP_10_KEPT
    assert (trial.passed, version.manifest.precision) == (False, "fp32")
    assert not list(version.graphs.glob("int8.*"))


class Damaged:
    def __init__(self, *damage):
        self.damage = lambda graphs: damage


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
    gate = object.__new__(search._Gate)
    gate._cases = [Damaged(0, 0, 1), Damaged(auc_loss, rate_shift, top_10_kept)]
    assert gate.judge("int8", (), 1, None).passed == passed
