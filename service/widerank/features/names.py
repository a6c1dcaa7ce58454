"""Matches the names in requests and records to the names that training logs had."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from widerank.errors import RequestError, quoted
from widerank.features.spec import fold

_T = TypeVar("_T")


class Names:
    def __init__(self, names: Iterable[str], labels: Iterable[str] = ()) -> None:
        """Of names that fold alike, the first is the right spelling."""
        self._spellings: dict[str, str] = {}
        for name in names:
            self._spellings.setdefault(fold(name), name)
        self.exact = frozenset(self._spellings.values())
        self._labels = set(map(fold, labels))

    def get(self, name: str) -> str | None:
        return name if name in self.exact else self._spellings.get(fold(name))

    def require(self, name: str) -> str:
        if known := self.get(name):
            return known
        folded = fold(name)
        if folded in self._labels:
            problem = "is the label, which the model predicts; leave it out"
        else:
            longer = [known for known in self._spellings if folded in known]
            nearest = difflib.get_close_matches(folded[:100], longer or self._spellings, 1, 0)
            hint = f"did you mean {quoted(self._spellings[nearest[0]])}?" if nearest else ""
            problem = f"is not a known feature; {hint or 'leave it out'}"
        raise RequestError(f"{quoted(name)} {problem}", "unknown_feature")

    def respelt(self, named: Mapping[str, _T]) -> Mapping[str, _T]:
        """The same values under their right names. Raises for an unknown or repeated name."""
        if self.exact.issuperset(named):
            return named
        respelt = {self.require(name): value for name, value in named.items()}
        if len(respelt) < len(named):
            ((twice, _),) = Counter(map(self.require, named)).most_common(1)
            raise RequestError(f"{quoted(twice)} is sent under two spellings; use one")
        return respelt

    def known(self, named: Mapping[str, _T]) -> Mapping[str, _T]:
        """`respelt`, but an unknown name is left out."""
        if self.exact.issuperset(named):
            return named
        return {known: value for name, value in named.items() if (known := self.get(name))}
