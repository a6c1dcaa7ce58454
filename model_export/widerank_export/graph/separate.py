"""Turns a sum over products of the request's values and the item's into one dot product.

Multiplied out, each term of such a sum is a request's vector · an item's vector. Where one of the
two comes from a dense layer, `(x @ W) · y = x · (y @ Wᵀ)` moves the layer to the other vector, and
terms that then share `x` merge. Of DCN-V2's two cross layers, this leaves each candidate one dot
product as long as the embeddings.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import accumulate, product

import numpy as np
from onnx_ir import DataType, Graph, Node, Shape, Value

from widerank.features.contract import Array
from widerank.features.spec import Side
from widerank_export.graph.graph import (
    Builder,
    array,
    has_rows,
    is_constant,
    is_dense,
    is_mixed,
    operands,
    replace,
    row_shape,
    sides,
    trim,
    weights,
)
from widerank_export.graph.simplify import constant_operand

_MOST_TERMS = 32


@dataclass(frozen=True)
class _Columns:
    """Some columns of a matrix that depends on the request alone, or on the item alone."""

    matrix: Value
    span: range

    @property
    def is_item(self) -> bool:
        return Side.ITEM in sides(self.matrix)


@dataclass(frozen=True)
class _Term:
    """A product of `factors`, which is added to a matrix's columns in `span`."""

    span: range
    factors: tuple[_Columns, ...]

    def within(self, span: range) -> tuple[_Columns, ...]:
        part = slice(span.start - self.span.start, span.stop - self.span.start)
        return tuple(_Columns(factor.matrix, factor.span[part]) for factor in self.factors)


def separate(graph: Graph) -> None:
    """For a measured graph that has been through `distribute`."""
    terms = {
        value: [_Term(range(_width(value)), (_whole(value),))]
        for value in (*graph.inputs, *(x for node in graph for x in node.outputs))
        if _width(value) and not is_mixed(value) and value.dtype is DataType.FLOAT
    }
    for node in graph:
        inputs, output = operands(node), node.outputs[0]
        if is_mixed(output) and _sums_rows(node) and inputs[0] in terms:
            build = Builder(graph, node)
            total = _DotProduct(build).of(terms[inputs[0]])
            replace(output, build.reshape(total, *row_shape(output)))
        elif _width(output) and output not in terms and terms.keys() >= set(inputs):
            expanded = _multiplied_out(node, [terms[value] for value in inputs])
            if 0 < len(expanded) <= _MOST_TERMS:
                terms[output] = expanded
    trim(graph)


def _width(value: Value) -> int:
    """The columns of a [rows, columns] matrix, and 0 for any other value."""
    return row_shape(value)[0] if has_rows(value) and len(row_shape(value)) == 1 else 0


def _whole(matrix: Value) -> _Columns:
    return _Columns(matrix, range(_width(matrix)))


def _sums_rows(node: Node) -> bool:
    axes = [array(value).tolist() for value in operands(node)[1:] if is_constant(value)]
    return node.op_type == "ReduceSum" and axes in ([[1]], [[-1]])


def _multiplied_out(node: Node, inputs: list[list[_Term]]) -> list[_Term]:
    """The terms of a node's output, given those of its inputs; none if it is not of that form."""
    widths = list(map(_width, operands(node)))
    if node.op_type == "Concat":
        return [
            _Term(range(start + term.span.start, start + term.span.stop), term.factors)
            for terms, start in zip(inputs, accumulate(widths, initial=0), strict=False)
            for term in terms
        ]
    if set(widths) != {_width(node.outputs[0])}:
        return []
    if node.op_type in ("Add", "Identity"):
        return [term for terms in inputs for term in terms]
    if node.op_type == "Mul":
        return [
            _Term(span, a.within(span) + b.within(span))
            for a, b in product(*inputs)
            if (span := range(max(a.span.start, b.span.start), min(a.span.stop, b.span.stop)))
        ]
    return []


def _layers(value: Value) -> list[tuple[Value, Array, Array]]:
    """If a value is a sum of dense layers: the input, weight and bias of each."""
    node = value.producer()
    if node and node.op_type in ("Add", "Identity"):
        parts = list(map(_layers, operands(node)))
        alike = all(_width(term) == _width(value) for term in operands(node))
        return [layer for part in parts for layer in part] if alike and all(parts) else []
    if not is_dense(node):
        return []
    x, (weight, bias) = operands(node)[0], weights(node)
    before = x.producer()
    scaled = constant_operand(before) if before and before.op_type == "Mul" else None
    if scaled and _width(scaled[0]) == len(weight):
        x, weight = scaled[0], scaled[1].reshape(-1, 1) * weight
    return [(x, weight, bias)] if _width(x) else []


class _DotProduct:
    """Builds the nodes that sum some terms over their columns."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._product = cache(self._new_product)
        self._partners = defaultdict[_Columns, list[Value]](list)
        """For the item's columns, the request's values that multiply them, and the reverse."""
        self._one_sided = defaultdict[bool, list[Value]](list)
        """Parts of the total that need only the item (True), or only the request (False)."""

    def of(self, terms: Iterable[_Term]) -> Value:
        """The total, as [rows, 1]."""
        for term in terms:
            self._add_term(term)
        for columns in list(self._partners):
            self._move_layers(columns)
        totals = list(map(self._sum, self._one_sided.values()))
        if self._partners:
            parts: dict[bool, list[Value]] = {False: [], True: []}
            for columns, partners in self._partners.items():
                parts[columns.is_item].append(self._product((columns,)))
                parts[not columns.is_item].append(self._sum(partners))
            vectors = [self._build.add("Concat", *values, axis=1) for values in parts.values()]
            totals.append(self._row_sums(self._build.add("Mul", *vectors)))
        return self._sum(totals)

    def _add_term(self, term: _Term) -> None:
        item = tuple(factor for factor in term.factors if factor.is_item)
        request = tuple(factor for factor in term.factors if not factor.is_item)
        if not (item and request):
            self._one_sided[bool(item)].append(self._row_sums(self._product(term.factors)))
        elif len(item) == 1:
            self._partners[item[0]].append(self._product(request))
        elif len(request) == 1:
            self._partners[request[0]].append(self._product(item))
        else:
            matrix = self._product(item)
            matrix.shape = Shape([None, len(term.span)])
            self._partners[_whole(matrix)].append(self._product(request))

    def _move_layers(self, columns: _Columns) -> None:
        """Move the layers that make `columns` to its partners, if that shortens the product."""
        layers = _layers(columns.matrix)
        new = {_whole(x) for x, *_ in layers} - self._partners.keys()
        if not layers or sum(len(added.span) for added in new) >= len(columns.span):
            return
        partner, dense = self._sum(self._partners.pop(columns)), self._build.dense
        for x, weight, _ in layers:
            moved = dense(partner, weight[:, columns.span].T, np.zeros(len(weight)))
            self._partners[_whole(x)].append(moved)
        bias = np.sum([bias[columns.span] for *_, bias in layers], 0)
        if bias.any():
            self._one_sided[not columns.is_item].append(dense(partner, bias[:, None], np.zeros(1)))

    def _new_product(self, factors: tuple[_Columns, ...]) -> Value:
        *earlier, last = factors
        if earlier:
            return self._build.add("Mul", self._product(tuple(earlier)), self._product((last,)))
        if last == _whole(last.matrix):
            return last.matrix
        return self._build.columns(last.matrix, last.span.start, last.span.stop)

    def _row_sums(self, matrix: Value) -> Value:
        return self._build.add("ReduceSum", matrix, self._build.integers(1))

    def _sum(self, values: list[Value]) -> Value:
        return reduce(partial(self._build.add, "Add"), values)
