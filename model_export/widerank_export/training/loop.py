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
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.validation import validation_lists
from widerank_export.metrics import auc, list_auc, logloss
from widerank_export.schema.groups import Keys
from widerank_export.training.batches import Batches, spread, weights_of
from widerank_export.training.masking import Masking
from widerank_export.training.state import Checkpoint
from widerank_export.training.trainer import State, Trainer

_CHECKED_ROWS = 300_000
_PATIENCE = 3
_BEST = "best/"


class Check(msgspec.Struct, frozen=True):
    """Where training stood after a round. Validation figures are of the averaged weights."""

    epoch: float
    steps: int
    seconds: float
    train_logloss: float
    logloss: float
    auc: float | None
    list_auc: float | None = None


@dataclass(frozen=True)
class History:
    checks: list[Check]
    best: Check
    result: State
    """`Trainer.result` as it was at the best check."""


def run_loop(
    trainer: Trainer, data: Prepared, console: Console, checkpoint: Checkpoint | None = None
) -> History:
    """Train, and leave the best check's weights in `trainer.average`."""
    plan, settings, workers = trainer.plan, trainer.settings, trainer.workers
    batches = Batches(data.train, Masking(data), plan, settings)
    best = {name: tensor.clone() for name, tensor in trainer.result().items()}
    # A row for each round, with the fields of Check; NaN until the round is over.
    history = torch.full((plan.epochs * plan.rounds, 7), math.nan, dtype=torch.float64)
    lists = validation_lists(data)
    state = trainer.state() | {_BEST + name: t for name, t in best.items()} | {"history": history}
    saved = checkpoint.load() if workers.leads and checkpoint else None
    # A module of the caller's own may have changed since.
    if saved and _shapes(saved) == _shapes(state):
        _restore(state, saved)
    workers.follow(state.values())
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
            trainer.settle()
            if workers.leads:
                scores = float(np.mean(losses)), *_validate(trainer, data, lists)
                moment = (number + 1) / plan.rounds, trainer.steps, time.perf_counter() - began
                history[number] = torch.tensor([*moment, *scores], dtype=torch.float64)
            workers.follow([history])
            checks = _checks(history)
            if not math.isfinite(checks[-1].logloss):
                raise InputError("training diverged; lower learning_rate under [model]")
            if _best(checks) is checks[-1]:
                _restore(best, trainer.result())
            if workers.leads and checkpoint:
                checkpoint.offer(state)
            console.print(_describe(checks[-1]))
    _restore(trainer.result(), best)
    return History(checks, _best(checks), best)


def _validate(trainer: Trainer, data: Prepared, lists: Keys) -> list[float]:
    """Log loss, AUC and list AUC, with NaN for an AUC that is undefined."""
    index = spread(data.valid, _CHECKED_ROWS)
    logits = trainer.average.logits(data.valid, index, positioned=True)
    labels, weights, lists = data.valid.labels[index], weights_of(data.valid, index), lists[index]
    listed = (column[lists != 0] for column in (labels, logits, lists, weights))
    areas = auc(labels, logits, weights), list_auc(*listed)
    loss = logloss(labels, logits, weights) or 0.0
    return [loss, *(math.nan if area is None else area for area in areas)]


@torch.no_grad()
def _restore(state: State, saved: State) -> None:
    for name, tensor in state.items():
        tensor.copy_(saved[name])


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def _checks(history: torch.Tensor) -> list[Check]:
    return [
        Check(epoch, int(steps), seconds, train, loss, *map(_defined, areas))
        for epoch, steps, seconds, train, loss, *areas in history.tolist()
        if not math.isnan(epoch)
    ]


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def _best(checks: list[Check]) -> Check:
    """By log loss, which is steadier than AUC on few rows, and also sees overconfidence."""
    return min(reversed(checks), key=lambda check: check.logloss)


def _stalled(checks: list[Check], rounds: int) -> bool:
    return bool(checks) and len(checks) - 1 - checks.index(_best(checks)) >= max(_PATIENCE, rounds)


def _describe(check: Check) -> str:
    area = "-" if check.auc is None else f"{check.auc:.4f}"
    if check.list_auc is not None:
        area += f", per list {check.list_auc:.4f}"
    return (
        f"  epoch {check.epoch:<5.3g} log loss {check.train_logloss:.4f}, "
        f"on validation {check.logloss:.4f}, AUC {area}  {check.seconds:.0f} s"
    )
