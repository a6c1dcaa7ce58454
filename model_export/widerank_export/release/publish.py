"""From a trained network to a numbered version: export, dry run, report, gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from rich.console import Console
from torch import nn

from widerank.errors import RepositoryError
from widerank.features.crosses import Cross
from widerank.ranking.engine import EngineOptions
from widerank.ranking.scope import Scope
from widerank.repository.manifest import Manifest, seal
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.verdict import Comparison, Verdict
from widerank.repository.version import Version
from widerank.scheduling.warmup import WarmEngine
from widerank_export.dataset.prepare import Prepared
from widerank_export.erasure.repository import erase_from_draft
from widerank_export.evaluation.predictions import PER_USER
from widerank_export.evaluation.scoring import ScoredRows
from widerank_export.evaluation.trained_rows import save_trained_rows
from widerank_export.evaluation.validation import score_validation
from widerank_export.graph.export import Imported, export_version
from widerank_export.release.evidence import compare, measured
from widerank_export.release.gate import judge, judge_first, judge_unlabelled
from widerank_export.release.outcome import Outcome, announce
from widerank_export.release.record import TrainingRecord
from widerank_export.release.report import FILE_NAME as REPORT
from widerank_export.release.report import Report
from widerank_export.release.same_heads import other_label
from widerank_export.training.fit import Fitted
from widerank_export.training.warm_start import save_for_warm_start


@dataclass(frozen=True)
class NewVersion:
    """What a version is made of."""

    name: str
    network: nn.Module | Imported
    crosses: Sequence[Cross]
    record: TrainingRecord
    fitted: Fitted | None = None


def release(
    new: NewVersion,
    data: Prepared,
    repository: Repository,
    console: Console,
    *,
    hold: bool,
    labelled: bool = True,
) -> Outcome:
    """Add a version, and make it live unless told to `hold` it or the gate holds it back.

    If the rows are not `labelled`, the version has no metrics or report, and replaces no live one.
    """
    with repository.draft() as draft:
        with console.status("Exporting"):
            version = _export(draft, new, data, labelled)
        with console.status("Checking the exported model"):
            WarmEngine(Version.open(draft), EngineOptions())  # A dry run, as a server loads it.
            if labelled:
                scored = score_validation(version, data)
                version = replace(version, manifest=measured(version.manifest, data, scored))
                if data.signals:
                    version = _with_metrics_without_feedback(version, data)
                report = Report(version, new.record, data, scored.heads)
                gate = partial(_judge, version.manifest, scored, data, repository)
                outcome = _add(version, repository, gate, report, hold)
            else:
                outcome = _add(version, repository, judge_unlabelled, None, hold)
    announce(outcome, repository, console)
    return outcome


def _add(
    version: Version,
    repository: Repository,
    gate: Callable[[int | None], Verdict],
    report: Report | None,
    hold: bool,
) -> Outcome:
    """`version` is a draft. `gate` judges it against the live version, whose number it is given."""
    draft, number = version.folder, None
    while True:
        live = repository.routing().live
        verdict = _checked_against_policies(gate(live), version, repository)
        promote = not (hold or verdict.failed)
        number = number or repository.reserve_number()
        if report:
            (draft / REPORT).write_text(report.page(number, verdict, promote), "utf-8")
        seal(draft, msgspec.structs.replace(version.manifest, verdict=verdict))
        repository.stage(draft, number)  # A rollback must not wait for an upload.
        with repository.lock():
            # If another command has changed what is live, the verdict is void.
            if repository.routing().live == live:
                erase_from_draft(repository, draft)
                added = repository.open(repository.add(draft, number))
                if promote:
                    repository.reroute(partial(Routing.promoted, version=added.number))
                return Outcome(added, verdict, promote)


def _with_metrics_without_feedback(version: Version, data: Prepared) -> Version:
    manifest, heads = version.manifest, {}
    for head, rows in score_validation(version, data, feedback=False).heads.items():
        frozen = rows.known().metrics()
        per_user = {name: frozen.pop(name) for name in PER_USER}
        named = {f"no_feedback_{name}": value for name, value in frozen.items() if name != "rows"}
        heads[head] = manifest.head_metrics.get(head, manifest.metrics) | per_user | named
    manifest = msgspec.structs.replace(
        manifest, metrics=heads[manifest.spec.label], head_metrics=manifest.head_metrics and heads
    )
    return replace(version, manifest=manifest)


def _judge(
    new: Manifest, rows: ScoredRows, data: Prepared, repository: Repository, live: int | None
) -> Verdict:
    if live is None:
        return judge_first(new)
    try:
        manifest = repository.manifest(live)
    except RepositoryError as error:
        return judge(new, None, Comparison(live=live, error=str(error)))
    if other_label(new.spec, manifest.spec):  # The live version's figures would mean nothing.
        return judge(new, manifest, Comparison(live=live))
    return judge(new, manifest, compare(repository, live, data, rows))


def _checked_against_policies(
    verdict: Verdict, version: Version, repository: Repository
) -> Verdict:
    """Servers would refuse a version that cannot rank by the policies in force."""
    try:
        Scope(version).require(repository.policies_in(repository.routing()))
    except RepositoryError as error:
        return msgspec.structs.replace(verdict, failed="policy", reason=str(error))
    return verdict


def _export(draft: Path, new: NewVersion, data: Prepared, labelled: bool) -> Version:
    settings = new.record.settings
    version = export_version(
        draft,
        new.network,
        new.crosses,
        data,
        model=new.name,
        precision=settings.precision,
        seed=settings.seed,
        contract=data.contract,
        labelled=labelled and not np.isnan(data.valid.labels).any(),
    )
    if isinstance(new.network, nn.Module):  # An imported model did not train on its sample.
        save_trained_rows(draft, data.train, data.valid)
    if fitted := new.fitted:
        save_for_warm_start(draft, fitted.history.result, fitted.learner.pairs, data.encoder)
    training = msgspec.to_builtins(new.record)
    manifest = msgspec.structs.replace(version.manifest, training=training, score=data.score)
    return replace(version, manifest=manifest)
