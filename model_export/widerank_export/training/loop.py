"""Rounds of training and checking, until the plan ends or the model stops improving."""

import math
import time
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from widerank.errors import InputError
from widerank.features.spec import Spec
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.statistics import sample_rows, weights_of
from widerank_export.evaluation.validation import validation_lists
from widerank_export.metrics import auc, list_auc, logloss
from widerank_export.schema.groups import Keys
from widerank_export.training.batches import Batches
from widerank_export.training.masking import Masking
from widerank_export.training.state import Checkpoint
from widerank_export.training.trainer import State, Trainer

_CHECKED_ROWS = 300_000
_PATIENCE = 3
_BEST = "best/"


class Check(msgspec.Struct, frozen=True):
    """Where training stood after a round. Validation figures are of the averaged weights.

    With several heads, a loss is the balanced sum of theirs, and `auc` is the first one's.
    """

    epoch: float
    steps: int
    seconds: float
    train_logloss: float
    logloss: float
    auc: float | None
    list_auc: float | None = None
    other_aucs: tuple[float | None, ...] = ()
    """Of the heads after the first."""


@dataclass(frozen=True)
class TrainingHistory:
    checks: list[Check]
    best: Check
    result: State
    """`Trainer.result` as it was at the best check."""


def run_loop(
    trainer: Trainer, data: Prepared, console: Console, checkpoint: Checkpoint | None = None
) -> TrainingHistory:
    """Train, and leave the best check's weights in `trainer.average`."""
    plan, settings, workers = trainer.plan, trainer.settings, trainer.workers
    batches = Batches(data.train, Masking(data), plan, settings)
    best = {name: tensor.clone() for name, tensor in trainer.result().items()}
    # A row for each round, with the fields of Check; NaN until the round is over.
    width = 6 + len(data.train.heads)
    history = torch.full((plan.epochs * plan.rounds, width), math.nan, dtype=torch.float64)
    lists = validation_lists(data)
    state = trainer.state() | {_BEST + name: t for name, t in best.items()} | {"history": history}
    saved = checkpoint.load() if workers.is_leader and checkpoint else None
    # A module of the caller's own may have changed since.
    if saved and _shapes(saved) == _shapes(state):
        _restore(state, saved)
    workers.broadcast(state.values())
    if checks := _checks(history):
        console.print(f"Resuming an interrupted run after epoch {checks[-1].epoch:.3g}.")
    began = time.perf_counter() - (checks[-1].seconds if checks else 0)
    columns = "Training", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task("", total=plan.epochs * plan.steps, completed=int(trainer.steps))
        while (number := len(checks)) < len(history) and not _stalled(checks, plan.rounds):
            seeds = np.random.SeedSequence([settings.seed, number, workers.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            losses = []
            for batch in batches.round(number):
                losses.append(trainer.step(batch))
                progress.advance(bar)
            trainer.sparsify_average()
            if workers.is_leader:
                scores = float(np.mean(losses)), *_validate(trainer, data, lists)
                moment = (number + 1) / plan.rounds, trainer.steps, time.perf_counter() - began
                history[number] = torch.tensor([*moment, *scores], dtype=torch.float64)
            workers.broadcast([history])
            checks = _checks(history)
            if not math.isfinite(checks[-1].logloss):
                raise InputError("training diverged; lower learning_rate under [model]")
            if _best(checks) is checks[-1]:
                _restore(best, trainer.result())
            if workers.is_leader and checkpoint:
                checkpoint.save_if_due(state)
            console.print(_describe(checks[-1], data.encoder.spec), soft_wrap=True)
    _restore(trainer.result(), best)
    return TrainingHistory(checks, _best(checks), best)


def _validate(trainer: Trainer, data: Prepared, lists: Keys) -> list[float]:
    """The last fields of `Check`, with NaN for an AUC that is undefined."""
    index = sample_rows(data.valid, _CHECKED_ROWS)
    logits = trainer.average.logits(data.valid, index, positioned=True)
    labels, weights, lists = data.valid.labels[index], weights_of(data.valid, index), lists[index]
    if labels.ndim == 1:
        loss = logloss(labels, logits, weights) or 0.0
    else:
        total = trainer.losses.total(*map(torch.from_numpy, (logits, labels, weights)))
        loss = total.item() / (float(weights.sum()) or 1)
    areas = []
    columns = zip(data.valid.classes(index).T, logits.reshape(len(index), -1).T, strict=True)
    for classes, scores in columns:
        known = ~np.isnan(classes)
        areas.append(auc(classes[known], scores[known], weights[known]))
        if len(areas) == 1:
            listed = known & (lists != 0)
            areas.append(list_auc(*(x[listed] for x in (classes, scores, lists, weights))))
    return [loss, *(math.nan if area is None else area for area in areas)]


@torch.no_grad()
def _restore(state: State, saved: State) -> None:
    for name, tensor in state.items():
        tensor.copy_(saved[name])


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _checks(history: torch.Tensor) -> list[Check]:
    checks = []
    for epoch, steps, seconds, train, loss, *areas in history.tolist():
        if not math.isnan(epoch):
            first, listed, *others = map(_defined, areas)
            checks.append(Check(epoch, int(steps), seconds, train, loss, first, listed, (*others,)))
    return checks


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def _best(checks: list[Check]) -> Check:
    """By log loss, which is steadier than AUC on few rows, and also sees overconfidence."""
    return min(reversed(checks), key=lambda check: check.logloss)


def _stalled(checks: list[Check], rounds: int) -> bool:
    return bool(checks) and len(checks) - 1 - checks.index(_best(checks)) >= max(_PATIENCE, rounds)


def _describe(check: Check, spec: Spec) -> str:
    areas = ["-" if area is None else f"{area:.4f}" for area in (check.auc, *check.other_aucs)]
    listed = "" if check.list_auc is None else f", per list {check.list_auc:.4f}"
    return (
        f"  epoch {check.epoch:<5.3g} {'loss' if spec.outcomes else 'log loss'} "
        f"{check.train_logloss:.4f}, on validation {check.logloss:.4f}, "
        f"AUC {' '.join(areas)}{listed}  {check.seconds:.0f} s"
    )
