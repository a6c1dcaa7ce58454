"""Distils the first pass: for each head, a request's vector · a candidate's vector.

Each vector is a small function of the network's own lookups, taken from its graph before the
first dense layer. So it needs nothing of the model, and it suits items that training never saw.
"""

import math
from functools import partial, reduce

import numpy as np
import torch
from onnx_ir import DataType, Graph, Node, Value

from widerank.features.contract import SEQUENCES
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, has_rows, is_dense, reads, row_shape, sides, trim
from widerank_export.graph.layouts import shaped
from widerank_export.graph.samples import Sampler
from widerank_export.graph.tuning.blocks import Blocks
from widerank_export.graph.tuning.towers import TowerWeights, distil_towers

_BLOCKS = 32, 768
_REQUESTS, _CANDIDATES = 32, 64


def distil(
    folder: GraphFolder, graph: Graph, teacher: Graphs, sampler: Sampler, seed: int
) -> Graph:
    """The first pass's graph.

    A network with no dense layer, or with no separate lookups for the candidates, is used as is.
    """
    student, rows = graph.clone(), sampler.calibration(9)
    folder.measure(student, rows)
    lookups = _lookups(student, sampler.varying)
    of_pair = [value for value in lookups if Side.PAIR in sides(value)]
    of_candidate = [x for x in lookups if sampler.varying in sides(x) and x not in of_pair]
    of_request = [value for value in lookups if sampler.varying not in sides(value)]
    if not of_candidate or not any(map(is_dense, graph)):
        return graph
    build = Builder(student)
    inputs = [
        _side_by_side(build, x) for x in (of_request, of_candidate, *[of_pair] * bool(of_pair))
    ]
    count = int(np.clip(len(sampler.data.train) // 128, *_BLOCKS))
    blocks = Blocks(sampler, teacher, (count, _REQUESTS, _CANDIDATES))
    batch = blocks.batch(folder, student, list(filter(None, inputs)))
    nothing = torch.zeros(count, _REQUESTS, 1, 1)
    features = [batch.inputs[str(x.name)] if x else nothing for x in inputs]
    # An imported model may take the log of a missing number, or the mean of an empty list.
    for place, (x, tensor) in enumerate(zip(inputs, features, strict=True)):
        if x and not tensor.isfinite().all():
            inputs[place], features[place] = build.finite_or(x, 0), tensor.nan_to_num(0, 0, 0)
    towers = distil_towers(features, batch, seed)
    request, *parts = (_add_tower(build, x, tower) for x, tower in zip(inputs, towers, strict=True))
    rank, heads = len(towers[1].linear[1]), teacher.heads
    candidate = build.reshape(reduce(partial(build.add, "Add"), parts), 1, rank)
    dots = build.add("MatMul", candidate, build.reshape(request, rank, heads))
    student.outputs[:] = [build.reshape(dots, heads)]
    trim(student)
    return student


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
    # Use only a sequence's pooled vector. Its items' vectors would outnumber the other inputs.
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
    if not flat[1:]:
        return flat[0] if flat else None
    return shaped(build.add("Concat", *flat, axis=1), sum(row_shape(x)[0] for x in flat))


def _add_tower(build: Builder, x: Value | None, tower: TowerWeights) -> Value:
    """With no `x`, the tower is a constant."""
    if x is None:
        weight, bias = tower.output
        return build.constant([tower.linear[1] + tower.hidden[1].clip(min=0) @ weight + bias])
    hidden = build.add("Relu", build.dense(x, *tower.hidden))
    return build.add("Add", build.dense(x, *tower.linear), build.dense(hidden, *tower.output))
