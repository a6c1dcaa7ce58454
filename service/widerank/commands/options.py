"""Checks of options that several commands make."""

from itertools import islice
from typing import Any

from widerank.errors import InputError


def check_share(share: float) -> None:
    if not 0 < share <= 1:
        raise InputError(f"--share is {share:g}; give more than 0 and at most 1, such as 0.05")


def with_repeats_merged(command: Any, args: list[str]) -> list[str]:
    """The same arguments, with each option once. Typer alone would keep only the last value.

    Lists are merged, and any other repeat is an error. An option takes a list if it is declared as
    one, or has a comma in its metavar.
    """
    if args and args[0] in getattr(command, "commands", {}):
        return [args[0], *with_repeats_merged(command.commands[args[0]], args[1:])]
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
    merged = []
    for option, values in given.items():
        joined = ",".join(values)
        if values:
            parts = map(str.strip, joined.split(",")) if option.multiple else [joined]
            merged += [f"{option.opts[0]}={part}" for part in parts]
    return [*merged, *others]
