"""Checks that the graphs compute what the network does."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from widerank.errors import InputError
from widerank.features.contract import Array, Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank.runtime.sessions import Session

TOLERANCE = 1e-4
_EXACT_LOGITS = 10  # Beyond this, the rounding of float32 grows with the logit.
SIZES = (1, 2, 37, 2000)


def verify(network: nn.Module, plain: Session, split: Graphs, rows: Rows, heads: int) -> None:
    """Raise unless both match torch, at every batch size and with any sides shared."""
    for size in SIZES:
        batch = rows.take(np.linspace(0, rows.size - 1, size).astype(np.intp))
        expected = _torch_logits(network, batch, heads)
        (logits,) = plain.run(batch.tensors).values()
        _compare(f"the ONNX graph, on {size} rows,", logits.reshape(size, -1), expected)
        _compare(f"the split graph, on {size} rows,", split.logits(batch), expected)
    for request in _requests(rows):
        expected = _torch_logits(network, request.resized(request.size), heads)
        _compare("the split graph, on one request,", split.logits(request), expected)


def verify_split(plain: Session, split: Graphs, rows: Rows) -> None:
    """Raise unless the split graph matches the plain one, on one row and with any sides shared."""
    for batch in (rows.take(slice(1)), rows.take(slice(SIZES[2])), *_requests(rows)):
        # Some exported graphs cannot take one row alone.
        (expected,) = plain.run(batch.resized(SIZES[2]).tensors).values()
        _compare("the split graph", split.logits(batch), expected[: batch.size], "the plain one")


def _requests(rows: Rows) -> Iterator[Rows]:
    batch = rows.take(slice(SIZES[2]))
    for shared in ([Side.USER], [Side.IMPRESSION], [Side.USER, Side.IMPRESSION]):
        yield batch.replaced({name: x[:1] for side in shared for name, x in batch.on(side).items()})


def _torch_logits(network: nn.Module, rows: Rows, heads: int) -> Array:
    with torch.no_grad():
        logits: Array = network(*map(torch.tensor, rows)).numpy()
    shapes = [(rows.size, heads), (rows.size,)] if heads == 1 else [(rows.size, heads)]
    if logits.shape not in shapes or not np.isfinite(logits).all():
        raise InputError(
            f"the network must give finite logits of shape {list(shapes[-1])}, and gave "
            f"shape {list(logits.shape)} with {np.sum(~np.isfinite(logits))} that are not finite"
        )
    return logits.reshape(rows.size, heads)


def _compare(what: str, logits: Array, expected: Array, source: str = "torch") -> None:
    error = np.abs(logits - expected).max() if logits.shape == expected.shape else np.inf
    limit = TOLERANCE * max(1, np.abs(expected).max() / _EXACT_LOGITS)
    if not error <= limit:
        raise InputError(
            f"{what} differs from {source} by {error:.2g} on the logit (the limit is {limit:.2g}); "
            "the network must score each row alone, with no branch on the batch size"
        )
