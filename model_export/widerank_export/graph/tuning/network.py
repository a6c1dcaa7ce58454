"""The last nodes of a graph, run by torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from onnx_ir import Graph, Node, Value
from torch import Tensor

from widerank_export.graph.graph import Builder, array, is_constant, is_dense, operands, trim
from widerank_export.graph.tuning.blocks import BlockBatch
from widerank_export.graph.tuning.operations import ROW_AXES, Operation, operation

_ROWS_AT_ONCE = 1024


def is_linear(node: Node) -> bool:
    """Whether a node multiplies the last axis of its first input by a constant matrix."""
    if node.op_type != "MatMul":
        return is_dense(node)
    x, weight = operands(node)
    return not is_constant(x) and is_constant(weight) and array(weight).ndim == 2


def differentiable(graph: Graph) -> set[Node]:
    """The nodes of a measured graph from which torch can run every path to the outputs."""
    found = set[Node]()
    for node in reversed(graph):
        if operation(node) and found.issuperset(node.outputs[0].consumers()):
            found.add(node)
    return found


@dataclass(frozen=True)
class Activations:
    """What a network computes on some rows."""

    values: dict[Value, Tensor]
    """Each as a matrix whose columns are its last axis."""
    influences: dict[Value, Tensor]
    """An error e in one of these values adds `e @ influence @ e` to `BlockBatch.error`."""

    def moments(self, linear: Node) -> tuple[Tensor, Tensor]:
        """The mean and covariance of a node's inputs. With no bias, the mean is taken as 0."""
        return moments(self.values[operands(linear)[0]], centred=is_dense(linear))


def moments(rows: Tensor, centred: bool = True) -> tuple[Tensor, Tensor]:
    mean = rows.mean(0) * centred
    rows = rows - mean
    return mean, rows.T @ rows / len(rows)


class Network:
    """`first`, which must be `differentiable`, and all that comes after."""

    def __init__(self, graph: Graph, first: Iterable[Node]) -> None:
        self.graph, first = graph, set(first)
        self.operations: dict[Node, Operation] = {}
        for node in graph:
            follows = any(x.producer() in self.operations for x in operands(node))
            if (node in first or follows) and (function := operation(node)):
                self.operations[node] = function
        read = dict.fromkeys([x for node in self.operations for x in operands(node)])
        read |= dict.fromkeys(graph.outputs)
        self.constants = {x: torch.from_numpy(np.array(array(x))) for x in read if is_constant(x)}
        self.inputs = [x for x in read if not (is_constant(x) or x.producer() in self.operations)]

    def values(self, batch: BlockBatch, constants: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        values = (
            {x: batch.inputs[str(x.name)] for x in self.inputs} | self.constants | {**constants}
        )
        for node, function in self.operations.items():
            values[node.outputs[0]] = function(*(values[x] for x in operands(node)))
        return values

    def logits(self, values: Mapping[Value, Tensor], batch: BlockBatch) -> Tensor:
        rows = batch.logits.shape[:ROW_AXES]
        outputs = [values[x].reshape(*values[x].shape[:ROW_AXES], -1) for x in self.graph.outputs]
        return torch.cat([output.expand(*rows, -1) for output in outputs], ROW_AXES)

    def store(self, constants: Mapping[Value, Tensor]) -> None:
        """Write these into the graph. This network must not be used afterwards."""
        for value, tensor in constants.items():
            constant = Builder(self.graph).constant(tensor.numpy())
            for node, index in value.uses():
                if node in self.operations:
                    node.replace_input_with(index, constant)
        trim(self.graph)

    @torch.no_grad()
    def error(self, batch: BlockBatch, constants: Mapping[Value, Tensor] | None = None) -> float:
        parts = [batch[start : start + 4] for start in range(0, len(batch), 4)]
        errors = [x.error(self.logits(self.values(x, constants or {}), x)) for x in parts]
        return float(torch.stack(errors).mean())

    @torch.enable_grad()
    def sample(self, batch: BlockBatch, wanted: Iterable[Value] = ()) -> Activations:
        """Has `wanted`, the inputs of the linear nodes, and the influences of their outputs."""
        linear = list(filter(is_linear, self.operations))
        outputs = [node.outputs[0] for node in linear]
        kept = {x: list[Tensor]() for x in (*wanted, *(operands(node)[0] for node in linear))}
        weights = (operands(node)[1] for node in linear)
        tracked = {x: self.constants[x].clone().requires_grad_() for x in weights}
        pairs, random = batch.pairs(), torch.Generator()
        influences = dict.fromkeys(outputs, torch.zeros(()))
        for start in range(0, len(pairs), _ROWS_AT_ONCE):
            part = pairs[start : start + _ROWS_AT_ONCE]
            values = self.values(part, tracked)
            logits = self.logits(values, part)
            # With random signs, one backward pass gives the slopes of every row and head.
            signs = torch.randint(2, logits.shape, generator=random) * 2 - 1
            pull = signs * part.weights * pairs.logits.numel() ** -0.5
            slopes = torch.autograd.grad(
                logits, [values[x] for x in outputs], pull, materialize_grads=True
            )
            for value, slope in zip(outputs, slopes, strict=True):
                matrix = slope.flatten(0, -2)
                influences[value] = influences[value] + matrix.T @ matrix
            for value, parts in kept.items():
                parts.append(values[value].detach().flatten(0, -2))
        return Activations({value: torch.cat(parts) for value, parts in kept.items()}, influences)
