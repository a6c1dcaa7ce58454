"""ONNX nodes as torch functions, so that a graph has gradients.

In place of its axis of rows, a value has three: [blocks, requests, candidates]. What depends on
one side has length 1 on the other's axis, so it is computed once, as in serving.
"""

from collections.abc import Callable
from functools import partial, reduce

import torch
from onnx_ir import DataType, Node
from torch import Tensor
from torch.nn import functional

from widerank_export.graph.graph import (
    array,
    has_rows,
    is_dense,
    operands,
    row_shape,
    variable_operands,
)
from widerank_export.graph.layouts import RESHAPING, slice_span

Operation = Callable[..., Tensor]

ROW_AXES = 3

_PLAIN: dict[str, Operation] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Div": torch.div,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Greater": torch.gt,
    "Less": torch.lt,
    "Log": torch.log,
    "Max": lambda *inputs: reduce(torch.maximum, inputs),
    "Min": lambda *inputs: reduce(torch.minimum, inputs),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}


def operation(node: Node) -> Operation | None:
    """A function of the node's operands, or None if there is none. The graph must be measured."""
    (output, *others), inputs = node.outputs, operands(node)
    variables = variable_operands(node)
    if others or node.domain or not variables or not all(map(has_rows, (output, *variables))):
        return None
    op, shape, attributes = node.op_type, row_shape(output), node.attributes
    same_rank = all(len(row_shape(value)) == len(shape) for value in variables)
    if is_dense(node):
        return lambda x, weight, bias: functional.linear(x, weight.T, bias)
    if op in _PLAIN:
        return _PLAIN[op] if same_rank else None
    if op == "MatMul":
        by_matrix = inputs[1:] != variables[1:] and array(inputs[1]).ndim == 2
        by_rows = inputs == variables and len(shape) > 1
        return _product if same_rank and inputs[0] in variables and (by_matrix or by_rows) else None
    if op == "Concat" and inputs == variables:
        return partial(_concat, _axis(attributes.get_int("axis", 1)))
    if inputs[:1] != variables:
        return None
    if op in RESHAPING:
        return lambda x, *_: x.reshape((*x.shape[:ROW_AXES], *shape))
    if op in ("ReduceSum", "ReduceMean") and inputs[1:]:
        axes = [_axis(axis) for axis in array(inputs[1]).tolist()]
        reduce = torch.sum if op == "ReduceSum" else torch.mean
        return lambda x, _: reduce(x, axes).reshape((*x.shape[:ROW_AXES], *shape))
    if op == "Slice" and (span := slice_span(node)):
        return lambda x, *_: x.narrow(ROW_AXES, span.start, len(span))
    if op == "Gather" and (axis := _axis(attributes.get_int("axis", 0))) != ROW_AXES - 1:
        return lambda x, places: x.index_select(axis, places.ravel() % x.shape[axis]).reshape(
            (*x.shape[:ROW_AXES], *shape)
        )
    return _activation(node)


def _activation(node: Node) -> Operation | None:
    op, attributes = node.op_type, node.attributes
    if op == "LayerNormalization" and normalises_last_axis(node):
        epsilon = attributes.get_float("epsilon", 1e-5)
        return lambda x, gain, bias=None: functional.layer_norm(x, gain.shape, gain, bias, epsilon)
    if op == "Cast" and node.outputs[0].dtype is DataType.FLOAT:
        return torch.Tensor.float
    if op == "Softmax":
        return partial(torch.softmax, dim=_axis(attributes.get_int("axis", -1)))
    if op == "LeakyRelu":
        return partial(functional.leaky_relu, negative_slope=attributes.get_float("alpha", 0.01))
    if op == "Elu":
        return partial(functional.elu, alpha=attributes.get_float("alpha", 1.0))
    if op == "Gelu":
        return partial(functional.gelu, approximate=attributes.get_string("approximate", "none"))
    if op == "Clip" and len(node.inputs) > 1 and node.inputs[1] is not None:
        return torch.clamp
    return None


def normalises_last_axis(node: Node) -> bool:
    shape = row_shape(node.outputs[0])
    on_last = node.attributes.get_int("axis", -1) in (-1, len(shape))
    return on_last and all(array(x).shape == shape[-1:] for x in operands(node)[1:])


def _axis(axis: int) -> int:
    return axis if axis < 0 else axis + ROW_AXES - 1


def _concat(axis: int, *parts: Tensor) -> Tensor:
    rows = [max(part.shape[place] for part in parts) for place in range(ROW_AXES)]
    return torch.cat([part.expand(*rows, *part.shape[ROW_AXES:]) for part in parts], axis)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Unlike `matmul`, `einsum` does not copy a request's matrix for each of its candidates."""
    return left @ right if right.ndim == 2 else torch.einsum("...ij,...jk->...ik", left, right)
