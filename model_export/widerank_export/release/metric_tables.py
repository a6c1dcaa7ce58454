"""A version's metrics as rows of text, for the terminal and for the report."""

from widerank.repository.manifest import Manifest
from widerank.repository.verdict import Comparison
from widerank_export.metrics import Metrics

_TITLES = {
    "rows": "rows",
    "auc": "AUC",
    "logloss": "log loss",
    "spearman": "rank correlation",
    "deviance": "deviance",
    "list_auc": "per-list AUC",
    "list_ndcg@10": "per-list NDCG@10",
    "gauc": "per-user AUC",
    "ndcg@10": "per-user NDCG@10",
    "calibration": "predicted / actual",
}


def metric_rows(metrics: Metrics, live: Metrics) -> list[list[str]]:
    """A title, this version's figure, and the live version's if it was compared."""
    columns = [metrics, live] if live else [metrics]
    return [
        [f"{group}: {title}" if group else title, *(_figure(key, c.get(key)) for c in columns)]
        for group in ("", "no feedback", "new users", "new items")
        for name, title in _TITLES.items()
        if metrics.get(key := f"{group} {name}".strip().replace(" ", "_"))
    ]


def head_rows(manifest: Manifest, comparison: Comparison | None) -> list[list[str]]:
    """The titles of a few figures, and then each head's name and those figures.

    A version with signals has a second row for each head: its figures with no feedback.
    """
    live = comparison.head_metrics if comparison else {}
    keys = ("auc", "list_auc", "logloss", "spearman", "calibration")
    rows = {
        group + head: {_TITLES[key]: metrics.get(prefix + key) for key in keys}
        | {"live AUC": live.get(head, {}).get(prefix + "auc")}
        for group, prefix in (("", ""), ("no feedback: ", "no_feedback_"))
        for head, metrics in manifest.head_metrics.items()
        if prefix + "auc" in metrics or not prefix
    }
    titles = [
        title for title in next(iter(rows.values())) if any(row[title] for row in rows.values())
    ]
    return [
        titles,
        *([name, *(_figure("", row[title]) for title in titles)] for name, row in rows.items()),
    ]


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if key.endswith("rows") else f"{value:.4f}"
