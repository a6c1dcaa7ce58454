"""Command-line options that several scripts share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from loadtest import WORK

_T = TypeVar("_T")

LOOPBACK = "http://127.0.0.1:8000"
RESULTS = WORK / "results"

Models = Annotated[Path, typer.Argument(help="The repository to draw requests from.")]
Host = Annotated[str, typer.Option(help="The server under test.")]
ApiKey = Annotated[str | None, typer.Option(envvar="WIDERANK_API_KEY", help="The server's key.")]
Sizes = Annotated[str, typer.Option(help="Candidates a request; one of these is drawn for each.")]
Budget = Annotated[float, typer.Option(min=0.1, help="Each request's budget_ms.")]
Out = Annotated[Path, typer.Option(help="The folder for tables, figures and charts.")]


def chosen(names: str, known: Mapping[str, _T]) -> list[_T]:
    """What `a,b` names, in that order. `all` names everything."""
    if names == "all":
        return list(known.values())
    for name in names.split(","):
        if name not in known:
            raise typer.BadParameter(f"{name!r} is not one of: all, {', '.join(known)}")
    return [known[name] for name in names.split(",")]


def integers(text: str) -> list[int]:
    parts = text.split(",")
    if not all(part.isdecimal() and int(part) for part in parts):
        raise typer.BadParameter(f"{text!r} is not a list of counts, such as 10,100")
    return list(map(int, parts))
