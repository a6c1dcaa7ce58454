"""Shares an error out among a graph's layers so that it saves the most time, and cuts them."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from onnx_ir import DataType, Graph, Node, Value

from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank_export.graph.compress.cost import BLOCK, Cost, CutPlan
from widerank_export.graph.compress.factorise import Spectrum
from widerank_export.graph.compress.layers import Layer, hidden_layers, per_candidate
from widerank_export.graph.compress.prune import ShortcutUnitOrder, UnitOrder, widths
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import is_dense, row_shape, sides, trim, weights
from widerank_export.graph.tuning.blocks import BlockBatch, is_of_candidate
from widerank_export.graph.tuning.network import Network, differentiable

_PRICES = 1e-12, 1.0  # Of a microsecond, in `BlockBatch.error`.
_HALVINGS = 11
_SWEEPS = 3
_WIDEST_PAIR_INPUT = 128


class Cuttable:
    """What can be cut in a measured graph."""

    def __init__(self, graph: Graph, varying: Side) -> None:
        self.graph, self.varying = graph, varying
        self.layers, tunable = hidden_layers(graph, varying), differentiable(graph)
        self.dense = [
            node
            for node in graph
            if is_dense(node) and node in tunable and per_candidate(node.outputs[0], varying)
            if min(weights(node)[0].shape) > 2 * BLOCK
        ]
        producers = [node for layer in self.layers for node in (*layer.producers, *layer.between)]
        self.network = self._network({*producers, *self.dense}, tunable)
        self.cost = Cost(graph, self.layers, varying, int8=True)
        self._outside = {x.outputs[0].name for x in graph if x not in self.network.operations}

    def _network(self, first: set[Node], tunable: set[Node]) -> Network:
        """It starts early enough that no wide input has to be stored for every pair."""
        while True:
            network = Network(self.graph, first)
            wide = filter(self._is_too_wide, network.inputs)
            if not (earlier := tunable.intersection(value.producer() for value in wide)):
                return network
            first |= earlier

    def _is_too_wide(self, value: Value) -> bool:
        if self.varying not in sides(value) or is_of_candidate(value, self.varying):
            return False
        return value.dtype is not DataType.FLOAT or prod(row_shape(value)) > _WIDEST_PAIR_INPUT

    def network_of(self, cut: Graph) -> Network:
        """The same part of a copy that has been cut. It has the same inputs."""
        return Network(cut, (x for x in cut if x.outputs[0].name not in self._outside))

    def most_saved(self) -> float:
        """In microseconds, if everything were cut as far as it can be."""
        if any(map(self._is_too_wide, self.network.inputs)):
            return 0
        narrowest = {layer: min(widths(layer), default=layer.units) for layer in self.layers}
        plans = (CutPlan(narrowest, ranks=x) for x in ({}, dict.fromkeys(self.dense, BLOCK)))
        return self.cost(CutPlan()) - min(map(self.cost, plans))


class Cutter:
    """Errors are measured on the logits, so a layer that hardly affects them is cut the most."""

    def __init__(self, cuttable: Cuttable, batch: BlockBatch) -> None:
        self._cuttable, self._cost = cuttable, cuttable.cost
        activated = {x: value for x in cuttable.layers if (value := x.before_activation)}
        sample = cuttable.network.sample(batch, activated.values())
        self._plain = {layer: UnitOrder(layer, sample) for layer in cuttable.layers}
        self._with_shortcut = {layer: ShortcutUnitOrder(layer, sample) for layer in activated}
        self._spectra = {node: Spectrum(node, sample) for node in cuttable.dense}

    def plan(self, error: float) -> CutPlan:
        """The cheapest that is expected to add no more than this to `BlockBatch.error`."""
        (low, high), best = _PRICES, CutPlan()
        for _ in range(_HALVINGS):
            price = (low * high) ** 0.5
            if self.error(plan := self._plan_at(price)) <= error:
                low, best = price, min(best, plan, key=self._cost)
            else:
                high = price
        return best

    def work(self, plan: CutPlan) -> float:
        """As a share of the time that the uncut graph takes in int8."""
        return self._cost(plan) / self._cuttable.cost(CutPlan())

    def keep_floats(self) -> None:
        """From now on, plan for a graph that will not be rounded."""
        whole = self._cuttable
        self._cost = Cost(whole.graph, whole.layers, whole.varying, int8=False)

    def error(self, plan: CutPlan) -> float:
        of_ranks = sum(self._spectra[node].errors[rank] for node, rank in plan.ranks.items())
        of_units = (self._unit_order(x, plan).missing[width] for x, width in plan.widths.items())
        return of_ranks + float(sum(of_units))

    def cut(self, plan: CutPlan, folder: GraphFolder, rows: Rows) -> Graph:
        """A measured copy of the graph."""
        graph = self._cuttable.graph.clone()
        nodes = dict(zip(self._cuttable.graph, graph, strict=True))
        for node, rank in plan.ranks.items():
            self._spectra[node].cut(nodes[node], rank)
        # A factorised node is the second of two thin ones. It is the first that reads the layer.
        readers = nodes | {node: _source(nodes[node]) for node in plan.ranks}
        # A shortcut replaces its layer's reader, which must first be cut as the next one's writer.
        for layer in reversed(self._cuttable.layers):
            if layer in plan.widths:
                copy = Layer(
                    layer.units,
                    [nodes[node] for node in layer.producers],
                    [nodes[node] for node in layer.between],
                    [readers[node] for node in layer.consumers],
                )
                self._unit_order(layer, plan).cut(copy, plan.widths[layer])
        trim(graph)
        folder.measure(graph, rows)
        return graph

    def _unit_order(self, layer: Layer, plan: CutPlan) -> UnitOrder | ShortcutUnitOrder:
        return (self._with_shortcut if layer in plan.shortcuts else self._plain)[layer]

    def _plan_at(self, price: float) -> CutPlan:
        """The least error plus `price` × time, by choosing for one layer at a time."""

        def total(plan: CutPlan) -> float:
            return self.error(plan) + price * self._cost(plan)

        plan = CutPlan()
        for _ in range(_SWEEPS):
            before = plan
            for node in self._spectra:
                plan = min(self._other_ranks(plan, node), key=total)
            for layer in reversed(self._cuttable.layers):
                plan = min(self._other_widths(plan, layer), key=total)
            if plan == before:
                break
        return plan

    def _other_ranks(self, plan: CutPlan, node: Node) -> Iterator[CutPlan]:
        others = {other: rank for other, rank in plan.ranks.items() if other is not node}
        yield replace(plan, ranks=others)
        for rank in self._spectra[node].errors:
            yield replace(plan, ranks=others | {node: rank})

    def _other_widths(self, plan: CutPlan, layer: Layer) -> Iterator[CutPlan]:
        others = {other: width for other, width in plan.widths.items() if other is not layer}
        without = plan.shortcuts - {layer}
        yield CutPlan(others, without, plan.ranks)
        for width in widths(layer):
            if width < len(self._plain[layer].missing):
                yield CutPlan(others | {layer: width}, without, plan.ranks)
            if layer in self._with_shortcut:
                yield CutPlan(others | {layer: width}, without | {layer}, plan.ranks)


def _source(node: Node) -> Node:
    value = node.inputs[0]
    assert value is not None
    source = value.producer()
    assert source is not None
    return source
