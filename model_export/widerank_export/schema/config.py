"""How to read a log: the `[data]` and `[features.NAME]` tables of a config, and their options."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from widerank.buckets import read_text
from widerank.errors import InputError, quoted
from widerank.features.spec import LOG_SIDES, Kind, Side, fold
from widerank.paths import BucketPath, location
from widerank_export.formats.listing import files_of
from widerank_export.formats.reading import Reading, split_names
from widerank_export.formats.table_file import TableInput

Count = Annotated[int, Meta(ge=1)]
Buckets = Annotated[int, Meta(ge=2, le=4096)]
Width = Annotated[int, Meta(ge=1, le=4096)]

_KINDS = Kind.CATEGORY, Kind.NUMBER, Kind.MULTI, Kind.TEXT, Kind.VECTOR, Kind.DATE, Kind.SEQUENCE
_LISTS = {"columns", "user_columns", "item_columns", "only", "ignore", "category", "amount"}


class FeatureConfig(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is not given is inferred. A column that has an entry is never left out by inference."""

    kind: Kind | None = None
    side: Side | None = None
    separator: Annotated[str, Meta(min_length=1)] | None = None
    width: Width | None = None
    min_count: Count | None = None
    buckets: Buckets | None = None
    of: str | None = None
    allow_leak: bool = False
    """Train on the column even if it gives the label away."""

    def __post_init__(self) -> None:
        if self.kind and self.kind not in _KINDS:
            raise ValueError(f"a column cannot have '{self.kind}' for kind")
        if self.side and self.side not in LOG_SIDES:
            raise ValueError(f"a column cannot have '{self.side}' for side")


class DataConfig(Reading, frozen=True, kw_only=True, omit_defaults=True):
    """For the id, time and position columns, None means "find it by name" and "" means none."""

    label: str | tuple[str, ...] = ()
    """As text, the names have commas between them, unless a column has that whole name."""
    amount: tuple[str, ...] = ()
    score: str | None = None
    """The formula that the version ranks by."""
    positive: str | None = None
    negatives: Annotated[int, Meta(ge=0, le=100)] = 0
    """How many to sample for each row of a log that has only positives, and no label."""
    users: Path | None = None
    items: Path | None = None
    user_columns: tuple[str, ...] = ()
    item_columns: tuple[str, ...] = ()
    valid: Path | None = None
    user_id: str | None = None
    item_id: str | None = None
    time: str | None = None
    time_format: str | None = None
    weight: str | None = None
    position: str | None = None
    group: str | None = None
    """The column that says which rows were shown as one list."""
    since: str | None = None
    ignore: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    """`--features`: if any are named, the other columns are left out."""
    category: tuple[str, ...] = ()
    """Patterns, such as `C*`, for the columns that are categories whatever they hold."""
    valid_share: Annotated[float, Meta(gt=0, le=0.5)] | None = None
    min_count: Count = 3
    buckets: Buckets = 128
    max_width: Width = 512
    basic_kinds: bool = False
    """Whether every feature is a category, a number or a multi."""
    signals: bool = True
    add_signals: tuple[str, ...] = ()
    forbid_signals: tuple[str, ...] = ()
    features: dict[str, FeatureConfig] = msgspec.field(default_factory=dict)

    def settings(self, name: str) -> FeatureConfig:
        """A column's entry, or the defaults if it has none."""
        return self.feature(name) or FeatureConfig()

    def feature(self, name: str) -> FeatureConfig | None:
        return next(
            (entry for key, entry in self.features.items() if fold(key) == fold(name)), None
        )

    def outcome_names(self) -> list[str]:
        """Every name that `label` and `amount` may mean."""
        label = self.label
        labels = [*split_names(label), label] if isinstance(label, str) else label
        return list(dict.fromkeys([*labels, *self.amount]))

    def table(self, side: Side) -> TableInput | None:
        path = {Side.USER: self.users, Side.ITEM: self.items}.get(side)
        columns = self.user_columns if side is Side.USER else self.item_columns
        return TableInput.beside_log(path, self, columns) if path else None

    def files(self, logs: Sequence[Path]) -> list[Path]:
        """Every file that training on `logs` reads."""
        paths = filter(None, [*logs, self.users, self.items, self.valid])
        return [file for path in paths for file in files_of(path)]


DATA_KEYS = set(DataConfig.__struct_fields__) - {"features"}
"""The keys of the `[data]` table."""


class Config(NamedTuple):
    data: DataConfig
    model: dict[str, Any]
    """The `[model]` table as it was written; training checks it."""


def load_config(path: Path | None = None, **options: Any) -> Config:
    """The config at `path`, if any, under the command line's `options` that are not None.

    Options are named as `DataConfig`'s fields. A list may also be given as `"a,b"`. `ignore` and
    `category` add to the file's lists. Paths in the file are relative to its folder.
    """
    path = location(path) if path else None
    document = _read(path) if path else {}
    where = f"{path}: " if path else ""
    _check_keys(document, ["data", "features", "model"], f"{where}the file")
    data, features, model = (document.get(name, {}) for name in ("data", "features", "model"))
    _check_keys(data, DATA_KEYS, f"{where}[data]")
    _check_keys(model, model, f"{where}[model]")
    _check_keys(features, features, f"{where}[features]")
    for name, entry in features.items():
        _check_keys(entry, FeatureConfig.__struct_fields__, f"{where}[features.{name}]")
        features[name] = _convert(entry, FeatureConfig, f"{where}[features.{name}]: ")
    for key in ("users", "items", "valid"):
        if path and isinstance(data.get(key), str):
            named = location(data[key])
            joined = named if isinstance(named, BucketPath) else path.parent / named
            data[key] = os.path.normpath(str(joined))
    given = {key: value for key, value in options.items() if value is not None}
    for key in given.keys() & _LISTS:
        if isinstance(given[key], str):
            given[key] = split_names(given[key])
    added = {key: given.pop(key) for key in ("ignore", "category") if key in given}
    data |= given
    if isinstance(data.get("amount"), str):
        data["amount"] = split_names(data["amount"])
    if "label" not in data and not (data.get("amount") or data.get("negatives")):
        raise InputError(
            "no label column was named; pass --label COL, or set label under [data]; "
            "for a log with only positives, pass --negatives 4"
        )
    config = _convert(data, DataConfig, f"{where}[data]: ")
    lists = {key: (*getattr(config, key), *names) for key, names in added.items()}
    return Config(msgspec.structs.replace(config, features=features, **lists), model)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _check_keys(table: object, known: Any, where: str) -> None:
    if not isinstance(table, Mapping):
        raise InputError(f"{where} must be a table of settings, not {quoted(table)}")
    for key in table:
        if key not in known:
            near = get_close_matches(fold(key), known, 1)
            remedy = f"did you mean {near[0]}?" if near else f"it takes {', '.join(sorted(known))}"
            raise InputError(f"{where} has an unknown key {quoted(key)}; {remedy}")


def _convert(table: Mapping[str, Any], kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(table, kind, dec_hook=lambda _, value: location(value))
    except msgspec.ValidationError as error:
        message = str(error).replace(" - at `$.", " for `").replace("`", "")
        for name, choices in (("kind", _KINDS), ("side", LOG_SIDES)):
            if message.endswith(f" for {name}"):
                message += f"; choose from {', '.join(choices)}"
        raise InputError(where + message) from None
