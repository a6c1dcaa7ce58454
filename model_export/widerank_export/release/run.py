"""A log in, a version out: what `widerank train` does, for Python callers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from rich.console import Console
from torch import nn

from widerank.errors import InputError, RepositoryError
from widerank.features.forgotten import NOBODY, Forgotten
from widerank.repository.repository import Repository
from widerank.repository.version import Version
from widerank.runtime.cores import usable_cores
from widerank.scratch import scratch_folder
from widerank_export.dataset.prepare import Prepared, prepare
from widerank_export.dataset.summary import print_summary
from widerank_export.models.settings import Architecture
from widerank_export.release.destination import (
    checkpoint_folder,
    create_private,
    no_empty_folders,
    writable_repository,
)
from widerank_export.release.formula import check_names, check_syntax
from widerank_export.release.outcome import Outcome
from widerank_export.release.publish import NewVersion, release
from widerank_export.release.record import TrainingRecord
from widerank_export.schema.config import DATA_KEYS, Config, DataConfig, load_config
from widerank_export.training.devices import choose_device
from widerank_export.training.fit import Builder, Fitted, TrainingJob, fit
from widerank_export.training.settings import parse_settings, sized_settings
from widerank_export.training.state import Checkpoint, fingerprint
from widerank_export.training.warm_start import WarmStart
from widerank_export.training.workers import join_workers

PathLike = str | os.PathLike[str]


# Your own module is called as `forward(user, impression, item)`, which has room for codes alone.
_CODES_ONLY = {"signals": False, "basic_kinds": True}


def train(
    logs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    config: PathLike | None = None,
    network: Builder | None = None,
    hold: bool = False,
    device: str = "auto",
    console: Console | None = None,
    **options: Any,
) -> Outcome:
    """Train on `logs`, add a version to the repository `out`, and make it live if it passes.

    `options` are the keys of a config's `[data]` and `[model]` tables, such as `label="click"` or
    `hidden=(256, 128)`; those that are not None override the file `config`. `network` makes your
    own module from the encoder, in place of a built-in model. With `hold` the version is added
    and compared, but not made live. `device` is auto, cpu, cuda or cuda:N. Progress goes to
    `console`.

    Bad input raises `InputError` before anything is written. Under `torchrun`, the processes other
    than the first exit when training ends.
    """
    repository = writable_repository(out)
    data_config, table = _load(config, options | (_CODES_ONLY if network else {}))
    chosen = choose_device(device)
    warm_start = _warm_start(repository) if parse_settings(table).warm_start else None
    previous = warm_start.version if warm_start else None
    table = _architecture(previous) | table
    live = previous or _live(repository)
    with (
        no_empty_folders(repository.root),
        join_workers(chosen.torch) as workers,
        _prepared(logs, data_config, previous, live, repository.forgotten()) as data,
    ):
        console = (
            (console or Console(highlight=False)) if workers.is_leader else Console(quiet=True)
        )
        print_summary(data, console)
        create_private(repository, data.files, console)
        settings = sized_settings(table, len(data.encoder.fields), signals=bool(data.signals))
        console.print(chosen.description, markup=False, soft_wrap=True)
        job = TrainingJob(data, settings, workers, network, warm_start)
        origin = previous.manifest.checksums if previous else None
        run = fingerprint(data, settings, origin, getattr(network, "__qualname__", None))
        checkpoint = Checkpoint(checkpoint_folder(repository), run)
        with _numerics():
            fitted = fit(job, console, checkpoint)
        if not workers.is_leader:
            raise SystemExit(0)
        learner = fitted.learner
        name = type(learner.served.network).__name__ if network else settings.model.value
        record = _record(job, fitted)
        new = NewVersion(name, learner.served, learner.pairs.served(), record, fitted)
        outcome = release(new, data, repository, console, hold=hold)
        checkpoint.discard()
        return outcome


@contextmanager
def encoded(
    logs: PathLike | Sequence[PathLike], *, config: PathLike | None = None, **options: Any
) -> Iterator[Prepared]:
    """The encoder and the encoded rows that `train` would use, for a training loop of your own."""
    data_config, table = _load(config, options | _CODES_ONLY)
    parse_settings(table)  # So that a misspelt keyword is refused.
    with _prepared(logs, data_config) as data:
        yield data


def publish(
    network: nn.Module,
    data: Prepared,
    out: PathLike,
    *,
    precision: Literal["auto", "fp32", "int8"] = "auto",
    hold: bool = False,
    console: Console | None = None,
) -> Outcome:
    """Make a version, through the same gate as `train`, of a module that you trained on `data`."""
    record = TrainingRecord(settings=parse_settings({"precision": precision}), rows=len(data.train))
    new = NewVersion(type(network).__name__, network, (), record)
    console = console or Console(highlight=False)
    repository = writable_repository(out)
    create_private(repository, data.files, console)
    return release(new, data, repository, console, hold=hold)


def as_paths(logs: PathLike | Sequence[PathLike]) -> list[Path]:
    if isinstance(logs, str | os.PathLike):
        return [Path(logs)]
    if not hasattr(logs, "columns"):  # Iterating over a data frame gives its columns.
        return list(map(Path, logs))
    raise InputError(
        f"expected the path of a log, or a list of paths, but got a {type(logs).__name__}; "
        "write the rows to a Parquet or CSV file first"
    )


def _load(config: PathLike | None, options: dict[str, Any]) -> Config:
    given = {key: value for key, value in options.items() if value is not None}
    about_data = {key: given.pop(key) for key in DATA_KEYS & given.keys()}
    data, model = load_config(Path(config) if config else None, **about_data)
    return Config(data, model | given)


def _live(repository: Repository) -> Version | None:
    """None if no version is live, or if it is damaged, which the gate reports."""
    try:
        return repository.open()
    except RepositoryError:
        return None


def _warm_start(repository: Repository) -> WarmStart:
    if repository.routing().live is None:
        raise InputError(
            f"{repository.root} has no live version to start from; check --out, or train "
            "without --warm-start"
        )
    return WarmStart(repository.open())


def _architecture(previous: Version | None) -> dict[str, Any]:
    """A warm start keeps the shape of the network, without being told it again."""
    settings = previous.manifest.training.get("settings", {}) if previous else {}
    return {key: settings[key] for key in Architecture.__struct_fields__ if key in settings}


@contextmanager
def _prepared(
    logs: PathLike | Sequence[PathLike],
    config: DataConfig,
    previous: Version | None = None,
    live: Version | None = None,
    forgotten: Forgotten = NOBODY,
) -> Iterator[Prepared]:
    score = previous.manifest.score if previous and config.score is None else config.score or None
    if score:
        check_syntax(score)
    with scratch_folder() as scratch:
        data = prepare(as_paths(logs), config, scratch, previous, live, forgotten)
        data = replace(data, score=score)
        if score:
            check_names(score, data)
        yield data


@contextmanager
def _numerics() -> Iterator[None]:
    """Weights that decay towards zero become denormal, on which a CPU is many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, usable_cores()))
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def _record(job: TrainingJob, fitted: Fitted) -> TrainingRecord:
    bias = fitted.learner.positions.weight.detach()
    return TrainingRecord(
        settings=job.settings,
        rows=len(job.data.train),
        started_from=job.warm_start.version.number if job.warm_start else None,
        workers=job.workers.count,
        batch_size=fitted.plan.batch_size,
        checks=tuple(fitted.history.checks),
        best=fitted.history.best,
        wide_weights=fitted.wide_weights,
        wide_non_zero=fitted.wide_non_zero,
        position_bias=tuple((bias - bias[:1]).tolist()),
    )
