"""Moves work off the candidates, by algebra alone.

A linear map of a concatenation, or of a sum, is the sum of its maps of the parts. Where each
part depends on one side, so does each map, and only the final addition needs both.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np
from onnx_ir import Graph, Node, Value

from widerank.features.contract import Array
from widerank.features.spec import Side
from widerank_export.graph.graph import (
    ELEMENTWISE,
    Builder,
    array,
    has_rows,
    inherit_sides,
    is_constant,
    is_dense,
    is_mixed,
    operands,
    replace,
    row_shape,
    sides,
    variable_operands,
    weights,
)
from widerank_export.graph.layouts import shaped, slice_span, sliced
from widerank_export.graph.simplify import constant_operand, fold_into_dense


def distribute(graph: Graph) -> None:
    """For a measured graph that has been through `simplify`."""
    rewriter = _Rewriter(graph)
    for node in graph:
        rewriter.visit(node)
    fold_into_dense(graph)


class _Rewriter:
    """Each rule returns a replacement for a node's output, or None if it does not apply."""

    def __init__(self, graph: Graph) -> None:
        self.build = Builder(graph)
        self.pieces: dict[Value, list[Value]] = {}
        """For a concatenation along axis 1, what it is made of."""
        self.terms: dict[Value, list[Value]] = {}
        """For a sum, its terms."""

    def visit(self, node: Node) -> None:
        inherit_sides(node)  # An input may have become one side's piece of a mixed value.
        variables = variable_operands(node)
        if not (variables and all(map(has_rows, (*variables, *node.outputs)))):
            return
        self.build = Builder(self.build.graph, node)
        on_pieces = self._concat, self._slice, self._lookup, self._elementwise
        for rule in (*on_pieces, self._dense, self._reduce, self._reshape, self._sum):
            if rewritten := rule(node):
                replace(node.outputs[0], rewritten)
                return

    def _concat(self, node: Node) -> Value | None:
        output = node.outputs[0]
        if node.op_type != "Concat" or len(sides(output)) < 2:
            return None
        if node.attributes.get_int("axis") not in (1, -len(row_shape(output))):
            return None
        return self._join([piece for x in operands(node) for piece in self.pieces.get(x, [x])])

    def _slice(self, node: Node) -> Value | None:
        """Some columns of a matrix that holds every feature may be of one side."""
        x = operands(node)[0]
        if x not in self.pieces or not (span := slice_span(node)):
            return None
        parts, start = [], 0
        for piece in self.pieces[x]:
            length = row_shape(piece)[0]
            if inside := range(max(0, span.start - start), min(length, span.stop - start)):
                parts.append(sliced(self.build, piece, inside))
            start += length
        return self._join(parts) if parts[1:] else parts[0]

    def _lookup(self, node: Node) -> Value | None:
        """One lookup of all the features in one table is a lookup for each piece."""
        table, *indices = operands(node)
        if node.op_type != "Gather" or node.attributes.get_int("axis") not in (0, None):
            return None
        if not (is_constant(table) and (pieces := self.pieces.get(indices[0]))):
            return None
        rest = array(table).shape[1:]
        return self._join(
            [shaped(self.build.like(node, table, x), *row_shape(x), *rest) for x in pieces]
        )

    def _dense(self, node: Node) -> Value | None:
        if not is_dense(node):
            return None
        x, (weight, bias) = operands(node)[0], weights(node)
        if x in self.pieces:
            products = self._grouped(self.pieces[x], weight)
        elif x in self.terms and not any(map(is_mixed, self.terms[x])):
            products = [(term, weight) for term in self.terms[x]]
        else:
            return None
        dense = self.build.dense
        return self._add_up([dense(*pair, bias * (i == 0)) for i, pair in enumerate(products)])

    def _grouped(self, pieces: list[Value], weight: Array) -> list[tuple[Value, Array]]:
        """One product for all the pieces of a side, and one for each piece that mixes sides."""
        groups = defaultdict[object, list[tuple[Value, Array]]](list)
        for piece, rows in zip(pieces, _cut(weight, pieces, 0), strict=True):
            groups[piece if is_mixed(piece) else sides(piece)].append((piece, rows))
        products = []
        for group in groups.values():
            values, blocks = zip(*group, strict=True)
            x = self.build.concat(values)
            products.append((x, np.vstack(blocks)))
        return products

    def _reduce(self, node: Node) -> Value | None:
        if node.op_type != "ReduceSum" or len(operands(node)) < 2:
            return None
        x, axes = operands(node)
        joined = x in self.pieces and 1 in array(axes) % (len(row_shape(x)) + 1)
        parts = self.pieces[x] if joined else self.terms.get(x)
        return self._add_up(self._mapped(node, x, parts)) if parts else None

    def _reshape(self, node: Node) -> Value | None:
        if node.op_type != "Reshape":
            return None
        x, shape = operands(node)[0], row_shape(node.outputs[0])
        if x in self.terms:
            return self._add_up(self._mapped(node, x, self.terms[x]))
        if x not in self.pieces or not shape:
            return None
        pieces, rest = self.pieces[x], shape[1:]
        cuts = [divmod(math.prod(row_shape(piece)), math.prod(rest)) for piece in pieces]
        if any(left_over for _, left_over in cuts):
            return None
        lengths = zip(pieces, cuts, strict=True)
        return self._join([self.build.reshape(piece, n, *rest) for piece, (n, _) in lengths])

    def _elementwise(self, node: Node) -> Value | None:
        """An elementwise function of a concatenation can be applied to each piece."""
        x, *others = set(variable_operands(node))
        if node.op_type not in ELEMENTWISE or others or x not in self.pieces:
            return None
        if row_shape(x) != row_shape(node.outputs[0]):
            return None
        pieces = self.pieces[x]
        inputs = [pieces if v is x else self._cut_constant(v, x) for v in operands(node)]
        mapped = []
        for piece, *values in zip(pieces, *inputs, strict=True):
            mapped.append(self.build.like(node, *values))
            mapped[-1].shape = piece.shape
        return self._join(mapped)

    def _cut_constant(self, constant: Value, x: Value) -> list[Value]:
        if array(constant).size == 1:
            return [constant] * len(self.pieces[x])
        whole = np.broadcast_to(array(constant), (1, *row_shape(x)))
        return [self.build.constant(part, None) for part in _cut(whole, self.pieces[x], 1)]

    def _sum(self, node: Node) -> Value | None:
        op, values, output = node.op_type, variable_operands(node), node.outputs[0]
        if len(sides(output)) < 2 or op not in ("Add", "Sub", "Mul"):
            return None
        if any(row_shape(value) != row_shape(output) for value in values):
            return None
        terms = [self.terms.get(value, [value]) for value in values]
        if constant_operand(node) and values[0] in self.terms:
            # A constant factor scales every term, and a constant addend goes to the first.
            changed = terms[0] if op == "Mul" else terms[0][:1]
            return self._add_up(self._mapped(node, values[0], changed) + terms[0][len(changed) :])
        if op == "Mul" or len(values) < 2:
            return None
        if op == "Sub":
            terms[1] = [self.build.add("Neg", term) for term in terms[1]]
        return self._add_up(terms[0] + terms[1])

    def _mapped(self, node: Node, x: Value, parts: Sequence[Value]) -> list[Value]:
        """`node` applied to each part in place of its input `x`."""
        inputs = ([part if value is x else value for value in operands(node)] for part in parts)
        return [self.build.like(node, *values) for values in inputs]

    def _join(self, pieces: list[Value]) -> Value:
        joined = self.build.add("Concat", *pieces, axis=1)
        self.pieces[joined] = pieces
        return joined

    def _add_up(self, terms: list[Value]) -> Value:
        total, self.terms[total] = add_by_side(self.build, terms)
        return total


def add_by_side(build: Builder, terms: Sequence[Value]) -> tuple[Value, list[Value]]:
    """A sum, and its parts: the request's terms are added up ahead, and so are the item's."""
    plus = partial(build.add, "Add")
    request = [term for term in terms if Side.ITEM not in sides(term)]
    item = [term for term in terms if sides(term) == {Side.ITEM}]
    mixed = list(filter(is_mixed, terms))
    totals = [reduce(plus, group) for group in (request, item, mixed) if group]
    return reduce(plus, totals) if totals[1:] else build.add("Identity", totals[0]), totals


def _cut(whole: Array, pieces: Sequence[Value], axis: int) -> list[Array]:
    return np.split(whole, list(accumulate(row_shape(piece)[0] for piece in pieces[:-1])), axis)
