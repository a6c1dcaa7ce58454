"""A version's report: one HTML file that needs nothing else."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from widerank.ranking.heads import probabilities
from widerank.ranking.model import Model
from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison, Verdict
from widerank.repository.version import Version
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.predictions import Predictions
from widerank_export.metrics import Metrics
from widerank_export.release.charts import Series, line_chart
from widerank_export.release.importance import feature_importance, strongest_pairs
from widerank_export.release.record import Record

FILE_NAME = "report.html"

_CALIBRATION_BINS = 10
_RULES = 6
_TITLES = {
    "rows": "rows",
    "auc": "AUC",
    "logloss": "log loss",
    "list_auc": "per-list AUC",
    "list_ndcg@10": "per-list NDCG@10",
    "gauc": "per-user AUC",
    "ndcg@10": "per-user NDCG@10",
    "calibration": "predicted / actual",
}


def metric_rows(metrics: Metrics, comparison: Comparison | None) -> list[list[str]]:
    """A title, this version's figure, and the live version's if it was compared."""
    columns = [metrics, comparison.metrics] if comparison and comparison.metrics else [metrics]
    return [
        [f"{group}: {title}" if group else title, *(_figure(key, c.get(key)) for c in columns)]
        for group in ("", "no feedback", "new users", "new items")
        for name, title in _TITLES.items()
        if metrics.get(key := f"{group} {name}".strip().replace(" ", "_"))
    ]


def first_pass_lines(manifest: Manifest) -> list[str]:
    if manifest.first_pass_recall is None:
        return []
    return [
        f"First pass: {manifest.first_pass_recall:.1%} of the top 10 are among its best 50 "
        "(it orders the candidates under overload)."
    ]


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if key.endswith("rows") else f"{value:.4f}"


class Report:
    def __init__(self, version: Version, record: Record, data: Prepared, rows: Predictions) -> None:
        """`rows` are the validation rows, as the version scores them."""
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
            "calibration": _calibration(rows),
            "first_pass": "".join(f"<p>{line}</p>" for line in first_pass_lines(manifest)),
            "importance": _importance(version, data.valid),
            "crosses": _crosses(version, record),
            "positions": _positions(record),
        }

    def page(self, verdict: Verdict, live: bool) -> str:
        heads, comparison = ["", "this version"], verdict.comparison
        if comparison and comparison.metrics:
            heads.append(f"version {comparison.live}, on the same rows")
        if verdict.failed:
            fate = f"Held back: {verdict.reason}."
        elif live:
            fate = f"Went live: {verdict.reason}."
        else:
            fate = f"Passed the gate, but kept from going live by --hold: {verdict.reason}."
        template = Template(files(__package__).joinpath(FILE_NAME).read_text("utf-8"))
        return template.substitute(
            self._parts,
            mood="bad" if verdict.failed else "good",
            verdict=escape(fate),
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
    areas = [
        Series("all rows", [(c.epoch, c.auc) for c in checks if c.auc is not None], "first"),
        Series("per list", [(c.epoch, c.list_auc) for c in checks if c.list_auc], "second"),
    ]
    return (
        f"<p>The weights of epoch {record.best.epoch:.3g} were kept. Training loss is measured "
        "with dropout, on rows from which some values are hidden.</p>"
        f'<div class="pair">{line_chart(losses, "epoch", "log loss")}'
        f"{line_chart(areas, 'epoch', 'validation AUC')}</div>"
    )


def _calibration(predictions: Predictions) -> str:
    groups = map(predictions.take, np.array_split(predictions.logits.argsort(), _CALIBRATION_BINS))
    points = [
        (
            float(np.average(probabilities(group.logits), weights=group.weights)),
            float(np.average(group.labels, weights=group.weights)),
        )
        for group in groups
        if group.weights.any()
    ]
    top = max((max(point) for point in points), default=1.0)
    lines = [Series("model", points, "first"), Series("ideal", [(0, 0), (top, top)], "guide")]
    return line_chart(lines, "predicted probability", "actual share of positives")


def _importance(version: Version, examples: Examples) -> str:
    rises = feature_importance(Model(version), examples)
    others = len(version.encoder.all_fields) - len(rises)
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
    biases = np.reshape(record.position_bias, (len(record.position_bias), -1))[:, 0]
    points = [(place + 1.0, math.exp(bias)) for place, bias in enumerate(biases)]
    chart = line_chart(
        [Series("learnt bias", points, "first")], "position", "odds beside the first"
    )
    return (
        "<h2>Position</h2><p>Learnt in training, and left out of the served scores.</p>"
        f'<div class="pair">{chart}</div>'
    )
