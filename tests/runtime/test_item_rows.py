"""Precomputed item rows give the scores of a request's own inputs, whatever live values do."""

import numpy as np
import pytest

from widerank import Ranker
from widerank.ranking.predict import Predictor
from widerank.ranking.query import Query
from widerank.runtime import item_rows

IDS = ["app1", "app2", "new1", "new2", "new3"]


def assembled(engine):
    return engine.assembler.assemble(Query.of({"user_id": "u1"}, IDS))


def check(engine, request):
    logits = Predictor(engine.full, (), request).logits(slice(0, len(IDS)), 100)
    np.testing.assert_allclose(logits, engine.full.graphs.logits(request.rows), atol=1e-5)
    return logits.tolist()


@pytest.mark.parametrize("room_for_new_items", [True, False])
def test_scores_follow_live_items(own_models, room_for_new_items):
    engine = Ranker.load(own_models, exact=True).engine
    if not room_for_new_items:
        table, count = engine.assembler.catalog.table.tensors, engine.full.held
        row_bytes = sum(array.nbytes for array in engine.full._shapes.values())
        engine.full = item_rows.ItemRows(engine.full.graphs, table, count * row_bytes, None)
    seen = [check(engine, assembled(engine))]
    for records in (
        {"app1": {"category": "games", "price": 99}},
        {"new1": {"unused": 1}, "new2": {"price": 99}},
        {"app1": {}, "new2": {}},
        {"new3": {"category": "news"}},  # It takes the slot of "new2".
    ):
        earlier = assembled(engine)
        engine.update_items(records)
        np.testing.assert_allclose(check(engine, earlier), seen[-1], atol=1e-5)
        seen.append(check(engine, assembled(engine)))
        assert seen[-1] != seen[-2]


def test_live_items_are_not_compared_or_computed_again(own_models, monkeypatch):
    engine = Ranker.load(own_models, exact=True).engine
    for _ in range(2):
        engine.update_items({"app1": {"price": 99}, "new1": {"price": 99}})
    monkeypatch.delattr(item_rows.ItemRows, "logits")
    check(engine, assembled(engine))


def test_a_write_while_the_graph_runs_is_noticed(own_models, monkeypatch):
    engine = Ranker.load(own_models, exact=True).engine
    graphs = type(engine.full.graphs)
    pair = graphs.pair

    def interrupted(*arguments):
        engine.update_items({"app1": {"category": "games", "price": 99}})
        return pair(*arguments)

    request = assembled(engine)
    monkeypatch.setattr(graphs, "pair", interrupted)
    check(engine, request)
