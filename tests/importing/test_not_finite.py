"""A row for which the original has no finite score fails neither the import nor its request."""

import io

import polars as pl
import pytest
import torch
from rich.console import Console
from torch import nn

from widerank import Ranker
from widerank_export import import_model


class LogOfPrice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 2)
        )

    def forward(self, price, hour):
        logits = self.layers(torch.stack([price.log(), hour / 24], 1)) + price.log()[:, None]
        return logits[:, 0].sigmoid(), 100 + logits[:, 1]


def test_such_a_candidate_gets_the_lowest_score_of_the_sample(sample, tmp_path):
    torch.manual_seed(0)
    model, printed, rows = LogOfPrice(), io.StringIO(), pl.read_csv(sample)
    console = Console(file=printed, width=200)
    import_model(model, sample, tmp_path, heads="click,stay", console=console)
    assert "live, in fp32" in printed.getvalue()
    assert "not finite when 'price' is missing" in printed.getvalue()

    candidates = ["new", {"id": "refund", "price": -5}, "app24"]
    best, *others = Ranker.load(tmp_path).rank({"hour": 7}, candidates).items
    expected = [x.item() for x in model(torch.tensor([3.0]), torch.tensor([7]))]
    assert (best.id, list(best.scores.values())) == ("app24", pytest.approx(expected, rel=1e-5))
    on_sample = model(torch.tensor(rows["price"].to_list()), torch.tensor(rows["hour"].to_list()))
    lowest = pytest.approx([scores.min().item() for scores in on_sample], rel=1e-5)
    assert [list(item.scores.values()) for item in others] == [lowest, lowest]


class Small(nn.Module):
    def forward(self, price):
        return price - 2


@pytest.mark.parametrize(
    ("model", "cause"), [(LogOfPrice, "int8 cannot hold the NaN"), (Small, "no layer that runs")]
)
def test_the_reason_for_not_compressing_is_the_real_one(sample, tmp_path, model, cause):
    console = Console(record=True, width=200)
    import_model(model(), sample, tmp_path, precision="int8", console=console)
    assert f"Not compressed: {cause}" in console.export_text()
