import re

import numpy as np
import polars as pl
import pytest
from rich.console import Console

import widerank_export

APPS = [f"app{number}" for number in range(40)]
CONTEXT = {"user_id": "u1", "installed": APPS[:8], "device": "tv"}


def explained(server, candidates, context, **fields):
    body = {"context": context, "candidates": candidates, **fields}
    return server.http.post("/v1/explain", json=body).raise_for_status().json()["items"]


def logit(score):
    return np.log(score / (1 - score))


def test_the_ranking_is_the_same_and_the_effects_add_up_to_the_logit(server):
    items = explained(server, APPS, CONTEXT)

    ranked = server.rank(APPS, CONTEXT)["items"]
    assert [{"id": item["id"], "score": item["score"]} for item in items] == ranked
    assert [item["explanation"] is None for item in items] == [False] * 20 + [True] * 20
    for item in items[:20]:
        why = item["explanation"]
        effects = sum(each["effect"] for each in why["features"] + why["crosses"])
        assert why["base"] + effects + why["other_crosses"] == pytest.approx(why["logit"])
        assert why["logit"] == pytest.approx(logit(item["score"]), abs=5e-3)
        assert {"feature": "hour", "value": "(missing)", "effect": 0} in why["features"]
        for cross in why["crosses"]:
            assert re.fullmatch(rf"installed=app\d × item_id={item['id']}: [+-].+", cross["text"])
    assert any(item["explanation"]["crosses"] for item in items[:20])


@pytest.fixture(scope="module")
def wide_models(tmp_path_factory):
    """A wide model of plain rows, with no ids."""
    folder, draw = tmp_path_factory.mktemp("wide"), np.random.default_rng(0)
    owns, offer = draw.choice(["chess", "maps"], 3000), draw.choice(["go", "mail", "news"], 3000)
    price = draw.integers(5, size=3000)
    odds = 3 * ((owns == "chess") & (offer == "go")) - 0.4 * price
    label = (draw.logistic(size=3000) < odds).astype(int)
    rows = pl.DataFrame({"owns": owns, "offer": offer, "price": price, "label": label})
    rows.write_csv(folder / "log.csv")
    options = {"model": "wide", "crosses": [("owns", "offer")], "search_crosses": False}
    quiet = Console(quiet=True)
    widerank_export.train(folder / "log.csv", folder / "m", label="label", console=quiet, **options)
    return folder / "m"


def test_on_a_wide_model_each_effect_is_exactly_what_the_feature_adds(wide_models, serve, tmp_path):
    server = serve(wide_models, "--log-dir", tmp_path)
    row = {"owns": "chess", "offer": "go", "price": 4}

    def served(**values):
        return logit(server.rank([{"id": 1, **values}])["items"][0]["score"])

    why = explained(server, [{"id": 1, **row}], {})[0]["explanation"]

    alone = {name: served(**{name: value}) - served() for name, value in row.items()}
    effects = {each["feature"]: each["effect"] for each in why["features"]}
    assert effects == pytest.approx(alone, abs=1e-5)
    assert why["base"] == pytest.approx(served(), abs=1e-5)
    (cross,) = why["crosses"]
    assert cross["text"].startswith("owns=chess × offer=go: +")
    assert cross["effect"] == pytest.approx(
        served(**row) - served() - sum(alone.values()), abs=1e-5
    )

    # A model without ids works in the console and through the protocol too.
    example = server.http.post("/console/example", json={}).json()["request"]
    assert len(explained(server, **example)) == 3
    inputs = [{"name": "price", "datatype": "INT32", "shape": [2], "data": [4, 0]}]
    answer = server.http.post("/v2/models/ranker/infer", json={"inputs": inputs}).json()
    assert logit(answer["outputs"][0]["data"][0]) == pytest.approx(served(price=4), abs=1e-5)


def test_a_bad_body_is_refused_as_it_is_for_ranking(server):
    body = {"context": {"devise": "tv"}, "candidates": ["app1"]}

    answers = [server.http.post(path, json=body) for path in ("/v1/explain", "/v1/rank")]

    assert answers[0].status_code == 422
    assert answers[0].json() == answers[1].json()
    assert explained(server, [], {}) == []
