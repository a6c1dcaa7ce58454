"""A formula and rules, as requests and policy files write them. `ranking` gives them meaning."""

from typing import Annotated

import msgspec
from msgspec import Meta

MOST_RULES = 32
MOST_NAMES = 32

Name = Annotated[str, Meta(min_length=1, max_length=256)]
NameList = Annotated[tuple[Name, ...], Meta(max_length=MOST_NAMES)]
_Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class Rule(
    msgspec.Struct,
    frozen=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    repr_omit_defaults=True,
    gc=False,
):
    """One of: `filter`; `cap` and `most`; `spread` and `gap`; `diversify`, perhaps with `by`;
    `pin` and `at`."""

    filter: str | None = None
    cap: Name | None = None
    most: _Count | None = None
    spread: Name | None = None
    gap: _Count | None = None
    diversify: Annotated[float, Meta(ge=0, le=1)] | None = None
    by: NameList | None = None
    pin: Annotated[str, Meta(max_length=1024)] | int | None = None
    at: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None


RULE_OUTLINE = (
    "a rule has filter, or cap and most, or spread and gap, or diversify (and by), or pin and at"
)
Rules = Annotated[tuple[Rule, ...], Meta(max_length=MOST_RULES)]


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a request is ranked by, unless it sends a `score` or `rules` of its own.

    Its filters hold even then, since they may be a block list.
    """

    score: str | None = None
    rules: Rules = ()
    inputs: NameList = ()
    """Names whose values requests or live records supply. The version need not have them."""
    number: int = 0
    """Given by the repository."""

    def filters(self) -> Rules:
        return tuple(rule for rule in self.rules if rule.filter is not None)
