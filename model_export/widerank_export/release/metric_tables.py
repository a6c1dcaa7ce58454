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
    """The titles of a few figures, and then each head's name and those figures."""
    live = comparison.head_metrics if comparison else {}
    keys = ("auc", "list_auc", "logloss", "spearman", "calibration")
    columns = {
        _TITLES[key]: [metrics.get(key) for metrics in manifest.head_metrics.values()]
        for key in keys
    }
    columns["live AUC"] = [live.get(head, {}).get("auc") for head in manifest.head_metrics]
    shown = {title: figures for title, figures in columns.items() if any(figures)}
    rows = zip(manifest.head_metrics, *shown.values(), strict=True)
    return [list(shown), *([head, *(_figure("", f) for f in figures)] for head, *figures in rows)]


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if key.endswith("rows") else f"{value:.4f}"
