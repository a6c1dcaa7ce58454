"""Gives each impression the outcomes that its feedback reports.

The impressions are read twice and never held: once to find the one that each piece of feedback
is about, and once to hand them out. Memory grows only with the feedback.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from widerank.errors import InputError, quoted
from widerank.features.contract import Array
from widerank.features.spec import fold
from widerank.journal.records import SHOWN_EVENT, Answer, Reaction, Source
from widerank.signals.event_log import DEFAULT_LABEL, same_first_head
from widerank_export.feedback.block import AnswerBlock
from widerank_export.feedback.logs import LogReader
from widerank_export.feedback.period import Period
from widerank_export.feedback.reactions import CLOCK_SKEW, Reactions

_PLAUSIBLE_DELAY = 86_400.0
"""Feedback dated longer than this after the last impression's window comes from a wrong clock."""


@dataclass(frozen=True)
class LabelledBlock:
    block: AnswerBlock
    labels: NDArray[np.float64]
    """[rows, heads]: 0 or 1, or an amount."""
    positions: Array
    kept: NDArray[np.bool_]
    """The rows that were shown in the period, and whose window has closed."""


class Join:
    def __init__(self, folders: Sequence[Path], period: Period) -> None:
        self._period = period
        self._answers = LogReader(folders, "impressions", Answer)
        reactions = LogReader(folders, "feedback", Reaction)
        self.files = [*self._answers.files, *reactions.files]
        self._feedback = feedback = Reactions(reactions)
        self._start_survey(feedback.latest(time.time() + CLOCK_SKEW))
        seen, last_impression = 0, -math.inf
        for block in map(AnswerBlock, self._answers.blocks()):
            for event in feedback.events.values():
                event.match(block, seen, period.window)
            seen += len(block)
            last_impression = block.times.max(initial=last_impression)
            self._survey(block)
        limit = last_impression + period.window + _PLAUSIBLE_DELAY
        if self._ends_at_feedback and self._until > limit:
            self._start_survey(feedback.latest(limit))
            for block in map(AnswerBlock, self._answers.blocks()):
                self._survey(block)
        self._require_rows(folders, seen)
        self.newest = max(self.sources, key=lambda source: (source.original, source.version))
        self.heads = self.newest.heads or (DEFAULT_LABEL,)
        self.matched = self.repeats = self.unmatched = self.late = 0
        self._outcomes: list[tuple[int, Array, Array]] = []
        """For each name of an event: its head, its rows in rising order, and their values."""
        self._ignored: list[str] = []
        self._collect_outcomes()
        self.damaged = self._answers.damaged + reactions.damaged

    def blocks(self) -> Iterator[LabelledBlock]:
        seen = 0
        for block in map(AnswerBlock, self._answers.blocks()):
            labels = np.zeros((len(block), len(self.heads)))
            for head, rows, values in self._outcomes:
                part = slice(*rows.searchsorted([seen, seen + len(block)]))
                np.maximum.at(labels[:, head], rows[part] - seen, values[part])
            seen += len(block)
            shown, positions = self._feedback.shown(block)
            if (kept := shown & self._in_period(block)).any():
                yield LabelledBlock(block, labels, positions, kept)

    def first_served(self, head: str) -> float:
        """When a version that predicts this head first answered."""
        versions = {source.version for source in self.sources if head in source.heads}
        return min(first for (version, _), (first, _) in self.spans.items() if version in versions)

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
        if self._not_shown:
            notes.append(
                f"Left out {self._not_shown:,} items that their request's `shown` events lack."
            )
        if self._ignored:
            notes.append(
                f"Left out events that version {self.newest.version} does not predict: "
                f"{', '.join(map(quoted, self._ignored))}."
            )
        if self.damaged:
            notes.append(f"Skipped {self.damaged:,} torn or damaged lines.")
        return notes

    def _collect_outcomes(self) -> None:
        for name, event in self._feedback.events.items():
            timely, unmatched = event.timely(self._period.window), event.rows < 0
            self.matched += int(timely.sum())
            self.unmatched += int(unmatched.sum())
            self.late += int((~timely & ~unmatched).sum())
            self.repeats += event.repeats
            if name == SHOWN_EVENT:
                continue
            if (head := self._head_of(name)) is None:
                self._ignored.append(name or "")
                continue
            entries = np.flatnonzero(timely & (event.values > 0))
            entries = entries[event.rows[entries].argsort()]
            is_amount = self.heads[head] in self.newest.amounts
            values = event.values[entries] if is_amount else np.ones(len(entries))
            self._outcomes.append((head, event.rows[entries], values))

    def _head_of(self, event: str | None) -> int | None:
        if event is None:
            return 0
        places = {fold(head): place for place, head in enumerate(self.heads)}
        others = {fold(head) for source in self.sources for head in source.heads[1:]}
        is_first = fold(event) not in others and same_first_head(event, self.heads[0])
        return places.get(fold(event), 0 if is_first else None)

    def _is_open(self, block: AnswerBlock) -> NDArray[np.bool_]:
        is_open: NDArray[np.bool_] = block.times + self._period.window > self._until
        return is_open

    def _in_period(self, block: AnswerBlock) -> NDArray[np.bool_]:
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
        self.rows = self.open = self._not_shown = 0
        self.sources: dict[Source, None] = {}
        """In the order in which they first appear."""
        self.spans: dict[tuple[int, int], tuple[float, float]] = {}
        """By version and policy, the times of its first and last row."""

    def _survey(self, block: AnswerBlock) -> None:
        in_period, (shown, _) = self._in_period(block), self._feedback.shown(block)
        kept = in_period & shown
        self._not_shown += int((in_period & ~shown).sum())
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
        if not self.rows and self._not_shown:
            raise InputError("no `shown` event names an item of its request; check their ids")
        if not self.rows:
            raise InputError(
                f"every impression in {where} is older than --since; give an earlier one"
            )
