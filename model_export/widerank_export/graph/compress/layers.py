"""Finds a graph's hidden layers: the places where units can be removed."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from onnx_ir import Graph, Node, Shape, Value

from widerank.features.spec import Side
from widerank_export.graph.graph import (
    ELEMENTWISE,
    Builder,
    array,
    is_constant,
    is_dense,
    operands,
    row_shape,
    sides,
    variable_operands,
)
from widerank_export.graph.tuning.network import differentiable, is_linear


@dataclass(eq=False)
class Layer:
    """Units that linear nodes write and read, and that keep their places in between.

    What is between may be any activation, a normalisation, a residual sum, a weighted sum of
    experts, or attention over a history. The units are the last axis of all its values.
    """

    units: int
    producers: list[Node] = field(default_factory=list)
    between: list[Node] = field(default_factory=list)
    consumers: list[Node] = field(default_factory=list)

    @property
    def values(self) -> list[Value]:
        return [node.outputs[0] for node in (*self.producers, *self.between)]

    @property
    def before_activation(self) -> Value | None:
        """The sum of the producers, if the layer is an activation of it for one dense node."""
        is_flat = all(row_shape(value) == (self.units,) for value in self.values)
        if (
            not is_flat
            or self.consumers[1:]
            or not all(map(is_dense, self.producers + self.consumers))
        ):
            return None
        terms = {node.outputs[0] for node in self.producers}
        while ready := [x for x in self.between if _adds_up(x, terms)]:
            terms = terms - set(operands(ready[0])) | {ready[0].outputs[0]}
        return (
            terms.pop() if len(terms) == 1 and operands(self.consumers[0])[0] not in terms else None
        )

    def keep(self, kept: NDArray[np.intp]) -> None:
        """Remove the other units from all but the consumers, whose weights the caller must set."""
        for node in (*self.producers, *self.between):
            assert node.graph is not None
            build, output = Builder(node.graph), node.outputs[0]
            *outer, last = row_shape(output)
            shape = *outer, last // self.units * len(kept)
            output.shape = Shape([None, *shape])
            if node.op_type == "Reshape":
                node.replace_input_with(1, build.integers(-1, *shape))
                continue
            for index, value in enumerate(node.inputs):
                if value and is_constant(value) and array(value).shape[-1:] == (self.units,):
                    node.replace_input_with(index, build.constant(array(value)[..., kept]))
        self.units = len(kept)


def hidden_layers(graph: Graph, varying: Side) -> list[Layer]:
    """Those of a measured graph that take time for each candidate, and that can be fine-tuned."""
    tunable, layers = differentiable(graph), list[Layer]()
    for node in graph:
        known = any(node in layer.consumers for layer in layers)
        if node in tunable and is_linear(node) and not known:
            layer = _layer_of(operands(node)[0], tunable)
            if layer and layer.units > 1 and any(per_candidate(x, varying) for x in layer.values):
                layers.append(layer)
    return layers


def per_candidate(value: Value, varying: Side) -> bool:
    """Whether a value can neither be shared by a request's candidates nor be kept for an item."""
    return varying in sides(value) and sides(value) != {Side.ITEM}


def _adds_up(node: Node, terms: set[Value]) -> bool:
    inputs = operands(node)
    return node.op_type in ("Add", "Identity") and all(
        x in terms and len(x.uses()) == 1 for x in inputs
    )


def _layer_of(start: Value, tunable: set[Node]) -> Layer | None:
    layer, values = Layer(row_shape(start)[-1]), [start]
    for value in values:  # It grows.
        source = value.producer()
        if source is None or source not in tunable or value.is_graph_output():
            return None
        width = row_shape(value)[-1]
        if is_linear(source) and width == layer.units:
            layer.producers.append(source)
        elif (carriers := _carriers(source, layer.units)) is not None:
            layer.between.append(source)
            values += [x for x in dict.fromkeys(carriers) if x not in values]
        else:
            return None
        for reader in value.consumers():
            if is_linear(reader) and width == layer.units:
                layer.consumers.append(reader)
            elif value not in (_carriers(reader, layer.units) or ()):
                return None
            elif reader.outputs[0] not in values:
                values.append(reader.outputs[0])
    return layer


def _carriers(node: Node, units: int) -> list[Value] | None:
    """The inputs whose units become the same units of the output; None if it mixes them up.

    A reshape or a product may hold the units several times over in its last axis.
    """
    op, inputs, shape = node.op_type, operands(node), row_shape(node.outputs[0])
    variables = variable_operands(node)
    if not shape or shape[-1] % units or not all(map(row_shape, variables)):
        return None
    if op == "Reshape":
        return variables if row_shape(inputs[0])[-1] % units == 0 else None
    if op == "MatMul":
        return variables[1:] if variables[1:] and inputs[0] is not inputs[1] else None
    if shape[-1] != units:
        return None
    if op in (*ELEMENTWISE, "Identity", "LayerNormalization"):
        return [x for x in variables if row_shape(x)[-1] == units]
    last = (-1, len(row_shape(variables[0])))
    if op == "Concat":
        return None if node.attributes.get_int("axis") in last else variables
    if op in ("ReduceSum", "ReduceMean"):
        return None if set(array(inputs[1]).tolist()) & set(last) else variables
    return None
