"""What was inferred from a log, written as a config to edit."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from widerank.features.encoder import Field
from widerank.features.spec import Side
from widerank.paths import BucketPath
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.splitting import VALID_ROWS, VALID_SHARE
from widerank_export.dataset.summary import describe
from widerank_export.messages import printable
from widerank_export.schema.config import Config, DataConfig

_OPENING = """\
# How widerank reads a log. Use it with: widerank train LOG... --config FILE --out MODELS
# Options on the command line override it. Paths are relative to this file.
"""
_FEATURES = """\
# kind: "category", "number", "multi" for a list such as a|b, "text", "vector", "date",
# or "sequence" for a list of item ids in order.
# side: what the value changes with: "user", "item", or each "impression".
# A feature may also set min_count, buckets, width, separator and allow_leak for itself.
# To leave a column out, add it to ignore. A column named nowhere is inferred afresh.
"""
_LIMITS = {
    "min_count": "rarer categories share the unknown row",
    "buckets": "the most quantile buckets of a number",
    "max_width": "the most values kept of a list",
}
_WRITTEN_IF_GIVEN = (
    *("score", "group", "since", "only", "category", "basic_kinds"),
    *("add_signals", "forbid_signals"),
    *("columns", "user_columns", "item_columns", "format", "separator", "encoding"),
)
_MODEL_EXAMPLES = """\
# Settings of `widerank train`, such as:
# model = "wide-deep"
# hidden = [1024, 512, 256]
"""


def render(data: Prepared, config: Config, folder: Path) -> str:
    """TOML that gives the same features again."""
    features = [_feature(data, field, config.data) for field in data.encoder.fields.values()]
    model = tomli_w.dumps({"model": config.model}) + _MODEL_EXAMPLES * (not config.model)
    settings = "".join(_settings(data, config.data, folder))
    return "\n".join([_OPENING, settings, _FEATURES, *features, model])


def _settings(data: Prepared, config: DataConfig, folder: Path) -> Iterator[str]:
    roles = data.log.file_roles or data.log.roles
    yield "[data]\n"
    if config.negatives:
        yield _line("negatives", config.negatives, "sampled for each row, since all are positives")
    elif labels := [head.name for head in roles.heads if not head.is_amount]:
        yield _line("label", labels if len(labels) > 1 else labels[0])
    if amounts := [head.name for head in roles.heads if head.is_amount]:
        yield _line("amount", amounts)
    yield _optional("positive", config.positive, ">=4", "which labels count as positive")
    for key, path, note in (
        ("users", config.users, "a table with a row per user"),
        ("items", config.items, "a table with a row per item"),
        ("valid", config.valid, "validate on this file"),
    ):
        yield _optional(key, _as_seen_from(folder, path) if path else None, f"{key}.csv", note)
    # An explicit "" must stay, or the column would be found by its name again.
    yield _optional("user_id", roles.ids.get(Side.USER, config.user_id), "user", "who saw the row")
    yield _optional("item_id", roles.ids.get(Side.ITEM, config.item_id), "item", "what was shown")
    yield _optional("time", roles.time or config.time, "timestamp", "the latest rows validate")
    yield _optional("time_format", config.time_format, "%d/%m/%Y", "if dates are ambiguous")
    yield _optional("weight", roles.weight, "weight", "how much each row counts")
    position = roles.position or config.position
    yield _optional("position", position, "slot", "a bias in training, left out in serving")
    for key in _WRITTEN_IF_GIVEN:
        if value := getattr(config, key):
            yield _line(key, value)
    if config.group == "":
        yield _line("group", "")
    if not config.signals:
        yield _line("signals", False, "no counters or histories")
    note = f"by default {VALID_SHARE} of the log, up to {VALID_ROWS:,} rows"
    yield _optional("valid_share", config.valid_share, VALID_SHARE, note)
    for key, note in _LIMITS.items():
        yield _line(key, getattr(config, key), note)

    ignored = {
        name: reason
        for name, reason in data.encoder.spec.left_out.items()
        if name not in roles.left_out()
    }
    if ignored:
        yield "\n# To train on one of these, remove it here and give it a [features.NAME] table.\n"
        if data.leaks:
            yield "# One that gives the label away also needs allow_leak = true in that table.\n"
        yield "ignore = [\n"
        for name, reason in ignored.items():
            yield _comment(f"    {_value(name)},", reason)
        yield "]\n"
    else:
        yield _line("ignore", [], "columns to leave out")


def _feature(data: Prepared, field: Field, config: DataConfig) -> str:
    feature = field.feature
    given = msgspec.to_builtins(config.settings(feature.name))
    settings = {"kind": feature.kind.value, "side": feature.side.value} | given
    settings |= field.codec.settings()
    header, *lines = tomli_w.dumps({"features": {feature.name: settings}}).splitlines(True)
    notes = filter(None, [f"{data.distinct[feature.name]:,} distinct", describe(data, field)])
    return _comment(header.rstrip("\n"), ", ".join(notes)) + "".join(lines)


def _optional(key: str, value: str | float | None, example: object, note: str) -> str:
    if value is None:
        return _comment(f"# {key} = {_value(example)}", note)
    return _line(key, value, note)


def _line(key: str, value: Any, note: str = "") -> str:
    return _comment(f"{key} = {_value(value)}", note)


def _value(value: Any) -> str:
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _comment(line: str, note: str) -> str:
    return f"{line:<30}  # {printable(note)}\n" if note else f"{line}\n"


def _as_seen_from(folder: Path, path: Path) -> str:
    """A config's paths are relative to its own folder, where both are on one disk."""
    if isinstance(path, BucketPath):
        return str(path)
    if isinstance(folder, BucketPath):
        return str(path.resolve())
    return os.path.relpath(path.resolve(), folder.resolve())
