"""What the Open Inference Protocol gives for rows that the budget cut or a filter dropped."""

import shutil

import pytest
from msgspec.structs import replace

from loadtest.benchmarks.reference.heads import give_heads
from widerank import Ranker
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Options, Query
from widerank.repository.manifest import seal
from widerank.repository.policy import Policy, Rule
from widerank.repository.version import Version
from widerank.transports.inference.outputs import output_of

APPS = [f"app{number}" for number in range(40)]
SCORED = 10


@pytest.fixture(scope="module")
def cut(models, tmp_path_factory):
    """`cut(formula)` is a result of which a quarter was scored. Its first head is a raw one, with
    values on both sides of -1."""
    copy = shutil.copytree(models, tmp_path_factory.mktemp("raw") / "models")
    give_heads(copy / "1", {"utility": (1, 0), "like": (-0.7, -2), "watch_s": (0.5, 3)})
    manifest = Version.open(copy / "1").manifest
    seal(copy / "1", replace(manifest, contract=replace(manifest.contract, raw=("utility",))))
    engine = Ranker.load(copy).engine

    def run(formula=None, **fields):
        query = Query(APPS, {"user_id": "u1"}, options=Options(formula), **fields)
        pipeline = Pipeline(engine, query)
        list(pipeline.assemble())
        pipeline.predict(pipeline.in_scoring_order(slice(0, SCORED)))
        list(pipeline.first_pass(SCORED))
        return pipeline.finish(SCORED, "")

    return run


@pytest.mark.parametrize("formula", [None, "like", "-watch_s"])
def test_sorting_by_score_gives_the_ranking(cut, formula):
    result = cut(formula)
    assert (-output_of(result, "score").values).argsort().tolist() == result.order.tolist()


@pytest.mark.parametrize("name", ["score", "utility", "like", "watch_s"])
def test_a_threshold_tells_them_from_scored_rows(cut, name):
    output = output_of(cut(), name)
    unscored = output.values < output.parameters["unscored_below"]
    assert unscored.tolist() == [False] * SCORED + [True] * (len(APPS) - SCORED)


def test_a_raw_head_keeps_its_values_below_minus_one(cut):
    result = cut()
    values = output_of(result, "utility").values[:SCORED]
    assert values.tolist() == result.logits[:SCORED, 0].tolist()
    assert values.min() < -1 < values.max()


@pytest.mark.parametrize("name", ["like", "Watch S"])
def test_a_probability_or_an_amount_is_minus_one(cut, name):
    output = output_of(cut(), name)
    assert (set(output.values[SCORED:]), output.parameters) == ({-1}, {"unscored_below": 0})


@pytest.mark.parametrize("top_k", [None, 15])
@pytest.mark.parametrize("formula", [None, "like", "-watch_s"])
def test_filtered_rows_come_after_those_that_the_budget_cut(cut, formula, top_k):
    policy = Policy(rules=(Rule(filter=f"id not in {APPS[:5]}"),))
    result = cut(formula, policy=policy, top_k=top_k)
    shown = result.order.tolist()
    assert len(shown) == (top_k or 35)
    assert not set(shown) & set(range(5))

    assert (-output_of(result, "score").values).argsort().tolist()[: len(shown)] == shown
    for name in ("score", "utility", "like"):
        output = output_of(result, name)
        kept = output.values >= output.parameters["dropped_below"]
        assert kept.nonzero()[0].tolist() == sorted(shown)
        assert (output.values >= output.parameters["unscored_below"]).sum() == SCORED
