import numpy as np
import pytest

from tests.support.encoded import random_rows, small_encoder
from tests.support.graphs import new_graph, rewrite
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.distribute import distribute
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.lists import CandidateLists
from widerank_export.graph.separate import separate
from widerank_export.graph.split import write_split

ROWS = random_rows(small_encoder(), 300)
WIDTH = 72


def two_cross_layers(folder, rank):
    """DCN-V2 as `CrossLayer.read` has it: its served graphs, and its logits by numpy."""
    random, (build, inputs) = np.random.default_rng(0), new_graph(ROWS)
    table, head = random.normal(0, 0.5, (32, 4)), random.normal(0, 0.2, WIDTH)
    shapes = [(WIDTH, rank), (rank, WIDTH)] if rank else [(WIDTH, WIDTH)]
    first, second = (
        [(random.normal(0, 0.2, shape), random.normal(0, 0.2, shape[1])) for shape in shapes]
        for _ in range(2)
    )

    def through(layers, node, value):
        for weight, bias in layers:
            node, value = build.dense(node, weight, bias), value @ weight + bias
        return node, value

    lookups = [build.add("Gather", build.constant(table), codes) for codes in inputs]
    x = build.add("Concat", *(build.reshape(lookup, WIDTH // 3) for lookup in lookups), axis=1)
    x0 = table[np.hstack(list(ROWS))].reshape(-1, WIDTH)
    mixed, m = through(first, x, x0)
    pulled, p = through(second, build.add("Mul", x, build.constant(head)), x0 * head)
    product = build.add("Mul", pulled, build.add("Add", build.add("Mul", x, mixed), x))
    total = build.add("ReduceSum", product, build.integers(1), keepdims=0)
    build.graph.outputs.append(total)
    rewrite(folder, build.graph, ROWS, distribute, separate)
    write_split(folder, "fp32", build.graph, ROWS)
    return Graphs(folder.path, "fp32"), (p * (x0 * m + x0)).sum(1)


@pytest.mark.parametrize(("rank", "length"), [(None, WIDTH), (4, WIDTH + 4 * 4)])
def test_two_cross_layers_become_one_dot_product(tmp_path, rank, length):
    graphs, expected = two_cross_layers(GraphFolder(tmp_path), rank)
    np.testing.assert_allclose(graphs.logits(ROWS)[:, 0], expected, atol=1e-4)
    cached = graphs.item_side(ROWS.on(Side.ITEM))
    assert sorted(rows[0].size for rows in cached.values()) == [1, length]


@pytest.mark.parametrize("varying", [Side.ITEM, Side.IMPRESSION])
def test_lists_from_a_pool_score_as_their_rows_do(tmp_path, varying):
    graphs, _ = two_cross_layers(GraphFolder(tmp_path), None)
    picks = np.array([[299, 0, 7], [7, 280, 1]], np.int32)
    logits = CandidateLists(ROWS.take(slice(2)).replaced(ROWS.on(varying)), varying, picks).logits(
        graphs
    )

    asking = ROWS.take(np.array([0, 0, 0, 1, 1, 1]))
    rows = asking.replaced(ROWS.take(picks.ravel()).on(varying))
    np.testing.assert_allclose(logits.ravel(), graphs.logits(rows)[:, 0], atol=1e-5)
