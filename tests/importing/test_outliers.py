"""A number far beyond the sample's range gets the exact score, and changes no other."""

import io

import numpy as np
import pytest
import torch
from rich.console import Console
from torch import nn

from widerank import Ranker
from widerank.ranking.explain import Explainer
from widerank.ranking.heads import probabilities
from widerank.ranking.query import Query
from widerank_export import import_model

CONTEXT = {"user_id": 3, "hour": 12}
IDS = [f"app{index}" for index in range(1, 31)]


class Shop(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(20, 8), nn.Embedding(31, 8)
        layers = nn.Linear(20, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        self.layers = nn.Sequential(*layers)

    def forward(self, user_id, item_id, price, hour, taste):
        numbers = torch.stack([price, hour / 24], 1)
        x = torch.cat([self.users(user_id), self.items(item_id), numbers, taste], 1)
        return self.layers(x).sigmoid()


@pytest.fixture(scope="module")
def imported(sample, tmp_path_factory):
    torch.manual_seed(0)
    models, printed = tmp_path_factory.mktemp("models"), io.StringIO()
    vocabularies = {"item_id": {name: index for index, name in enumerate(IDS, 1)}}
    console = Console(file=printed, width=200)
    import_model(
        Shop(),
        sample,
        models,
        vocabularies=vocabularies,
        unknown=0,
        precision="int8",
        console=console,
    )
    return Ranker.load(models), Ranker.load(models, exact=True), printed.getvalue()


def scores(ranker, context, candidates):
    items = ranker.rank(context=CONTEXT | context, candidates=candidates).items
    return np.array([item.score for item in sorted(items, key=lambda item: IDS.index(item.id))])


@pytest.mark.parametrize("context", [{"hour": 5000}, {"price": -90}, {"taste": [0.5, 80]}])
def test_a_request_with_an_outlier_is_scored_exactly(imported, context):
    served, exact, _ = imported
    assert scores(served, context, IDS) == pytest.approx(scores(exact, context, IDS), abs=1e-6)


def test_only_the_candidate_with_an_outlier_leaves_int8(imported):
    served, exact, printed = imported
    candidates = [{"id": "app1", "price": 90}, *IDS[1:]]
    rough, true = scores(served, {}, candidates), scores(exact, {}, candidates)
    assert rough[0] == pytest.approx(true[0], abs=1e-6)
    assert rough[1:] == pytest.approx(scores(served, {}, IDS)[1:], abs=1e-6)
    assert np.abs(rough - true).max() > 1e-5
    assert "beyond the sample's range is scored in fp32" in printed


def test_a_live_item_can_become_an_outlier(imported):
    models = imported[0].engine.version.folder.parent
    served, exact = Ranker.load(models), imported[1]
    served.engine.update_items({"app1": {"price": 90}})
    expected = scores(exact, {}, [{"id": "app1", "price": 90}])
    assert scores(served, {}, IDS)[:1] == pytest.approx(expected, abs=1e-6)


def test_explanations_and_evaluation_give_the_served_scores(imported):
    served, candidates = imported[0], ["app1", {"id": "app2", "price": 90}, "app3"]
    model, expected = served.engine.model, scores(served, {}, candidates)
    rows = model.assembler.assemble(Query.of(CONTEXT, candidates)).rows
    explained = [heads["score"].logit for heads in Explainer(model, lambda: None).explain(rows)]
    assert probabilities(np.array(explained)) == pytest.approx(expected, abs=1e-6)
    assert probabilities(model.logits(rows)[:, 0]) == pytest.approx(expected, abs=1e-6)
