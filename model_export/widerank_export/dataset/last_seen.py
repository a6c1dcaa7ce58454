"""When each id was last in a log, so that retraining forgets those that never come back."""

import time
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widerank.features.forgotten import NOBODY, Forgotten, is_vacancy
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.values import id_token, normal_form
from widerank.features.vocabulary import Vocabulary
from widerank.repository.version import Version
from widerank_export.formats.durations import DAY
from widerank_export.schema.log import Log, sample_times

KEPT_DAYS = 90

Days = NDArray[np.int32]

_FILE_NAME = "last-seen.npy"
_END_QUANTILE = 0.99
"""Not the latest time, since one misdated row would then expire every id."""


class DatedVocabulary(Vocabulary):
    """Also saves, for each token, the day since 1970 on which its last log ended.

    Only the next training reads the days. A server opens the files as a plain `Vocabulary`.
    """

    days: Days

    @classmethod
    def dated(cls, days: dict[str, int]) -> Self:
        vocabulary = cls.of(days)
        vocabulary.days = np.fromiter(days.values(), np.int32, len(days))
        return vocabulary

    def save(self, folder: Path) -> None:
        super().save(folder)
        np.save(folder / _FILE_NAME, self.days)


@dataclass(frozen=True)
class LastSeen:
    """An earlier vocabulary's tokens, in order, each with the day on which it was last seen."""

    today: int
    last_seen: dict[str, int]

    def updated(self, seen: Container[str], new: Iterable[str], expire: bool) -> DatedVocabulary:
        """The tokens that stay, in their order, followed by those of `new` that were not there."""
        oldest = self.today - KEPT_DAYS
        days = {
            token: max(day, self.today) if token in seen else day
            for token, day in self.last_seen.items()
            if day >= oldest or token in seen or not expire
        }
        return DatedVocabulary.dated(days | {t: self.today for t in new if t not in days})


class Calendar:
    """Dates a log by its own times, or by the day of training if it has none."""

    def __init__(self, log: Log, earlier: Version | None, forgotten: Forgotten = NOBODY) -> None:
        self._forgotten = forgotten
        times = sample_times(log.parts)
        end = np.quantile(times, _END_QUANTILE) if len(times) else time.time()
        self._today = int(np.clip(end // DAY, 0, np.iinfo(np.int32).max))
        self._earlier = earlier
        # A log's own times and the day of training may be years apart, so they are never compared.
        self._is_same_clock = bool(earlier and bool(earlier.encoder.spec.time) == bool(len(times)))

    def blank(self) -> LastSeen:
        return LastSeen(self._today, {})

    def of_table(self, side: Side) -> LastSeen:
        if self._earlier is None or side not in self._earlier.tables:
            return self.blank()
        folder = self._earlier.folder / "tables" / side / "ids"
        return self._history(self._earlier.tables[side].ids, folder, side)

    def of_feature(self, name: str) -> LastSeen:
        if self._earlier is None or name not in self._earlier.encoder.vocabularies:
            return self.blank()
        encoder = self._earlier.encoder
        place = encoder.spec.features.index(encoder.fields[name].feature)
        folder = self._earlier.folder / "vocabularies" / str(place)
        ids = {encoder.spec.user_id: Side.USER, encoder.spec.item_id: Side.ITEM}
        return self._history(encoder.vocabularies[name], folder, ids.get(name))

    def _history(self, vocabulary: Vocabulary, folder: Path, ids_of: Side | None) -> LastSeen:
        """Tokens that were stored without days, as in format 1, count as seen today.

        Those that only format 1 told apart, such as `7.0` beside `7`, are not carried over.
        """
        tokens = vocabulary.tokens
        if self._is_same_clock and (folder / _FILE_NAME).is_file():
            last_seen = dict(zip(tokens, np.load(folder / _FILE_NAME).tolist(), strict=True))
        else:
            normal = id_token if ids_of else normal_form
            last_seen = {token: self._today for token in tokens if normal(token) == token}
        if ids_of is Side.USER:
            forgotten = (
                tokens[code - FIRST_KNOWN] for code in self._forgotten.codes_in(vocabulary)
            )
            for token in {*forgotten, *filter(is_vacancy, last_seen)}:
                last_seen.pop(token, None)
        return LastSeen(self._today, last_seen)
