import numpy as np
import pytest

from tests.conftest import STORED
from widerank import Ranker
from widerank.ranking.explain import Explainer
from widerank.ranking.query import Query

APPS = [f"app{number}" for number in range(20)]


def explain(model, rows):
    return Explainer(model, lambda: None).explain(rows)


def effects(explanation):
    return {(share.feature, share.value): share.effect for share in explanation.features}


@pytest.mark.parametrize(
    ("stored", "candidates"),
    [
        ("format-1", [*APPS, {"id": "new", "price": None}]),
        ("format-1", [*APPS, {"id": "app1", "user_id": "u2", "device": "tv"}]),
        ("format-2-signals", [f"a{number}" for number in range(30, 50)]),
    ],
    ids=["a shared user", "a user for each candidate", "signals and two heads"],
)
def test_an_explanation_does_not_depend_on_the_other_candidates(stored, candidates):
    model = Ranker.load(STORED / stored).engine.model
    rows = model.assembler.assemble(Query.of({"user_id": "u1"}, candidates)).rows

    together = explain(model, rows)

    logits = [[explanation.logit for explanation in heads.values()] for heads in together]
    assert np.array(logits) == pytest.approx(model.logits(rows), abs=1e-4)
    for place, heads in enumerate(together):
        (alone,) = explain(model, rows.take(slice(place, place + 1)))
        for head, explanation in heads.items():
            assert effects(explanation) == pytest.approx(effects(alone[head]), abs=1e-5)
            assert explanation.crosses == alone[head].crosses
