"""How much of a model's work the split takes off the candidates, and what that gains."""

import math
import time
from collections import Counter
from collections.abc import Callable
from statistics import median

import numpy as np
from onnx_ir import Graph, Node

from widerank.features.contract import Rows, Tensors
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.graph import has_rows, is_constant, is_mixed, operands, row_shape, sides
from widerank_export.graph.lists import of_candidates
from widerank_export.importing.model_file import ModelFile

CANDIDATES = 500

_FREE = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_JOINING = ("Add", "Concat", *_FREE)
_ROUNDS = 15


def describe_split(graph: Graph, varying: Side) -> list[str]:
    """For a measured graph that has been through the passes."""

    def when(node: Node) -> str:
        depends = sides(node.outputs[0])
        if varying not in depends:
            return "request"
        return "item" if depends == {Side.ITEM} else "candidate"

    work: Counter[str] = Counter()
    for node in graph:
        work[when(node)] += _operations(node)
    if list(graph.subgraphs()):
        return ["The graph has a loop or a branch, so it runs whole for each candidate."]
    shares = (
        f"{work[x] / (work.total() or 1):.0%} per {x}" for x in ("request", "item", "candidate")
    )
    lines = [f"Of the work on one row, {', '.join(shares)}."]
    if varying is not Side.ITEM:
        return [*lines, "No feature is the item's own, so nothing is precomputed; see --item-id."]
    mixed = [node for node in graph if is_mixed(node.outputs[0])]
    if mixed and (stop := _first_mixed(max(mixed, key=_operations))):
        lines.append(f"The split stops at the first {stop.op_type} that needs request and item.")
    return lines


def _operations(node: Node) -> int:
    """For one row: the multiplications of a product, or else the values that a node writes."""
    output, inputs = node.outputs[0], operands(node)
    if node.op_type in _FREE or not has_rows(output):
        return 0
    values = math.prod(row_shape(output))
    if node.op_type in ("Gemm", "MatMul") and (left := inputs[0]).shape:
        return values * (left.shape.numpy() if is_constant(left) else row_shape(left))[-1]
    if trees := node.attributes.get_ints("nodes_treeids"):
        return round(len(set(trees)) * math.log2(1 + len(trees) / len(set(trees))))
    return values


def _first_mixed(costliest: Node) -> Node | None:
    """The first step on the way to a node that does more than put the two sides together."""
    needed = {costliest}
    for node in reversed(costliest.graph or ()):
        if node in needed:
            needed.update(
                x for value in operands(node) if is_mixed(value) and (x := value.producer())
            )
    return next(
        (x for x in costliest.graph or () if x in needed and x.op_type not in _JOINING), None
    )


def describe_speed(
    model: ModelFile, feed: Tensors, served: Graphs, rows: Rows, varying: Side
) -> str:
    """Times one request on one core, with the items precomputed as a server has them."""
    feed = {name: np.resize(x, (CANDIDATES, *x.shape[1:])) for name, x in feed.items()}
    request = rows.take(slice(1)).replaced(of_candidates(rows.resized(CANDIDATES), varying))
    items = served.item_side(request.on(Side.ITEM))
    chunks = np.array_split(np.arange(CANDIDATES, dtype=np.int32), -(-CANDIDATES // served.chunk))

    def split() -> None:
        if varying is not Side.ITEM:
            served.logits(request)
            return
        shared = served.request_side(request)
        for slots in chunks:
            served.pair(shared, items, slots)

    rounds = [(_seconds(lambda: model.run_only(feed)), _seconds(split)) for _ in range(_ROUNDS)]
    before, after = (1000 * median(times) for times in zip(*rounds, strict=True))
    return (
        f"{CANDIDATES} candidates take {after:.2f} ms in {served.name}, against {before:.2f} ms "
        f"for the original: {before / after:.1f}x."
    )


def _seconds(run: Callable[[], object]) -> float:
    run()  # The two alternate, and each would otherwise start with the other's weights in cache.
    began = time.thread_time()
    run()
    return time.thread_time() - began
