"""Finds the fastest compressed graphs that rank as the exact ones do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial

import numpy as np
from onnx_ir import Graph

from widerank.features.contract import Rows
from widerank.repository.manifest import Trial
from widerank.runtime.graphs import Graphs
from widerank_export.graph.compress.cost import BLOCK, CutPlan
from widerank_export.graph.compress.cuts import Cuttable, Cutter
from widerank_export.graph.compress.gate import AccuracyGate, Damage
from widerank_export.graph.compress.layers import per_candidate
from widerank_export.graph.compress.quantise import quantisable, quantise
from widerank_export.graph.compress.ranges import Ranges, raw_ranges
from widerank_export.graph.compress.vectors import round_vectors
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import is_dense, operands, weights
from widerank_export.graph.samples import Sampler
from widerank_export.graph.split import write_split
from widerank_export.graph.tuning.blocks import BlockBatch, Blocks
from widerank_export.graph.tuning.tune import tune

FRESH_LISTS = ", on fresh lists"
"""How the name of a confirming trial ends."""

_CALIBRATION_ROWS = 6_000, 24_000
_CALIBRATION_VALUES = 40_000_000  # Every dense layer's inputs are in memory at once.
_LEAST_SAVED = 80  # Microseconds a request. For less, nothing is cut or fine-tuned.
# Errors to allow before fine-tuning, as a share of the logits' spread within a list. The search
# starts with the smallest one that saves enough time.
_FIRST_ERRORS = 0.015, 0.03, 0.06
_AIM = 0.92  # The share of the gate's nearest limit that the next trial aims to use.
_SMALL_ERROR = 0.007  # After fine-tuning, an error up to this passes the gate by itself.
_MOST_CUTS = 5
_BLOCKS = 64, 640
_BLOCK = 16, 32  # Requests and candidates.
_ROWS_FOR_A_BLOCK = 24
_BLOCKS_FOR_A_STEP = 3
_LEAST_GAIN = 0.12  # Of the time. A cut that is closer to one already tried is not worth trying.
_UNJUDGED = Damage(1, 1, 0)


class _Rounding(Enum):
    EVERYWHERE = "int8"
    WIDE = "int8 in the wide layers for each candidate"
    NONE = "floats"


@dataclass(frozen=True)
class _Student:
    graph: Graph
    name: str
    units: tuple[int, ...]
    work: float = 1
    error: float = 0
    """What `Cutter.plan` was allowed, before fine-tuning."""
    tuned_error: float = 0
    damage: Damage = _UNJUDGED

    @property
    def trial(self) -> Trial:
        damage = self.damage
        figures = damage.auc_loss, damage.rate_shift, damage.top_10_kept
        return Trial(self.name, self.units, *figures, damage.passes, self.work)


@dataclass(frozen=True)
class Compression:
    trials: Sequence[Trial] = ()
    ranges: Ranges = field(default_factory=dict)
    """Of the raw numbers that the trials were calibrated for."""
    untried: str | None = None
    """Why there are no trials."""


def compress(
    folder: GraphFolder, graph: Graph, sampler: Sampler, new_gate: Callable[[], AccuracyGate]
) -> Compression:
    """The last trial is left in the folder as "int8", even if it failed."""
    dense = list(filter(is_dense, graph))
    repeated = [node for node in dense if per_candidate(node.outputs[0], sampler.varying)]
    if not any(min(weights(node)[0].shape) >= BLOCK for node in repeated):
        return Compression(untried="no layer that runs for each candidate is large enough")
    inputs = sum(len(weights(node)[0]) for node in dense)
    count = min(len(sampler.data.train), _CALIBRATION_VALUES // inputs)
    rows = sampler.calibration(int(np.clip(count, *_CALIBRATION_ROWS)))
    (seen,) = folder.run(graph, [operands(node)[0] for node in dense], rows)
    if not all(np.isfinite(values).all() for values in seen.values()):
        return Compression(untried="int8 cannot hold the NaN or infinity that some rows give")
    del seen
    folder.measure(graph, rows)
    search = _Search(folder, graph, sampler, rows, new_gate())
    search.run()
    return Compression(search.trials, raw_ranges(sampler.data.encoder, rows))


class _Search:
    def __init__(
        self, folder: GraphFolder, graph: Graph, sampler: Sampler, rows: Rows, gate: AccuracyGate
    ) -> None:
        self._folder, self._sampler, self._rows, self._gate = folder, sampler, rows, gate
        self._whole = Cuttable(graph, sampler.varying)
        self._written: Graph | None = None
        self.trials: list[Trial] = []

    def run(self) -> None:
        cuts = self._whole.most_saved() >= _LEAST_SAVED
        if cuts and self._cut(rounded=True):
            return
        for rounding in (_Rounding.EVERYWHERE, _Rounding.WIDE):
            if self._confirmed(uncut := self._tried(self._uncut(), rounding)):
                return
        if cuts and not self._cut(rounded=False) and self._written is not uncut.graph:
            self._write(uncut.graph)
            self.trials.append(uncut.trial)

    @cached_property
    def _batch_and_cutter(self) -> tuple[BlockBatch, Cutter]:
        whole, folder = self._whole, self._folder
        count = min(whole.most_saved(), len(self._sampler.data.train) // _ROWS_FOR_A_BLOCK)
        shape = int(np.clip(count, *_BLOCKS)), *_BLOCK
        blocks = Blocks(self._sampler, Graphs(folder.path, "fp32"), shape)
        batch = blocks.batch(folder, whole.graph, whole.network.inputs)
        batch = batch.finite()
        return batch, Cutter(whole, batch)

    def _cut(self, rounded: bool) -> bool:
        """Whether a cut network was confirmed. Each trial's damage sets the next one's error."""
        _, cutter = self._batch_and_cutter
        if not rounded:
            cutter.keep_floats()
        uncut, passed = cutter.work(CutPlan()), list[_Student]()

        def gains(error: float) -> bool:
            best = passed[-1].work if passed else uncut
            return cutter.work(cutter.plan(error**2)) < (1 - _LEAST_GAIN) * best

        error, failing = next(filter(gains, _FIRST_ERRORS), 0.0), math.inf
        for turn in range(1, _MOST_CUTS + 1):
            if not gains(error):
                break
            cut = self._tuned(error)
            student = self._rounded(cut) if rounded else self._tried(cut, _Rounding.NONE)
            if student.damage.passes:
                passed.append(student)
            else:
                failing = error
            error = _next_error(student, passed[-1].error if passed else 0, failing)
            # Keep two trials in reserve, in case the only one that passed fails on fresh lists.
            if passed and (turn >= _MOST_CUTS - 2 or not gains(error)):
                if self._confirmed(best := passed.pop()):
                    return True
                if passed:
                    break
                error, failing = 0.75 * best.error, best.error
        return any(map(self._confirmed, reversed(passed)))

    def _tuned(self, error: float) -> _Student:
        (batch, cutter), whole = self._batch_and_cutter, self._whole
        plan = cutter.plan(error**2)
        graph = cutter.cut(plan, self._folder, self._rows)
        left = tune(partial(whole.network_of, graph), batch, len(batch) // _BLOCKS_FOR_A_STEP)
        ranks = ", ".join(map(str, plan.ranks.values()))
        name = "cut and fine-tuned" + (f" with ranks {ranks}" if ranks else "")
        units = tuple(plan.widths.get(layer, layer.units) for layer in whole.layers)
        return _Student(graph, name, units, cutter.work(plan), error, left**0.5)

    def _rounded(self, cut: _Student) -> _Student:
        """If the damage is more than the cut explains, round less."""
        student = self._tried(cut, _Rounding.EVERYWHERE)
        # In floats, a network takes up to three times as long.
        for rounding in (_Rounding.WIDE, *[_Rounding.NONE] * (cut.work < 0.25)):
            damage = student.damage
            if not damage.passes and damage.share_of_limit > cut.tuned_error / _SMALL_ERROR:
                student = min(
                    student, self._tried(cut, rounding), key=lambda x: x.damage.share_of_limit
                )
        return student

    def _uncut(self) -> _Student:
        return _Student(self._whole.graph, "uncut", tuple(x.units for x in self._whole.layers))

    def _tried(self, student: _Student, rounding: _Rounding) -> _Student:
        graph, everywhere = student.graph.clone(), rounding is _Rounding.EVERYWHERE
        if everywhere:
            round_vectors(graph, self._folder, self._rows)
        if rounding is not _Rounding.NONE:
            chosen = quantisable(graph, self._sampler.varying, everywhere)
            quantise(graph, chosen, self._folder, self._rows)
        name, damage = f"{student.name}, {rounding.value}", self._gate.judge(self._write(graph))
        student = replace(student, graph=graph, name=name, damage=damage)
        self.trials.append(student.trial)
        return student

    def _confirmed(self, student: _Student) -> bool:
        if not student.damage.passes:
            return False
        damage = self._gate.confirm(self._write(student.graph), student.damage)
        self.trials.append(replace(student, name=student.name + FRESH_LISTS, damage=damage).trial)
        return damage.passes

    def _write(self, graph: Graph) -> Graphs:
        if graph is not self._written:
            write_split(self._folder, "int8", graph, self._rows)
            self._written = graph
        return Graphs(self._folder.path, "int8")


def _next_error(last: _Student, passing: float, failing: float) -> float:
    """Between the errors that are known to pass and to fail."""
    # Damage grows more slowly than the error, since part of it is from rounding.
    room = (_AIM / max(last.damage.share_of_limit, 1e-3)) ** 2
    error = max(last.error * float(np.clip(room, 0.35, 4)), passing)
    return error if error < failing else math.sqrt(passing * failing)
