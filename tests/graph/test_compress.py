import numpy as np
import pytest

from tests.support.encoded import random_rows, small_encoder
from tests.support.graphs import new_graph, rewrite
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.factorise import factorise
from widerank_export.graph.compress.layers import hidden_layers
from widerank_export.graph.compress.prune import prune
from widerank_export.graph.compress.quantise import quantisable, quantise
from widerank_export.graph.compress.rounding import round_weights
from widerank_export.graph.distribute import distribute
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import array, is_dense, set_weights, weights
from widerank_export.graph.lists import top_10_kept
from widerank_export.graph.split import write_split

ROWS, UNSEEN = (random_rows(small_encoder(), 3000, seed) for seed in (0, 1))


@pytest.fixture
def folder(tmp_path):
    return GraphFolder(tmp_path)


@pytest.fixture
def graph(folder):
    """Of its first layer's 96 units, 32 never fire and 32 repeat the other 32."""
    random, (build, inputs) = np.random.default_rng(0), new_graph(ROWS)
    table = build.constant(random.normal(size=(32, 4)))
    sides = [build.reshape(build.add("Gather", table, codes), 24) for codes in inputs]
    weight, bias = np.tile(random.normal(0, 0.15, (72, 32)), 3), np.repeat([0.1, -99, 0.1], 32)
    x = build.add("Relu", build.dense(build.add("Concat", *sides, axis=1), weight, bias))
    x = build.add("Relu", build.dense(x, random.normal(0, 0.15, (96, 32)), np.zeros(32)))
    head = build.dense(x, random.normal(0, 0.3, (32, 1)), np.zeros(1))
    build.graph.outputs.append(build.reshape(head))
    rewrite(folder, build.graph, ROWS, distribute)
    return build.graph


def served(folder, graph, name):
    write_split(folder, name, graph, ROWS)
    return Graphs(folder.path, name)


@pytest.mark.parametrize(("tolerance", "units"), [(0, 64), (1e-5, 32)])
def test_dead_and_redundant_units_go_and_scores_stay(folder, graph, tolerance, units):
    (activations,) = folder.run(graph, [x.output for x in hidden_layers(graph)], ROWS)
    pruned = graph.clone()
    prune(pruned, list(activations.values()), tolerance)

    assert len(weights(hidden_layers(pruned)[0].consumers[0])[0]) == units
    exact = served(folder, graph, "fp32").logits(UNSEEN)
    np.testing.assert_allclose(served(folder, pruned, "pruned").logits(UNSEEN), exact, atol=2e-3)


def test_a_layer_whose_rank_the_logit_does_not_need_is_factorised(folder, graph):
    random, (second,) = np.random.default_rng(1), hidden_layers(graph)[1].producers
    set_weights(second, random.normal(0, 0.2, (96, 5)) @ random.normal(size=(5, 32)), np.ones(32))
    thin = graph.clone()
    factorise(thin, folder, ROWS, 1e-6)

    def multiplications(graph):
        return sum(weights(node)[0].size for node in graph if is_dense(node))

    assert multiplications(graph) - multiplications(thin) == 96 * 32 - 16 * (96 + 32)
    exact = served(folder, graph, "fp32").logits(UNSEEN)
    assert np.std(served(folder, thin, "thin").logits(UNSEEN) - exact) < 0.002 * np.std(exact)
    quantise(thin, quantisable(thin, Side.ITEM, True), folder, ROWS)
    assert np.std(served(folder, thin, "int8").logits(UNSEEN) - exact) < 0.04 * np.std(exact)


@pytest.mark.parametrize("everywhere", [False, True])
def test_int8_is_close_and_no_score_depends_on_its_batch(folder, graph, everywhere):
    chosen = quantisable(graph, Side.ITEM, everywhere)
    exact = served(folder, graph, "fp32").logits(UNSEEN)
    quantise(graph, chosen, folder, ROWS)
    int8 = served(folder, graph, "int8")
    rough = int8.logits(UNSEEN)

    assert len(chosen) == (4 if everywhere else 1)
    assert int8.item_side(ROWS.on(Side.ITEM)).popitem()[1].dtype == np.uint8
    assert 0 < np.std(rough - exact) < 0.04 * np.std(exact)
    alone = [int8.logits(UNSEEN.take(slice(row, row + 1)))[0] for row in range(200)]
    np.testing.assert_allclose(alone, rough[:200], atol=1e-6)


def test_rounded_weights_cannot_saturate_a_cpu_without_vnni():
    random = np.random.default_rng(0)
    weight = random.normal(size=(64, 40))
    inputs = random.normal(size=(500, 8)) @ random.normal(size=(8, 64))
    whole, scales = round_weights(weight, inputs)

    pairs = whole.reshape(32, 2, 40)
    assert 255 * pairs.clip(min=0).sum(1).max() <= 32767
    assert 255 * pairs.clip(max=0).sum(1).min() >= -32768
    nearest = np.rint(weight / scales) * scales
    assert np.std(inputs @ (whole * scales - weight)) < np.std(inputs @ (nearest - weight))


def test_tiny_weights_are_zeroed():
    build, _ = new_graph(ROWS)
    assert array(build.constant([1e-40, -1e-20, 0.5])).tolist() == [0, 0, 0.5]


def test_a_hidden_layer_that_is_also_an_output_keeps_its_units(graph):
    first, second = hidden_layers(graph)
    graph.outputs.append(first.output)
    assert hidden_layers(graph) == [second]


def test_top_10_kept():
    truth = np.arange(100.0)
    swapped = np.where(truth == 99, 60.5, truth)
    assert top_10_kept([truth, truth], [truth, swapped]) == pytest.approx(0.95)
    assert top_10_kept([truth], [swapped], depth=50) == 1
