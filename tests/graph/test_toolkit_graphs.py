"""The forms of graph that other toolkits export are split, and still compute the same."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.export import write_exact
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.trace import trace

_RANDOM = np.random.default_rng(0)
SIDES = {"user": Side.USER, "impression": Side.IMPRESSION, "item": Side.ITEM}
WIDTHS = {"user": 2, "impression": 5, "item": 2}
ROWS = Rows(
    {x: _RANDOM.integers(9, size=(40, n), dtype=np.int32) for x, n in WIDTHS.items()}, SIDES
)


class SlicedMatrix(nn.Module):
    """Slices of one float matrix, lookups joined on their last axis, and an FM."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(9, 4) for _ in range(3))
        self.deep = nn.Sequential(nn.Linear(13, 7), nn.ReLU(), nn.Linear(7, 1))

    def forward(self, user, impression, item):
        x = torch.cat([user, item], 1).float()
        vectors = [table(x[:, i : i + 1].long()) for i, table in enumerate(self.tables)]
        stacked = torch.cat(vectors, 1)
        pairs = (stacked.sum(1, keepdim=True) ** 2 - (stacked * stacked).sum(1, keepdim=True)).sum(
            2
        )
        deep = self.deep(torch.cat([torch.cat(vectors, -1).flatten(1), x[:, 3, None]], -1))
        return torch.zeros(x.shape[0], 1) + 0.5 * pairs + deep


class OneTableAndColumnVectors(nn.Module):
    """One lookup for all features, and a low-rank cross layer written as `W @ x`."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(36, 4)
        self.down, self.up = nn.Parameter(torch.randn(3, 16) / 4), nn.Parameter(torch.randn(16, 3))

    def forward(self, user, impression, item):
        x = self.table(torch.cat([user, item], 1) + torch.arange(4) * 9).flatten(1)[:, :, None]
        return (x * (self.up @ (self.down @ x).tanh()) + x).sum(1)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4)
        self.experts = nn.ModuleList(nn.Linear(16, 6) for _ in range(3))
        self.gate, self.head = nn.Linear(16, 3), nn.Linear(6, 1)

    def forward(self, user, impression, item):
        x = self.table(torch.cat([user, item], 1)).flatten(1)
        outputs = torch.stack([expert(x).relu() for expert in self.experts], 1)
        return self.head((self.gate(x).softmax(1)[:, :, None] * outputs).sum(1))


class HistoryAttention(nn.Module):
    """DIN's unit on a flattened batch, with Dice spelt out."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4)
        self.first, self.second = nn.Linear(16, 6), nn.Linear(6, 1)

    def forward(self, user, impression, item):
        history = self.table(impression)
        query = self.table(item[:, :1]).expand(-1, 5, -1)
        x = torch.cat([query, history, history - query, query * history], -1)
        x = self.first(x.view(-1, 16))
        centred = x - x.mean(1).unsqueeze(1)
        gate = (centred / (centred**2 + 0.01).sum(1).unsqueeze(1).sqrt()).sigmoid()
        weights = self.second(gate * x + (1 - gate) * 0.3 * x).view(-1, 5)
        return (weights[:, :, None] * history).sum(1)[:, :1]


@pytest.mark.parametrize(
    ("kind", "products", "item_rows", "absent"),
    [
        (SlicedMatrix, [(1, 7)], 4, {"Cast", "Expand", "Pow", "Slice"}),
        (OneTableAndColumnVectors, [(3, 16)], 4, {"MatMul"}),
        (Experts, [(1, 6)], 4, {"Expand"}),
        (HistoryAttention, [(1, 6)], 1, {"Expand", "ReduceMean", "ReduceSum", "Sqrt", "Sub"}),
    ],
)
def test_only_mixed_work_is_left_for_each_candidate(tmp_path, kind, products, item_rows, absent):
    torch.manual_seed(0)
    network = kind().eval()
    write_exact(GraphFolder(tmp_path), trace(network, ROWS), ROWS, rewrite=True)

    pair = onnx.load(tmp_path / "fp32.pair.onnx").graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in pair.initializer}
    layers = [node for node in pair.node if node.op_type in ("Gemm", "MatMul")]
    assert [shapes[x] for node in layers for x in node.input[:2] if x in shapes] == products
    assert not absent & {node.op_type for node in pair.node}
    assert sum(node.op_type == "Gather" for node in pair.node) <= item_rows
    request = ROWS.replaced(ROWS.take(slice(1)).without(Side.ITEM))
    for rows in (ROWS, request):
        expected = network(*map(torch.from_numpy, rows.resized(ROWS.size))).detach().numpy()
        np.testing.assert_allclose(Graphs(tmp_path, "fp32").logits(rows), expected, atol=1e-5)
