"""Distils the first pass: a request's vector · a candidate's vector.

Each vector is a small function of the network's own lookups, taken from its graph before the
first dense layer. So it needs nothing of the model, and it suits items that training never saw.
"""

import numpy as np

from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.files import GraphFolder, Shapes
from widerank_export.graph.graph import Graph
from widerank_export.graph.lists import Lists
from widerank_export.graph.samples import Sampler
from widerank_export.training.distillation import TowerWeights, distil_towers

# The teacher scores blocks of every request against every candidate.
_REQUESTS, _CANDIDATES = 32, 64
_MOST_BLOCKS = 768


def distil(
    folder: GraphFolder, graph: Graph, teacher: Graphs, sampler: Sampler, seed: int
) -> Graph:
    """The first pass's graph. A network with no dense layer, or no lookups of its own for the
    candidates, is its own first pass."""
    train = sampler.data.train
    blocks = int(np.clip(len(train) // 128, 32, _MOST_BLOCKS))
    requests = _some_odd(sampler, sampler.logged(train, blocks * _REQUESTS))
    candidates = sampler.logged(train, blocks * _CANDIDATES)
    candidates = candidates.replaced(sampler.candidates(train, candidates.size))
    candidates = _some_odd(sampler, candidates)
    sides = graph.sides()
    lookups = _lookups(graph, folder.shapes(graph, requests), sampler.varying)
    names = [
        [n for n in lookups if (sampler.varying in sides[n]) == varies] for varies in (False, True)
    ]
    if not names[1] or not any(map(graph.is_dense, graph.nodes)):
        return graph
    student = graph.copy()
    inputs = [_side_by_side(student, party, lookups) for party in names]
    features = [
        folder.run(student, [name], [rows])[0][name] if name else np.zeros((rows.size, 1), "f4")
        for name, rows in zip(inputs, (requests, candidates), strict=True)
    ]
    targets = [_block(requests, candidates, sampler, i).logits(teacher) for i in range(blocks)]
    towers = distil_towers(features[0], features[1], np.stack(targets)[..., 0], seed)
    vectors = [_add_tower(student, x, tower) for x, tower in zip(inputs, towers, strict=True)]
    last_axis = student.constant([1], np.int64)
    student.output = student.add("ReduceSum", student.add("Mul", *vectors), last_axis, keepdims=0)
    return student.trimmed()


def _block(requests: Rows, candidates: Rows, sampler: Sampler, index: int) -> Lists:
    asking = requests.take(slice(index * _REQUESTS, (index + 1) * _REQUESTS))
    offered = candidates.take(slice(index * _CANDIDATES, (index + 1) * _CANDIDATES))
    everyone = np.tile(np.arange(_CANDIDATES, dtype=np.int32), (_REQUESTS, 1))
    return Lists(asking.replaced(offered.on(sampler.varying)), sampler.varying, everyone)


def _some_odd(sampler: Sampler, rows: Rows) -> Rows:
    hit = sampler.random.random((rows.size, 1)) < 0.15
    odd = sampler.odd(rows)
    return rows.replaced({name: np.where(hit, odd[name], rows[name]) for name in rows.tensors})


def _lookups(graph: Graph, shapes: Shapes, varying: Side) -> dict[str, int]:
    """The last values that are still cheap and of one party, with their widths. The logit is a
    function of these alone."""
    sides, cheap = graph.sides(), set(graph.inputs)
    found: dict[str, int] = {}
    for node in graph.nodes:
        values = [name for name in node.reads if sides[name]]
        apart = sides[node.output] == {varying} or varying not in sides[node.output]
        if apart and not graph.is_dense(node) and cheap.issuperset(values):
            cheap.update(node.outputs)
            continue
        for name in cheap.intersection(values) & shapes.examples.keys():
            if shapes.examples[name].dtype == np.float32:
                found[name] = shapes.examples[name][0].size
    return {
        node.output: found[node.output]
        for node in graph.nodes
        if node.output in found and not all(name in found for name in node.reads if sides[name])
    }


def _side_by_side(graph: Graph, names: list[str], widths: dict[str, int]) -> str:
    flat = [
        graph.add("Reshape", name, graph.constant([-1, widths[name]], np.int64)) for name in names
    ]
    return graph.add("Concat", *flat, axis=1) if flat else ""


def _add_tower(graph: Graph, x: str, tower: TowerWeights) -> str:
    """With no `x`, the tower is a constant."""
    if not x:
        weight, bias = tower.output
        return graph.constant([tower.linear[1] + tower.hidden[1].clip(min=0) @ weight + bias])
    hidden = graph.add("Relu", graph.dense(x, *tower.hidden))
    return graph.add("Add", graph.dense(x, *tower.linear), graph.dense(hidden, *tower.output))
