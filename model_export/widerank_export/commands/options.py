"""The arguments that several commands share. Data options go to `load_config` by their names."""

from pathlib import Path
from typing import Annotated, Any

import typer

CONFIG = Path("widerank.toml")


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


Logs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines, a row per impression."),
]
Models = Annotated[Path, typer.Argument(metavar="MODELS", help="The model repository.")]
VersionNumber = Annotated[
    int | None, option("--version", "N", "Use this version, not the live one.")
]
AsJson = Annotated[bool, option("--json", None, "Print JSON, for scripts.")]

ConfigFile = Annotated[
    Path | None, option("--config", "FILE", "A file from `widerank init`. Options override it.")
]
Label = Annotated[str | None, option("--label", "COL", "The column to predict.")]
Positive = Annotated[
    str | None,
    option("--positive", "RULE", "Which labels count as positive, such as '>=4' or '=buy'."),
]
Users = Annotated[Path | None, option("--users", "FILE", "A table with a row per user.")]
Items = Annotated[Path | None, option("--items", "FILE", "A table with a row per item.")]
Valid = Annotated[
    Path | None, option("--valid", "FILE", "Validate on this file, not on a tenth of the log.")
]
UserId = Annotated[str | None, option("--user-id", "COL", "The user's id, if not user_id.")]
ItemId = Annotated[str | None, option("--item-id", "COL", "The item's id, if not item_id.")]
Time = Annotated[
    str | None, option("--time", "COL", "When each row happened; the latest rows validate.")
]
TimeFormat = Annotated[
    str | None, option("--time-format", "FORMAT", "How times are written, such as '%d/%m/%Y'.")
]
Weight = Annotated[str | None, option("--weight", "COL", "How much each row counts.")]
Position = Annotated[
    str | None, option("--position", "COL", "Where each row was shown: a bias in training only.")
]
Ignore = Annotated[str | None, option("--ignore", "COL,COL", "Columns to leave out.")]

LogDirs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG_DIR", help="A server's --log-dir. Subfolders are read too."),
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
