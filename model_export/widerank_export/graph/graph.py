"""An ONNX graph in the form that the passes work on: nodes in order, and numpy constants."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import onnx

from widerank.features.contract import Array
from widerank.features.spec import Side

Sides = frozenset[Side]

# Products of smaller weights are denormal, which a CPU multiplies many times more slowly.
_TINY = 1e-15

_serial = count()


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def subgraphs(self) -> list[onnx.GraphProto]:
        return [each for each in self.attributes.values() if isinstance(each, onnx.GraphProto)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and whatever the bodies of a loop or a branch may take from outside."""
        inner = (name for graph in self.subgraphs for name in _names_read(graph))
        return [name for name in (*self.inputs, *inner) if name]


def _names_read(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _names_read(attribute.g)


@dataclass
class Graph:
    """A pass reads one graph and builds another."""

    nodes: list[Node]
    constants: dict[str, Array]
    output: str
    inputs: Mapping[str, Side]
    """The side of each input, by name."""

    def copy(self) -> "Graph":
        """One that a pass may add to or reweigh, while this one stays as it is."""
        return Graph(list(self.nodes), dict(self.constants), self.output, self.inputs)

    def emptied(self) -> "Graph":
        """The same constants and output with no nodes, for a pass to fill."""
        return Graph([], dict(self.constants), self.output, self.inputs)

    def constant(
        self, value: object, dtype: type[np.generic] | None = np.float32, named: str = ""
    ) -> str:
        """Store a copy of `value`, and return its name: `named`, or a new one."""
        array = np.array(value, dtype, order="C")
        if array.dtype == np.float32:
            array[np.abs(array) < _TINY] = 0
        name = named or f"constant.{next(_serial)}"
        self.constants[name] = array
        return name

    def add(
        self, op: str, *inputs: str, named: str = "", domain: str = "", **attributes: Any
    ) -> str:
        """Append a node, and return its output's name: `named`, or a new one."""
        output = named or f"{op.lower()}.{next(_serial)}"
        self.nodes.append(Node(op, inputs, (output,), attributes, domain))
        return output

    def dense(self, x: str, weight: Array, bias: Array, named: str = "") -> str:
        """`x @ weight + bias`. After `simplify`, every Gemm with a constant weight is like this."""
        return self.add("Gemm", x, self.constant(weight), self.constant(bias), named=named)

    def is_dense(self, node: Node | None) -> bool:
        if node is None or node.op != "Gemm" or node.attributes:
            return False
        return all(name in self.constants for name in node.inputs[1:])

    def weights(self, dense: Node) -> tuple[Array, Array]:
        return self.constants[dense.inputs[1]], self.constants[dense.inputs[2]]

    def reweigh(self, dense: Node, weight: Array, bias: Array) -> None:
        """Change a dense node's weights. Each has constants of its own, so no other changes."""
        self.constant(weight, named=dense.inputs[1])
        self.constant(bias, named=dense.inputs[2])

    def makers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def readers(self) -> defaultdict[str, list[Node]]:
        readers = defaultdict[str, list[Node]](list)
        for node in self.nodes:
            for name in node.reads:
                readers[name].append(node)
        return readers

    def sides(self) -> defaultdict[str, Sides]:
        """The sides that each value depends on."""
        sides = defaultdict[str, Sides](frozenset)
        sides.update({name: frozenset([side]) for name, side in self.inputs.items()})
        for node in self.nodes:
            depends = frozenset[Side]().union(*(sides[name] for name in node.reads))
            sides.update(dict.fromkeys(filter(None, node.outputs), depends))
        return sides

    def needed_for(self, outputs: Iterable[str], given: Iterable[str] = ()) -> "Graph":
        """Only the nodes and constants that compute `outputs` from `given` and the inputs."""
        known = set(given)
        needed, nodes = set(outputs) - known, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(set(node.reads) - known)
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return replace(self, nodes=nodes[::-1], constants=constants)

    def trimmed(self) -> "Graph":
        return self.needed_for([self.output])


def is_mixed(sides: Sides) -> bool:
    """Whether a value needs both the item and the request, and so is computed per candidate."""
    return Side.ITEM in sides and len(sides) > 1
