"""From encoded rows to a trained network and its crosses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import torch
from rich.console import Console
from torch import nn

from widerank.features.encoder import Encoder
from widerank.features.spec import Side
from widerank_export.dataset.prepare import Prepared
from widerank_export.messages import counted
from widerank_export.models.embeddings import embeddings_in
from widerank_export.models.family import DeepOnly, Fm, build_network
from widerank_export.training.co_occurrence import start_from_co_occurrence
from widerank_export.training.crosses.choice import announce_dropped, choose_crosses
from widerank_export.training.crosses.pairs import PairWeights
from widerank_export.training.intercept import calibrate
from widerank_export.training.learner import Learner
from widerank_export.training.loop import TrainingHistory, run_loop
from widerank_export.training.losses import Losses
from widerank_export.training.optimisers import Ftrl
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.state import Checkpoint
from widerank_export.training.trainer import Trainer
from widerank_export.training.warm_start import WarmStart
from widerank_export.training.workers import Workers

Builder = Callable[[Encoder], nn.Module]

_POSITION_NOTE = (
    "The epochs' figures use each row's position, which a server cannot know. "
    "The final figures leave it out, so their AUC is usually lower."
)
_FM_EPOCHS = 2
_INHERITED_SHARE = 0.9
"""Below 1, so that what no later log confirms fades over the generations."""


@dataclass(frozen=True)
class TrainingJob:
    """All that decides what is learnt."""

    data: Prepared
    settings: Settings
    workers: Workers
    builder: Builder | None = None
    warm_start: WarmStart | None = None


@dataclass(frozen=True)
class Fitted:
    learner: Learner
    """In eval mode, on the CPU."""
    plan: Plan
    history: TrainingHistory
    wide_weights: int
    wide_non_zero: int


def fit(job: TrainingJob, console: Console, checkpoint: Checkpoint | None = None) -> Fitted:
    data, settings = job.data, job.settings
    torch.manual_seed(settings.seed)
    items = data.tables.get(Side.ITEM)
    built_in = partial(build_network, shape=settings, items=items)
    network = (job.builder or built_in)(data.encoder)
    inherited = job.warm_start.crosses(data.encoder) if job.warm_start else None
    pairs = choose_crosses(data, settings, inherited, job.workers, console)
    trainer = _trainer(network, pairs, job)
    if settings.pretrain_fm and not job.warm_start:
        _start_from_fm(trainer, job, console)
    plan = trainer.plan
    console.print(
        f"Training on {len(data.train):,} rows, for up to {counted(plan.epochs, 'epoch')} "
        f"in batches of {plan.batch_size}.",
        soft_wrap=True,
    )
    history = run_loop(trainer, data, console, checkpoint)
    learner = trainer.average.cpu()
    for part in embeddings_in(learner):
        part.merge_curves()
    if isinstance(trained := learner.served.network, DeepOnly):
        trained.dense.freeze(trained.embeddings)
    calibrate(learner, data.train)
    wide = [history.result[n] for n, t in trainer.tables.items() if isinstance(t, Ftrl)]
    total, non_zero = (
        sum(map(torch.numel, wide)),
        sum(int(weight.count_nonzero()) for weight in wide),
    )
    console.print(f"Keeping epoch {history.best.epoch:.3g}.")
    if data.valid.positions is not None:
        console.print(_POSITION_NOTE, soft_wrap=True)
    if total:
        console.print(f"L1 left {total - non_zero:,} of {total:,} wide weights at zero.")
    announce_dropped(learner.pairs, console)
    return Fitted(learner, plan, history, total, non_zero)


def _trainer(network: nn.Module, pairs: PairWeights, job: TrainingJob) -> Trainer:
    if not job.warm_start:
        start_from_co_occurrence(network, job.data)
    plan = Plan.of(job.data.train, job.settings)
    trainer = Trainer(
        Learner(network, pairs, job.data),
        Losses.of(job.data.train),
        plan,
        job.settings,
        job.workers,
    )
    if job.warm_start:
        job.warm_start.load_into(trainer, job.data.encoder)
    job.workers.broadcast(trainer.state().values())
    for table in trainer.tables.values():
        table.anchor(_INHERITED_SHARE if job.warm_start else 1.0)
    return trainer


def _start_from_fm(trainer: Trainer, job: TrainingJob, console: Console) -> None:
    """As in FNN (Zhang et al. 2016)."""
    console.print("Pre-training a factorisation machine.")
    settings = msgspec.structs.replace(job.settings, epochs=_FM_EPOCHS)
    fm = Fm(job.data.encoder, settings)
    first = _trainer(
        fm, PairWeights([], len(job.data.train.heads)), replace(job, settings=settings)
    )
    run_loop(first, job.data, console)
    first.learner.load_state_dict(first.average.state_dict())
    for part in (*embeddings_in(trainer.learner), *embeddings_in(trainer.average)):
        if part.dim == settings.embedding_dim:
            part.load_state_dict(fm.embeddings.state_dict())
    for table in trainer.tables.values():
        table.anchor(1.0)
