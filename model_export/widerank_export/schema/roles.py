"""Which columns are the heads, the ids, the time, the weight and the position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from widerank.errors import InputError, quoted
from widerank.features.spec import Head, Side, Spec, fold
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.formats.files import Source
from widerank_export.formats.times import (
    Clock,
    are_dates,
    are_instants,
    are_times_of_day,
    look_like_times,
)
from widerank_export.schema.bad_cells import BAD_SHARE, BadCells
from widerank_export.schema.config import DataConfig
from widerank_export.schema.groups import LIST_NUMBER, holds_groups
from widerank_export.schema.heads import named_heads
from widerank_export.schema.joined_time import joined_name, time_columns, with_joined_time
from widerank_export.schema.list_rows import ListRows
from widerank_export.schema.names import TIME_UNITS
from widerank_export.schema.outcomes import parse_positions
from widerank_export.schema.positives import positive_head
from widerank_export.schema.selection import asked_for
from widerank_export.schema.shown_lists import LIST_NAMES, POSITION_NAMES, ShownRows

_TIME_PREFIXES = ("widerank", "", "event", "impression", "request", "log", "unix", "server")
_TIME_STEMS = [
    *(start + word for word in ("timestamp", "datetime", "time", "ts") for start in _TIME_PREFIXES),
    *("createdat", "loggedat", "shownat", "servedat", "occurredat", "epoch", "unixepoch", "hour"),
    *(start + "date" for start in _TIME_PREFIXES),
    *("dt", "ds", "day"),
]
_TIME_NAMES = [stem + unit for stem in _TIME_STEMS for unit in ("", *TIME_UNITS) if unit != "s"]
"""Without underscores, and the more precise first."""
_GROUP_NAMES = ["widerankrequestid", "requestid", "impressionid"]
_TAKEN_AS_GROUP = (
    "Took {} as the group, since each value names one shown list. "
    "If it is a feature, pass --group ''."
)
_TAKEN_AS_POSITION = (
    "Took {} as the shown position, since it numbers each list's rows. "
    "If requests will send it, as with a recall stage's rank, pass --position ''."
)


@dataclass(frozen=True)
class Roles:
    heads: tuple[Head, ...]
    ids: dict[Side, str]
    time: str | None
    weight: str | None
    position: str | None
    group: str | None = None
    """The column that says which rows were shown as one list."""
    date: str | None = None
    """If `time` is two columns joined, the first."""
    month_first: bool | None = None
    """As `Spec.month_first`. It is known once the whole log has been read."""
    notes: tuple[str, ...] = ()
    """A line for each role that was given to a column whose name alone does not show it."""

    @property
    def label(self) -> str:
        """The first head's column, which every file has."""
        return self.heads[0].name

    def left_out(self) -> dict[str, str]:
        reasons = [
            (self.time, "the time, which orders the rows"),
            (self.date, "the date, which is part of the time"),
            (self.weight, "the weight of each row"),
            (self.position, "the position: a bias in training, and unknown when ranking"),
            (self.group, "the group: which rows were shown as one list"),
        ]
        return {name: reason for name, reason in reasons if name}

    def names(self) -> list[str]:
        return [*(head.name for head in self.heads), *self.ids.values(), *self.left_out()]


def find_roles(
    logs: Sequence[Source],
    valid: Sequence[Source],
    first: RawBatch,
    config: DataConfig,
    previous: Spec | None,
) -> Roles:
    """Columns that the config does not name are found by name, if `first`'s values bear it out."""
    everywhere = [*logs, *valid]

    def named(name: str | None, option: str, sources: Sequence[Source]) -> str | None:
        remedy = f"add it, or name the right column with {option}"
        spellings = [source.require(name, remedy) for source in sources if name]
        return spellings[0] if spellings else None

    def found(names: Sequence[str], fits: Callable[[Cells], bool]) -> str | None:
        spoken_for = [*config.ignore, *outcomes, config.weight, config.position, config.time]
        spoken_for += [config.group, config.user_id, config.item_id]
        taken = {fold(name) for name in spoken_for if name}
        columns = {key.replace("_", ""): key for key in logs[0].columns if key not in taken}
        keys = (columns[name] for name in names if name in columns)
        return next((logs[0].columns[key] for key in keys if fits(first[key])), None)

    def unclaimed(cells: Cells) -> bool:
        name = cells.origin.column
        is_feature = previous and any(fold(known.name) == fold(name) for known in previous.features)
        return not is_feature and asked_for(name, config) is None

    heads = (
        (positive_head(everywhere, config, previous),)
        if config.negatives
        else named_heads(logs, valid, config, previous)
    )
    outcomes = [head.name for head in heads]
    ids = {}
    for side, given in ((Side.USER, config.user_id), (Side.ITEM, config.item_id)):
        if previous:
            _check_same_id(side, given, previous)
            given = previous.id_column(side) or ""
        elif given is None:
            given = found([f"{side}id"], lambda _: True)
        if (config.table(side) or (config.negatives and side is Side.ITEM)) and not given:
            if previous:
                _check_same_id(side, f"{side}_id", previous)
            given = f"{side}_id"
        if name := named(given, f"--{side}-id", everywhere):
            ids[side] = given if previous and given else name

    item_rows = ListRows(ids.get(Side.ITEM), heads, None, BadCells()).expand(first)
    first, owners = next(item_rows, (first, None))

    def inherited(given: str | None, earlier: str | None) -> str | None:
        """A warm start keeps a role, unless the log has lost its column or it is now ignored."""
        is_logged = earlier in with_joined_time(first, earlier)
        kept = is_logged and fold(earlier or "") not in map(fold, config.ignore)
        return earlier if given is None and kept else given

    weight = inherited(config.weight, previous.weight if previous else None)
    time = inherited(config.time, previous.time if previous else None)
    position = inherited(config.position, previous.position if previous else None)
    group = inherited(config.group, previous.group if previous else None)
    if time is None:
        time = found(_TIME_NAMES, lambda cells: unclaimed(cells) and _holds_times(cells, config))
        time = time and joined_name(time, first, config.time_format)
    time_parts = [
        str(named(name, "--time ('' for none)", logs))
        for name in time_columns(time or "", first.__contains__)
        if name
    ]
    if position is None:
        names = ["widerankposition", "position"]
        position = found(names, lambda cells: unclaimed(cells) and _holds_places(cells))
    if group is None:
        group = found(_GROUP_NAMES, lambda cells: unclaimed(cells) and holds_groups(cells))
    shown, notes = ShownRows(with_joined_time(first, time), ids, time), []
    if group is None and (
        group := found(LIST_NAMES, lambda cells: unclaimed(cells) and shown.are_list_ids(cells))
    ):
        notes.append(_TAKEN_AS_GROUP.format(quoted(group)))
    if position is None and (
        position := found(
            POSITION_NAMES, lambda cells: unclaimed(cells) and shown.are_positions(cells, group)
        )
    ):
        notes.append(_TAKEN_AS_POSITION.format(quoted(position)))
    if owners is not None and group in (None, LIST_NUMBER):
        group = LIST_NUMBER
    else:
        group = named(group, "--group ('' for none)", logs[:1])
    roles = Roles(
        heads,
        ids,
        "+".join(time_parts) or None,
        named(weight, "--weight", logs),
        named(position, "--position", logs[:1]),
        group,
        time_parts[0] if len(time_parts) > 1 else None,
        notes=tuple(notes),
    )
    names = [*outcomes, *ids.values(), *time_parts]
    keys = [fold(name or "") for name in (*names, weight, position, group)]
    for name in roles.names():
        if keys.count(fold(name)) > 1:
            raise InputError(f"column {quoted(name)} is given two roles; give each its own column")
        if fold(name) in map(fold, config.ignore):
            raise InputError(f"column {quoted(name)} is needed, so it cannot be ignored; keep it")
    return roles


def _check_same_id(side: Side, given: str | None, previous: Spec) -> None:
    if given is not None and fold(given) != fold(previous.id_column(side) or ""):
        raise InputError(
            f"the version to start from has {quoted(previous.id_column(side))} as its {side} id, "
            f"not {quoted(given)}; train without --warm-start to change it"
        )


def _holds_times(cells: Cells, config: DataConfig) -> bool:
    # Times in an unknown spelling then stop the run, which asks for --time-format.
    if are_dates(cells.texts) or look_like_times(cells.texts):
        return True
    if config.time_format:
        # `hour` and `day` may be features beside the column that the format is for.
        is_part = fold(cells.origin.column) in ("hour", "day") or are_times_of_day(cells.texts)
        return not is_part or not np.isnan(Clock((), config.time_format).try_seconds(cells)).all()
    numbers, problems = cells.try_numbers()
    if len(problems) > len(numbers) / 2 or np.isnan(numbers).all():
        return False
    # Small numbers in a column called `time` may be durations or hours. In one called `timestamp`
    # or `date`, they are times.
    name = cells.origin.column.casefold()
    return "timestamp" in name or "date" in name or are_instants(numbers[cells.index])


def _holds_places(cells: Cells) -> bool:
    places, bad = parse_positions(cells)
    return bool(bad[cells.index].mean() <= BAD_SHARE and not np.isnan(places).all())
