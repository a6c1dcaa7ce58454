"""Fills a list from the top down, under the rules that depend on what is above."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Array
from widerank.ranking.columns import NO_KEY, Columns
from widerank.ranking.diversity import POSITIONS, Diversity
from widerank.ranking.order import Places
from widerank.ranking.rules import Pin, RuleSet
from widerank.repository.policy import Rule

MOST_COMPARISONS = 30_000
"""Of values, in search of candidates that fit the spreads. Then the rest is not spread."""

_Categories = tuple[Hashable, ...]
_Values = tuple[_Categories, ...]
"""A candidate's value for each spread."""


class Arranged(NamedTuple):
    order: Places
    unmet: tuple[Rule, ...]


def arrange(
    rules: RuleSet,
    order: Places,
    columns: Columns,
    pinned: Mapping[Pin, int],
    length: int,
    diversity: Diversity | None = None,
) -> Arranged:
    """Up to `length` of the candidates in `order`, which is best first.

    `pinned` has the candidate of each pin that has one, and `order` is without them. Each other
    position gets the best candidate that breaks no cap and no spread. Failing that, it gets the
    one that breaks no cap and comes nearest to the spreads' gaps.
    """
    builder = _Builder(rules, columns)
    unmet = [pin.written for pin in rules.pins if pin not in pinned]
    pins: deque[tuple[Pin, int]] = deque()
    for pin, place in pinned.items():
        if builder.reserve(place, pin.at):
            pins.append((pin, place))
        else:
            unmet.append(pin.written)
    builder.restart(order)
    chosen: list[int] = []
    for position in range(length):
        if diversity and 0 < position <= POSITIONS:
            diversity.add(chosen[-1])
            diversity.drop(builder.capped)
            builder.capped.clear()
            waiting = diversity.order() if position < POSITIONS else _without(order, chosen)
            builder.restart(waiting)
        if builder.comparisons > MOST_COMPARISONS:
            builder.give_up_spreading()
        best = None if pins and pins[0][0].at == position else builder.take_best(position)
        if best is None:
            if not pins:
                break
            pin, best = pins.popleft()
            if pin.at != position:
                unmet.append(pin.written)
        builder.put(best, position)
        chosen.append(best)
    return Arranged(np.array(chosen, np.intp), (*builder.broken, *unmet))


def _without(order: Places, chosen: list[int]) -> Places:
    rest: Places = order[~np.isin(order, chosen)]
    return rest


class _ByPlace(dict[int, _Categories]):
    """A column of keys, read as one of tokens is. Few of its candidates are ever looked at."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys.data

    def __missing__(self, place: int) -> _Categories:
        key = self._keys[place]
        self[place] = categories = () if key == NO_KEY else (key,)
        return categories


_Column = Array | _ByPlace


def _by_place(column: Array) -> _Column:
    return column if column.dtype == object else _ByPlace(column)


class _Builder:
    def __init__(self, rules: RuleSet, columns: Columns) -> None:
        self.comparisons = 0
        self.capped: list[int] = []
        """Candidates that were found to break a cap, which they always will."""
        self.broken: dict[Rule, None] = {}
        """The spreads that the list does not keep."""
        self._caps: list[tuple[_Column, int, dict[Hashable, int]]] = [
            (_by_place(columns[cap.use]), cap.most, {}) for cap in rules.caps
        ]
        """Each cap's column, its limit, and the number of items with each value."""
        self._spreads: list[tuple[_Column, int, dict[Hashable, int], Rule]] = [
            (_by_place(columns[spread.use]), spread.gap, {}, spread.written)
            for spread in rules.spreads
        ]
        """Each spread's column, its gap, the position of the last item with each value, and
        the rule as it was written."""
        self._reserved: list[tuple[int, int]] = []
        """The position and the place of each pinned candidate."""
        self._spreading = bool(rules.spreads)

    def restart(self, order: Places) -> None:
        """Choose among these candidates from now on."""
        self._untried = enumerate(order.data)
        self._passed: dict[_Values, deque[tuple[int, int]]] = {}
        """The rank and place of candidates that did not fit. Those with the same values queue
        together, since only the first of them can be the next to fit."""

    def reserve(self, place: int, position: int) -> bool:
        """Count a pinned candidate from the start, unless that would break a cap."""
        if self._is_capped(place):
            return False
        self._count(place)
        self._reserved.append((position, place))
        return True

    def give_up_spreading(self) -> None:
        passed = sorted(entry for queue in self._passed.values() for entry in queue)
        self.restart(np.array([place for _, place in (*passed, *self._untried)], np.intp))
        self._spreading, self.comparisons = False, 0

    def take_best(self, position: int) -> int | None:
        """The candidate for a position, which is then counted. None if there is none left."""
        best: tuple[int, int, _Values] | None = None
        if self._passed:
            for values, queue in list(self._passed.items()):
                while queue and self._is_capped(queue[0][1]):
                    queue.popleft()
                if queue:
                    option = self._shortfall(queue[0][1], position), queue[0][0], values
                    best = option if best is None or option < best else best
                else:
                    del self._passed[values]
        if best is None or best[0]:
            for rank, place in self._untried:
                if self._is_capped(place):
                    continue
                if not self._spreading or not (shortfall := self._shortfall(place, position)):
                    return self._count(place)
                values = self._values(place)
                self._passed.setdefault(values, deque()).append((rank, place))
                best = (shortfall, rank, values) if best is None or shortfall < best[0] else best
                if self.comparisons > MOST_COMPARISONS:
                    break
        return None if best is None else self._count(self._passed[best[2]].popleft()[1])

    def put(self, place: int, position: int) -> None:
        for column, gap, latest, written in self._spreads:
            for value in column[place]:
                if value in latest and position - latest[value] <= gap:
                    self.broken[written] = None
                latest[value] = position

    def _values(self, place: int) -> _Values:
        return tuple([spread[0][place] for spread in self._spreads])

    def _is_capped(self, place: int) -> bool:
        for column, most, counts in self._caps:
            for value in column[place]:
                if counts.get(value) == most:
                    self.capped.append(place)
                    return True
        return False

    def _count(self, place: int) -> int:
        for column, _, counts in self._caps:
            for value in column[place]:
                counts[value] = counts.get(value, 0) + 1
        return place

    def _shortfall(self, place: int, position: int) -> int:
        """How many items are lacking between this position and the nearest with such a value,
        above it or pinned below it, summed over the spreads."""
        total = 0
        for column, gap, latest, _ in self._spreads:
            nearest = enough = gap + 1
            categories = column[place]
            self.comparisons += (len(categories) or 1) * (1 + len(self._reserved))
            for value in categories:
                if value in latest and position - latest[value] < nearest:
                    nearest = position - latest[value]
            for at, pinned in self._reserved:
                if 0 < at - position < nearest and not set(categories).isdisjoint(column[pinned]):
                    nearest = at - position
            total += enough - nearest
        return total
