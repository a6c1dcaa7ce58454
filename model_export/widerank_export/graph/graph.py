"""What ranking adds to `onnx_ir`: the sides that a value depends on, dense layers, and a builder.

Passes change a graph in place and end with `trim`. To keep the original, pass `graph.clone()`,
which shares the weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeGuard

import numpy as np
import onnx_ir as ir
from onnx_ir import Graph, Node, Value
from onnx_ir.passes.common import RemoveUnusedNodesPass

from widerank.features.contract import Array
from widerank.features.spec import Side

Sides = frozenset[Side]

IR_VERSION = 10
OPSETS = {"": 20, "com.microsoft": 1, "ai.onnx.ml": 4}

ELEMENTWISE = {
    *("Abs", "Cast", "Elu", "Erf", "Exp", "Gelu", "LeakyRelu", "Log", "Neg", "Relu", "Sigmoid"),
    *("Softplus", "Sqrt", "Tanh", "Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Clip", "Max", "Min"),
}

# Products of smaller weights are denormal, which a CPU multiplies many times more slowly.
_TINY = 1e-15

_serial = count()


def new_input(name: str, example: Array, side: Side) -> Value:
    value = Value(name=name)
    set_row_type(value, example)
    # What is computed for each candidate has a row for each item, but cannot be cached by item.
    value.meta["sides"] = frozenset([side, Side.ITEM] if side is Side.PAIR else [side])
    return value


def set_row_type(value: Value, example: Array) -> None:
    """Record that a value is like `example`, with one row for each input row."""
    value.type = ir.TensorType(ir.DataType.from_numpy(example.dtype))
    value.shape = ir.Shape([None, *example.shape[1:]])


def has_rows(value: Value) -> bool:
    """Whether a value has one row for each input row. `GraphFolder.measure` finds that out."""
    return value.shape is not None


def row_shape(value: Value) -> tuple[int, ...]:
    assert value.shape is not None
    return ir.Shape(value.shape[1:]).numpy()


def unflattened_shape(value: Value) -> tuple[int, ...] | None:
    """For a measured value that has several rows for each input row, the shape of those."""
    shape: tuple[int, ...] | None = value.meta.get("unflattened")
    return shape


def sides(value: Value) -> Sides:
    """The sides of the inputs that a value depends on."""
    found: Sides = value.meta.get("sides", frozenset())
    return found


def is_mixed(value: Value) -> bool:
    """Whether a value needs both the item and the request, and so is computed per candidate."""
    return Side.ITEM in sides(value) and len(sides(value)) > 1


def is_constant(value: Value) -> bool:
    return value.const_value is not None


def array(constant: Value) -> Array:
    assert constant.const_value is not None
    return constant.const_value.numpy()


def operands(node: Node) -> list[Value]:
    """A node's inputs, without the optional ones that it omits."""
    return [value for value in node.inputs if value is not None]


def variable_operands(node: Node) -> list[Value]:
    return [value for value in operands(node) if not is_constant(value)]


def inputs_of(value: Value, op: str) -> list[Value]:
    """The inputs of the node that makes a value, if it is of this kind; otherwise none."""
    node = value.producer()
    return operands(node) if node and node.op_type == op else []


def reads(node: Node) -> Iterator[Value]:
    """A node's inputs, and those of the nodes in its body if it is a loop or a branch."""
    yield from operands(node)
    for attribute in node.attributes.values():
        if attribute.type is ir.AttributeType.GRAPH:
            for inner in attribute.as_graph():
                yield from reads(inner)


def is_dense(node: Node | None) -> TypeGuard[Node]:
    """Whether a node is `x @ weight + bias`. `simplify` gives every linear layer this form."""
    if node is None or node.op_type != "Gemm" or node.attributes:
        return False
    return list(map(is_constant, operands(node)[1:])) == [True, True]


def weights(dense: Node) -> tuple[Array, Array]:
    _, weight, bias = operands(dense)
    return array(weight), array(bias)


def set_weights(dense: Node, weight: Array, bias: Array) -> None:
    assert dense.graph is not None
    for index, values in enumerate((weight, bias), start=1):
        dense.replace_input_with(index, Builder(dense.graph).constant(values))


def without_tiny_weights(values: Array) -> ir.Tensor[Array]:
    """Copies `values` only if it has tiny numbers to zero, since it may be a large table."""
    if values.dtype == np.float32:
        tiny = (values > -_TINY) & (values < _TINY) & (values != 0)
        values = np.where(tiny, np.float32(0), values) if tiny.any() else values
    return ir.Tensor(values)


def replace(old: Value, new: Value) -> None:
    """Use `new` wherever `old` is used. The two must be equal."""
    if new is old:
        return
    new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def trim(graph: Graph) -> None:
    """Remove what no output needs, and bring every value's sides up to date."""
    RemoveUnusedNodesPass()(ir.Model(graph, ir_version=IR_VERSION))
    for node in graph:
        inherit_sides(node)


def inherit_sides(node: Node) -> None:
    inherited = frozenset[Side]().union(*map(sides, reads(node)))
    for output in node.outputs:
        output.meta["sides"] = inherited


@dataclass(frozen=True)
class Builder:
    """Adds nodes to a graph: in front of the node `before`, or else at the end."""

    graph: Graph
    before: Node | None = None

    def constant(self, values: object, dtype: type[np.generic] | None = np.float32) -> Value:
        tensor = without_tiny_weights(np.asarray(values, dtype, order="C"))
        value = Value(name=f"constant.{next(_serial)}", const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def finite_or(self, value: Value, fallback: object) -> Value:
        """`value`, with `fallback` in place of NaN and infinities."""
        is_finite = self.add("Less", self.add("Abs", value), self.constant(np.inf))
        return self.add("Where", is_finite, value, self.constant(fallback))

    def integers(self, *values: int) -> Value:
        """A shape, some axes or a slice's bounds."""
        return self.constant(values, np.int64)

    def add(self, op: str, *inputs: Value | None, domain: str = "", **attributes: Any) -> Value:
        output = Value(name=f"{op.lower()}.{next(_serial)}")
        node = ir.node(op, inputs, attributes, domain=domain, outputs=[output])
        if self.before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self.before, node)
        self.graph.opset_imports.setdefault(domain, OPSETS[domain])
        inherit_sides(node)
        return output

    def like(self, node: Node, *inputs: Value) -> Value:
        """The same operation as `node`, on other inputs. Those that it omits stay omitted."""
        given = iter(inputs)
        placed = [value and next(given) for value in node.inputs]
        return self.add(node.op_type, *placed, domain=node.domain, **node.attributes)

    def dense(self, x: Value, weight: Array, bias: Array) -> Value:
        return self.add("Gemm", x, self.constant(weight), self.constant(bias))

    def reshape(self, x: Value, *shape: int) -> Value:
        """Give each row of `x` this shape."""
        reshaped = self.add("Reshape", x, self.integers(-1, *shape))
        reshaped.type, reshaped.shape = x.type, ir.Shape([None, *shape])
        return reshaped

    def concat(self, values: Sequence[Value]) -> Value:
        """The values side by side. One value needs no node."""
        return self.add("Concat", *values, axis=1) if values[1:] else values[0]

    def columns(self, x: Value, start: int, stop: int) -> Value:
        return self.add("Slice", x, *map(self.integers, (start, stop, 1)))
