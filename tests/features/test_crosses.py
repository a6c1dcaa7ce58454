import numpy as np
import pytest

from tests.support.encoded import random_rows, small_encoder
from widerank.features import crosses
from widerank.features.crosses import KEY_BASE, Cross, cross_logits

ENCODER = small_encoder()


@pytest.mark.parametrize("left", ["user_category", "user_list"])
@pytest.mark.parametrize("right", ["impression_number", "item_category", "item_list"])
@pytest.mark.parametrize("pairs", [0, 5, 600])
@pytest.mark.parametrize(("shared", "few_stored"), [(False, 200), (True, 200), (True, -1e9)])
def test_a_row_weighs_the_sum_of_its_stored_pairs(
    monkeypatch, left, right, pairs, shared, few_stored
):
    monkeypatch.setattr(crosses, "_MOST_PAIRS", 200)
    monkeypatch.setattr(crosses, "_FEW_STORED", few_stored)
    random = np.random.default_rng(pairs)
    fields = ENCODER.fields[left], ENCODER.fields[right]
    halves = (random.integers(2, field.codec.size, pairs).tolist() for field in fields)
    stored = {pair: np.float32(random.normal()) for pair in sorted(zip(*halves, strict=True))}
    keys = np.array([a * KEY_BASE + b for a, b in stored], np.int64)
    cross = Cross(*fields, keys, np.array(list(stored.values()), np.float32))

    of_heads = Cross(*fields, keys, cross.weights[:, None] * np.float32([1, -2]))
    for seed in range(8):
        rows = random_rows(ENCODER, 40, seed)
        if shared:
            rows = rows.replaced({"user": rows["user"][:1]})
        lefts = np.resize(fields[0].of(rows), (40, fields[0].feature.width))
        expected = [
            sum(stored.get((a, b), 0.0) for a in ours for b in theirs)
            for ours, theirs in zip(lefts.tolist(), fields[1].of(rows).tolist(), strict=True)
        ]
        np.testing.assert_allclose(cross_logits([cross], rows)[:, 0], expected, atol=1e-6)
        by_head = np.outer(expected, [1, -2])
        np.testing.assert_allclose(cross_logits([of_heads], rows), by_head, atol=1e-5)
