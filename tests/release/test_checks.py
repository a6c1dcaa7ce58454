"""The checks of one label, on made-up predictions."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.predictions import predictions, world
from widerank_export.evaluation.estimates import gains
from widerank_export.release import checks
from widerank_export.release.evidence import figures

AGAINST_LIVE = checks.rate_shifted, checks.fell_to_chance, checks.far_worse
AGAINST_LIVE += (checks.suspiciously_better,)


def day(rows=5000, seed=0, noise=0.3, **settings):
    return figures(world(rows, seed, **settings)(noise), None)


@pytest.mark.parametrize("rows", [200, 2000, 20_000])
def test_an_equally_good_version_passes(rows):
    for seed in range(15):
        model = world(rows, seed, list_length=10)
        new, live = figures(model(0.3), None), day(rows, seed + 100, list_length=10)
        assert checks.worse_on_same_rows(gains(model(0.3), model(0.3))) is None
        assert not any(check(new, live) for check in AGAINST_LIVE)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_worse_order_is_held_back_with_the_loss_of_auc(weighted):
    model = world(20_000, weighted=weighted)
    good, bad = model(0.1), model(0.7)
    lost = good.metrics()["auc"] - bad.metrics()["auc"]
    assert f"its AUC is {lost:.4f} lower" in checks.worse_on_same_rows(gains(bad, good))
    assert checks.worse_on_same_rows(gains(good, bad)) is None


def test_the_same_order_with_wrong_probabilities_is_held_back():
    good = world(20_000)(0.1)
    assert "log loss" in checks.worse_on_same_rows(
        gains(replace(good, logits=good.logits + 1), good)
    )


def test_a_better_auc_does_not_excuse_worse_lists():
    """The new model knows who clicks much, and the live one knows what they click."""
    random, lists = np.random.default_rng(0), np.arange(20_000) // 10
    keenness, appeal = random.normal(0, 2, 2000)[lists], random.normal(0, 1, 20_000)
    labels = random.logistic(size=20_000) < keenness + appeal
    new, live = (predictions(labels, x, lists=lists + 1) for x in (keenness, appeal))
    assert gains(new, live).auc.value > 0.1
    assert "list AUC" in checks.worse_on_same_rows(gains(new, live))


@pytest.mark.parametrize("mean", [-3, 1])
def test_a_sharp_shift_in_the_label_rate_is_held_back(mean):
    assert "of its validation rows are positive" in checks.rate_shifted(day(mean=mean), day())
    assert checks.rate_shifted(day(mean=-1.3), day()) is None


def test_chance_is_held_back_when_it_is_a_fall_or_beyond_doubt():
    assert "no better than chance" in checks.fell_to_chance(day(300, 1, spread=0), day(300))
    assert checks.fell_to_chance(day(20_000, spread=0), day(20_000, 1, spread=0))
    weak = day(200, spread=0.3)
    assert checks.at_chance(weak)
    assert checks.fell_to_chance(weak, weak) is None


def test_a_model_that_orders_each_list_well_is_not_at_chance():
    rows = world(5000, list_length=10)(0.1)
    offsets = np.random.default_rng(0).normal(0, 1000, 501)[rows.lists]
    assert checks.at_chance(figures(replace(rows, logits=rows.logits + offsets), None)) is None


def test_far_worse_and_suspiciously_better_leave_room_for_real_change():
    assert "far below" in checks.far_worse(day(noise=6), day())
    assert checks.far_worse(day(noise=1.5), day()) is None
    assert "suspiciously" in checks.suspiciously_better(day(spread=4), day())
    assert checks.suspiciously_better(day(), day(noise=10)) is None
    assert checks.suspiciously_better(day(spread=40), day(spread=20)) is None


def test_a_near_perfect_version_is_suspect_however_unsure_the_live_figure():
    assert checks.suspiciously_better(day(spread=40), day(15))


def test_inverted_labels_are_held_back_even_at_an_even_rate():
    model = world(3000, mean=0)
    live = model(0.3)
    flipped = replace(live, labels=1 - live.labels)
    new, before = replace(flipped, logits=-model(0.3).logits), day(seed=1, mean=0)
    assert checks.rate_shifted(figures(new, None), before) is None
    assert "backwards" in checks.inverted(figures(new, None), before, gains(new, flipped))
    assert checks.inverted(figures(live, None), before, gains(live, model(1000))) is None


def test_too_few_rows():
    assert checks.too_few_rows(day(29))
    assert checks.too_few_rows(day(1000, mean=-9))
    assert checks.too_few_rows(day(60)) is None
