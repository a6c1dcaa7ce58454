"""Distils the first pass: for each head, a request's vector · a candidate's vector.

Each vector is a small function of the network's own lookups, taken from its graph before the
first dense layer. So it needs nothing of the model, and it suits items that training never saw.
"""

import math
from functools import partial, reduce

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from widerank.features.contract import SEQUENCES, Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, has_rows, is_dense, reads, row_shape, sides, trim
from widerank_export.graph.layouts import shaped
from widerank_export.graph.lists import Lists, of_candidates
from widerank_export.graph.samples import Sampler
from widerank_export.training.distillation import TowerWeights, distil_towers

# The teacher scores blocks of every request against every candidate.
_REQUESTS, _CANDIDATES = 32, 64
_MOST_BLOCKS = 768


def distil(
    folder: GraphFolder, graph: Graph, teacher: Graphs, sampler: Sampler, seed: int
) -> Graph:
    """The first pass's graph.

    A network with no dense layer, or with no separate lookups for the candidates, is used as is.
    """
    train = sampler.data.train
    blocks = int(np.clip(len(train) // 128, 32, _MOST_BLOCKS))
    requests = _partly_odd(sampler, sampler.logged(train, blocks * _REQUESTS))
    candidates = sampler.logged(train, blocks * _CANDIDATES)
    candidates = candidates.replaced(sampler.candidates(train, candidates.size))
    candidates = _partly_odd(sampler, candidates)
    student = graph.clone()
    folder.measure(student, requests)
    lookups = _lookups(student, sampler.varying)
    of_pair = [value for value in lookups if Side.PAIR in sides(value)]
    of_candidate = [x for x in lookups if sampler.varying in sides(x) and x not in of_pair]
    of_request = [value for value in lookups if sampler.varying not in sides(value)]
    if not of_candidate or not any(map(is_dense, graph)):
        return graph
    build = Builder(student)
    parties = [(of_request, requests), (of_candidate, candidates)]
    parties += [(of_pair, candidates)] if of_pair else []
    inputs = [_side_by_side(build, values) for values, _ in parties]
    features = [
        folder.run(student, [x], rows)[0][x] if x else np.zeros((rows.size, 1), np.float32)
        for x, (_, rows) in zip(inputs, parties, strict=True)
    ]
    # An imported model may take the log of a missing number, or the mean of an empty list.
    for place, (x, matrix) in enumerate(zip(inputs, features, strict=True)):
        if x and not np.isfinite(matrix).all():
            inputs[place] = build.finite_or(x, 0)
            features[place] = np.where(np.isfinite(matrix), matrix, 0)
    targets = [_block(requests, candidates, sampler, i).logits(teacher) for i in range(blocks)]
    towers, levels = distil_towers(features, np.stack(targets), seed)
    request, *parts = (_add_tower(build, x, tower) for x, tower in zip(inputs, towers, strict=True))
    candidate, rank = reduce(partial(build.add, "Add"), parts), len(towers[1].linear[1])
    vectors = build.reshape(request, len(levels), rank), build.reshape(candidate, 1, rank)
    dots = build.add("ReduceSum", build.add("Mul", *vectors), build.integers(2), keepdims=0)
    student.outputs.clear()
    student.outputs.append(build.add("Add", dots, build.constant(levels)))
    trim(student)
    return student


def _block(requests: Rows, candidates: Rows, sampler: Sampler, index: int) -> Lists:
    asking = requests.take(slice(index * _REQUESTS, (index + 1) * _REQUESTS))
    offered = candidates.take(slice(index * _CANDIDATES, (index + 1) * _CANDIDATES))
    everyone = np.tile(np.arange(_CANDIDATES, dtype=np.int32), (_REQUESTS, 1))
    return Lists(
        asking.replaced(of_candidates(offered, sampler.varying)), sampler.varying, everyone
    )


def _partly_odd(sampler: Sampler, rows: Rows) -> Rows:
    """Give 15% of the rows unknown, missing or extreme values."""
    hit = sampler.random.random((rows.size, 1)) < 0.15
    odd = sampler.odd(rows)
    return rows.replaced({name: np.where(hit, odd[name], rows[name]) for name in rows.tensors})


def _lookups(graph: Graph, varying: Side) -> list[Value]:
    """The last values before a dense layer, or before the request meets the candidate.

    They are cheap to compute, and the logit is a function of them alone.
    """
    cheap, found = set(graph.inputs), set[Value]()
    for node in graph:
        values, depends = _variables(node), sides(node.outputs[0])
        one_sided = depends in ({varying}, {Side.PAIR, Side.ITEM}) or varying not in depends
        if one_sided and not is_dense(node) and cheap.issuperset(values):
            cheap.update(node.outputs)
        else:
            found |= {x for x in values if x in cheap and has_rows(x) and x.dtype is DataType.FLOAT}
    # A sequence's items count only through what sums them up, or they would swamp the rest.
    lists = {value for value in found if len(row_shape(value)) > 1 and _reads_sequences(value)}
    found -= lists
    means = []
    if not any(map(_reads_sequences, found)):
        looked_up = (x for node in graph for x in node.outputs if node.op_type == "Gather")
        means = [_mean(Builder(graph), x) for x in list(looked_up) if x in lists]
    # A value that is computed from other lookups alone adds nothing to them.
    computed = [
        value
        for node in graph
        for value in node.outputs
        if value in found and not found.issuperset(_variables(node))
    ]
    return [*means, *(value for value in graph.inputs if value in found), *computed]


def _reads_sequences(value: Value) -> bool:
    if node := value.producer():
        return any(map(_reads_sequences, _variables(node)))
    return str(value.name).endswith(SEQUENCES)


def _mean(build: Builder, vectors: Value) -> Value:
    mean = build.add("ReduceMean", vectors, build.integers(1), keepdims=0)
    return shaped(mean, *row_shape(vectors)[1:])


def _variables(node: Node) -> list[Value]:
    return [value for value in reads(node) if sides(value)]


def _side_by_side(build: Builder, values: list[Value]) -> Value | None:
    flat = [build.reshape(value, math.prod(row_shape(value))) for value in values]
    return build.add("Concat", *flat, axis=1) if flat else None


def _add_tower(build: Builder, x: Value | None, tower: TowerWeights) -> Value:
    """With no `x`, the tower is a constant."""
    if x is None:
        weight, bias = tower.output
        return build.constant([tower.linear[1] + tower.hidden[1].clip(min=0) @ weight + bias])
    hidden = build.add("Relu", build.dense(x, *tower.hidden))
    return build.add("Add", build.dense(x, *tower.linear), build.dense(hidden, *tower.output))
