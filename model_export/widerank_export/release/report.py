"""A version's report: one HTML file that needs nothing else."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from widerank.ranking.model import Model, probabilities
from widerank.repository.version import Version
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.formats.cells import Doubles
from widerank_export.metrics import Metrics
from widerank_export.release.charts import Series, line_chart
from widerank_export.release.gate import Comparison
from widerank_export.release.importance import feature_importance, strongest_pairs
from widerank_export.release.record import Record
from widerank_export.training.batches import weights_of

FILE_NAME = "report.html"

_CALIBRATION_BINS = 10
_RULES = 6
_TITLES = {
    "rows": "rows",
    "auc": "AUC",
    "logloss": "log loss",
    "gauc": "per-user AUC",
    "ndcg@10": "NDCG@10",
    "calibration": "predicted / actual",
}


def metric_rows(metrics: Metrics, comparison: Comparison | None) -> list[list[str]]:
    """A title, this version's figure, and the live version's if it was compared."""
    columns = [metrics, comparison.metrics] if comparison and comparison.metrics else [metrics]
    return [
        [f"{group}: {title}" if group else title, *(_figure(key, c.get(key)) for c in columns)]
        for group in ("", "new users", "new items")
        for name, title in _TITLES.items()
        if metrics.get(key := f"{group} {name}".strip().replace(" ", "_"))
    ]


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if key.endswith("rows") else f"{value:.4f}"


class Report:
    def __init__(self, version: Version, record: Record, data: Prepared, logits: Doubles) -> None:
        """`logits` are the version's on the validation rows."""
        manifest = version.manifest
        self._metrics = manifest.metrics
        facts = [
            manifest.created,
            f"{record.rows:,} training rows",
            f"served in {manifest.precision}",
        ]
        if record.started_from:
            facts.append(f"started from version {record.started_from}")
        self._parts = {
            "title": escape(f"{manifest.model} model of {manifest.spec.label}"),
            "facts": escape(" · ".join(facts)),
            "curves": _curves(record),
            "calibration": _calibration(data.valid, logits),
            "importance": _importance(version, data.valid),
            "crosses": _crosses(version, record),
            "positions": _positions(record),
        }

    def page(self, comparison: Comparison | None, live: bool) -> str:
        heads, worse = ["", "this version"], comparison and comparison.worse
        if comparison and comparison.metrics:
            heads.append(f"version {comparison.live}, on the same rows")
        fate = "Went live" if live else "Held back" if worse else "Added, but not made live"
        verdict = f"{fate}: {comparison.reason if comparison else 'no version was live'}."
        template = Template(files(__package__).joinpath(FILE_NAME).read_text("utf-8"))
        return template.substitute(
            self._parts,
            mood="bad" if worse else "good",
            verdict=escape(verdict),
            metrics=_table(heads, metric_rows(self._metrics, comparison)),
        )


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', heads)}{''.join(line('td', row) for row in rows)}</table>"


def _curves(record: Record) -> str:
    if record.best is None:
        return "<p>The weights were trained elsewhere.</p>"
    checks = record.checks
    losses = [
        Series("validation", [(check.epoch, check.logloss) for check in checks], "first"),
        Series("training", [(check.epoch, check.train_logloss) for check in checks], "second"),
    ]
    areas = [(check.epoch, check.auc) for check in checks if check.auc is not None]
    return (
        f"<p>The weights of epoch {record.best.epoch:.3g} were kept. Training loss is measured "
        "with dropout, on rows from which some values are hidden.</p>"
        f'<div class="pair">{line_chart(losses, "epoch", "log loss")}'
        f"{line_chart([Series('validation', areas, 'first')], 'epoch', 'AUC')}</div>"
    )


def _calibration(examples: Examples, logits: Doubles) -> str:
    weights = weights_of(examples)
    points = [
        (
            float(np.average(probabilities(logits[rows]), weights=weights[rows])),
            float(np.average(examples.labels[rows], weights=weights[rows])),
        )
        for rows in np.array_split(logits.argsort(), _CALIBRATION_BINS)
        if weights[rows].any()
    ]
    top = max((max(point) for point in points), default=1.0)
    lines = [Series("model", points, "first"), Series("ideal", [(0, 0), (top, top)], "guide")]
    return line_chart(lines, "predicted probability", "actual share of positives")


def _importance(version: Version, examples: Examples) -> str:
    rises = feature_importance(Model(version), examples)
    others = len(version.encoder.fields) - len(rises)
    note = f"<p>The other {others:,} features move the scores less.</p>" if others else ""
    top = max(*rises.values(), 1e-9)
    rows = (
        f'<tr><td>{escape(name)}</td><td class="bar">'
        f'<div style="width:{max(rise, 0) / top:.1%}"></div></td><td>{rise:+.4f}</td></tr>'
        for name, rise in rises.items()
    )
    return f"<table>{''.join(rows)}</table>{note}"


def _crosses(version: Version, record: Record) -> str:
    parts = [] if version.crosses else ["<p>This model has no cross-products.</p>"]
    if record.wide_weights:
        zeros = record.wide_weights - record.wide_non_zero
        parts.append(f"<p>L1 left {zeros:,} of {record.wide_weights:,} wide weights at zero.</p>")
    for cross in version.crosses:
        title = f"{cross.left.feature.name} × {cross.right.feature.name}"
        rows = [
            (f"When {rule.words}", f"×{math.exp(rule.weight):.2f}")
            for rule in strongest_pairs(cross, _RULES)
        ]
        parts.append(_table([f"{title}: {len(cross.keys):,} pairs", "odds"], rows))
    return "".join(parts)


def _positions(record: Record) -> str:
    if not record.position_bias:
        return ""
    points = [(place + 1.0, math.exp(bias)) for place, bias in enumerate(record.position_bias)]
    chart = line_chart(
        [Series("learnt bias", points, "first")], "position", "odds beside the first"
    )
    return (
        "<h2>Position</h2><p>Learnt in training, and left out of the served scores.</p>"
        f'<div class="pair">{chart}</div>'
    )
