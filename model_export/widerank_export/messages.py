"""Wording and printing that the commands' messages share."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text


def counted(number: int, noun: str) -> str:
    """Such as `1 row` or `2,000 rows`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it stays on its line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def literal(text: str) -> Text:
    """Printable text, in which rich reads no markup."""
    return Text(printable(text))


def print_lines(console: Console, lines: Iterable[str]) -> None:
    for line in lines:
        console.print(literal(line), soft_wrap=True)
