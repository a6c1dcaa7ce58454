"""Gives each impression the label of its feedback.

The impressions are read twice and never held: once to find the one that each piece of feedback
is about, and once to hand them out. Memory grows only with the feedback.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from widerank.errors import InputError
from widerank.journal.records import Answer, Reaction, Source
from widerank_export.feedback.block import Block, join_keys, json_of
from widerank_export.feedback.logs import Reader
from widerank_export.feedback.period import Period

CLOCK_SKEW = 5.0
"""Seconds by which one replica's feedback may seem to precede another's impression."""

_PLAUSIBLE_DELAY = 86_400.0
"""Feedback dated longer than this after the last impression's window comes from a wrong clock."""


@dataclass(frozen=True)
class Labelled:
    block: Block
    labels: NDArray[np.uint8]
    kept: NDArray[np.bool_]
    """The rows that are in the period, and whose window has closed."""


class _Feedback:
    """One entry for each request and item, sorted by key: the earliest with the highest label."""

    def __init__(self, reader: Reader[Reaction]) -> None:
        parts = [(np.empty(0, np.uint64), np.empty(0), np.empty(0, np.uint8))]
        for block in reader.blocks():
            request_ids = pl.Series([reaction.request_id for reaction in block])
            parts.append(
                (
                    join_keys(request_ids, json_of([reaction.id for reaction in block])),
                    np.array([reaction.time for reaction in block]),
                    np.array([reaction.label > 0 for reaction in block], np.uint8),
                )
            )
        keys, times, labels = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((times, ~labels, keys))
        self.keys, firsts = np.unique(keys[order], return_index=True)
        self.times, self.labels = times[order[firsts]], labels[order[firsts]]
        self._all_times = times
        self.repeats = len(keys) - len(self.keys)
        self.rows = np.full(len(self.keys), -1)
        self.distances = np.full(len(self.keys), np.inf)

    def latest(self, limit: float) -> float | None:
        """The time of the last feedback that is not dated after `limit`."""
        times = self._all_times[self._all_times <= limit]
        return float(times.max()) if len(times) else None

    def match(self, block: Block, first_row: int, window: float) -> None:
        """The latest impression before the feedback wins, at its best position; failing that,
        the first one just after it. Beyond `window + CLOCK_SKEW`, a distance means late."""
        if not len(self.keys):
            return
        keys = block.keys()
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        rows = np.flatnonzero(self.keys[places] == keys)
        delays = self.times[places[rows]] - block.times[rows]
        distances = np.select(
            [delays > window, delays >= 0, delays >= -CLOCK_SKEW],
            [delays + CLOCK_SKEW, delays, window - delays],
            np.inf,
        )
        order = distances.argsort(kind="stable")
        places, nearest = np.unique(places[rows[order]], return_index=True)
        better = distances[order[nearest]] < self.distances[places]
        places, chosen = places[better], order[nearest[better]]
        self.distances[places], self.rows[places] = distances[chosen], first_row + rows[chosen]


class Join:
    def __init__(self, folders: Sequence[Path], period: Period) -> None:
        self._period = period
        self._answers = Reader(folders, "impressions", Answer)
        reactions = Reader(folders, "feedback", Reaction)
        self.files = [*self._answers.files, *reactions.files]
        feedback = _Feedback(reactions)
        self._start_survey(feedback.latest(time.time() + CLOCK_SKEW))
        seen, last_impression = 0, -math.inf
        for block in map(Block, self._answers.blocks()):
            feedback.match(block, seen, period.window)
            seen += len(block)
            last_impression = block.times.max(initial=last_impression)
            self._survey(block)
        limit = last_impression + period.window + _PLAUSIBLE_DELAY
        if self._ends_at_feedback and self._until > limit:
            self._start_survey(feedback.latest(limit))
            for block in map(Block, self._answers.blocks()):
                self._survey(block)
        self._require_rows(folders, seen)
        timely = feedback.distances <= period.window + CLOCK_SKEW
        self._positives = np.sort(feedback.rows[timely & (feedback.labels > 0)])
        self.matched, self.repeats = int(timely.sum()), feedback.repeats
        self.unmatched = int((feedback.rows < 0).sum())
        self.late = len(timely) - self.matched - self.unmatched
        self.damaged = self._answers.damaged + reactions.damaged

    def blocks(self) -> Iterator[Labelled]:
        seen = 0
        for block in map(Block, self._answers.blocks()):
            labels = np.zeros(len(block), np.uint8)
            start, stop = self._positives.searchsorted([seen, seen + len(block)])
            labels[self._positives[start:stop] - seen] = 1
            seen += len(block)
            if (kept := self._kept(block)).any():
                yield Labelled(block, labels, kept)

    def notes(self) -> list[str]:
        notes = [
            f"Feedback: {self.matched:,} matched, {self.late:,} after the window, "
            f"{self.unmatched:,} unmatched (no impression has that request_id and id), "
            f"{self.repeats:,} repeated."
        ]
        if self.open:
            notes.append(
                f"Left out {self.open:,} impressions whose window is {self._still_open()}."
            )
        if self.damaged:
            notes.append(f"Skipped {self.damaged:,} torn or damaged lines.")
        return notes

    def _is_open(self, block: Block) -> NDArray[np.bool_]:
        is_open: NDArray[np.bool_] = block.times + self._period.window > self._until
        return is_open

    def _kept(self, block: Block) -> NDArray[np.bool_]:
        kept: NDArray[np.bool_] = (block.times >= self._period.since) & ~self._is_open(block)
        return kept

    def _still_open(self) -> str:
        if self._ends_at_feedback:
            return "still open at the last feedback; if the logs are up to date, pass --until now"
        return "still open; wait, or give a shorter --window"

    def _start_survey(self, last_feedback: float | None) -> None:
        # By default the period ends at the last feedback, not now. The logs may be an old copy,
        # whose last impressions would all look unclicked.
        self._ends_at_feedback = self._period.until is None and last_feedback is not None
        ends = (self._period.until, last_feedback, time.time())
        self._until = next(end for end in ends if end is not None)
        self.rows = self.open = 0
        self.sources: dict[Source, None] = {}
        """In the order in which they first appear."""
        self.spans: dict[tuple[int, int], tuple[float, float]] = {}
        """By version and policy, the times of its first and last row."""

    def _survey(self, block: Block) -> None:
        kept = self._kept(block)
        self.rows += int(kept.sum())
        self.open += int(self._is_open(block).sum())
        for source in block.sources:
            rows = kept & (block.versions == source.version)
            for policy in np.unique(block.policies[rows]).tolist():
                self.sources[source] = None
                times, key = (
                    block.times[rows & (block.policies == policy)],
                    (source.version, policy),
                )
                first, last = self.spans.get(key, (math.inf, -math.inf))
                self.spans[key] = min(first, times.min()), max(last, times.max())

    def _require_rows(self, folders: Sequence[Path], seen: int) -> None:
        where = ", ".join(map(str, folders))
        if not seen:
            raise InputError(f"{where} has no impressions; serve with --log-dir to log them")
        if not self.rows and self.open:
            raise InputError(
                f"the windows of all {self.open:,} impressions are {self._still_open()}"
            )
        if not self.rows:
            raise InputError(
                f"every impression in {where} is older than --since; give an earlier one"
            )
