"""A list of rules, checked and sorted by kind."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import asdict

from widerank.errors import RequestError, quoted
from widerank.features.values import id_token
from widerank.ranking.columns import Form, Use
from widerank.ranking.formula import Expression, parse_filter
from widerank.ranking.syntax import MOST_CHARACTERS
from widerank.repository.policy import RULE_OUTLINE, Rule

MOST_CAPS_AND_SPREADS = 8


class Cap(NamedTuple):
    use: Use
    most: int


class Spread(NamedTuple):
    use: Use
    gap: int
    written: Rule


class Diversify(NamedTuple):
    weight: float
    by: tuple[Use, ...]
    """If empty, the version's item features."""


class Pin(NamedTuple):
    id: str
    at: int
    written: Rule


@dataclass(frozen=True, eq=False)
class RuleSet:
    filters: tuple[Expression, ...]
    caps: tuple[Cap, ...]
    spreads: tuple[Spread, ...]
    diversify: Diversify | None
    pins: tuple[Pin, ...]
    """From the top down."""

    @property
    def reorders(self) -> bool:
        return bool(self.caps or self.spreads or self.diversify or self.pins)

    def grouped_by(self) -> list[Use]:
        return [*(cap.use for cap in self.caps), *(spread.use for spread in self.spreads)]


@lru_cache(256)
def parse_rules(written: tuple[Rule, ...]) -> RuleSet:
    if sum(len(rule.filter or "") for rule in written) > MOST_CHARACTERS:
        raise RequestError(
            f"the filters are over {MOST_CHARACTERS:,} characters; send a long list in the "
            "context, and name it after `in`"
        )
    rules = [_parsed(place, rule) for place, rule in enumerate(written)]
    pins = sorted((rule for rule in rules if isinstance(rule, Pin)), key=lambda pin: pin.at)
    if not len(pins) == len({pin.id for pin in pins}) == len({pin.at for pin in pins}):
        raise RequestError("rules: two pins have the same id or position; give each its own")
    if sum(isinstance(rule, Cap | Spread) for rule in rules) > MOST_CAPS_AND_SPREADS:
        raise RequestError(f"rules: over {MOST_CAPS_AND_SPREADS} caps and spreads; send fewer")
    diversify = [rule for rule in rules if isinstance(rule, Diversify)]
    if len(diversify) > 1:
        raise RequestError("rules: diversify is given twice; give it once, with all names in `by`")
    return RuleSet(
        tuple(rule for rule in rules if isinstance(rule, Expression)),
        tuple(rule for rule in rules if isinstance(rule, Cap)),
        tuple(rule for rule in rules if isinstance(rule, Spread)),
        diversify[0] if diversify and diversify[0].weight else None,
        tuple(pins),
    )


def _parsed(place: int, rule: Rule) -> Expression | Cap | Spread | Diversify | Pin:
    given = {key: value for key, value in asdict(rule).items() if value is not None}
    match given:
        case {"filter": text, **others} if not others:
            return parse_filter(text)
        case {"cap": name, "most": most, **others} if not others:
            return Cap(Use(name, Form.KEY), most)
        case {"spread": name, "gap": gap, **others} if not others:
            return Spread(Use(name, Form.KEY), gap, rule)
        case {"diversify": weight, **others} if others.keys() <= {"by"}:
            return Diversify(weight, tuple(Use(name, Form.KEY) for name in rule.by or ()))
        case {"pin": item, "at": at, **others} if not others:
            return Pin(id_token(item) or "", at, rule)
    raise RequestError(f"rules[{place}] has the keys {quoted(list(given))}; {RULE_OUTLINE}")
