"""The arguments that several commands share. Data options go to `load_config` by their names."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _data(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Data")


Logs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG...", help="CSV, TSV, Parquet or JSON Lines, a row per impression."),
]
Models = Annotated[Path, typer.Argument(metavar="MODELS", help="The model repository.")]
VersionNumber = Annotated[
    int | None, typer.Option("--version", metavar="N", help="Use this version, not the live one.")
]

ConfigFile = Annotated[
    Path | None, _data("--config", "FILE", "A file from `widerank init`. Options override it.")
]
Label = Annotated[str | None, _data("--label", "COL", "The column to predict.")]
Positive = Annotated[
    str | None,
    _data("--positive", "RULE", "Which labels count as positive, such as '>=4' or '=buy'."),
]
Users = Annotated[Path | None, _data("--users", "FILE", "A table with a row per user.")]
Items = Annotated[Path | None, _data("--items", "FILE", "A table with a row per item.")]
Valid = Annotated[
    Path | None, _data("--valid", "FILE", "Validate on this file, not on a tenth of the log.")
]
UserId = Annotated[str | None, _data("--user-id", "COL", "The user's id, if not user_id.")]
ItemId = Annotated[str | None, _data("--item-id", "COL", "The item's id, if not item_id.")]
Time = Annotated[
    str | None, _data("--time", "COL", "When each row happened; the latest rows validate.")
]
TimeFormat = Annotated[
    str | None, _data("--time-format", "FORMAT", "How times are written, such as '%d/%m/%Y'.")
]
Weight = Annotated[str | None, _data("--weight", "COL", "How much each row counts.")]
Position = Annotated[
    str | None, _data("--position", "COL", "Where each row was shown: a bias in training only.")
]
Ignore = Annotated[str | None, _data("--ignore", "COL,COL", "Columns to leave out.")]
