"""Rounds a layer's weights to int8 with as little change to its output as possible."""

import numpy as np

from widerank.features.contract import Array

# Without VNNI, x86 adds each two neighbouring uint8 × int8 products in 16 bits, and saturates.
# If neighbours of one sign sum to at most this, no input can overflow, on any CPU.
PAIR_LIMIT = 128
_DAMPING = 0.01


def round_weights(weight: Array, inputs: Array) -> tuple[Array, Array]:
    """Whole numbers [in, out] and a scale for each output, given sample inputs [rows, in].

    Each row's rounding error is passed to the rows after it, as far as their inputs are
    correlated with its own (GPTQ, Frantar et al. 2022).
    """
    pairs = np.pad(weight, ((0, len(weight) % 2), (0, 0))).reshape(-1, 2, weight.shape[1])
    heaviest = np.maximum(pairs.clip(min=0).sum(1), -pairs.clip(max=0).sum(1)).max(0)
    scales = np.maximum(heaviest.astype(np.float64) / (PAIR_LIMIT - 1), 1e-12)
    centred = inputs - inputs.mean(0)
    covariance = (centred.T @ centred).astype(np.float64)
    covariance += np.eye(len(weight)) * (_DAMPING * covariance.diagonal().mean() + 1e-12)
    carry = np.linalg.cholesky(np.linalg.inv(covariance))
    whole, errors = np.zeros(weight.shape), np.zeros(weight.shape)
    for row, exact in enumerate(weight / scales):
        wanted = exact - carry[row, :row] @ errors[:row]
        neighbour = whole[row - 1] * (row % 2)
        low = np.maximum(-127, -PAIR_LIMIT - neighbour.clip(max=0))
        high = np.minimum(127, PAIR_LIMIT - neighbour.clip(min=0))
        whole[row] = np.rint(wanted).clip(low, high)
        errors[row] = (wanted - whole[row]) / carry[row, row]
    return whole, scales
