"""From log files to everything that training needs."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from widerank.errors import InputError, quoted
from widerank.features.contract import Contract
from widerank.features.encoder import Encoder
from widerank.features.forgotten import NOBODY, Forgotten
from widerank.features.spec import Feature, Side, Spec, fold
from widerank.features.table import Table
from widerank.repository.version import Version
from widerank.signals.replay import LIVE_DELAY
from widerank.signals.state import State
from widerank_export.dataset.coverage import Coverage, check_files, check_ids_over_time, check_table
from widerank_export.dataset.example_files import write_examples
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.fitting import fit_feature
from widerank_export.dataset.forgotten import file_without, log_without
from widerank_export.dataset.last_seen import KEPT_DAYS, Calendar
from widerank_export.dataset.negatives import RELATIVE, WEIGHT, with_negatives
from widerank_export.dataset.signals.derive import derive
from widerank_export.dataset.splitting import split_log
from widerank_export.dataset.tables import TableDraft, TableIds, gather_ids
from widerank_export.formats.cells import RawBatch
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.added_columns import dataset_time
from widerank_export.schema.config import DataConfig
from widerank_export.schema.inference import FeatureChoice, choose_features
from widerank_export.schema.leaks import find_leaks
from widerank_export.schema.log import Log
from widerank_export.schema.misdated import without_misdated_rows
from widerank_export.schema.positive_leaks import outcome_columns
from widerank_export.schema.read_log import read_log, read_tables
from widerank_export.schema.sample import Sample


@dataclass(frozen=True)
class Prepared:
    encoder: Encoder
    tables: dict[Side, Table]
    train: Examples
    valid: Examples
    log: Log
    """The raw rows, less the `leaks`, which another version can encode in its own way."""
    distinct: dict[str, int]
    """By feature, the values in the training rows, rare ones included."""
    leaks: dict[str, str]
    """The evidence against each column that was left out for giving the label away."""
    notes: list[str]
    """Lines for the user: where coverage is low, and what was kept of the live version."""
    files: Sequence[Path] = ()
    """Every file that was read: the logs, the validation rows and the tables."""
    signals: State | None = None
    """As of the end of the log."""
    without_feedback: Examples | None = None
    """If there are signals, `valid` with none of its own outcomes fed back."""
    feedback_delay: float = LIVE_DELAY
    """Seconds by which the outcomes in `valid`'s signals are late."""
    score: str | None = None
    """The formula that the version will rank by."""

    @property
    def contract(self) -> Contract:
        heads = self.encoder.spec.heads
        amounts = tuple(head.name for head in heads if head.is_amount)
        return Contract(self.encoder.inputs, tuple(head.name for head in heads), amounts=amounts)


def prepare(
    logs: Sequence[Path],
    config: DataConfig,
    scratch: Path,
    previous: Version | None = None,
    live: Version | None = None,
    forgotten: Forgotten = NOBODY,
) -> Prepared:
    """Read, infer, split, fit and encode. The result reads from `scratch`, so keep that.

    `previous` is the version that a warm start continues. The features and their order are then
    its own, edges stay, and its tokens keep their order, less those that have expired.
    The users and items of `previous`, or else of `live`, carry over.
    Nothing of the `forgotten` users is taken, from the files or from those versions.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="data-", dir=scratch))
    previous_spec = previous.encoder.spec if previous else None
    log = read_log(logs, config, folder / "log", previous_spec)
    rows, log = log.rows, log_without(log, forgotten)
    left_out = [f"Left out {rows - log.rows:,} rows of forgotten users."] * (log.rows < rows)
    log = split_log(without_misdated_rows(log), config)
    files = read_tables(log, config)
    if Side.USER in files:
        files[Side.USER] = file_without(files[Side.USER], forgotten)
    if previous and previous.signals and forgotten:
        previous = replace(previous, signals=previous.signals.without(forgotten))
    choice = choose_features(log, files, config, previous_spec)
    leaks = (
        outcome_columns(Sample(log), choice.features, config)
        if config.negatives
        else find_leaks(log, choice.features, files, config)
    )
    choice = _without_leaks(choice, leaks, log, previous)
    # The live version may read these columns. It is judged without them, as it is in serving.
    log = _without_columns(log, leaks)

    notes = left_out + _check_inputs(log, choice.features, files, previous)
    earlier = previous or live
    calendar = Calendar(log, earlier, forgotten)
    drafts = {}
    for side in log.roles.ids:
        file = files.get(side)
        ids = gather_ids(side, log, file, calendar.of_table(side), previous)
        drafts[side] = TableDraft(side, log, choice.features, ids.vocabulary)
        drafts[side].fill(earlier, file)
        if earlier and (ids.carried or ids.expired):
            notes.append(_carry_note(side, ids, earlier))
    fitted = {
        feature.name: fit_feature(feature, log, drafts, config, calendar, previous)
        for feature in choice.features
    }
    spec = _spec(log, [result.feature for result in fitted.values()], choice.left_out, config)
    if (
        previous_spec
        and previous_spec.time
        and spec.time
        and spec.time == dataset_time(log.sources[0].__contains__)
    ):
        # Requests and other files go on giving the time under the first log's name.
        spec = msgspec.structs.replace(
            spec,
            time=previous_spec.time,
            time_format=previous_spec.time_format,
            month_first=previous_spec.month_first,
        )
    if Side.ITEM in drafts:
        spec = msgspec.structs.replace(spec, extras=drafts[Side.ITEM].extras.names)
    vocabularies = {name: result.vocabulary for name, result in fitted.items() if result.vocabulary}
    for vocabulary in vocabularies.values():
        vocabulary.hold()
    encoder = Encoder(spec, vocabularies)
    if config.valid:
        coverage = Coverage(encoder, {}, "the training log")
        for batch in log.validation():
            coverage.add(batch)
        notes += coverage.check()
    tables = {side: draft.finish(encoder) for side, draft in drafts.items()}
    if config.negatives:
        known = previous.encoder.vocabularies.get(str(spec.item_id)) if previous else None
        log = with_negatives(log, spec, known, folder)
        notes.append(RELATIVE.format(config.negatives))
    train, valid = write_examples(log, encoder, tables, folder)
    distinct = {name: result.distinct for name, result in fitted.items()}
    data = Prepared(encoder, tables, train, valid, log, distinct, leaks, notes, config.files(logs))
    derived = _has_signals(data, config, previous) and derive(
        train, valid, config, folder, previous, live
    )
    return replace(data, **vars(derived)) if derived else data


def _has_signals(data: Prepared, config: DataConfig, previous: Version | None) -> bool:
    possible = Side.ITEM in data.tables and not (
        data.train.times is None or data.valid.times is None
    )
    if previous and previous.signals and not (possible and config.signals):
        raise InputError(
            "the version to start from has signals, which need a time for every row; "
            "train without --warm-start to do without them"
        )
    if config.add_signals and not possible:
        raise InputError("add_signals needs a log with an item id and a time for every row")
    return possible and config.signals


def _without_leaks(
    choice: FeatureChoice, leaks: dict[str, str], log: Log, previous: Version | None
) -> FeatureChoice:
    features = [feature for feature in choice.features if feature.name not in leaks]
    listed = "; ".join(f"{quoted(name)}: {evidence}" for name, evidence in leaks.items())
    keep = "if it is truly known before ranking, set allow_leak = true for it under [features]"
    if leaks and previous:
        raise InputError(
            f"the version to start from has a feature that gives the label away ({listed}); "
            f"train once without --warm-start, which leaves it out, or {keep}"
        )
    if not features:
        raise InputError(
            f"{log.sources[0].path} has no column to learn from but what gives the label away "
            f"({listed}); add ids or features to it, or {keep}"
        )
    reasons = {name: f"gives the label away: {evidence}" for name, evidence in leaks.items()}
    return FeatureChoice(features, reasons | choice.left_out)


def _without_columns(log: Log, names: Collection[str]) -> Log:
    dropped = set(map(fold, names))
    parts = []
    for part in log.parts:
        columns = {key: load for key, load in part.batch.columns.items() if key not in dropped}
        parts.append(replace(part, batch=RawBatch(part.batch.length, columns)))
    return replace(log, parts=parts)


def _check_inputs(
    log: Log, features: list[Feature], files: dict[Side, TableFile], previous: Version | None
) -> list[str]:
    """Compares the files with each other, and with the version that a warm start continues."""
    check_files(log, features)
    check_ids_over_time(log)
    notes = [note for side, file in files.items() for note in check_table(log, side, file)]
    if previous:
        coverage = Coverage.of(previous)
        for part in log.parts:
            coverage.add(part.batch)
        for side, file in files.items():
            coverage.add_table(file, side)
        notes += coverage.check()
    return notes


def _carry_note(side: Side, ids: TableIds, earlier: Version) -> str:
    note = f"Kept {ids.carried:,} {side}s of version {earlier.number} that this log lacks"
    dropped = f", and dropped {ids.expired:,} unseen for over {KEPT_DAYS} days"
    return note + dropped * bool(ids.expired) + "."


def _spec(log: Log, features: list[Feature], left_out: dict[str, str], config: DataConfig) -> Spec:
    first, *others = log.roles.heads
    return Spec(
        features=tuple(features),
        label=first.name,
        user_id=log.roles.ids.get(Side.USER),
        item_id=log.roles.ids.get(Side.ITEM),
        left_out=left_out,
        positive=first.positive,
        outcomes=log.roles.heads if others or first.is_amount else (),
        weight=log.roles.weight or (WEIGHT if config.negatives else None),
        time=log.roles.time,
        position=log.roles.position,
        group=log.roles.group,
        time_format=config.time_format,
        month_first=log.roles.month_first,
        negatives=config.negatives,
    )
