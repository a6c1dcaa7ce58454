"""From log files to everything that training needs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from widerank.errors import InputError, quoted
from widerank.features.encoder import Encoder
from widerank.features.spec import Side, Spec
from widerank.features.table import Table
from widerank.repository.version import Version
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.fitting import fit
from widerank_export.dataset.leaks import find_leaks
from widerank_export.dataset.shards import write_examples
from widerank_export.dataset.splitting import split_log
from widerank_export.dataset.tables import TableDraft
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.config import DataConfig, FeatureConfig
from widerank_export.schema.inference import choose_features
from widerank_export.schema.log import Log, read_log


@dataclass(frozen=True)
class Prepared:
    encoder: Encoder
    tables: dict[Side, Table]
    train: Examples
    valid: Examples
    log: Log
    """The raw rows, which another version can encode in its own way."""
    distinct: dict[str, int]
    """By feature, the values in the training rows, rare ones included."""
    leaks: dict[str, str]
    """The evidence against each feature that gives the label away, unless the config allows it."""


def prepare(
    logs: Sequence[Path], config: DataConfig, scratch: Path, previous: Version | None = None
) -> Prepared:
    """Read, infer, split, fit and encode. The result reads from `scratch`, so keep that.

    After `previous`, the features and their order are that version's, known tokens keep their
    codes, new ones are appended, edges stay, and its tables carry over. Lists may grow wider.
    """
    data = survey(logs, config, scratch, previous)
    if data.leaks:
        (name, evidence), *others = data.leaks.items()
        also = "".join(f", as does {quoted(other)}" for other, _ in others)
        raise InputError(
            f"{logs[0]}: column {quoted(name)} gives the label {quoted(config.label)} away "
            f"({evidence}){also}; leave it out with --ignore, or if it is truly known before "
            "ranking, set allow_leak = true for it under [features] in a config"
        )
    return data


def survey(
    logs: Sequence[Path], config: DataConfig, scratch: Path, previous: Version | None = None
) -> Prepared:
    """`prepare`, but a column that gives the label away is only reported."""
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="data-", dir=scratch))
    was = previous.encoder.spec if previous else None
    log = split_log(read_log(logs, config, folder / "log", was), config)
    files = {
        side: TableFile.read(path, side, name)
        for side, name in log.roles.ids.items()
        if (path := config.table(side))
    }
    choice = choose_features(log, files, config, was)
    drafts = {
        side: TableDraft(
            side, choice.features, log, files.get(side), previous.tables[side] if previous else None
        )
        for side in log.roles.ids
    }
    fitted = [
        fit(feature, log, drafts, config, previous.encoder if previous else None)
        for feature in choice.features
    ]
    spec = Spec(
        features=tuple(own.feature for own in fitted),
        label=log.roles.label,
        user_id=log.roles.ids.get(Side.USER),
        item_id=log.roles.ids.get(Side.ITEM),
        left_out=choice.left_out,
        positive=log.positive,
        weight=log.roles.weight,
        time=log.roles.time,
        position=log.roles.position,
    )
    vocabularies = {own.feature.name: own.vocabulary for own in fitted if own.vocabulary}
    for vocabulary in vocabularies.values():
        vocabulary.hold()
    encoder = Encoder(spec, vocabularies)
    tables = {side: draft.finish(encoder) for side, draft in drafts.items()}
    train, valid = write_examples(log, encoder, tables, folder)
    leaks = {
        name: evidence
        for name, evidence in find_leaks(encoder, train).items()
        if not (config.feature(name) or FeatureConfig()).allow_leak
    }
    distinct = {own.feature.name: own.distinct for own in fitted}
    return Prepared(encoder, tables, train, valid, log, distinct, leaks)
