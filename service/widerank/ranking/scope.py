"""The names that formulas and rules may use with one version."""

import difflib
from collections.abc import Iterable

import msgspec

from widerank.errors import RepositoryError, RequestError, quoted
from widerank.features.arrays import Texts
from widerank.features.kinds import CODECS
from widerank.features.names import id_meant_by
from widerank.features.spec import Side, fold
from widerank.features.values import MISSING_NUMBERS
from widerank.ranking.columns import Form, Use, is_numeric
from widerank.ranking.derived import derived_values, why_not_derived
from widerank.ranking.formula import Expression, parse_formula
from widerank.ranking.rules import RuleSet, parse_rules
from widerank.repository.policy import Policy
from widerank.repository.version import Version

_VALUES_TRIED = 200
_MOST_WORDS = 0.05
_MOST_REMEMBERED = 256


class Scope:
    def __init__(self, version: Version) -> None:
        self._spec = spec = version.manifest.spec
        self.heads = version.manifest.contract.heads
        self.derived = derived_values(version)
        self.columns = ["id", *(feature.name for feature in spec.features), *spec.extras]
        """The names whose values the version itself takes or keeps."""
        self._of_rules: dict[RuleSet, list[Use]] = {}
        self._default = Policy(version.manifest.score)
        self._subject = f"version {version.number}" if version.number else "the new version"
        self._head_places = {fold(name): place for place, name in enumerate(self.heads)}
        self._categories = tuple(
            Use(feature.name, Form.KEY)
            for feature in spec.on(Side.ITEM)
            if CODECS[feature.kind].has_vocabulary and feature.name != spec.item_id
        )
        self._texts = {fold(f.name) for f in spec.features if CODECS[f.kind].is_list} | {
            fold(name) for name, values in _sampled_values(version).items() if _are_words(values)
        }

    def head(self, name: str) -> int | None:
        return self._head_places.get(fold(name))

    def of_formula(self, formula: Expression) -> tuple[dict[Use, int], list[Use]]:
        """The heads that a formula uses, with their places, and the other names."""
        heads = {use: at for use in formula.uses if (at := self.head(use.name)) is not None}
        for use in heads:
            if use.form is not Form.NUMBER:
                raise RequestError(f"score: {quoted(use.name)} is a head; compare it by < or >")
        return heads, self._checked([use for use in formula.uses if use not in heads])

    def of_rules(self, rules: RuleSet) -> list[Use]:
        if (uses := self._of_rules.get(rules)) is None:
            filtered_by = [use for condition in rules.filters for use in condition.uses]
            uses = self._checked([*filtered_by, *rules.grouped_by(), *self.similar_by(rules)])
            if len(self._of_rules) > _MOST_REMEMBERED:
                self._of_rules.clear()
            self._of_rules[rules] = uses
        return uses.copy()

    def of_return(self, names: Iterable[str]) -> list[Use]:
        return self._checked([Use(name, Form.RAW) for name in names])

    def similar_by(self, rules: RuleSet) -> tuple[Use, ...]:
        if rules.diversify is None:
            return ()
        if by := rules.diversify.by or self._categories:
            return by
        raise RequestError(
            "diversify: the model has no categories of items to compare; name some in `by`"
        )

    def unknown(self, use: Use, others: Iterable[str], remedy: str) -> RequestError:
        name = use.name
        if use.form is Form.TOKENS:  # As in `brand == Acme`.
            remedy = f"If it is text, put it between quotes. {remedy}"
        if reason := why_not_derived(fold(name), self._spec):
            return RequestError(reason, "unknown_feature")
        known = {fold(other): other for other in (*others, *self.derived, *self.heads)}
        (nearest,) = difflib.get_close_matches(fold(name)[:100], known, 1, 0)
        meant = id_meant_by(name, self._spec) or known[nearest]
        return RequestError(
            f"{quoted(name)} is not a head or a known column; did you mean "
            f"{quoted(meant)}? {remedy}",
            "unknown_feature",
        )

    def check(self, policy: Policy) -> None:
        """Raises `RequestError` unless requests can be ranked by it."""
        uses = self.of_rules(parse_rules(policy.rules))
        if policy.score is not None:
            uses += self.of_formula(parse_formula(policy.score))[1]
        for name in policy.inputs:
            if self.head(name) is not None:
                raise RequestError(f"inputs: {quoted(name)} is a head; remove it")
        known = [*self.columns, *policy.inputs]
        folded = set(map(fold, [*known, *self.derived]))
        for use in uses:
            if fold(use.name) not in folded:
                remedy = "If requests or live records supply it, list it in the policy's `inputs`"
                raise self.unknown(use, known, remedy)

    def require(self, policies: Iterable[Policy] = ()) -> None:
        """Raises `RepositoryError` unless the version can rank by its own formula and by these."""
        for policy in (self._default, *policies):
            try:
                self.check(policy)
            except RequestError as error:
                what = f"policy {policy.number}" if policy.number else "its own formula"
                raise RepositoryError(f"{self._subject} cannot rank by {what}: {error}") from None

    def _checked(self, uses: list[Use]) -> list[Use]:
        for name, form in uses:
            folded = fold(name)
            if folded in self._head_places:
                raise RequestError(
                    f"{quoted(name)} is a head, which only `score` can use; a filter runs "
                    "before the model, and `scores` gives the heads back"
                )
            if form is Form.NUMBER and folded in self._texts:
                raise RequestError(f"{quoted(name)} is not a number; compare it by == or in")
        return uses


def _sampled_values(version: Version) -> dict[str, set[str]]:
    """Some distinct values of each category, and of each column that only rules use."""
    vocabularies, table = version.encoder.vocabularies, version.tables.get(Side.ITEM)
    values = {name: set(_spread(vocabulary.tokens)) for name, vocabulary in vocabularies.items()}
    for record in _spread(table.extras) if table and table.extras else ():
        for name, value in msgspec.json.decode(record).items():
            values.setdefault(name, set()).add(str(value))
    return values


def _spread(texts: Texts) -> list[str]:
    return [texts[place] for place in range(0, len(texts), len(texts) // _VALUES_TRIED + 1)]


def _are_words(values: set[str]) -> bool:
    """Numbers may have one word among them, such as `unknown`, or a few stray ones."""
    given = [value for value in values if value.lower() not in MISSING_NUMBERS]
    words = sum(not is_numeric(value) for value in given)
    return words > max(1, _MOST_WORDS * len(given)) or 0 < len(given) <= 2 * words
