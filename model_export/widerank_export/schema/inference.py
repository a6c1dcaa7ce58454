"""Which columns become features, of what kind and on which side."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import SIGNAL_PREFIX, Feature, Kind, Side, Spec, fold
from widerank.features.values import token
from widerank_export.formats.cells import Cells
from widerank_export.formats.lists import TokenLists, split_cells
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.added_columns import PREFIX
from widerank_export.schema.codes import are_codes
from widerank_export.schema.config import DataConfig, FeatureConfig
from widerank_export.schema.content.column import InspectedColumn
from widerank_export.schema.content.recognise import BASIC_KINDS, content_feature
from widerank_export.schema.feature_checks import check_names, check_unchanged
from widerank_export.schema.groups import id_keys
from widerank_export.schema.kinds import KindGuess, guess_kind
from widerank_export.schema.log import Log
from widerank_export.schema.names import names_occasion
from widerank_export.schema.sample import Sample
from widerank_export.schema.selection import asked_for, is_allowed, matches
from widerank_export.schema.sides import infer_side

_MANY_VALUES = 100
_USELESS = _OCCASION, _EMPTY, _CONSTANT = (
    "names one occasion, which never comes again",
    "empty",
    "a constant",
)
_RECORD = "the ranker's own record of the request, unknown before it ranks"
_ANSWERS = ("score", "version")


@dataclass(frozen=True)
class FeatureChoice:
    """The features, as yet without widths and edges, and the reason for each other column."""

    features: list[Feature]
    left_out: dict[str, str]


def choose_features(
    log: Log, files: Mapping[Side, TableFile], config: DataConfig, previous: Spec | None
) -> FeatureChoice:
    """After `previous`, the features are that spec's, so that its weights still fit.

    From here on, `log` and `files` read the few bad cells of a number feature as missing.
    """
    choice = _choose(log, files, config, previous)
    for feature in choice.features:
        if feature.kind is Kind.NUMBER:
            _blank_bad_numbers(feature.name, log, files.values())
    log.bad_cells.check()
    return choice


def _blank_bad_numbers(name: str, log: Log, files: Iterable[TableFile]) -> None:
    blank = log.bad_cells.blank_numbers
    log.parts[:] = [replace(part, batch=blank(part.batch, name)) for part in log.parts]
    for file in files:
        if cells := file.columns.get(fold(name)):
            file.columns[fold(name)] = cells.replaced(log.bad_cells.bad_numbers(cells), "")


def _choose(
    log: Log, files: Mapping[Side, TableFile], config: DataConfig, previous: Spec | None
) -> FeatureChoice:
    columns = log.columns()
    for file in files.values():
        columns |= {key: cells.origin.column for key, cells in file.columns.items()} | columns
    check_names(columns, log, config, previous)
    roles = set(map(fold, log.roles.names()))
    others = {key: name for key, name in columns.items() if key not in roles}
    ignored = {key: "not among --features" for key in others if not is_allowed(others[key], config)}
    ignored |= dict.fromkeys(map(fold, config.ignore), "ignored")
    left_out = log.roles.left_out()
    if previous:
        check_unchanged(previous, columns, log, config)
        known = {fold(feature.name) for feature in previous.features}
        reasons = {fold(name): reason for name, reason in previous.left_out.items()} | ignored
        for key in [key for key in others if key not in known]:
            new = _RECORD if _is_record(key, log) else "new since the version started from"
            left_out[others[key]] = reasons.get(key, new)
        return FeatureChoice(list(previous.features), previous.left_out | left_out)

    features = [Feature(name, Kind.CATEGORY, side) for side, name in log.roles.ids.items()]
    sample = Sample(log)
    for key, name in others.items():
        outcome = ignored.get(key) or _infer(name, sample, files, config)
        if isinstance(outcome, str):
            left_out[name] = outcome
        else:
            features.append(outcome)
    if any(feature.name == "id" for feature in features) and log.roles.ids.get(Side.ITEM) != "id":
        raise InputError(
            f"{log.sources[0].path}: a feature cannot be named 'id', which is a candidate's own id "
            "in a request; pass --item-id id or --ignore id, or rename the column"
        )
    if not features:
        reasons_given = "; ".join(f"{quoted(name)}: {why}" for name, why in left_out.items())
        raise InputError(
            f"{log.sources[0].path} has no column to learn from ({reasons_given or 'only a label'})"
            "; add ids or features to it"
        )
    return FeatureChoice(features, left_out)


def _is_record(key: str, log: Log) -> bool:
    """Whether `widerank dataset` added the column. It prefixes one whose name a feature has."""
    logged = log.columns()
    is_answer = key in _ANSWERS and "request_id" in logged and PREFIX + key not in logged
    return key in logged and (is_answer or key.startswith((PREFIX, SIGNAL_PREFIX)))


def _infer(
    name: str, sample: Sample, files: Mapping[Side, TableFile], config: DataConfig
) -> Feature | str:
    """The feature, or why the column is none."""
    key, settings = fold(name), asked_for(name, config)
    if settings is None and _is_record(key, sample.log):
        return _RECORD
    holders = [side for side, file in files.items() if key in file.columns]
    if len(holders) > 1:
        raise InputError(
            f"{files[Side.USER].path} and {files[Side.ITEM].path} both have a column "
            f"{quoted(name)}; rename one, or leave both out with --ignore"
        )
    given = settings or FeatureConfig()
    if holders and given.side not in (None, holders[0]):
        raise InputError(
            f"{quoted(name)} is a column of {files[holders[0]].path}, so its side is "
            f"{holders[0]}; remove its side from the config"
        )
    if matches(name, config.category):
        given = msgspec.structs.replace(given, kind=Kind.CATEGORY)
    elif given.kind is None and given.of:
        given = msgspec.structs.replace(given, kind=Kind.SEQUENCE)
    elif given.kind is None and (given.separator or given.width):
        given = msgspec.structs.replace(given, kind=Kind.MULTI)
    if holders:
        side, file = holders[0], files[holders[0]]
        guess = _guess_in_table(file.columns[key], file.ids, side, sample, given)
    else:
        side, guess = _guess_in_log(name, sample, given)
    if config.basic_kinds and given.kind not in (None, *BASIC_KINDS):
        raise InputError(
            f"{quoted(name)} cannot be a {given.kind} with basic_kinds, or with a network of your "
            f"own; choose from {', '.join(BASIC_KINDS)}"
        )
    if not config.basic_kinds and (given.kind or guess.objection not in _USELESS):
        table = files[side] if holders else None
        column = InspectedColumn(name, side, guess, settings and given, sample, table)
        if found := content_feature(column, files.get(Side.ITEM)):
            return found
    if settings is None and guess.objection:
        return guess.objection
    separator = given.separator or guess.separator
    return Feature(name, given.kind or guess.kind, side, separator=separator)


def _guess_in_table(
    cells: Cells, ids: Cells, side: Side, sample: Sample, given: FeatureConfig
) -> KindGuess:
    owners = int(cells.filled().sum())
    guess = guess_kind(cells, given.kind, owners=owners, per=side.value, total=len(cells.index))
    if guess.may_be_codes:
        numbers = cells.try_numbers()[0][cells.index]
        if are_codes(numbers, sample.positive_shares(side, id_keys(ids))):
            guess = KindGuess()
    return replace(guess, objection=_useless(cells, [cells]) or guess.objection, owners=owners)


def _guess_in_log(name: str, sample: Sample, given: FeatureConfig) -> tuple[Side, KindGuess]:
    cells, values = sample.column(name)
    present = values >= 0
    side = given.side or infer_side(values, sample.repeats)
    ids = sample.ids.get(side, np.arange(len(values)))[present]
    owners = pl.Series(ids[cells.filled()]).n_unique()
    per = side.value if side in sample.ids else "row"
    guess = guess_kind(cells, given.kind, owners=owners, per=per, total=sample.log.rows)
    if guess.may_be_codes:
        numbers = cells.try_numbers()[0][cells.index]
        if are_codes(*sample.outcomes(side, numbers, present)):
            guess = KindGuess()
    elif (given.kind or guess.kind) is Kind.MULTI and not (given.side or guess.objection):
        # A list is a set, so an item whose tags come in another order has not changed.
        lists = TokenLists.of_parts(split_cells(cells, given.separator or guess.separator))
        values[present] = lists.set_numbers()[cells.index]
        side = infer_side(values, sample.repeats)
    objection = _useless(cells, sample.whole(name)) or guess.objection
    return side, replace(guess, objection=objection, owners=owners)


def _useless(sample: Cells, everything: Iterable[Cells]) -> str | None:
    if names_occasion(sample.origin.column, many_values=len(sample.texts) > _MANY_VALUES):
        return _OCCASION
    seen: set[str | None] = set()
    for part in everything:
        seen.update(map(token, part.texts.head(20)))
        if len(seen) > 1:
            return None
    return _EMPTY if None in seen else _CONSTANT
