"""From the text of a formula or a filter to a syntax tree. Nothing is ever executed.

The text is cut into words here, and Python's parser only supplies the precedence. It sees a
placeholder for each name and constant, so none of its keywords, escapes or literals apply.
"""

import ast
import re
from typing import NamedTuple

from widerank.errors import RequestError, quoted

MOST_CHARACTERS = 4096
MOST_WORDS = 200
"""Names, operators and brackets. Constants and commas are not counted."""

Constant = str | int | float | bool | None

_WORD = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<operator>\*\*|[<>=!]=|[-+*/<>(),\[\]]|(?:and|or|not|in)\b)
      | (?P<bare>[^\W\d]\w*)
      | `(?P<name>(?:[^`]|``)+)`
      | (?P<text>'[^']*'|"[^"]*")
      | (?P<other>\S)""",
    re.VERBOSE,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_HINTS = {
    "=": "compare with ==",
    "^": "write a power as **",
    "&": "write and",
    "|": "write or",
    "!": "write not",
    **dict.fromkeys("'\"`", "close the quotes"),
}
_WORD_HINTS = {
    **dict.fromkeys(["AND", "OR", "NOT", "IN"], "write and, or, not and in in lower case"),
    **dict.fromkeys(["is", "IS"], "write == null or != null"),
    "if": "a condition counts as 1 or 0, so multiply by it",
}
"""For words of SQL and Python. They are names here, so these apply only to text that fails."""


class Name(NamedTuple):
    text: str


class Tree(NamedTuple):
    root: ast.expr
    atoms: dict[str, Name | Constant]
    """What each `ast.Name` of the tree stands for."""


def parse(text: str) -> Tree:
    if len(text) > MOST_CHARACTERS:
        raise RequestError(f"it is over {MOST_CHARACTERS:,} characters; shorten it")
    atoms: dict[str, Name | Constant] = {}
    source, counted = [], 0
    for word in _WORD.finditer(text):
        if word["operator"]:
            source.append(word[0])
            counted += word[0] != ","
        else:
            source.append(f"_{len(atoms)}")
            atoms[source[-1]] = atom = _atom(word)
            counted += isinstance(atom, Name)
    if counted > MOST_WORDS:
        raise RequestError(f"it has over {MOST_WORDS} names, operators and brackets; shorten it")
    try:
        return Tree(ast.parse(" ".join(source), mode="eval").body, atoms)
    except (SyntaxError, MemoryError):  # The second is how Python refuses deep nesting.
        words = (word[0] for word in _WORD.finditer(text))
        hint = next(
            filter(None, map(_WORD_HINTS.get, words)),
            "check its brackets and operators, and put a name that has spaces between backticks",
        )
        raise RequestError(f"it is not a whole expression; {hint}") from None


def _atom(word: re.Match[str]) -> Name | Constant:
    if number := word["number"]:
        # A long id must stay exact. Anything longer than an id can be infinite, as a float.
        return int(number) if number.isdecimal() and len(number) < 100 else float(number)
    if bare := word["bare"]:
        return _CONSTANTS.get(bare.lower(), Name(bare))
    if name := word["name"]:
        return Name(name.replace("``", "`"))
    if text := word["text"]:
        return text[1:-1]
    hint = _HINTS.get(word[0], "remove it, or put the name that has it between backticks")
    raise RequestError(f"character {word.start() + 1} is {quoted(word[0])}; {hint}")
