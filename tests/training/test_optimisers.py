import math

import numpy as np
import pytest
import torch
from torch import nn

from widerank_export.training.optimisers import Ftrl, RowRmsProp
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings

PLAN = Plan(epochs=1, batch_size=8, steps=100, rounds=1)


def step(optimiser, rows, gradients):
    read = nn.functional.embedding(torch.tensor(rows), optimiser.weight, sparse=True)
    read.backward(torch.tensor(gradients, dtype=torch.float32).view_as(read))
    optimiser.step(rate_factor=1.0)


def test_ftrl_follows_the_paper():
    alpha, beta, l1, l2 = 0.3, 1.0, 1.5, 0.7
    weight = nn.Parameter(torch.zeros(6, 1))
    optimiser = Ftrl(weight, PLAN, Settings(wide_learning_rate=alpha, l1=l1, l2=l2))
    w, z, n = np.zeros((3, 6))
    random = np.random.default_rng(0)
    for _ in range(30):
        rows = random.integers(5, size=4)
        gradients = random.normal(size=4) * np.where(rows == 0, 0.01, 1) + (rows == 1)
        step(optimiser, rows, gradients)
        for i in set(rows):
            g = gradients[rows == i].sum()
            sigma = (math.sqrt(n[i] + g * g) - math.sqrt(n[i])) / alpha
            z[i] += g - sigma * w[i]
            n[i] += g * g
            rate = (beta + math.sqrt(n[i])) / alpha + l2
            w[i] = 0 if abs(z[i]) <= l1 else -(z[i] - np.sign(z[i]) * l1) / rate
        np.testing.assert_allclose(weight.detach()[:, 0], w, atol=1e-5)
    assert weight[0] == 0 != z[0]
    assert weight[1] < 0


def test_an_embedding_step_sums_repeated_rows_and_touches_no_others():
    weight = nn.Parameter(torch.ones(5, 2))
    optimiser = RowRmsProp(weight, PLAN, Settings(embedding_learning_rate=0.1))
    step(optimiser, [3, 1, 3], [[1, 0], [0, -2], [2, 4]])
    step(optimiser, [1], [[1, 1]])
    expected = np.ones((5, 2))
    expected[3] -= 0.1 * np.array([3, 4]) / math.sqrt(12.5)
    expected[1] -= 0.1 * (np.array([0, -2]) / math.sqrt(2) + 1 / math.sqrt((2 + 1) / 2))
    np.testing.assert_allclose(weight.detach(), expected, atol=1e-6)


@pytest.mark.parametrize("anchored", [0, 0.5])
def test_a_large_table_forgets_a_part_at_a_time_and_as_much_in_all(anchored):
    weight = nn.Parameter(torch.ones(100_001, 16))
    optimiser = RowRmsProp(weight, PLAN, Settings())
    optimiser.anchor(anchored)
    optimiser.forget(0, 0.01)
    assert 0 < (weight < 1).float().mean() < 1 / 3
    for number in range(1, optimiser.parts):
        optimiser.forget(number, 0.01)
    expected = anchored + (1 - anchored) * math.exp(-0.01 * optimiser.parts)
    np.testing.assert_allclose(weight.detach(), expected, rtol=1e-6)
