"""A version's report: one HTML file that needs nothing else."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from widerank.ranking.model import Model
from widerank.repository.verdict import Verdict
from widerank.repository.version import Version
from widerank_export.dataset.prepare import Prepared
from widerank_export.evaluation.predictions import AmountPredictions, Predictions
from widerank_export.release.approximations import approximation_lines
from widerank_export.release.charts import Series, line_chart
from widerank_export.release.importance import feature_importance, strongest_pairs
from widerank_export.release.metric_tables import metric_rows
from widerank_export.release.record import TrainingRecord

FILE_NAME = "report.html"

_CALIBRATION_BINS = 10
_RULES = 6


class Report:
    def __init__(
        self,
        version: Version,
        record: TrainingRecord,
        data: Prepared,
        heads: Mapping[str, Predictions],
    ) -> None:
        """`heads` are the validation rows, as the version scores them."""
        manifest = version.manifest
        self._metrics = manifest.head_metrics or {"": manifest.metrics}
        facts = [
            manifest.created,
            f"{record.rows:,} training rows",
            f"served in {manifest.precision}",
        ]
        if record.started_from:
            facts.append(f"started from version {record.started_from}")
        if manifest.score:
            facts.append(f"ranks by {manifest.score}")
        importance = feature_importance(Model(version), data.valid)
        sections = (
            _head(f": {name}" if len(heads) > 1 else "", rows.known(), rises, version)
            for (name, rows), rises in zip(heads.items(), importance, strict=True)
        )
        self._parts = {
            "subject": escape(f"{manifest.model} model of {', '.join(heads)}"),
            "facts": escape(" · ".join(facts)),
            "curves": _curves(record, list(heads), bool(manifest.spec.outcomes)),
            "heads": "".join(sections),
            "approximations": "".join(
                f"<p>{line.strip()}</p>" for line in approximation_lines(manifest)
            ),
            "crosses": _crosses(version, record),
            "positions": _positions(record, list(heads)),
        }

    def page(self, number: int, verdict: Verdict, live: bool) -> str:
        tables = []
        for head, metrics in self._metrics.items():
            titles, live_metrics = [head, "this version"], {}
            if comparison := verdict.comparison:
                live_metrics = comparison.head_metrics.get(head, {}) if head else comparison.metrics
                if live_metrics:
                    titles.append(f"version {comparison.live}, on the same rows")
            tables.append(_table(titles, metric_rows(metrics, live_metrics)))
        if verdict.failed:
            fate = f"Held back: {verdict.reason}."
        elif live:
            fate = f"Went live: {verdict.reason}."
        else:
            fate = f"Not made live, because --hold was given. It passed the gate: {verdict.reason}."
        template = Template(files(__package__).joinpath(FILE_NAME).read_text("utf-8"))
        return template.substitute(
            self._parts,
            number=number,
            mood="bad" if verdict.failed else "good",
            verdict=escape(fate),
            metrics="".join(tables),
        )


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', titles)}{''.join(line('td', row) for row in rows)}</table>"


def _curves(record: TrainingRecord, heads: Sequence[str], balanced: bool) -> str:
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
    first = f"AUC of {heads[0]}" if len(heads) > 1 else "validation AUC"
    charts = [
        line_chart(losses, "epoch", "balanced loss" if balanced else "log loss"),
        line_chart(areas, "epoch", first),
    ]
    for place, head in enumerate(heads[1:]):
        points = [(c.epoch, area) for c in checks if (area := c.other_aucs[place]) is not None]
        charts.append(line_chart([Series("all rows", points, "first")], "epoch", f"AUC of {head}"))
    return (
        f"<p>The weights of epoch {record.best.epoch:.3g} were kept. Training loss is measured "
        "with dropout, on rows from which some values are hidden.</p>"
        f'<div class="pair">{"".join(charts)}</div>'
    )


def _head(about: str, rows: Predictions, rises: Mapping[str, float], version: Version) -> str:
    loss = "the deviance's log" if isinstance(rows, AmountPredictions) else "log loss"
    return (
        f'<div class="pair"><section><h2>Calibration{escape(about)}</h2>'
        f"<p>Validation rows in ten groups, by score.</p>{_calibration(rows)}</section>"
        f"<section><h2>Feature importance{escape(about)}</h2>"
        f"<p>The rise in {loss} when a feature is shuffled.</p>"
        f"{_importance(version, rises)}</section></div>"
    )


def _calibration(predictions: Predictions) -> str:
    groups = map(predictions.take, np.array_split(predictions.logits.argsort(), _CALIBRATION_BINS))
    points = [
        (
            float(np.average(group.predicted, weights=group.weights)),
            float(np.average(group.actual, weights=group.weights)),
        )
        for group in groups
        if group.weights.any()
    ]
    top = max((max(point) for point in points), default=1.0)
    lines = [Series("model", points, "first"), Series("ideal", [(0, 0), (top, top)], "guide")]
    if isinstance(predictions, AmountPredictions):
        return line_chart(lines, "predicted mean", "actual mean")
    return line_chart(lines, "predicted probability", "actual share of positives")


def _importance(version: Version, rises: Mapping[str, float]) -> str:
    others = len(version.encoder.all_fields) - len(rises)
    note = f"<p>The other {others:,} features move the scores less.</p>" if others else ""
    top = max(*rises.values(), 1e-9)
    rows = (
        f'<tr><td>{escape(name)}</td><td class="bar">'
        f'<div style="width:{max(rise, 0) / top:.1%}"></div></td><td>{rise:+.4f}</td></tr>'
        for name, rise in rises.items()
    )
    return f"<table>{''.join(rows)}</table>{note}"


def _crosses(version: Version, record: TrainingRecord) -> str:
    parts = [] if version.crosses else ["<p>This model has no cross-products.</p>"]
    if record.wide_weights:
        zeros = record.wide_weights - record.wide_non_zero
        parts.append(f"<p>L1 left {zeros:,} of {record.wide_weights:,} wide weights at zero.</p>")
    effects = [
        head.name if version.manifest.spec.outcomes else "odds"
        for head in version.manifest.spec.heads
    ]
    for cross in version.crosses:
        title = f"{cross.left.feature.name} × {cross.right.feature.name}"
        rows = [
            (f"When {rule.words}", *(f"×{math.exp(weight):.2f}" for weight in rule.weights))
            for rule in strongest_pairs(cross, _RULES)
        ]
        parts.append(_table([f"{title}: {len(cross.keys):,} pairs", *effects], rows))
    return "".join(parts)


def _positions(record: TrainingRecord, heads: Sequence[str]) -> str:
    if not record.position_bias:
        return ""
    charts = []
    for head, biases in zip(
        heads, np.reshape(record.position_bias, (-1, len(heads))).T, strict=True
    ):
        points = [(place + 1.0, math.exp(bias)) for place, bias in enumerate(biases)]
        title = f"{head if len(heads) > 1 else 'odds'} beside the first"
        charts.append(line_chart([Series("learnt bias", points, "first")], "position", title))
    return (
        "<h2>Position</h2><p>Learnt in training, and left out of the served scores.</p>"
        f'<div class="pair">{"".join(charts)}</div>'
    )
