"""Running `widerank forget`, and how the version that it is tried on is trained."""

from rich.console import Console
from typer.testing import CliRunner

from widerank_export.commands import forget as command

GONE = "gone-user"
APPS = [f"app{number}" for number in range(10)]
QUIET = Console(quiet=True)
OPTIONS = {
    "label": "click",
    "model": "wide-fm-deep",
    "add_signals": ("user_id", "user_id*item_id", "user_id*category", "item_id", "history"),
    "crosses": (("user_id", "category"),),
    "l1": 0.0,
    "hidden": (16,),
    "epochs": 2,
    "precision": "fp32",
    "console": QUIET,
}


def forget(*arguments):
    result = CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)
    return result.output
