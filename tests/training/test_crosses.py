from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
from rich.console import Console

from tests.support.logs import PLANTED_CROSSES
from widerank.errors import InputError
from widerank.features.crosses import KEY_BASE, cross_logits
from widerank.features.spec import FIRST_KNOWN
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.training.crosses.choice import announce_dropped, resolve
from widerank_export.training.crosses.pairs import PairWeights, repeated_pairs
from widerank_export.training.crosses.search import search_crosses

NO_KEYS = np.empty(0, np.int64)


@pytest.fixture(scope="module")
def larger(prepared):
    return prepared(app_store_log(60_000))


def found(data, given=(), forbidden=()):
    return [each.pair for each in search_crosses(data.train, data.encoder, given, forbidden)]


def test_the_planted_crosses_are_found(larger):
    assert set(PLANTED_CROSSES) <= set(found(larger))


def test_given_and_forbidden_crosses_are_not_found_again(larger):
    given, forbidden = PLANTED_CROSSES
    assert not set(PLANTED_CROSSES) & set(found(larger, [given], [forbidden]))


def test_features_that_only_add_up_are_not_crossed(prepared):
    random = np.random.default_rng(0)
    columns = {name: random.integers(12, size=20_000) for name in "abcd"}
    logits = sum(random.normal(size=12)[codes] for codes in columns.values())
    frame = pl.DataFrame(columns).select(pl.all().cast(pl.String) + "x")
    assert found(prepared(frame.with_columns(click=random.logistic(size=20_000) < logits))) == []


def test_among_many_features_pairs_with_a_strong_one_are_still_tried(prepared, monkeypatch):
    monkeypatch.setattr("widerank_export.training.crosses.search._TRIED_PAIRS", 0)
    monkeypatch.setattr("widerank_export.training.crosses.search._FEWEST_STRONG", 1)
    random = np.random.default_rng(0)
    columns = {name: random.choice([-1, 1], 4_000) for name in "abcde"}
    logits = columns["e"] * (1 + columns["a"]) + columns["b"] * columns["c"]
    frame = pl.DataFrame(columns).select(pl.all().cast(pl.String) + "x")
    data = prepared(frame.with_columns(click=random.logistic(size=4_000) < logits))
    assert found(data) == [("a", "e")]


def test_a_config_may_spell_and_order_a_cross_as_it_likes(store):
    pairs = [("Item ID", "installed"), ("installed", "item_id")]
    assert resolve(pairs, store.encoder) == [("installed", "item_id")]
    with pytest.raises(InputError, match=r"'instaled'.*did you mean 'installed'"):
        resolve([("instaled", "item_id")], store.encoder)
    with pytest.raises(InputError, match="twice"):
        resolve([("age", "AGE")], store.encoder)


def test_pairs_seen_twice_get_a_weight_and_the_commonest_win_when_there_are_too_many(store):
    left, right = (store.encoder.fields[name] for name in ("installed", "item_id"))
    rows = store.train.rows(slice(None))
    counts = Counter(
        a * KEY_BASE + b
        for lefts, rights in zip(left.of(rows).tolist(), right.of(rows).tolist(), strict=True)
        for a, b in product(lefts, rights)
        if min(a, b) >= FIRST_KNOWN
    )
    keys = repeated_pairs(left, right, store.train, NO_KEYS)
    assert keys.tolist() == sorted(key for key, count in counts.items() if count > 1)
    few = repeated_pairs(left, right, store.train, NO_KEYS, most=20)
    assert sorted(counts[key] for key in few) == sorted(counts.values())[-20:]


def test_a_cross_whose_weights_came_to_nothing_is_not_served(store):
    both = [store.encoder.fields[name] for name in ("device", "category")]
    pairs = PairWeights([(*both, repeated_pairs(*both, store.train, NO_KEYS))])
    pairs.weight.detach().fill_(1e-4)
    announce_dropped(pairs, console := Console(record=True))
    assert not pairs.served()
    assert "Cross device × category: left out" in console.export_text()


def test_training_and_serving_add_up_the_same_pairs(store):
    names = [("installed", "item_id"), ("country", "installed"), ("device", "category")]
    fields = [[store.encoder.fields[name] for name in pair] for pair in names]
    pairs = PairWeights([(*both, repeated_pairs(*both, store.train, NO_KEYS)) for both in fields])
    torch.manual_seed(0)
    pairs.weight.detach().normal_().relu_()
    rows, served = store.valid.rows(slice(None)), pairs.served()
    assert sum(len(cross.keys) for cross in served) == pairs.weight.count_nonzero()
    expected = cross_logits(served, rows)[:, 0]
    np.testing.assert_allclose(pairs(rows).detach(), expected, atol=1e-5)
