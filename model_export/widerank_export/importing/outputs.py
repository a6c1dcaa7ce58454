"""What each column of a model's output means, and the nodes that make it a head's logit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import onnx_ir as ir
from onnx_ir import Graph, Value

from widerank.errors import InputError, quoted
from widerank.features.contract import Array, Rows
from widerank.features.spec import fold
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Builder, is_constant, operands, trim
from widerank_export.importing.lookups import MOVING
from widerank_export.importing.options import Meaning
from widerank_export.messages import counted

SKIPPED = "-"

_LARGEST_LOGIT = 50
_SMALLEST_PROBABILITY = 1e-30


class _Source(IntEnum):
    """The kind of operator that a column comes from."""

    OTHER = 0
    SIGMOID = 1
    PROBABILITY = 2
    REGRESSOR = 3


@dataclass(frozen=True)
class Output:
    """One head."""

    name: str
    meaning: Meaning
    column: int
    """Among the columns of all the model's outputs, side by side."""
    from_sigmoid: bool
    other_class: int | None
    """The column of the negative class, if the model gives both."""
    lowest: float
    """Its lowest logit on the sample."""


def output_sources(graph: Graph, rows: Rows, folder: GraphFolder, widths: Sequence[int]) -> Array:
    """The source of each column. Outputs may be cut and joined, so a marker is run through."""
    build = Builder(graph)

    def marked(value: Value) -> Value:
        marker = ir.tensor([_source(value)], ir.DataType.FLOAT)
        filled = build.add("ConstantOfShape", build.add("Shape", value), value=marker)
        return build.add("CastLike", filled, value)

    markers = _side_by_side(build, [_rebuilt(build, x, marked) for x in graph.outputs], widths)
    return np.asarray(folder.run(graph, [markers], rows.take(slice(3)))[0][markers][0])


def read_outputs(
    names: Sequence[str],
    scores: Sequence[Array],
    sources: Array,
    heads: Sequence[str],
    meanings: Sequence[Meaning],
    labelled: bool,
) -> list[Output]:
    """`names` and `scores` are of the model's outputs. `heads` and `meanings` may be empty."""
    whole, start = np.hstack(scores), 0
    columns: list[tuple[str, int, int | None]] = []
    for name, matrix in zip(names, scores, strict=True):
        width = matrix.shape[1]
        if width == 2 and np.allclose(matrix.sum(1), 1, atol=1e-3):
            columns.append((name, start + 1, start))
        else:
            columns += [(name, start + place, None) for place in range(width)]
        start += width
    heads = _head_names([name for name, *_ in columns], heads, labelled)
    kept = [(head, *column) for head, column in zip(heads, columns, strict=True) if head != SKIPPED]
    if len(meanings) not in (0, 1, len(kept)):
        raise InputError(f"--scores takes one word, or one for each of the {len(kept)} heads")
    outputs = []
    for place, (head, name, column, other) in enumerate(kept):
        values, source = whole[:, column], sources[column]
        if meanings:
            meaning = meanings[place % len(meanings)]
        else:
            meaning = _guess(
                name, values, source if other is None else _Source.PROBABILITY, labelled
            )
        if meaning == "probability" and not 0 <= values.min() <= values.max() <= 1:
            raise InputError(
                f"the output {quoted(name)} runs from {values.min():.3g} to {values.max():.3g}, so "
                "it is no probability; pass --scores logit or --scores raw"
            )
        lowest = float(values.min())
        if meaning == "probability":
            lowest = math.log(max(lowest, _SMALLEST_PROBABILITY)) - math.log(
                max(1 - lowest, _SMALLEST_PROBABILITY)
            )
        outputs.append(Output(head, meaning, column, source == _Source.SIGMOID, other, lowest))
    return outputs


def end_in_logits(graph: Graph, outputs: Sequence[Output], widths: Sequence[int]) -> None:
    """Give the graph one output, [rows, heads], which is always finite.

    A final sigmoid is removed, since in float32 it ties small probabilities. Where the model has
    no answer, as for the log of a missing price, a head gives its lowest logit on the sample.
    """
    build = Builder(graph)

    def before_sigmoid(value: Value) -> Value:
        node = value.producer()
        return operands(node)[0] if node and node.op_type == "Sigmoid" else value

    def column(matrix: Value, place: int) -> Value:
        return build.columns(matrix, place, place + 1) if sum(widths) > 1 else matrix

    def log(value: Value) -> Value:
        return build.add("Log", build.add("Max", value, build.constant(_SMALLEST_PROBABILITY)))

    scores = _side_by_side(build, list(graph.outputs), widths)
    stripped = [_rebuilt(build, value, before_sigmoid) for value in graph.outputs]
    unsquashed, logits = _side_by_side(build, stripped, widths), []
    for output in outputs:
        score = column(scores, output.column)
        if output.meaning != "probability":
            logits.append(score)
        elif output.from_sigmoid:
            logits.append(column(unsquashed, output.column))
        else:
            against = build.add("Sub", build.constant(1), score)
            against = against if output.other_class is None else column(scores, output.other_class)
            logits.append(build.add("Sub", log(score), log(against)))
    joined = build.concat(logits)
    graph.outputs.clear()
    graph.outputs.append(build.finite_or(joined, [output.lowest for output in outputs]))
    graph.outputs[0].dtype = ir.DataType.FLOAT
    trim(graph)


def _head_names(outputs: list[str], given: Sequence[str], labelled: bool) -> Sequence[str]:
    if not given and len(set(outputs)) == len(outputs):
        return outputs if outputs[1:] else ["score"]
    kept = [fold(name) for name in given if name != SKIPPED]
    if len(given) != len(outputs) or not kept or len(set(kept)) < len(kept):
        columns = counted(len(outputs), "score")
        remedy = f"give each its own name, in order, with --heads ({SKIPPED} leaves one out)"
        raise InputError(
            f"the model gives {columns} a row, in {quoted(', '.join(dict.fromkeys(outputs)))}; "
            + ("name a column for each with --label, or " * labelled + remedy)
        )
    return given


def _guess(name: str, values: Array, source: int, labelled: bool) -> Meaning:
    if source in (_Source.SIGMOID, _Source.PROBABILITY) and 0 <= values.min() <= values.max() <= 1:
        return "probability"
    if source == _Source.REGRESSOR or np.abs(values).max() > _LARGEST_LOGIT:
        return "raw"
    return "logit" if labelled or "logit" in name.casefold() or values.min() < 0 else "raw"


def _source(value: Value) -> _Source:
    node = value.producer()
    op = node.op_type if node else ""
    if op == "Sigmoid":
        return _Source.SIGMOID
    if op.endswith("Regressor"):
        return _Source.REGRESSOR
    if node and (op in MOVING or op in ("Mul", "Clip", "Normalizer")):
        # Such as a click's probability times a conversion's.
        factors = operands(node) if op == "Mul" else operands(node)[:1]
        sources = {_source(factor) for factor in factors}
        return (
            _Source.PROBABILITY
            if sources <= {_Source.SIGMOID, _Source.PROBABILITY}
            else _Source.OTHER
        )
    return _Source.PROBABILITY if op == "Softmax" or op.endswith("Classifier") else _Source.OTHER


def _rebuilt(build: Builder, value: Value, change: Callable[[Value], Value]) -> Value:
    """An output again, with each value that it copies from passed through `change`."""
    node = value.producer()
    if node is None or node.op_type not in MOVING - {"Split"} or is_constant(operands(node)[0]):
        return change(value)
    inputs = operands(node)
    copied = len(inputs) if node.op_type == "Concat" else 1
    return build.like(
        node, *(_rebuilt(build, x, change) for x in inputs[:copied]), *inputs[copied:]
    )


def _side_by_side(build: Builder, values: Sequence[Value], widths: Sequence[int]) -> Value:
    floats = (build.add("Cast", value, to=ir.DataType.FLOAT) for value in values)
    matrices = list(map(build.reshape, floats, widths))
    return build.concat(matrices)
