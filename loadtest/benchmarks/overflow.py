"""How far a worker that starts after the event log has overflowed is from the others, in process.

One worker counts a whole test log. Others start at its last fifth, when the event log holds only
a share of the earlier events. All of them score that fifth, and count its outcomes as they go.
"""

import numpy as np
import typer

from loadtest.benchmarks.one_sided import Log, TestLog, events_of
from loadtest.harness import options
from loadtest.harness.results import Results, percent
from widerank import Ranker
from widerank.features.contract import Array
from widerank.ranking.engine import Engine
from widerank.serving.live_signals import live_state
from widerank.signals.event_log import FIRST_HEAD, FORMAT, SHOWN, Batch
from widerank_export.dataset.encoding import write_derived
from widerank_export.metrics import auc, list_auc

_STEPS = 1000
_KEPT_SHARES = (1, 0.5, 0.01)


def _scores(engine: Engine, log: Log, steps: list[Array], start: int, kept: float) -> Array:
    """The first head's probabilities, for the rows from step `start` on."""
    live, heads, values = live_state(engine), engine.version.manifest.contract.heads, []
    for step in range(round(start * (1 - kept)), len(steps)):
        rows = steps[step]
        if step >= start:
            values.append(live.state.values(log.subjects.take(rows), log.times[rows]))
        clicked = rows[log.labels[rows] > 0]
        parts = events_of(engine, log, rows, SHOWN), events_of(engine, log, clicked, FIRST_HEAD)
        live.add([Batch(FORMAT, log.times[rows[-1]], heads, part.tobytes()) for part in parts])
    scored = log.rows.take(np.concatenate(steps[start:]))
    joined = {name: np.concatenate([step[name] for step in values]) for name in values[0]}
    write_derived(engine.version.encoder, scored, joined)
    return np.asarray(1 / (1 + np.exp(-engine.model.logits(scored)[:, 0])))


def main(models: options.Models, test: TestLog, out: options.Out = options.RESULTS) -> None:
    """Compare late workers' scores with those of one that has counted every event."""
    engine, results = Ranker.load(models).engine, Results(out, "overflow")
    log = Log.read(engine, test)
    edges = np.unique(log.times.searchsorted(log.times[:: len(log.times) // _STEPS + 1]))
    steps = np.split(np.arange(len(log.times)), edges[1:])
    start = len(steps) * 4 // 5
    rows, table = np.concatenate(steps[start:]), []
    by_share = {kept: _scores(engine, log, steps, start, kept) for kept in _KEPT_SHARES}
    for kept, scores in by_share.items():
        labels, gaps = log.labels[rows], np.abs(scores - by_share[1])
        lists = log.lists
        area = auc(labels, scores) if lists is None else list_auc(labels, scores, lists[rows])
        table.append([percent(kept), f"{area:.4f}", f"{gaps.mean():.3f}", f"{gaps.max():.2f}"])
    measure = "AUC" if log.lists is None else "list AUC"
    results.table(test.name, ["events kept", measure, "mean difference", "largest"], table)
    results.show()


if __name__ == "__main__":
    typer.run(main)
