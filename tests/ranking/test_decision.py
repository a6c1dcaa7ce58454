"""Heads, formulas, filters and `return`, through the engine."""

import json
import math
from dataclasses import replace
from time import perf_counter

import msgspec
import numpy as np
import pytest

from loadtest.benchmarks.reference.heads import give_heads
from widerank import Ranker
from widerank.errors import ForbiddenError, RepositoryError, RequestError
from widerank.features.arrays import Texts
from widerank.features.spec import UNKNOWN, Side
from widerank.ranking.columns import Converter, Form
from widerank.ranking.item_columns import ItemColumn
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Options, Query
from widerank.repository.policy import Policy, Rule
from widerank.scheduling.caller import Caller

APPS = [f"app{number}" for number in range(40)]
USER = {"user_id": "u1"}


def stored(ranker, side, key):
    table = ranker.engine.version.tables[side]
    return table.record(table.ids.code(key, str))


def by_id(ranking):
    return {item.id: item.score for item in ranking.items}


def answer(ranker, query):
    job = ranker.engine.job(query, Caller(perf_counter()))
    job.assemble()
    job.predict(job.claim(job.size))
    return job.finish().result.ranking


def test_one_head_and_no_formula_give_the_plain_answer(ranker):
    ranking = msgspec.to_builtins(ranker.rank(USER, ["app1"]))
    fields = ["request_id", "version", "items", "scored", "degraded", "unknown_ids", "took_ms"]
    assert (list(ranking), list(ranking["items"][0])) == (fields, ["id", "score"])


def test_each_head_is_a_probability_or_an_expected_amount(ranker, several):
    context = USER | {"installed": None}  # With no cross, the heads are as the helper makes them.
    for one, item in zip(*(r.rank(context, APPS).items for r in (ranker, several)), strict=True):
        logit = math.log(one.score / (1 - one.score))
        like, watch_s = 1 / (1 + math.exp(0.7 * logit + 2)), math.exp(0.5 * logit + 3)
        expected = {"click": one.score, "like": like, "watch_s": watch_s}
        assert (item.id, item.score) == (one.id, item.scores["click"])
        assert item.scores == pytest.approx(expected, rel=1e-5)


def test_a_formula_orders_by_heads_and_raw_numbers(several):
    candidates = [{"id": app, "Bid": at / 10} if at % 2 else app for at, app in enumerate(APPS)]
    formula = "like * bid * boost + watch_s / 100 - price + age"

    items = several.rank(USER | {"boost": "2"}, candidates, score=formula).items

    age = stored(several, Side.USER, "u1")["age"]
    for item in items:
        at, price = APPS.index(item.id), stored(several, Side.ITEM, item.id).get("price", 0)
        like, watch_s = item.scores["like"], item.scores["watch_s"]
        assert item.score == pytest.approx(like * (at % 2) * at / 5 + watch_s / 100 - price + age)
    assert items == sorted(items, key=lambda item: -item.score)


def test_a_versions_own_formula_is_the_default_and_is_checked(own_models):
    give_heads(own_models / "1", score="-like")
    ranker = Ranker.load(own_models)
    assert by_id(ranker.rank(USER, APPS)) == by_id(ranker.rank(USER, APPS, score="0 - like"))
    assert min(by_id(ranker.rank(USER, APPS, score="click")).values()) > 0

    path = own_models / "1" / "manifest.json"
    path.write_text(path.read_text().replace("-like", "-lik"))
    with pytest.raises(RepositoryError, match=r"its own formula: 'lik' .* did you mean 'like'"):
        Ranker.load(own_models)


@pytest.mark.parametrize("name", ["price", 'a "b"\\', "größe", "__class__"])
def test_a_stored_value_is_found_under_any_name(ranker, name):
    records = [{name: "x", "other": [1, {name: 2}]}, {"other": "y"}, {name: ["x", 1.5]}]
    table = ranker.engine.version.tables[Side.ITEM]
    table = replace(table, records=Texts.of([json.dumps(record) for record in records]))
    column = ItemColumn(table, name, False, Converter(Form.RAW, None))
    assert column._from_table(np.array([4, 3, UNKNOWN, 2])) == [["x", 1.5], None, None, "x"]


def test_values_follow_the_models_precedence_and_live_changes(own_models):
    ranker = Ranker.load(own_models)
    ranker.engine.assembler.accept(["margin"])
    tabled = stored(ranker, Side.ITEM, "app1")["price"]

    def values(name, candidates, context=USER, live_user=None):
        query = Query.of(context, candidates)
        query.stored, query.options = live_user or {}, Options("0", None, (name,), True)
        return [item.features[name] for item in answer(ranker, query).items]

    assert values("price", ["app1", "new"]) == [tabled, None]
    ranker.engine.update_items({"app1": {"Price": 7, "margin": 1}, "new": {"price": 8}})
    assert values("price", ["app1", "new"], live_user={"price": 1}) == [7, 8]
    assert values("margin", ["app1", "new"], live_user={"margin": 2}) == [1, 2]
    sent = ["app1", {"id": "new", "price": 3}, {"id": "app1", "price": None}]
    assert values("price", sent) == [7, 3, None]
    assert values("price", sent, {"price": 9}) == [9, 3, None]
    ranker.engine.update_items({"app1": {}, "new": {}})
    ranker.engine.update_items({"newer": {"margin": 5}})  # It takes the slot of "new".
    assert values("price", ["app1", "new", "newer"]) == [tabled, None, None]

    ages = [stored(ranker, Side.USER, user)["age"] for user in ("u1", "u2")]
    assert values("age", ["app1", {"id": "app2", "user_id": "u2"}]) == ages
    assert values("age", ["app1"], live_user={"age": 99}) == [99]
    assert values("item_id", ["app1", {"id": 5, "item_id": "app2"}]) == ["app1", "app2"]


@pytest.mark.parametrize(
    "options",
    [
        Options(score="age"),
        Options(score="click * tier"),
        Options(rules=(Rule(filter="country == 'US'"),)),
        Options(rules=(Rule(cap="installed", most=1),)),
        Options(returned=("age",)),
    ],
)
def test_only_a_policy_or_a_trusted_request_reads_what_is_stored_about_users(own_models, options):
    ranker = Ranker.load(own_models)
    ranker.engine.assembler.accept(["tier"])
    policy = Policy(options.score or "age", options.rules or ())

    def query(context=USER, **fields):
        return Query(APPS, context, stored={"tier": 3}, **fields)

    for fields in ({}, {"policy": policy}):
        with pytest.raises(ForbiddenError, match="stored about the user"):
            answer(ranker, query(options=options, **fields))
    ranker.engine.job(query(policy=policy, options=Options()), Caller(0)).assemble()
    sent = USER | {"age": 3, "tier": 1, "country": "US", "installed": ["app1"]}
    assert answer(ranker, query(sent, options=options)).items


def test_a_filter_keeps_candidates_from_the_model_and_changes_no_score(ranker):
    cheap = {app for app in APPS if stored(ranker, Side.ITEM, app).get("price", 9) < 1}
    ranking = ranker.rank(USER, APPS, rules=[{"filter": "price < 1"}])
    plain = {app: score for app, score in by_id(ranker.rank(USER, APPS)).items() if app in cheap}
    assert 0 < ranking.scored == len(cheap) < len(APPS)
    assert (by_id(ranking), ranking.degraded) == (pytest.approx(plain), [])

    for candidates in (APPS, []):
        rules = [{"filter": "price < 0"}, {"spread": "category", "gap": 1}]
        ranking = ranker.rank(USER, candidates, score="-click", rules=rules, return_features=["id"])
        assert (ranking.items, ranking.scored, ranking.degraded) == ([], 0, [])


def test_under_overload_the_first_pass_orders_by_the_formula_and_pins_are_scored(several):
    bids = [{"id": app, "bid": 3.0**at} for at, app in enumerate(APPS)]
    query = Query.of(USER, bids, 8)
    query.options = Options("like * bid", (Rule(filter="id != 'app38'"), Rule(pin="app0", at=6)))
    pipeline = Pipeline(several.engine, query)
    for stage in (pipeline.assemble(), pipeline.first_pass(0)):
        list(stage)

    pipeline.predict(pipeline.in_scoring_order(slice(0, 4)))
    ranking = pipeline.finish(4, "").ranking

    exact = [item.id for item in answer(several, query).items]
    assert [item.id for item in ranking.items] == exact
    assert (exact[6], "app38" in exact, ranking.degraded) == ("app0", False, ["budget"])
    unscored = [at for at, item in enumerate(ranking.items) if item.score is item.scores is None]
    assert unscored == [3, 4, 5, 7]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"score": "click + likes"}, "'likes' is not a head .* did you mean 'like'"),
        ({"score": "click * bdi"}, "did you mean 'bid'"),
        ({"score": "click"}, "'bid' is not a known feature"),
        ({"score": "bid * note"}, "'note': expected a number, not 'cheap'"),
        ({"score": "like == 'x'"}, "is a head; compare it"),
        ({"rules": [{"filter": "category == games"}]}, "'games' is not .* between quotes"),
        ({"score": 5}, "score: Expected `str"),
        ({"rules": [{"filter": "like > 0.1"}]}, "is a head, which only `score` can use"),
        ({"return_features": ["prise"]}, "did you mean 'price'"),
        ({"return_features": "price"}, "Expected `array`"),
    ],
)
def test_mistakes_are_named(several, arguments, cause):
    with pytest.raises(RequestError, match=cause):
        several.rank(USER, [{"id": "app1", "bid": 1, "note": "cheap"}], **arguments)
