"""How well a version ranks a test log when its feedback is one-sided or flooded, in process.

The log goes through the code that a worker runs, in a thousand steps. Each step's rows are scored,
and then their outcomes are sent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import typer

from loadtest.harness import options
from loadtest.harness.results import Results, percent
from widerank import Ranker
from widerank.features.contract import Array, Rows
from widerank.features.spec import Side
from widerank.ranking.engine import Engine
from widerank.serving.live_signals import live_state
from widerank.signals.event_log import EVENT, FIRST_HEAD, FORMAT, SHOWN, Batch
from widerank.signals.subjects import SubjectReader, Subjects
from widerank_export.dataset.encoding import encode, write_derived
from widerank_export.evaluation.signals import times_of
from widerank_export.formats.files import Source
from widerank_export.metrics import auc, list_auc
from widerank_export.schema.groups import id_keys
from widerank_export.schema.outcomes import parse_labels

TestLog = Annotated[
    Path, typer.Argument(help="Later than the version's log, a row per impression, in time order.")
]

_STEPS = 1000
_FLOOD = 2000  # Clicks of one user in each step, on ten items that nobody else clicks in it.

Sends = Callable[[float], tuple[bool, bool]]
"""Whether impressions and positives are sent, once this share of the log has gone by."""

CASES: dict[str, Sends] = {
    "none": lambda _: (False, False),
    "both": lambda _: (True, True),
    "only positives": lambda _: (False, True),
    "only shown": lambda _: (True, False),
    "shown stops halfway": lambda share: (share < 0.5, True),
    "positives stop halfway": lambda share: (True, share < 0.5),
    "shown starts halfway": lambda share: (share >= 0.5, True),
    "positives start halfway": lambda share: (True, share >= 0.5),
    "both, and a flood": lambda _: (True, True),
}


@dataclass(frozen=True)
class Log:
    rows: Rows
    subjects: Subjects
    times: Array
    labels: Array
    lists: Array | None

    @classmethod
    def read(cls, engine: Engine, path: Path) -> Self:
        version = engine.version
        if version.signals is None:
            raise typer.BadParameter("the live version has no signals")
        spec, parts = version.encoder.spec, []
        reader = SubjectReader(version.signals.definition, version.encoder)
        for batch in Source(path).batches():
            rows, _ = encode(batch, version.encoder, version.tables)
            users, items = (id_keys(batch[name or ""]) for name in (spec.user_id, spec.item_id))
            cells, times = batch[spec.label], times_of(batch, spec)
            labels = parse_labels(cells, spec.positive).positive[cells.index]
            lists = id_keys(batch[spec.group]) if spec.group else users
            parts.append(
                (rows, reader.read(users, items, rows.on(Side.ITEM)), times, labels, lists)
            )
        inputs = {
            name: np.concatenate([p[0][name] for p in parts]) for name in version.encoder.sides
        }
        times, labels, lists = (np.concatenate([p[at] for p in parts]) for at in (2, 3, 4))
        subjects = Subjects.concatenate([part[1] for part in parts])
        numbered = np.unique(lists, return_inverse=True)[1] + 1 if spec.group else None
        return cls(version.encoder.rows(inputs), subjects, times, labels, numbered)

    def quality(self, scores: Array) -> float:
        """The list AUC if the log has lists, and else the AUC."""
        labels = self.labels[: len(scores)]
        if self.lists is None:
            return auc(labels, scores) or 0
        return list_auc(labels, scores, self.lists[: len(scores)]) or 0


def events_of(engine: Engine, log: Log, rows: Array, kind: int) -> Array:
    spec, events = engine.version.encoder.spec, np.zeros(len(rows), EVENT)
    for column, name in (("user", spec.user_id), ("item", spec.item_id)):
        events[column] = log.subjects.keys[name or ""][rows]
    events["time"], events["occasion"], events["kind"] = log.times[rows], rows, kind
    return events


def _run(engine: Engine, log: Log, sends: Sends, flood: bool) -> list[object]:
    live, version = live_state(engine), engine.version
    heads, frozen_rows, values = version.manifest.contract.heads, 0, []
    # Rows of one time stay in one step, so that none sees another's outcome.
    starts = np.unique(log.times.searchsorted(log.times[:: len(log.times) // _STEPS + 1]))
    for rows in np.split(np.arange(len(log.times)), starts[1:]):
        values.append(live.state.values(log.subjects.take(rows), log.times[rows]))
        frozen_rows += len(rows) * (live.state is version.signals)
        shown, positives = sends(rows.item(0) / len(log.times))
        clicked = rows[log.labels[rows] > 0]
        parts = [events_of(engine, log, rows, SHOWN)] * shown
        parts += [events_of(engine, log, clicked, FIRST_HEAD)] * positives
        if flood:
            skipped = np.resize(np.setdiff1d(rows, clicked)[-10:], _FLOOD)
            parts.append(events_of(engine, log, skipped, FIRST_HEAD))
            parts[-1]["user"], parts[-1]["occasion"] = 1, rows[0] * _FLOOD + np.arange(_FLOOD)
        live.add([Batch(FORMAT, log.times[rows[-1]], heads, part.tobytes()) for part in parts])
    joined = {name: np.concatenate([step[name] for step in values]) for name in values[0]}
    write_derived(version.encoder, log.rows, joined)
    quality = log.quality(engine.model.logits(log.rows)[:, 0])
    return [f"{quality:.4f}", percent(frozen_rows / len(log.times))]


def main(models: options.Models, test: TestLog, out: options.Out = options.RESULTS) -> None:
    """Score a test log under each kind of feedback."""
    engine, results = Ranker.load(models).engine, Results(out, "one-sided")
    log = Log.read(engine, test)
    table = [[name, *_run(engine, log, sends, "flood" in name)] for name, sends in CASES.items()]
    measure = "AUC" if log.lists is None else "list AUC"
    results.table(test.name, ["feedback", measure, "rows scored on the stored state"], table)
    results.show()


if __name__ == "__main__":
    typer.run(main)
