import re

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tests.support.encoded import random_rows, small_encoder
from tests.support.graphs import new_graph, rewrite
from widerank.errors import InputError
from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank.runtime.item_rows import ItemRows
from widerank_export.graph.distribute import distribute
from widerank_export.graph.export import export_exact
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import trim
from widerank_export.graph.separate import separate
from widerank_export.graph.simplify import simplify
from widerank_export.graph.split import write_split
from widerank_export.models.embeddings import Embeddings, embeddings_in
from widerank_export.models.family import build_network
from widerank_export.models.settings import Architecture, ModelName

ENCODER = small_encoder()
ROWS = random_rows(ENCODER, 300)


def scrambled(network):
    torch.manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if "running_var" in name else tensor.normal_(0, 0.15)
    return network.eval()


def per_candidate_products(folder):
    """The weight shapes of the pair graph's matrix products, without those of the heads."""
    graph = onnx.load(folder / "fp32.pair.onnx").graph
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    products = (node.input[1] for node in graph.node if node.op_type in ("Gemm", "MatMul"))
    return sorted(shapes[name] for name in products if name in shapes)


@pytest.mark.parametrize(
    ("shape", "left"),
    [
        ({"model": ModelName.WIDE}, []),
        ({"model": ModelName.DEEP}, [(24, 12)]),
        ({"model": ModelName.WIDE_DEEP}, [(24, 12)]),
        ({"model": ModelName.WIDE_FM_DEEP}, [(24, 12)]),
        ({"model": ModelName.DEEPFM}, [(24, 12)]),
        ({"model": ModelName.DCN, "cross_layers": 3}, [(24, 12)]),
        ({"model": ModelName.DCN_V2, "cross_layers": 3}, [(24, 12), (36, 36)]),
        ({"model": ModelName.DCN_V2, "cross_layers": 2, "cross_rank": 5}, [(24, 12)]),
        (
            {"model": ModelName.DCN_V2, "cross_layers": 2, "stacked": True},
            [(24, 12), (36, 24), (36, 36)],
        ),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_each_model_matches_torch_and_leaves_only_mixed_work_per_candidate(tmp_path, shape, left):
    architecture = Architecture(hidden=(24, 12), embedding_dim=4, **shape)
    network = scrambled(build_network(ENCODER, architecture))
    at_the_limit = random_rows(ENCODER, 10_000, seed=1)
    expected = network(*map(torch.from_numpy, at_the_limit)).detach().numpy()
    for part in embeddings_in(network):
        part.merge_curves()
    export_exact(GraphFolder(tmp_path), network, ROWS)

    assert per_candidate_products(tmp_path) == left
    np.testing.assert_allclose(
        Graphs(tmp_path, "fp32").logits(at_the_limit)[:, 0], expected, atol=1e-4
    )
    assert b"site-packages" not in (tmp_path / "plain.onnx").read_bytes()


class Attention(nn.Module):
    """Nothing here is a form that the pass knows."""

    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings(ENCODER, 4)
        self.mix = nn.Linear(4, 4)
        self.head = nn.Linear(36, 1)

    def forward(self, *codes):
        x = torch.cat(self.embeddings(*codes), 1)
        mixed = self.mix(x.reshape(-1, 4)).reshape(-1, 9, 4)
        attended = torch.softmax(x @ mixed.mT, -1) @ x
        return self.head(attended.flatten(1))[:, 0] + torch.ones(codes[0].shape[0])


class Bags(nn.Module):
    """Exports as a loop."""

    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(40, 3)

    def forward(self, user, impression, item):
        return (self.bag(user.long()) * self.bag(item.long())).sum(1)


@pytest.mark.parametrize("kind", [Attention, Bags])
def test_any_network_that_scores_rows_alone_is_served_right(tmp_path, kind):
    network = scrambled(kind())
    export_exact(GraphFolder(tmp_path), network, ROWS)

    request = ROWS.replaced(ROWS.take(slice(1)).without(Side.ITEM))
    repeated = map(torch.from_numpy, request.resized(ROWS.size))
    expected = network(*repeated).detach().numpy()
    for file in tmp_path.glob("*.onnx"):
        assert not re.search(rb"\.py|pkg\.torch", file.read_bytes())
    np.testing.assert_allclose(Graphs(tmp_path, "fp32").logits(request)[:, 0], expected, atol=1e-4)


class TwoHeadsWithFloats(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings(ENCODER, 4)
        self.layers = nn.Sequential(nn.Linear(36 + 2 + 3, 24), nn.ReLU(), nn.Linear(24, 2))

    def forward(self, user, impression, item, user_floats, item_floats):
        vectors = [side.flatten(1) for side in self.embeddings(user, impression, item)]
        return self.layers(torch.cat([*vectors, user_floats, item_floats], 1))


def test_float_inputs_and_several_heads_are_split_and_cached_by_item(tmp_path):
    network, random = scrambled(TwoHeadsWithFloats()), np.random.default_rng(0)
    floats = {"user_floats": (300, 2), "item_floats": (300, 3)}
    rows = Rows(
        ROWS.tensors | {name: random.random(shape, np.float32) for name, shape in floats.items()},
        ROWS.sides | {"user_floats": Side.USER, "item_floats": Side.ITEM},
    )
    export_exact(GraphFolder(tmp_path), network, rows, heads=2)
    graphs = Graphs(tmp_path, "fp32")
    cache = ItemRows(graphs, rows.on(Side.ITEM), 1 << 20, None)

    request = rows.map(np.copy).replaced(rows.take(slice(1)).without(Side.ITEM))
    request["item_floats"][::7] += 1  # These no longer match their cached rows.
    slots = np.arange(rows.size, dtype=np.int32)
    logits = cache.logits(graphs.request_side(request), slots, request.on(Side.ITEM))

    expected = network(*map(torch.from_numpy, request.resized(rows.size))).detach().numpy()
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert per_candidate_products(tmp_path) == [(24, 2)]


def test_a_network_that_mixes_rows_is_refused(tmp_path):
    class Centred(nn.Module):
        def forward(self, user, impression, item):
            totals = (user + item).float().sum(1)
            return totals - totals.mean()

    with pytest.raises(InputError, match="score each row alone"):
        export_exact(GraphFolder(tmp_path), Centred(), ROWS)


@st.composite
def graphs(draw):
    """A random program over [rows, width] values, of the operations that the pass rewrites."""
    build, inputs = new_graph(ROWS)
    random = np.random.default_rng(draw(st.integers(0, 99)))
    values = [
        (build.add("Mul", build.add("Cast", codes, to=1), build.constant(0.03)), 6)
        for codes in inputs
    ]

    def weights(*shape):
        return build.constant(random.normal(0, 0.4, shape))

    def joined(*parts):
        names, widths = zip(*parts, strict=True)
        return build.add("Concat", *names, axis=draw(st.sampled_from([1, -1]))), sum(widths)

    values.append(joined(*draw(st.permutations(values))))
    for _ in range(draw(st.integers(2, 10))):
        x, width = values[-draw(st.integers(1, len(values)))]
        alike = st.sampled_from([name for name, other in values if other == width])
        op = draw(st.sampled_from(["Concat", "MatMul", "Relu", "Add", "Sub", "Mul", "ReduceSum"]))
        if op == "Concat":
            values.append(joined((x, width), draw(st.sampled_from(values))))
        elif op == "MatMul":
            values.append((build.add(op, x, weights(width, 6)), 6))
        elif op == "Relu":
            values.append((build.add(op, x), width))
        elif op == "ReduceSum":
            values.append((build.add(op, x, build.constant([-1], np.int64)), 1))
        else:
            other = draw(st.sampled_from([draw(alike), weights(width), weights()]))
            values.append((build.add(op, *draw(st.permutations([x, other]))), width))
    x, width = draw(st.sampled_from(values[3:]))
    alike = st.sampled_from([name for name, other in values if other == width])
    mixed = build.add("MatMul", draw(alike), weights(width, width))
    product = build.add("Mul", build.add("Mul", x, mixed), draw(alike))
    total = build.add("ReduceSum", product, build.constant([1], np.int64))
    x, width = joined(*values[-3:], (total, 1))
    build.graph.outputs.append(build.add("MatMul", x, weights(width)))
    if draw(st.booleans()):
        build.graph.outputs.append(draw(st.sampled_from(values))[0])
    trim(build.graph)
    return build.graph


@settings(max_examples=80, derandomize=True, deadline=None)
@given(graphs(), st.sets(st.sampled_from([Side.USER, Side.IMPRESSION])))
def test_splitting_never_changes_what_a_graph_computes(tmp_path_factory, graph, shared):
    folder = GraphFolder(tmp_path_factory.mktemp("graphs"))
    rows = ROWS.take(slice(9))
    request = rows.replaced({side.value: rows[side][:1] for side in shared})
    repeated = request.resized(rows.size)
    expected = np.column_stack(list(folder.run(graph, graph.outputs, repeated)[0].values()))

    rewrite(folder, graph, rows, simplify, distribute, separate)
    write_split(folder, "fp32", graph, rows)

    logits = Graphs(folder.path, "fp32").logits(request)
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=1e-4)
