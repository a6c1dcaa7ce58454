"""From encoded rows to a trained network and its crosses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch
from rich.console import Console
from rich.text import Text
from torch import nn

from widerank.features.encoder import Encoder
from widerank.ranking.model import probabilities
from widerank_export.data.examples import Examples
from widerank_export.data.prepare import Prepared
from widerank_export.data.summary import printable
from widerank_export.models.embeddings import Embeddings
from widerank_export.models.family import Fm, build_network
from widerank_export.training.batches import positive_rate, spread
from widerank_export.training.company import start_from_company
from widerank_export.training.cross_search import resolve, search_crosses
from widerank_export.training.learner import Learner
from widerank_export.training.loop import Course, run_loop
from widerank_export.training.pairs import PairWeights, repeated_pairs
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Pair, Settings
from widerank_export.training.state import Checkpoint
from widerank_export.training.tables import Ftrl
from widerank_export.training.trainer import Trainer
from widerank_export.training.warm_start import Inheritance
from widerank_export.training.workers import Workers

Builder = Callable[[Encoder], nn.Module]

_FM_EPOCHS = 2
_INHERITED_SHARE = 0.9
"""Below 1, so that what no later log confirms fades over the generations."""
_CALIBRATED_ROWS = 50_000


@dataclass(frozen=True)
class Job:
    """All that decides what is learnt."""

    data: Prepared
    settings: Settings
    workers: Workers
    builder: Builder | None = None
    inheritance: Inheritance | None = None


@dataclass(frozen=True)
class Fitted:
    learner: Learner
    """In eval mode, on the CPU."""
    plan: Plan
    course: Course
    wide_weights: int
    wide_non_zero: int


def fit(job: Job, console: Console, checkpoint: Checkpoint | None = None) -> Fitted:
    data, settings = job.data, job.settings
    torch.manual_seed(settings.seed)
    network = job.builder(data.encoder) if job.builder else build_network(data.encoder, settings)
    pairs = _pair_weights(job, console)
    trainer = _trainer(network, pairs, job)
    if settings.pretrain_fm and not job.inheritance:
        _start_from_fm(trainer, job, console)
    plan = trainer.plan
    console.print(
        f"Training on {len(data.train):,} rows, for up to {plan.epochs} "
        f"epoch{'s' * (plan.epochs > 1)} in batches of {plan.batch_size}."
    )
    course = run_loop(trainer, data, console, checkpoint)
    learner = trainer.average.cpu()
    _calibrate(learner, data.train)
    wide = [course.result[n] for n, t in trainer.tables.items() if isinstance(t, Ftrl)]
    total, non_zero = sum(map(len, wide)), sum(int(weight.count_nonzero()) for weight in wide)
    console.print(f"Keeping epoch {course.best.epoch:.3g}.")
    if total:
        console.print(f"L1 left {1 - non_zero / total:.1%} of {total:,} wide weights at zero.")
    return Fitted(learner, plan, course, total, non_zero)


def _trainer(network: nn.Module, pairs: PairWeights, job: Job) -> Trainer:
    if not job.inheritance:
        start_from_company(network, job.data)
    plan = Plan.of(job.data.train, job.settings)
    trainer = Trainer(Learner(network, pairs, job.data), plan, job.settings, job.workers)
    if job.inheritance:
        job.inheritance.give(trainer)
    job.workers.follow(trainer.state().values())
    for table in trainer.tables.values():
        table.anchor(_INHERITED_SHARE if job.inheritance else 1.0)
    return trainer


def _pair_weights(job: Job, console: Console) -> PairWeights:
    encoder, inherited = job.data.encoder, job.inheritance.crosses if job.inheritance else {}
    forbidden = resolve(job.settings.forbid_crosses, encoder)
    pairs = resolve([*inherited, *job.settings.crosses], encoder)
    pairs = [pair for pair in pairs if pair not in forbidden]
    for pair in pairs:
        _announce(console, pair, "inherited" if pair in inherited else "from the config")
    # A warm start keeps to its crosses, or each generation would add more.
    if job.settings.searches() and not job.inheritance and job.workers.leads:
        with console.status("Searching for crosses"):
            for found in search_crosses(job.data.train, encoder, tuple(pairs), forbidden):
                cost = f"{found.lookups:.2g} lookups a candidate"
                _announce(console, found.pair, f"held-out log loss −{found.gain:.2%}, {cost}")
                pairs.append(found.pair)
        if not pairs:
            console.print("No cross gains enough on held-out rows to be worth serving.")
    # The leader's choice stands, as places among the features; -1 is padding.
    names = list(encoder.fields)
    places = torch.full((len(names) ** 2, 2), -1)
    places[: len(pairs)] = torch.tensor([[*map(names.index, p)] for p in pairs]).view(-1, 2)
    job.workers.follow([places])
    crosses = []
    for pair in ((names[a], names[b]) for a, b in places[places[:, 0] >= 0].tolist()):
        left, right = (encoder.fields[name] for name in pair)
        kept = inherited.get(pair, np.empty(0, np.int64))
        crosses.append((left, right, repeated_pairs(left, right, job.data.train, kept)))
    return PairWeights(crosses)


def _announce(console: Console, pair: Pair, reason: str) -> None:
    console.print(Text(printable(f"Cross {pair[0]} × {pair[1]}: {reason}")), soft_wrap=True)


def _start_from_fm(trainer: Trainer, job: Job, console: Console) -> None:
    """As in FNN (Zhang et al. 2016)."""
    console.print("Pre-training a factorisation machine.")
    settings = msgspec.structs.replace(job.settings, epochs=_FM_EPOCHS)
    fm = Fm(job.data.encoder, settings)
    first = _trainer(fm, PairWeights([]), replace(job, settings=settings))
    run_loop(first, job.data, console)
    first.learner.load_state_dict(first.average.state_dict())
    for part in (*trainer.learner.modules(), *trainer.average.modules()):
        if isinstance(part, Embeddings) and part.dim == settings.embedding_dim:
            part.load_state_dict(fm.embeddings.state_dict())
    for table in trainer.tables.values():
        table.anchor(1.0)


@torch.no_grad()
def _calibrate(learner: Learner, examples: Examples) -> None:
    """Move the intercept until the served probabilities add up to the training rows' positives.

    Dropout, averaging and leaving the position out each shift them a little.
    """
    index = spread(examples, _CALIBRATED_ROWS)
    logits = learner.logits(examples, index, positioned=False).astype(np.float64)
    weights = np.ones(len(index)) if examples.weights is None else examples.weights[index]
    rate = positive_rate(examples)
    low, high = -10.0, 10.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        too_low = weights @ probabilities(logits + middle) < rate * weights.sum()
        low, high = (middle, high) if too_low else (low, middle)
    learner.served.intercept.add_(low)
