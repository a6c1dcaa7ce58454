"""The arguments that several commands share. Data options go to `load_config` by their names."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

CONFIG = Path("widerank.toml")
HELD_BACK = 3
"""The exit status when the gate holds a new version back."""

Command = TypeVar("Command", bound=Callable[..., None])


def option(flag: str, metavar: str | None, summary: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=summary)


def taking(options: dict[str, Any]) -> Callable[[Command], Command]:
    """Declares `options` in place of a command's `**keywords`. Each is None unless it is given."""

    def declare(command: Command) -> Command:
        *named, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        command.__signature__ = inspect.Signature([*named, *shared])  # type: ignore[attr-defined]
        command.__annotations__ |= options
        return command

    return declare


def text(flag: str, metavar: str, summary: str) -> Any:
    """A comma in `metavar` marks a list, which may also be given by repeating the option."""
    return Annotated[str | None, option(flag, metavar, summary)]


def path(flag: str, summary: str) -> Any:
    """A file, a folder or a quoted glob."""
    return Annotated[Path | None, option(flag, "PATH", summary)]


Logs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG", help="Files, folders or globs, with a row per impression."),
]
Models = Annotated[Path, typer.Argument(metavar="MODELS", help="The model repository.")]
VersionNumber = Annotated[
    int | None, option("--version", "N", "Use this version, not the live one.")
]
AsJson = Annotated[bool, option("--json", None, "Print JSON, for scripts.")]

Out = Annotated[Path, typer.Option(metavar="MODELS", help="The repository to add a version to.")]
Precision = Annotated[
    str | None, option("--precision", "auto|fp32|int8", "auto serves int8 if it is as accurate.")
]
Hold = Annotated[bool, option("--hold", None, "Add the version, but do not make it live.")]

ConfigFile = Annotated[
    Path | None, option("--config", "FILE", "A file from `widerank init`. Options override it.")
]
Positive = Annotated[
    str | None,
    option("--positive", "RULE", "Which labels count as positive, such as '>=4' or '=buy'."),
]

READING = {
    "columns": text("--columns", "COL,COL", "The columns' names, for a file with no header."),
    "format": text("--format", "NAME", "csv, tsv, parquet, jsonl, json or xlsx, if not as named."),
    "separator": text("--separator", "TEXT", "What is between cells, such as '::'."),
    "encoding": text("--encoding", "NAME", "Such as cp1252 or utf-16, if not UTF-8."),
}
DATA = {
    "label": text("--label", "COL,COL", "The column to predict, or several."),
    "amount": text("--amount", "COL,COL", "Quantities to predict, such as a watch time."),
    "score": text("--score", "FORMULA", "What to rank by, such as 'click + 5 * like'."),
    "positive": Positive,
    "negatives": Annotated[
        int | None, option("--negatives", "N", "Every row is a positive: sample N negatives each.")
    ],
    "users": path("--users", "A table with a row per user."),
    "items": path("--items", "A table with a row per item."),
    "user_columns": text("--user-columns", "COL,COL", "For --users with no header."),
    "item_columns": text("--item-columns", "COL,COL", "For --items with no header."),
    "valid": path("--valid", "Validate on these rows, not on a tenth of the log."),
    "user_id": text("--user-id", "COL", "The user's id, if not user_id."),
    "item_id": text("--item-id", "COL", "The item's id, if not item_id."),
    "time": text("--time", "COL", "When each row happened; the latest rows validate."),
    "time_format": text("--time-format", "FORMAT", "How times are written, such as '%d/%m/%Y'."),
    "since": text("--since", "TIME", "Leave out older rows: 2025-01-31, or 7d."),
    "group": text("--group", "COL", "Which rows were one list, if not request_id."),
    "weight": text("--weight", "COL", "How much each row counts."),
    "position": text("--position", "COL", "Where each row was shown: a bias in training only."),
    "ignore": text("--ignore", "COL,COL", "Columns to leave out."),
    "only": text("--features", "COL,COL", "Train on these columns, and leave out the others."),
    "category": text("--category", "COL,COL", "Columns that are categories, such as 'C*'."),
    "signals": Annotated[
        bool | None, option("--signals/--no-signals", None, "Derive counters and histories.")
    ],
} | READING

Replay = Annotated[
    bool, option("--replay", None, "Feed the log's own outcomes to the signals, a minute late.")
]


def _local_folders(folders: list[Path]) -> list[Path]:
    from widerank_export.formats.downloads import local_folder

    return list(map(local_folder, folders))


LogDirs = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG_DIR",
        help="A server's --log-dir. Subfolders are read too.",
        callback=_local_folders,
    ),
]
Window = Annotated[
    str, option("--window", "DURATION", "How long after an impression its feedback counts.")
]
Since = Annotated[
    str | None,
    option("--since", "TIME", "Leave out older impressions: 2025-01-31T14:00, or 7d for ago."),
]
Until = Annotated[
    str | None,
    option("--until", "TIME", "Feedback is complete up to this, or now. Default: the last one."),
]
