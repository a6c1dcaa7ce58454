"""Matches the names in requests and records to the names that training logs had."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from widerank.errors import RequestError, quoted
from widerank.features.spec import Side, Spec, fold

_T = TypeVar("_T")

_USUAL_IDS = {
    **dict.fromkeys(["user", "user_id", "userid", "uid"], Side.USER),
    **dict.fromkeys(["item", "item_id", "itemid", "iid"], Side.ITEM),
}


def id_meant_by(name: str, spec: Spec) -> str | None:
    """The model's own name for the user's or the item's id, if `name` is a usual one for it."""
    side = _USUAL_IDS.get(fold(name))
    return spec.id_column(side) if side else None


class Names:
    def __init__(
        self, names: Iterable[str], labels: Iterable[str] = (), spec: Spec | None = None
    ) -> None:
        """Of names that fold alike, the first is the right spelling. `labels` and `spec` only
        improve the message for an unknown name."""
        self._spec = spec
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
        elif self._spec and (meant := id_meant_by(name, self._spec)):
            problem = f"is not a known feature; this model calls that id {quoted(meant)}"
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
