import numpy as np
import pytest

from widerank_export.metrics import auc
from widerank_export.release.gate import clearly_worse


def world(rows, seed=0, weighted=False):
    random = np.random.default_rng(seed)
    truth = random.normal(-1, 1.5, rows)
    labels = (random.logistic(size=rows) < truth).astype(np.uint8)
    examples = labels, random.random(rows) if weighted else np.ones(rows)
    return examples, lambda noise: truth + random.normal(0, noise, rows)


@pytest.mark.parametrize("rows", [1, 30, 300, 30_000])
def test_an_equally_good_version_is_not_held_back(rows):
    for seed in range(20):
        examples, model = world(rows, seed)
        assert clearly_worse(*examples, model(0.3), model(0.3)) == []


@pytest.mark.parametrize("weighted", [False, True])
def test_a_worse_order_is_held_back_with_the_loss_of_auc(weighted):
    examples, model = world(20_000, weighted=weighted)
    good, bad = model(0.1), model(0.7).round(1)
    better, worse = (auc(examples[0], logits, examples[1]) for logits in (good, bad))
    assert f"AUC is {better - worse:.4f} lower" in clearly_worse(*examples, bad, good)[0]
    assert clearly_worse(*examples, good, bad) == []


def test_the_same_order_with_wrong_probabilities_is_held_back():
    examples, model = world(20_000)
    logits = model(0.1)
    (fault,) = clearly_worse(*examples, logits + 1, logits)
    assert "log loss" in fault
