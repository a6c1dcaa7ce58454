"""Cutting layers, and fine-tuning what is left."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tests.graph.test_toolkit_graphs import SIDES, WIDTHS, Experts, HistoryAttention
from tests.support.graphs import new_graph, rewrite
from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.cost import CutPlan
from widerank_export.graph.compress.cuts import Cuttable, Cutter
from widerank_export.graph.distribute import distribute
from widerank_export.graph.export import write_exact
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import is_mixed
from widerank_export.graph.split import write_split
from widerank_export.graph.trace import trace
from widerank_export.graph.tuning.blocks import Blocks
from widerank_export.graph.tuning.tune import tune


def random_rows(count, random):
    codes = {x: random.integers(9, size=(count, n), dtype=np.int32) for x, n in WIDTHS.items()}
    return Rows(codes, SIDES)


ROWS, UNSEEN = (random_rows(2000, np.random.default_rng(seed)) for seed in (1, 2))


class RandomRows:
    """Stands in for a `Sampler`."""

    varying, data = Side.ITEM, SimpleNamespace(train=None)

    def __init__(self):
        self.random = np.random.default_rng(0)

    def logged(self, _, count):
        return random_rows(count, self.random)

    def candidates(self, _, count):
        return self.logged(None, count).on(Side.ITEM)

    def longest_histories(self, _, count):
        return None

    def perturbed(self, rows):
        return rows


class Case:
    def __init__(self, path, graph):
        self.folder = GraphFolder(path)
        write_split(self.folder, "fp32", graph, ROWS)
        self.folder.measure(graph, ROWS)
        self.exact, self.whole = Graphs(path, "fp32"), Cuttable(graph, Side.ITEM)
        blocks = Blocks(RandomRows(), self.exact, (96, 16, 32))
        self.batch = blocks.batch(self.folder, graph, self.whole.network.inputs)
        self.cutter = Cutter(self.whole, self.batch)

    def cut(self, plan):
        return self.cutter.cut(plan, self.folder, ROWS)

    def error(self, graph):
        """On other rows and in onnxruntime, as a share of the logits' spread."""
        write_split(self.folder, "cut", graph, ROWS)
        exact, rough = (x.logits(UNSEEN) for x in (self.exact, Graphs(self.folder.path, "cut")))
        return np.std(rough - exact) / np.std(exact)


def perceptron(path, first, second, activation="Relu", beside=0.0):
    """Two hidden layers with these weights and biases, plus `beside` times a linear term."""
    random, (build, inputs) = np.random.default_rng(0), new_graph(ROWS)
    table = build.constant(random.normal(size=(9, 8)))
    sides = [build.reshape(build.add("Gather", table, x), 8 * WIDTHS[x.name]) for x in inputs]
    x = joined = build.add("Concat", *sides, axis=1)
    for layer in (first, second):
        x = build.add(activation, build.dense(x, *layer))
    head = build.dense(x, random.normal(0, 0.3, (len(second[1]), 1)), np.zeros(1))
    linear = build.dense(joined, beside * random.normal(size=(72, 1)), np.zeros(1))
    build.graph.outputs.append(build.reshape(build.add("Add", head, linear)))
    rewrite(GraphFolder(path), build.graph, ROWS, distribute)
    return Case(path, build.graph)


def layer(inputs, outputs, seed=1):
    weight = np.random.default_rng(seed).normal(0, inputs**-0.5, (inputs, outputs))
    return weight, np.full(outputs, 0.1)


def test_dead_and_repeated_units_go_and_scores_stay(tmp_path):
    first = np.tile(layer(72, 32)[0], 3), np.repeat([0.1, -99, 0.1], 32)
    case = perceptron(tmp_path, first, layer(96, 32))
    plan = case.cutter.plan(1e-6)
    assert list(plan.widths.values()) == [32]
    assert case.error(case.cut(plan)) < 2e-3


def test_a_rank_that_the_logit_does_not_need_is_cut(tmp_path):
    second = layer(192, 5)[0] @ layer(5, 192)[0], np.ones(192)
    case = perceptron(tmp_path, layer(72, 192), second)
    plan = case.cutter.plan(1e-6)
    assert list(plan.ranks.values()) == [16]
    assert case.error(case.cut(CutPlan(ranks=plan.ranks))) < 1e-4


@pytest.mark.parametrize("activation", ["Relu", "Gelu", "Tanh"])
def test_a_shortcut_does_the_work_of_many_units(tmp_path, activation):
    case = perceptron(tmp_path, layer(72, 128), layer(128, 32), activation)
    first = case.whole.layers[0]
    plain, short = (CutPlan({first: 32}, frozenset(chosen)) for chosen in ([], [first]))
    assert case.error(case.cut(short)) < 0.75 * case.error(case.cut(plain))
    measured = case.whole.network_of(case.cut(short)).error(case.batch)
    assert 0.5 < (measured / case.cutter.error(short)) ** 0.5 < 1.3


def test_the_less_a_layer_matters_the_further_it_is_cut(tmp_path):
    work = []
    for beside in (0, 3):
        case = perceptron(tmp_path / str(beside), layer(72, 128), layer(128, 96), beside=beside)
        work.append(case.cutter.work(case.cutter.plan(0.03**2)))
    assert work[0] > 0.9
    assert work[1] < 0.6


class Gated(nn.Module):
    """Two heads, on a residual block with normalisation and a learnt activation."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 8)
        self.first = nn.Sequential(nn.Linear(72, 24), nn.LayerNorm(24), nn.PReLU(24))
        self.block = nn.Sequential(nn.Linear(24, 40), nn.SiLU(), nn.Linear(40, 24))
        self.heads = nn.Linear(24, 2)

    def forward(self, *codes):
        x = self.first(self.table(torch.cat(codes, 1).long()).flatten(1))
        return self.heads(x + self.block(x))


class CrossLayers(nn.Module):
    """The second layer reads a wide value of both sides, and has no units to remove."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 16)
        self.layers = nn.ModuleList(nn.Linear(144, 144) for _ in range(2))
        self.head = nn.Linear(144, 1)

    def forward(self, *codes):
        x = first = self.table(torch.cat(codes, 1).long()).flatten(1)
        for layer in self.layers:
            x = first * layer(x) + x
        return self.head(x.tanh())


def test_a_cross_layer_is_cut_by_rank_from_one_sided_inputs(tmp_path):
    torch.manual_seed(0)
    graph = trace(CrossLayers().eval(), ROWS)
    write_exact(GraphFolder(tmp_path), graph, ROWS, rewrite=True)
    case = Case(tmp_path, graph)
    assert not any(map(is_mixed, case.whole.network.inputs))
    (node,) = case.whole.dense
    low, high = (case.error(case.cut(CutPlan(ranks={node: rank}))) for rank in (16, 80))
    assert high < 0.3 * low


@pytest.mark.parametrize(
    ("kind", "units"), [(Gated, [24, 40]), (Experts, [6]), (HistoryAttention, [6])]
)
def test_any_kind_of_layer_is_cut_and_gains_from_fine_tuning(tmp_path, kind, units):
    torch.manual_seed(0)
    graph = trace(kind().eval(), ROWS)
    write_exact(GraphFolder(tmp_path), graph, ROWS, rewrite=True)
    case = Case(tmp_path, graph)
    assert [found.units for found in case.whole.layers] == units
    assert case.whole.network.error(case.batch) < 1e-8  # Torch computes what onnxruntime does.

    cut = case.cut(CutPlan({found: found.units * 2 // 3 for found in case.whole.layers}))
    before = case.error(cut)
    tune(lambda: case.whole.network_of(cut), case.batch, 60)
    assert 0 < case.error(cut) < 0.97 * before
