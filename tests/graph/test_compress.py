import numpy as np
import pytest

from tests.support.encoded import random_rows, small_encoder
from tests.support.graphs import new_graph, rewrite
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.quantise import quantisable, quantise
from widerank_export.graph.compress.rectified import rectified_layers
from widerank_export.graph.compress.rounding import round_weights
from widerank_export.graph.compress.vectors import round_vectors
from widerank_export.graph.distribute import distribute
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import array, is_dense, weights
from widerank_export.graph.lists import top_10_kept
from widerank_export.graph.split import write_split

ROWS, UNSEEN = (random_rows(small_encoder(), 3000, seed) for seed in (0, 1))


@pytest.fixture
def folder(tmp_path):
    return GraphFolder(tmp_path)


@pytest.fixture
def graph(folder):
    """Some of its first layer's units never fire."""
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


@pytest.mark.parametrize("everywhere", [False, True])
def test_int8_is_close_and_no_score_depends_on_its_batch(folder, graph, everywhere):
    chosen = quantisable(graph, Side.ITEM, everywhere=False)
    if everywhere:
        chosen = [node for node in graph if is_dense(node) and len(weights(node)[1]) > 1]
    exact = served(folder, graph, "fp32").logits(UNSEEN)
    quantise(graph, chosen, folder, ROWS)
    int8 = served(folder, graph, "int8")
    rough = int8.logits(UNSEEN)

    assert len(chosen) == (4 if everywhere else 1)
    assert int8.item_side(ROWS.on(Side.ITEM)).popitem()[1].dtype == np.uint8
    assert 0 < np.std(rough - exact) < 0.04 * np.std(exact)
    alone = [int8.logits(UNSEEN.take(slice(row, row + 1)))[0] for row in range(200)]
    np.testing.assert_allclose(alone, rough[:200], atol=1e-6)


def test_a_long_dot_product_keeps_its_items_in_int8(folder):
    random, (build, (user, _, item)) = np.random.default_rng(0), new_graph(ROWS)
    tables = (
        build.constant(random.normal(size=(32, 20)) * np.geomspace(0.01, 1, 20)) for _ in "ui"
    )
    vectors = [
        build.reshape(build.add("Gather", *x), 120) for x in zip(tables, (user, item), strict=True)
    ]
    build.graph.outputs.append(
        build.add("ReduceSum", build.add("Mul", *vectors), build.integers(1))
    )
    exact = served(folder, build.graph, "fp32").logits(UNSEEN)
    rewrite(folder, build.graph, ROWS, lambda graph: round_vectors(graph, folder, ROWS))
    int8 = served(folder, build.graph, "int8")

    (rows,) = int8.item_side(ROWS.on(Side.ITEM)).values()
    assert (rows.dtype, rows[0].nbytes) == (np.int8, 120)
    assert 0 < np.std(int8.logits(UNSEEN) - exact) < 0.01 * np.std(exact)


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
    first, second = rectified_layers(graph)
    graph.outputs.append(first.output)
    assert rectified_layers(graph) == [second]


def test_top_10_kept():
    truth = np.arange(100.0)[:, None]
    swapped = np.where(truth == 99, 60.5, truth)
    assert top_10_kept(np.array([truth, truth]), np.array([truth, swapped])) == pytest.approx(0.95)
    assert top_10_kept(truth[None], swapped[None], depth=50) == 1
