"""Distils the first pass: a request's vector · a candidate's vector.

Each vector is a small function of the network's own lookups, taken from its graph before the
first dense layer. So it needs nothing of the model, and it suits items that training never saw.
"""

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.spec import Rows, Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.files import GraphFolder, Shapes
from widerank_export.graph.graph import Array, Graph
from widerank_export.graph.lists import Lists
from widerank_export.graph.samples import Sampler

_RANK = 32
_HIDDEN = 64
# The teacher scores blocks of every request against every candidate.
_REQUESTS, _CANDIDATES = 32, 64
_MOST_BLOCKS = 768
_BLOCKS_A_STEP = 4
_EPOCHS = 12
_RATE, _RATE_INPUTS = 8e-3, 100  # A layer with more inputs learns more slowly, in proportion.


def distil(
    folder: GraphFolder, graph: Graph, teacher: Graphs, sampler: Sampler, seed: int
) -> Graph:
    """The first pass's graph. A network with no dense layer, or no lookups of its own for the
    candidates, is its own first pass."""
    train = sampler.data.train
    blocks = int(np.clip(len(train) // 128, 32, _MOST_BLOCKS))
    requests = _some_odd(sampler, sampler.logged(train, blocks * _REQUESTS))
    candidates = sampler.logged(train, blocks * _CANDIDATES)
    candidates = sampler.paired(candidates, sampler.candidates(train, candidates.size))
    candidates = _some_odd(sampler, candidates)
    sides = graph.sides()
    lookups = _lookups(graph, folder.shapes(graph, requests), sampler.varying)
    names = [[n for n in lookups if (sampler.varying in sides[n]) == own] for own in (False, True)]
    if not names[1] or not any(map(graph.is_dense, graph.nodes)):
        return graph
    student = graph.copy()
    inputs = [_side_by_side(student, each, lookups) for each in names]
    features = [
        folder.run(student, [name], [rows])[0][name] if name else np.zeros((rows.size, 1), "f4")
        for name, rows in zip(inputs, (requests, candidates), strict=True)
    ]
    targets = [_block(requests, candidates, sampler, i).logits(teacher) for i in range(blocks)]
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        towers = [_Tower(each) for each in features]
        scale = _fit(towers, features, torch.from_numpy(np.stack(targets)))
    vectors = [
        tower.write(student, name, gain)
        for tower, name, gain in zip(towers, inputs, (scale, 1.0), strict=True)
    ]
    last_axis = student.constant([1], np.int64)
    student.output = student.add("ReduceSum", student.add("Mul", *vectors), last_axis, keepdims=0)
    return student.trimmed()


def _block(requests: Rows, candidates: Rows, sampler: Sampler, index: int) -> Lists:
    asking = requests.take(slice(index * _REQUESTS, (index + 1) * _REQUESTS))
    offered = candidates.on(sampler.varying)[index * _CANDIDATES : (index + 1) * _CANDIDATES]
    everyone = np.tile(np.arange(_CANDIDATES, dtype=np.int32), (_REQUESTS, 1))
    return Lists(sampler.paired(asking, offered), sampler.varying, everyone)


def _some_odd(sampler: Sampler, rows: Rows) -> Rows:
    hit = sampler.random.random((rows.size, 1)) < 0.15
    return Rows(
        *(np.where(hit, odd, codes) for odd, codes in zip(sampler.odd(rows), rows, strict=True))
    )


def _lookups(graph: Graph, shapes: Shapes, varying: Side) -> dict[str, int]:
    """The last values that are still cheap and of one party, with their widths. The logit is a
    function of these alone."""
    sides, cheap = graph.sides(), {side.value for side in Side}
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


class _Tower(nn.Module):
    def __init__(self, features: Array) -> None:
        super().__init__()
        self.mean = features.mean(0)
        # Half-way to unit variance: how much a lookup varies says something of how much it matters.
        deviation = features.std(0)
        self.spread = np.sqrt(deviation * deviation.mean()) + 1e-2 * deviation.mean() + 1e-9
        self.first = nn.Linear(features.shape[1], _HIDDEN + _RANK)
        self.first.weight.data *= 0.3  # What is left of a random start is noise in the order.
        self.second = nn.Linear(_HIDDEN, _RANK)

    def forward(self, x: Tensor) -> Tensor:
        bent, straight = self.first(x).split([_HIDDEN, _RANK], -1)
        vectors: Tensor = straight + self.second(bent.relu())
        return vectors

    def write(self, graph: Graph, x: str, gain: float) -> str:
        """Add the tower to a graph, reading `x`; with no `x` it is a constant."""
        if not x:
            return graph.constant(gain * self(torch.zeros(1, 1)).detach().numpy())
        first, second = (layer.weight.detach().numpy().T for layer in (self.first, self.second))
        first = first / self.spread[:, None]
        bias = self.first.bias.detach().numpy() - self.mean @ first
        bent = graph.add("Relu", graph.dense(x, first[:, :_HIDDEN], bias[:_HIDDEN]))
        straight = graph.dense(x, gain * first[:, _HIDDEN:], gain * bias[_HIDDEN:])
        last_bias = gain * self.second.bias.detach().numpy()
        return graph.add("Add", straight, graph.dense(bent, gain * second, last_bias))


def _fit(towers: list[_Tower], features: list[Array], targets: Tensor) -> float:
    """Train the towers, and return what their product must be multiplied by to be a logit."""
    blocks = len(targets)
    inputs = [
        torch.from_numpy((each - tower.mean) / tower.spread).view(blocks, -1, each.shape[1])
        for tower, each in zip(towers, features, strict=True)
    ]
    deviation = float(targets.std(2).mean()) + 1e-6
    targets = (targets - targets.mean()) / deviation
    # Only the top of a list matters, so errors count for more the better a candidate is.
    places = targets.argsort(2).argsort(2) / (targets.shape[2] - 1)
    weights = 0.1 + 2 * places**5
    layers = [layer for tower in towers for layer in (tower.first, tower.second)]
    rates = [_RATE * min(1, _RATE_INPUTS / layer.in_features) for layer in layers]
    groups = [{"params": layer.parameters()} for layer in layers]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    epochs = max(_EPOCHS, 300 * _BLOCKS_A_STEP // blocks)
    order = torch.cat([torch.randperm(blocks) for _ in range(epochs)])
    steps = torch.split(order, _BLOCKS_A_STEP)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, len(steps), pct_start=0.1)
    shrink = _RANK**-0.5
    for step in steps:
        asking, offered = (tower(x[step]) for tower, x in zip(towers, inputs, strict=True))
        errors = shrink * asking @ offered.mT - targets[step]
        # A request's level hardly matters, unless some of its features vary by candidate.
        errors = errors - 0.7 * errors.mean(2, keepdim=True)
        optimiser.zero_grad()
        torch.autograd.backward((weights[step] * errors**2).mean())
        optimiser.step()
        schedule.step()
    return float(deviation * shrink)
