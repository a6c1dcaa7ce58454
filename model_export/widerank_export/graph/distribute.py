"""Moves work off the candidates, by algebra alone.

A linear map of a concatenation, or of a sum, is the sum of its maps of the parts. Where each
part depends on one side, so does each map, and only the final addition needs both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Side
from widerank_export.graph.files import Shapes
from widerank_export.graph.graph import Graph, Node, Sides, is_mixed
from widerank_export.graph.simplify import constant_operand, fold_into_dense

_POINTWISE = {"Abs", "Erf", "Exp", "Gelu", "LeakyRelu", "Neg", "Relu", "Sigmoid", "Tanh"}


@dataclass(frozen=True)
class _Piece:
    """A value that is part of a concatenation along axis 1, or a term of a sum."""

    name: str
    sides: Sides
    length: int = 0


def distribute(graph: Graph, shapes: Shapes) -> Graph:
    rewriter = _Rewriter(graph, shapes)
    for node in graph.nodes:
        rewriter.visit(node)
    return fold_into_dense(rewriter.graph.trimmed())


class _Rewriter:
    """Every value keeps its name and meaning; `joined` and `summed` say what else it equals."""

    def __init__(self, graph: Graph, shapes: Shapes) -> None:
        self.graph = graph.emptied()
        self.sides = graph.sides()
        self.shapes = {name: example.shape[1:] for name, example in shapes.examples.items()}
        self.joined: dict[str, list[_Piece]] = {}
        self.summed: dict[str, list[_Piece]] = {}

    def visit(self, node: Node) -> None:
        values = [name for name in node.inputs if name and name not in self.graph.constants]
        by_row = all(name in self.shapes for name in (*values, *node.outputs))
        rules = (self._concat, self._dense, self._reduce, self._reshape, self._each, self._sum)
        if not (values and by_row and any(rule(node) for rule in rules)):
            self.graph.nodes.append(node)

    def _concat(self, node: Node) -> bool:
        if node.op != "Concat" or node.attributes["axis"] not in (
            1,
            -len(self.shapes[node.output]),
        ):
            return False
        pieces = [
            piece
            for name in node.inputs
            for piece in self.joined.get(
                name, [_Piece(name, self.sides[name], self.shapes[name][0])]
            )
        ]
        return len(self.sides[node.output]) > 1 and self._join(node, pieces)

    def _dense(self, node: Node) -> bool:
        if not self.graph.is_dense(node):
            return False
        weight, bias = self.graph.weights(node)
        x = node.inputs[0]
        if x in self.joined:
            factors = self._grouped(self.joined[x], weight)
        elif x in self.summed and not any(is_mixed(term.sides) for term in self.summed[x]):
            factors = [(term, weight) for term in self.summed[x]]
        else:
            return False
        terms = [
            _Piece(self.graph.dense(piece.name, rows, bias * (place == 0)), piece.sides)
            for place, (piece, rows) in enumerate(factors)
        ]
        return self._add_up(node, terms)

    def _grouped(self, pieces: list[_Piece], weight: Array) -> list[tuple[_Piece, Array]]:
        """One product for all the pieces of a side, and one for each piece that mixes sides."""
        groups: dict[object, list[tuple[_Piece, Array]]] = {}
        for piece, rows in zip(pieces, _cut(weight, pieces, 0), strict=True):
            groups.setdefault(piece if is_mixed(piece.sides) else piece.sides, []).append(
                (piece, rows)
            )
        factors = []
        for group in groups.values():
            names = [piece.name for piece, _ in group]
            name = self.graph.add("Concat", *names, axis=1) if names[1:] else names[0]
            factors.append(
                (_Piece(name, group[0][0].sides), np.vstack([rows for _, rows in group]))
            )
        return factors

    def _reduce(self, node: Node) -> bool:
        x = node.inputs[0]
        if node.op != "ReduceSum" or not node.inputs[1:]:
            return False
        axes = self.graph.constants[node.inputs[1]] % (len(self.shapes[x]) + 1)
        pieces = self.joined.get(x) if 1 in axes else None
        pieces = pieces or self.summed.get(x)
        return pieces is not None and self._add_up(node, self._mapped(node, pieces))

    def _reshape(self, node: Node) -> bool:
        x = node.inputs[0]
        if node.op != "Reshape":
            return False
        if x in self.summed:
            return self._add_up(node, self._mapped(node, self.summed[x]))
        if x not in self.joined or len(self.shapes[node.output]) != 1:
            return False
        pieces = []
        for piece in self.joined[x]:
            length = piece.length * self.shapes[node.output][0] // self.shapes[x][0]
            shape = self.graph.constant([-1, length], np.int64)
            pieces.append(_Piece(self.graph.add("Reshape", piece.name, shape), piece.sides, length))
        return self._join(node, pieces)

    def _each(self, node: Node) -> bool:
        """A function of each element of a concatenation is that of its pieces' elements."""
        values = {name for name in node.inputs if name not in self.graph.constants}
        if node.op not in _POINTWISE | {"Add", "Sub", "Mul", "Div", "Pow"} or len(values) > 1:
            return False
        (x,) = values
        if x not in self.joined or self.shapes[x] != self.shapes[node.output]:
            return False
        pieces = self.joined[x]
        operands = [
            [piece.name for piece in pieces] if name == x else self._cut_constant(name, x)
            for name in node.inputs
        ]
        mapped = [
            _Piece(self.graph.add(node.op, *names, **node.attributes), piece.sides, piece.length)
            for piece, *names in zip(pieces, *operands, strict=True)
        ]
        return self._join(node, mapped)

    def _cut_constant(self, name: str, x: str) -> list[str]:
        constant, pieces = self.graph.constants[name], self.joined[x]
        if constant.size == 1:
            return [name] * len(pieces)
        whole = np.broadcast_to(constant, (1, *self.shapes[x]))
        return [self.graph.constant(part, None) for part in _cut(whole, pieces, 1)]

    def _sum(self, node: Node) -> bool:
        values = [name for name in node.inputs if name not in self.graph.constants]
        if len(self.sides[node.output]) < 2 or node.op not in ("Add", "Sub", "Mul"):
            return False
        if any(self.shapes[name] != self.shapes[node.output] for name in values):
            return False
        terms = [self.summed.get(name, [_Piece(name, self.sides[name])]) for name in values]
        if constant_operand(self.graph, node) and values[0] in self.summed:
            changed = terms[0] if node.op == "Mul" else terms[0][:1]
            mapped = self._mapped(node, changed, values[0])
            return self._add_up(node, mapped + terms[0][len(changed) :])
        if node.op == "Mul" or len(values) < 2:
            return False
        if node.op == "Sub":
            terms[1] = [_Piece(self.graph.add("Neg", term.name), term.sides) for term in terms[1]]
        return self._add_up(node, terms[0] + terms[1])

    def _mapped(self, node: Node, pieces: Sequence[_Piece], x: str = "") -> list[_Piece]:
        """`node` applied to each piece in place of its input `x`, by default its first."""

        def apply(piece: _Piece) -> str:
            inputs = [piece.name if name == (x or node.inputs[0]) else name for name in node.inputs]
            return self.graph.add(node.op, *inputs, **node.attributes)

        return [_Piece(apply(piece), piece.sides) for piece in pieces]

    def _join(self, node: Node, pieces: list[_Piece]) -> bool:
        self.graph.add("Concat", *(piece.name for piece in pieces), axis=1, named=node.output)
        self.joined[node.output] = pieces
        return True

    def _add_up(self, node: Node, terms: list[_Piece]) -> bool:
        """Add the request's terms together, and the item's, before adding one to the other."""

        def plus(a: _Piece, b: _Piece) -> _Piece:
            return _Piece(self.graph.add("Add", a.name, b.name), a.sides | b.sides)

        stages: list[Callable[[Sides], bool]] = [
            lambda sides: Side.ITEM not in sides,
            lambda sides: sides == {Side.ITEM},
            is_mixed,
        ]
        groups = [[term for term in terms if in_stage(term.sides)] for in_stage in stages]
        totals = [reduce(plus, group) for group in groups if group]
        if len(totals) == 1:
            self.graph.add("Identity", totals[0].name, named=node.output)
        else:
            self.graph.add(
                "Add", reduce(plus, totals[:-1]).name, totals[-1].name, named=node.output
            )
        self.summed[node.output] = totals
        return True


def _cut(array: Array, pieces: Sequence[_Piece], axis: int) -> list[Array]:
    return np.split(array, list(accumulate(piece.length for piece in pieces[:-1])), axis)
