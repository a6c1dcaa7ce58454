"""The `widerank` command. A subcommand's module is imported only when it is asked for."""

import signal
import sys
from importlib import import_module
from itertools import islice
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from widerank.commands import new_app
from widerank.errors import InputError, WiderankError

_TRAINING = "widerank_export.commands"
_SERVING = "widerank.commands"
_TRAIN_EXTRA = {
    "fastexcel",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "polars",
    "pyarrow",
    "tomli_w",
    "torch",
}

# Each name is a module of its package that has a Typer called `app`.
_COMMANDS = {
    "demo": (_TRAINING, "Train on a synthetic app-store log and serve the model."),
    "init": (_TRAINING, "Infer a log's features and write them as a config to edit."),
    "train": (_TRAINING, "Train a model on a log and add it to a repository."),
    "import": (_TRAINING, "Add a model that was trained elsewhere, as an ONNX file."),
    "evaluate": (_TRAINING, "Measure the served model on a log."),
    "score": (_TRAINING, "Add the served model's score to each row of a log."),
    "export": (_TRAINING, "Write a version as one ordinary ONNX graph."),
    "dataset": (_TRAINING, "Join a server's impressions and feedback into a training log."),
    "compare": (_TRAINING, "Give each served version's click rate and calibration."),
    "serve": (_SERVING, "Serve a repository over HTTP."),
    "models": (_SERVING, "List, promote, roll back, canary, shadow and prune versions."),
    "features": (_TRAINING, "Store users' and items' live features in Redis."),
    "forget": (_TRAINING, "Erase users from Redis, the logs and the served versions."),
}


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Only names and summaries, which is all that `--help` lists.
        for name, (_, summary) in _COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        module = import_module(f"{_COMMANDS[str(name)][0]}.{name}")
        command = typer.main.get_command(module.app)
        return name, command, _with_repeats_settled(command, rest)


def _with_repeats_settled(command: Any, args: list[str]) -> list[str]:
    """The same arguments, with each option once. Typer alone would keep only the last value.

    An option takes a list if it is declared as one, or has a comma in its metavar.
    """
    if args and args[0] in getattr(command, "commands", {}):
        return [args[0], *_with_repeats_settled(command.commands[args[0]], args[1:])]
    options = {
        flag: option
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
        if flag.startswith("-")
    }
    given: dict[Any, list[str]] = {}
    words, others, following, previous = iter(args), list[str](), list[tuple[str, str]](), None
    for word in words:
        flag, equals, value = word.partition("=")
        option = options.get(flag)
        if word == "--":
            others += [word, *words]
        elif option is None:
            others.append(word)
            if previous and previous.metavar == "PATH" and not word.startswith("-"):
                following.append((previous.opts[0], word))
        elif option in given and not (option.multiple or "," in (option.metavar or "")):
            raise InputError(f"{flag} is given twice; give it once")
        elif option.is_flag:
            given[option] = []
            others.append(word)
        elif values := [value] if equals else list(islice(words, 1)):
            given.setdefault(option, []).extend(values)
        else:
            others.append(word)  # For Typer to say that it needs a value.
        previous = None if equals else option
    # A shell turns `--valid valid/*` into one value and more logs, which would be trained on.
    if following and sum(not word.startswith("-") for word in others) > 1:
        flag, word = following[0]
        raise InputError(
            f"{flag} takes one path, but {word} follows it; for several files give their folder "
            f"or a glob in quotes, and name the logs before {flag}"
        )
    settled = []
    for option, values in given.items():
        joined = ",".join(values)
        if values:
            parts = map(str.strip, joined.split(",")) if option.multiple else [joined]
            settled += [f"{option.opts[0]}={part}" for part in parts]
    return [*settled, *others]


app = new_app(cls=_Commands, no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"widerank {version('widerank')}")
        raise typer.Exit


@app.callback()
def _widerank(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show widerank's version.")
    ] = False,
) -> None:
    """Click log in, ranked candidates out."""
    if context.invoked_subcommand != "serve":  # A server drains instead.
        # As an exception, so that scratch files and drafts are removed.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def main() -> None:
    try:
        app()
    except WiderankError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"error: {cause}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA:
            raise
        sys.exit(
            f"error: this command needs {error.name}, which is part of the `train` extra; "
            "run: pip install 'widerank[train]'"
        )
    except BaseException as error:
        # Each library written in Rust has its own class of this name, and none is an `Exception`.
        if type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0]
        sys.exit(f"error: a library failed on this input ({cause}); try it in another format")
