"""Brings an older format's manifest up to date in memory. A version's files never change."""

from typing import Any

import msgspec

from widerank.features.contract import CODES, Contract, Encoding, inputs_for
from widerank.features.spec import LOG_SIDES, Side, Spec


def from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no contract: every model took only codes, and had one head and a first pass."""
    spec = msgspec.convert(manifest["spec"], Spec)
    widths: dict[tuple[Side, Encoding], int] = {
        (side, CODES): sum(feature.width for feature in spec.on(side)) for side in LOG_SIDES
    }
    contract = Contract(inputs_for(widths), (spec.label,))
    for reference in manifest.get("references", ()):
        for name, logits in reference["logits"].items():
            reference["logits"][name] = [[logit] for logit in logits]
    return manifest | {"format": 2, "contract": msgspec.to_builtins(contract)}
