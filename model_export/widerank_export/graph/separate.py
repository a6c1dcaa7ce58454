"""Turns a sum over products of the request's values and the item's into one dot product.

Multiplied out, each term of such a sum is a request's vector · an item's vector. Where one of the
two comes from a dense layer, `(x @ W) · y = x · (y @ Wᵀ)` hands the layer to the other party, and
terms that then share `x` merge. Of DCN-V2's two cross layers, this leaves each candidate one dot
product as long as the embeddings.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import accumulate, product

import numpy as np

from widerank.features.contract import Array
from widerank.features.spec import Side
from widerank_export.graph.files import Shapes
from widerank_export.graph.graph import Graph, Node, is_mixed
from widerank_export.graph.simplify import constant_operand

_MOST_TERMS = 32


@dataclass(frozen=True)
class _Columns:
    """Some columns of a matrix that belongs to one party: the request, or the item."""

    name: str
    span: range


@dataclass(frozen=True)
class _Term:
    """What a matrix's columns in `span` get from the product of `factors`."""

    span: range
    factors: tuple[_Columns, ...]

    def within(self, span: range) -> tuple[_Columns, ...]:
        part = slice(span.start - self.span.start, span.stop - self.span.start)
        return tuple(_Columns(factor.name, factor.span[part]) for factor in self.factors)


def separate(graph: Graph, shapes: Shapes) -> Graph:
    """For a graph that has been through `distribute`."""
    sides, result = graph.sides(), graph.emptied()
    widths = {name: x.shape[1] for name, x in shapes.examples.items() if x.ndim == 2}
    terms = {
        name: [_Term(range(width), (_Columns(name, range(width)),))]
        for name, width in widths.items()
        if not is_mixed(sides[name]) and shapes.examples[name].dtype == np.float32
    }
    for node in graph.nodes:
        if is_mixed(sides[node.output]) and _sums_rows(graph, node) and node.inputs[0] in terms:
            total = _DotProduct(graph, result, widths).of(terms[node.inputs[0]])
            shape = result.constant([-1, *shapes.examples[node.output].shape[1:]], np.int64)
            result.add("Reshape", total, shape, named=node.output)
            continue
        result.nodes.append(node)
        if node.output in widths and node.output not in terms and terms.keys() >= {*node.inputs}:
            expanded = _multiplied_out(node, terms, widths)
            if 0 < len(expanded) <= _MOST_TERMS:
                terms[node.output] = expanded
    return result.trimmed()


def _sums_rows(graph: Graph, node: Node) -> bool:
    if node.op != "ReduceSum" or not node.inputs[1:]:
        return False
    return graph.constants[node.inputs[1]].tolist() in ([1], [-1])


def _multiplied_out(
    node: Node, terms: dict[str, list[_Term]], widths: dict[str, int]
) -> list[_Term]:
    """The terms of a node's output, given those of its inputs; none if it is not of that form."""
    operands = [terms[name] for name in node.inputs]
    if node.op == "Concat":
        starts = accumulate((widths[name] for name in node.inputs), initial=0)
        return [
            _Term(range(start + term.span.start, start + term.span.stop), term.factors)
            for operand, start in zip(operands, starts, strict=False)
            for term in operand
        ]
    if any(widths[name] != widths[node.output] for name in node.inputs):
        return []
    if node.op in ("Add", "Identity"):
        return [term for operand in operands for term in operand]
    if node.op == "Mul":
        return [
            _Term(span, a.within(span) + b.within(span))
            for a, b in product(*operands)
            if (span := range(max(a.span.start, b.span.start), min(a.span.stop, b.span.stop)))
        ]
    return []


class _DotProduct:
    """Adds to `result` the nodes that sum some terms over their columns."""

    def __init__(self, graph: Graph, result: Graph, widths: dict[str, int]) -> None:
        self._graph, self._result, self._widths = graph, result, widths
        self._makers, self._sides = graph.makers(), graph.sides()
        self._product = cache(self._new_product)
        self._partners = defaultdict[_Columns, list[str]](list)
        """For some columns, the other party's values whose sum they are multiplied by."""
        self._alone = defaultdict[bool, list[str]](list)
        """Parts of the total that need one party only, by whether that is the item."""

    def of(self, terms: Iterable[_Term]) -> str:
        """The name of the total: [N, 1]."""
        for term in terms:
            self._file(term)
        for columns in list(self._partners):
            self._hand_over(columns)
        totals = [self._sum(own) for own in self._alone.values()]
        if self._partners:
            parts: dict[bool, list[str]] = {False: [], True: []}
            for columns, partners in self._partners.items():
                parts[self._is_item(columns)].append(self._product((columns,)))
                parts[not self._is_item(columns)].append(self._sum(partners))
            vectors = [self._result.add("Concat", *own, axis=1) for own in parts.values()]
            totals.append(self._row_sums(self._result.add("Mul", *vectors)))
        return self._sum(totals)

    def _file(self, term: _Term) -> None:
        item = tuple(filter(self._is_item, term.factors))
        request = tuple(factor for factor in term.factors if factor not in item)
        if not (item and request):
            self._alone[bool(item)].append(self._row_sums(self._product(term.factors)))
        elif len(item) == 1:
            self._partners[item[0]].append(self._product(request))
        elif len(request) == 1:
            self._partners[request[0]].append(self._product(item))
        else:
            name = self._product(item)
            self._widths[name], self._sides[name] = len(term.span), frozenset([Side.ITEM])
            self._partners[self._whole(name)].append(self._product(request))

    def _hand_over(self, columns: _Columns) -> None:
        """Give the layers that make `columns` to its partners, if that shortens the product."""
        layers = self._layers(columns.name)
        new = {self._whole(x) for x, *_ in layers} - self._partners.keys()
        if not layers or sum(len(each.span) for each in new) >= len(columns.span):
            return
        partner, dense = self._sum(self._partners.pop(columns)), self._result.dense
        for x, weight, _ in layers:
            pulled = dense(partner, weight[:, columns.span].T, np.zeros(len(weight)))
            self._partners[self._whole(x)].append(pulled)
        bias = np.sum([bias[columns.span] for *_, bias in layers], 0)
        if bias.any():
            shift = dense(partner, bias[:, None], np.zeros(1))
            self._alone[not self._is_item(columns)].append(shift)

    def _layers(self, name: str) -> list[tuple[str, Array, Array]]:
        """The input, weight and bias of each dense layer, if a value is a sum of such."""
        node = self._makers.get(name)
        if node and node.op in ("Add", "Identity"):
            parts = [self._layers(each) for each in node.inputs]
            alike = all(self._widths.get(each) == self._widths[name] for each in node.inputs)
            return [layer for part in parts for layer in part] if alike and all(parts) else []
        if not (node and self._graph.is_dense(node)):
            return []
        x, (weight, bias) = node.inputs[0], self._graph.weights(node)
        before = self._makers.get(x)
        scaled = constant_operand(self._graph, before) if before and before.op == "Mul" else None
        if scaled and self._widths.get(scaled[0]) == len(weight):
            x, weight = scaled[0], scaled[1].reshape(-1, 1) * weight
        return [(x, weight, bias)] if x in self._widths else []

    def _new_product(self, factors: tuple[_Columns, ...]) -> str:
        *earlier, last = factors
        if earlier:
            return self._result.add("Mul", self._product(tuple(earlier)), self._product((last,)))
        if last == self._whole(last.name):
            return last.name
        bounds = (last.span.start, last.span.stop, 1)
        limits = (self._result.constant([bound], np.int64) for bound in bounds)
        return self._result.add("Slice", last.name, *limits)

    def _is_item(self, columns: _Columns) -> bool:
        return Side.ITEM in self._sides[columns.name]

    def _whole(self, name: str) -> _Columns:
        return _Columns(name, range(self._widths[name]))

    def _row_sums(self, name: str) -> str:
        return self._result.add("ReduceSum", name, self._result.constant([1], np.int64))

    def _sum(self, names: list[str]) -> str:
        return reduce(partial(self._result.add, "Add"), names)
