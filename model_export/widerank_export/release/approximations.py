"""How close a version's faster graphs are to its exact one, for the terminal and the report."""

from widerank.repository.manifest import Manifest
from widerank_export.graph.compress.search import FRESH_LISTS


def approximation_lines(manifest: Manifest) -> list[str]:
    return [*_compression_lines(manifest), *_first_pass_lines(manifest)]


def _compression_lines(manifest: Manifest) -> list[str]:
    if not manifest.trials:
        return [f"Not compressed: {manifest.why_not_int8}."] if manifest.why_not_int8 else []
    if manifest.precision == "fp32":
        return ["Not compressed: no faster network ranked closely enough to the exact one."]
    served = manifest.trials[-1]
    limits = "within the limits" if served.passed else "past the limits, as --precision int8 asks"
    return [
        f"Compressed {limits}: {served.name.removesuffix(FRESH_LISTS)}.",
        f"  Lists of up to 500 keep {served.top_10_kept:.2%} of their exact top 10 on average, "
        "or more.",
        f"  AUC falls by {max(0, served.auc_loss):.5f}, "
        f"and the mean prediction moves by {served.rate_shift:.2%}.",
        *(
            ["  A candidate with a number far beyond the sample's range is scored in fp32."]
            if manifest.calibrated
            else []
        ),
        "  For exact scores, serve with --precision fp32.",
    ]


def _first_pass_lines(manifest: Manifest) -> list[str]:
    if manifest.first_pass_recall is None:
        return []
    return [
        f"First pass: {manifest.first_pass_recall:.1%} of the top 10 are among its best 50 "
        "(it orders the candidates under overload)."
    ]
