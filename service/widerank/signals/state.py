"""All that is remembered of past events, and the model's inputs that follow from it."""

import copy
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from widerank.features.arrays import map_array
from widerank.features.contract import Array
from widerank.features.forgotten import Forgotten, Mask
from widerank.features.spec import FIRST_KNOWN, Codes, Floats, Spec
from widerank.signals.counters import Counters
from widerank.signals.definition import (
    POSITIVES,
    SKIPS,
    Counter,
    Definition,
    counter_name,
    counter_salt,
)
from widerank.signals.histories import Histories
from widerank.signals.keyed_rows import KeyedRows, Keys
from widerank.signals.subjects import Subjects
from widerank.signals.values import counter_values, time_values

CLOCK_EVENTS = 50
"""The clock stands at the time of the 50th latest event. So it stops when feedback stops, and
counts do not decay to values that training never saw. A few stray events do not move it."""

_EXPIRY = 8  # Longest half-lives. By then an event counts for 0.4% of what it did.
_USER_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_SHOWN_SALT = np.uint64(0xD1B54A32D192ED03)

Values = dict[str, Array]
"""By the name of each of `Definition.features`: [1 or rows, its width]."""


class Events(NamedTuple):
    times: Array
    """In Unix time."""
    subjects: Subjects
    counts: Floats
    """[1 + heads, events]: 1 where it is an impression, and 1 where it is a positive of a head.
    A log's row is both at once, and live feedback sends them apart."""

    def take(self, index: Array) -> "Events":
        return Events(self.times[index], self.subjects.take(index), self.counts[:, index])


class State:
    """One thread may `add` while others read."""

    def __init__(
        self,
        definition: Definition,
        spec: Spec,
        counters: KeyedRows,
        histories: KeyedRows,
        latest: Array,
    ) -> None:
        self.definition = definition
        self.counters = Counters(definition.half_lives, counters)
        self.histories = Histories(histories)
        self._latest = latest
        """The times of the latest CLOCK_EVENTS events, rising; -inf while there are fewer."""
        self._spec = spec
        self._user_id = spec.user_id or ""
        self._counter_names = list(map(counter_name, definition.counters))
        self._salts = {counter: counter_salt(counter) for counter in definition.counters}

    @classmethod
    def empty(cls, definition: Definition, spec: Spec) -> Self:
        kinds = 1 + len(definition.rates)
        counters = Counters.empty_table(kinds, len(definition.half_lives), _has_pairs(definition))
        histories = Histories.empty_table(max(1, definition.history))
        return cls(definition, spec, counters, histories, np.full(CLOCK_EVENTS, -np.inf))

    @classmethod
    def open(cls, definition: Definition, spec: Spec, folder: Path) -> Self:
        counters = KeyedRows.open(folder / "counters", _has_pairs(definition))
        histories = KeyedRows.open(folder / "histories")
        return cls(definition, spec, counters, histories, map_array(folder / "latest.npy"))

    def save(self, folder: Path) -> None:
        self.counters.table.save(folder / "counters")
        self.histories.table.save(folder / "histories")
        np.save(folder / "latest.npy", self._latest)

    def copy(self) -> Self:
        """A copy that events may be added to, without the keys that have expired."""
        other = copy.copy(self)
        other.counters, other.histories = copy.copy(self.counters), copy.copy(self.histories)
        other.expire()
        return other

    def holds(self, forgotten: Forgotten) -> bool:
        return any(rows.any() for rows in self._rows_of(forgotten))

    def without(self, forgotten: Forgotten) -> Self:
        """A copy without these users' counters and histories.

        What they added to items' and categories' counts stays, so others' signals do not change.
        """
        counted, listed = self._rows_of(forgotten)
        tables = self.counters.table.without(counted), self.histories.table.without(listed)
        return type(self)(self.definition, self._spec, *tables, self._latest)

    def forget(self, forgotten: Forgotten) -> None:
        """`without`, in place and so with no second copy in memory. Only for a `copy`."""
        counted, listed = self._rows_of(forgotten)
        self.counters.table.blank(counted)
        self.histories.table.blank(listed)

    def _rows_of(self, forgotten: Forgotten) -> tuple[Mask, Mask]:
        """Which rows of the counters, and which of the histories, are these users'."""
        counters, histories = self.counters.table, self.histories.table
        counted = np.zeros(counters.used, np.bool_)
        if (salt := self._salts.get((self._user_id,))) is not None:
            counted |= forgotten.among(counters.keys[: counters.used] - salt)
        if counters.owners is not None:
            counted |= forgotten.among(counters.owners[: counters.used])
        keys = histories.keys[: histories.used]
        return counted, forgotten.among(keys) | forgotten.among(keys - _SHOWN_SALT)

    def emptied(self) -> Self:
        return self.empty(self.definition, self._spec)

    def expire(self) -> None:
        oldest = self.clock - _EXPIRY * max(self.definition.half_lives) - self.definition.origin
        self.counters.drop_before(oldest)
        self.histories.drop_before(oldest)

    @property
    def clock(self) -> float:
        return float(self._latest[0])

    @property
    def end(self) -> float:
        """The time of the latest event."""
        return float(self._latest[-1])

    def add(self, events: Events) -> None:
        """Events may be in any order, and older than those already added."""
        keys, times, counts, _, owners = self._counted(events)
        self.counters.add(keys, times, counts, owners)
        if self.definition.history:
            self.histories.add(*self._listed(events)[:3])
        self._latest = np.sort(np.append(self._latest, events.times))[-CLOCK_EVENTS:]

    def values(self, subjects: Subjects, now: Array) -> Values:
        """For requests made at `now`, which has one time for all or one for each."""
        return self._values(
            subjects, now, self._latest[:1], self.counters.rows, self.histories.items
        )

    def has_counted(self, counter: Counter, subjects: Subjects) -> Mask:
        """Whether the counter has any event for each of these subjects."""
        found: Mask = self.counters.table.find(self._keys(counter, subjects)) != 0
        return found

    def as_of(self, events: Events) -> Callable[[Subjects, Array, Array], Values]:
        """What `values` would give part of the way through adding `events`. Adds nothing.

        The events must be in time order. The function that is returned also takes a time for each
        row, and shows it only the events before that time.
        """
        counters = self.counters.as_of(*self._counted(events)[:4])
        histories = None
        if self.definition.history:
            keys, times, items, at = self._listed(events)
            histories = self.histories.as_of(
                keys, times, items, events.times.searchsorted(events.times[at])
            )
        clocks = np.sort(np.append(self._latest, events.times))

        def values(subjects: Subjects, now: Array, known_until: Array) -> Values:
            visible = events.times.searchsorted(known_until)

            def for_each(keys: Keys) -> Array:
                return np.tile(visible, len(keys) // len(visible))

            def history_items(keys: Keys) -> Codes:
                assert histories
                return histories(keys, for_each(keys))

            return self._values(
                subjects,
                now,
                clocks[visible],
                lambda keys: counters(keys, for_each(keys)),
                history_items,
            )

        return values

    def _values(
        self,
        subjects: Subjects,
        now: Array,
        clock: Array,
        counter_rows: Callable[[Keys], Floats],
        history_items: Callable[[Keys], Codes],
    ) -> Values:
        definition, users = self.definition, subjects.keys[self._user_id]
        values = time_values(definition, now, clock)
        if definition.counters:
            # All counters are read in one go. The user's has one key where the others have many.
            keys = [self._keys(counter, subjects) for counter in definition.counters]
            moments = self._relative(now), self._relative(clock)
            at, since = (x if len(x) == 1 else np.tile(x, len(keys)) for x in moments)
            rows = counter_rows(np.concatenate(keys))
            blocks = counter_values(definition, rows, self.counters.counts_at(rows, since), at)
            for name, its_keys in zip(self._counter_names, keys, strict=True):
                values[name], blocks = blocks[: len(its_keys)], blocks[len(its_keys) :]
        if definition.history:
            histories = history_items(np.concatenate([users, users + _SHOWN_SALT]))
            positives, shown = histories[: len(users)], histories[len(users) :]
            values[POSITIVES] = positives
            if definition.counts_shown:
                values[SKIPS] = _without(shown, positives)
        return values

    def _relative(self, times: Array) -> Floats:
        return np.maximum(times - self.definition.origin, 1).astype(np.float32)

    def _keys(self, counter: Counter, subjects: Subjects) -> Keys:
        """With a missing part, the key is one under which nothing is ever added."""
        *user, last = (subjects.keys[name] for name in counter)
        return last + (
            user[0] * _USER_FACTOR + self._salts[counter] if user else self._salts[counter]
        )

    def _counted(self, events: Events) -> tuple[Keys, Floats, Floats, Array, Keys]:
        """A key, a time, counts, the event's place and an owner, for each event and counter."""
        keys, places, owners = ([np.zeros(0, dtype)] for dtype in (np.uint64, np.intp, np.uint64))
        users = events.subjects.keys[self._user_id]
        for counter in self.definition.counters:
            places.append(_all_given(events.subjects.keys[name] for name in counter))
            keys.append(self._keys(counter, events.subjects)[places[-1]])
            owners.append(users[places[-1]] * _is_pair(counter))
        at = np.concatenate(places)
        times, counts = self._relative(events.times)[at], events.counts[:, at]
        return np.concatenate(keys), times, counts, at, np.concatenate(owners)

    def _listed(self, events: Events) -> tuple[Keys, Floats, Codes, Array]:
        """Keys, times, items and places for the two histories, without items the model lacks."""
        users, items = events.subjects.keys[self._user_id], events.subjects.items
        shown, positive = (
            _all_given([users, items >= FIRST_KNOWN, kind]) for kind in events.counts[:2]
        )
        at = np.append(positive, shown)
        keys = np.append(users[positive], users[shown] + _SHOWN_SALT)
        return keys, self._relative(events.times)[at], items[at], at


def _is_pair(counter: Counter) -> bool:
    return len(counter) > 1


def _has_pairs(definition: Definition) -> bool:
    """Whether any counter's keys mix a user with something else, so that its rows need owners."""
    return any(map(_is_pair, definition.counters))


def _all_given(columns: Iterable[Array]) -> Array:
    return np.flatnonzero(np.logical_and.reduce([column != 0 for column in columns]))


def _without(shown: Codes, positives: Codes) -> Codes:
    """The shown items that are not among the positives, moved to the front in the same order."""
    skipped = shown * ~(shown[:, :, None] == positives[:, None, :]).any(2)
    rows: Codes = skipped[np.arange(len(skipped))[:, None], (skipped == 0).argsort(1, "stable")]
    return rows
