"""How well one column's values match a vocabulary, and whether a poor match is a mistake."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from widerank.errors import InputError, quoted
from widerank.features.spec import UNKNOWN
from widerank.features.values import id_token, token
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.respelling import Respelling, look_hashed, respellings

FEW_VALUES = 100
"""A category with no more values than this is expected to keep them."""
ALMOST_NOTHING = 0.02

_RESPELT_SHARE = 0.1
_RESPELT_VALUES = 10
_LEAST_ROWS = 20
_MOST_UNKNOWN = 50_000
_CALENDAR_NAME = re.compile(
    r"\b(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:s?day|nesday|rsday|urday|r?uary|ch|il|e|y|ust|tember|ober|ember)?\b",
    re.IGNORECASE,
)


class MismatchError(InputError):
    """Values that should be known are not, so the rows would be misread."""


@dataclass
class VocabularyMatch:
    """Counts one column's rows, over any number of batches. Missing values do not count."""

    place: str
    """The file and the column, for messages."""
    source: str
    """Whose vocabulary it is, such as `version 3`."""
    vocabulary: Vocabulary
    is_id: bool
    rows: int = 0
    known_rows: int = 0
    unknown: Counter[str] = field(default_factory=Counter)

    def add(self, counts: Mapping[str, int]) -> None:
        """`counts` has the number of rows for each token."""
        codes = self.vocabulary.codes(list(counts), id_token if self.is_id else token)
        for (text, rows), code in zip(counts.items(), codes.tolist(), strict=True):
            if code != UNKNOWN:
                self.known_rows += rows
            elif len(self.unknown) < _MOST_UNKNOWN or text in self.unknown:
                self.unknown[text] += rows
            self.rows += rows

    @property
    def share(self) -> float:
        return self.known_rows / self.rows if self.rows else 1.0

    def check_spelling(self) -> None:
        """Raise if the unknown values are known ones in another spelling."""
        if self.share > 1 - _RESPELT_SHARE or not len(self.vocabulary.tokens):
            return
        for found in respellings(self.unknown, self.vocabulary.tokens):
            if self._is_convincing(found):
                raise self.error(
                    f"it has {quoted(found.given)} where {self.source} has {quoted(found.known)}"
                )
        # A hash cannot be traced to its id, so only compare what the two sides look like.
        is_unmatched = not self.known_rows and len(self.unknown) >= _RESPELT_VALUES
        if is_unmatched and self.is_id and look_hashed(self.unknown, self.vocabulary.tokens):
            raise self.error(self.examples())

    def check_values(self) -> None:
        """Raise if a category of few values has about as many others in their place."""
        if self.is_id or self.rows < _LEAST_ROWS or self.share > ALMOST_NOTHING:
            return
        known, given = len(self.vocabulary.tokens), len(self.unknown)
        if not (2 <= known <= FEW_VALUES and max(2, known / 2) <= given <= 2 * known):
            return
        # Later dates, weeks or releases are numbered like the earlier ones, and are simply new.
        if set(map(_numbering, self.unknown)).isdisjoint(map(_numbering, self.vocabulary.tokens)):
            raise self.error(self.examples())

    def note(self, usual_share: float | None = None) -> str | None:
        """A line that gives the share of known values, if it is low."""
        is_closed = not self.is_id and len(self.vocabulary.tokens) <= FEW_VALUES
        if self.share >= (usual_share or (0.9 if is_closed else 0.5)):
            return None
        return f"{self._summary()}; {self.examples()}." if len(self.vocabulary.tokens) else None

    def examples(self) -> str:
        given = ", ".join(quoted(text) for text, _ in self.unknown.most_common(2))
        known = ", ".join(map(quoted, islice(self.vocabulary.tokens, 2)))
        return f"it has {given} and {self.source} has {known}"

    def error(self, evidence: str) -> MismatchError:
        noun = "ids" if self.is_id else "values"
        return MismatchError(f"{self._summary()}: {evidence}; write {noun} the same way in both")

    def _summary(self) -> str:
        noun = "ids" if self.is_id else "values"
        return f"{self.place}: only {self.share:.0%} of its {noun} are in {self.source}"

    def _is_convincing(self, found: Respelling) -> bool:
        rows = found.rows * (self.rows - self.known_rows) / self.unknown.total()
        outnumbers_known = rows > 2 * self.known_rows
        if found.values >= _RESPELT_VALUES and outnumbers_known:
            return True
        if found.is_certain:
            return rows >= _RESPELT_SHARE * self.rows
        return found.values > 1 and rows > self.rows / 2 and outnumbers_known


def _numbering(text: str) -> str:
    """The text without what changes as time passes: numbers, and names of weekdays or months."""
    return re.sub(r"\d+", "0", _CALENDAR_NAME.sub("(name)", text))
