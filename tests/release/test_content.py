"""Text, vectors, dates and a history, each planted in one log, from training to serving."""

import json
import time

import numpy as np
import onnxruntime
import polars as pl
import pytest
from rich.console import Console

import widerank_export
from tests.support.redis_servers import Deployment
from tests.support.server import wait_for
from widerank import Ranker
from widerank.features.kinds.date import iso
from widerank.ranking.assembler import Assembler
from widerank.ranking.query import Query
from widerank_export.evaluation.evaluate import evaluate
from widerank_export.evaluation.logs import open_logs
from widerank_export.evaluation.score import score
from widerank_export.feedback.dataset import Dataset
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period
from widerank_export.formats.reading import Reading
from widerank_export.graph.plain import write_plain
from widerank_export.metrics import auc

DAY = 86_400
START = 1_700_000_000
END = START + 60 * DAY
ITEMS, USERS, REQUESTS, LENGTH, DIM = 600, 100, 3000, 6, 8


def words(random, count, letters="abcdefghijklmnopqrstuvwxyz"):
    return ["".join(random.choice(list(letters), 6)) for _ in range(count)]


def directions(random, count):
    vectors = random.normal(size=(count, DIM))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).round(4)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A click needs a word of the query in the title, a like vector, or a young item."""
    folder, random = tmp_path_factory.mktemp("content"), np.random.default_rng(0)
    titles = random.choice(words(random, 1500), (ITEMS, 4))
    vectors, tastes = directions(random, ITEMS), directions(random, USERS)
    published = np.sort(random.integers(START - 10 * DAY, END, ITEMS))
    times = np.sort(random.integers(START, END, REQUESTS))
    newest = published.searchsorted(times)[:, None] - 1
    shown = newest - random.integers(0, 70, (REQUESTS, LENGTH))
    users = random.integers(USERS, size=REQUESTS)
    asked = titles[shown[:, 0], random.integers(4, size=REQUESTS)]
    ages = (times[:, None] - published[shown]) / DAY
    logits = 4 * (titles[shown] == asked[:, None, None]).any(2) + 2 * (ages < 2) - 2
    logits = logits + 4 * np.einsum("rd,rld->rl", tastes[users], vectors[shown])
    pl.DataFrame(
        {
            "timestamp": times.repeat(LENGTH),
            "user_id": users.repeat(LENGTH),
            "item_id": shown.ravel(),
            "query": asked.repeat(LENGTH),
            "recent_items": [
                "|".join(map(str, row))
                for row in random.integers(ITEMS, size=(REQUESTS, 5)).repeat(LENGTH, 0)
            ],
            "account_days": ((times - START) // DAY + 7 * users).repeat(LENGTH),
            "click": (random.logistic(size=logits.shape) < logits).ravel().astype(int),
        }
    ).write_csv(folder / "log.csv")
    items = {
        "item_id": np.arange(ITEMS),
        "title": [" ".join(title) for title in titles],
        "embedding": vectors.tolist(),
        "published": list(map(iso, published.tolist())),
    }
    pl.DataFrame(items).write_parquet(folder / "items.parquet")
    pl.DataFrame({"user_id": np.arange(USERS), "taste": tastes.tolist()}).write_ndjson(
        folder / "users.jsonl"
    )
    outcome = widerank_export.train(
        folder / "log.csv",
        folder / "models",
        console=Console(quiet=True),
        label="click",
        items=folder / "items.parquet",
        users=folder / "users.jsonl",
        signals=False,
        hidden="32,16",
        epochs=4,
        batch_size=256,
    )
    assert outcome.live
    return outcome.version


@pytest.fixture(scope="module")
def ranker(trained):
    return Ranker.load(trained.folder.parent)


def scores(ranker, context, candidates):
    """In the order of the candidates, which are new items unless they are ids."""
    candidates = [
        {"id": f"new {place}", **row} if isinstance(row, dict) else row
        for place, row in enumerate(candidates)
    ]
    ranked = {item.id: item.score for item in ranker.rank(context, candidates).items}
    return np.array([ranked[row["id"] if isinstance(row, dict) else row] for row in candidates])


def test_each_kind_is_inferred(trained):
    kinds = {
        feature.name: (feature.kind, feature.side) for feature in trained.encoder.spec.features
    }
    assert kinds == {
        "user_id": ("category", "user"),
        "item_id": ("category", "item"),
        "query": ("text", "impression"),
        "recent_items": ("sequence", "impression"),
        "account_days": ("date", "user"),
        "taste": ("vector", "user"),
        "title": ("text", "item"),
        "embedding": ("vector", "item"),
        "published": ("date", "item"),
    }
    assert trained.manifest.distributions.keys() == kinds.keys()


@pytest.mark.parametrize("is_spaced", [True, False])
def test_text_ranks_unseen_items_by_words_that_training_never_saw(ranker, is_spaced):
    random = np.random.default_rng(1)
    han = [chr(0x4E00 + place) for place in range(2000)]
    vocabulary = words(random, 200) if is_spaced else [w[:3] for w in words(random, 200, han)]
    areas = []
    for query in vocabulary[:10]:
        titles = random.choice(vocabulary[10:], (40, 4))
        titles[:10, 2] = query
        candidates = [{"title": (" " * is_spaced).join(title)} for title in titles]
        areas.append(auc(np.arange(40) < 10, scores(ranker, {"query": query}, candidates)))
    assert np.mean(areas) > 0.95


def test_vectors_rank_unseen_items_for_unseen_users(ranker):
    random = np.random.default_rng(2)
    areas = []
    for taste in directions(random, 10):
        vectors = directions(random, 100)
        candidates = [{"embedding": vector} for vector in vectors.tolist()]
        ranked = scores(ranker, {"taste": taste.tolist()}, candidates)
        areas.append(auc(vectors @ taste > 0, ranked))
    assert np.mean(areas) > 0.95


def test_a_cached_item_ages_from_one_request_to_the_next(trained, ranker):
    table = trained.tables["item"]
    record = table.record(table.ids.code("500", str))
    published = np.datetime64(record["published"][:-1]).astype(int).item()
    young, old, again = (
        scores(ranker, {"timestamp": published + days * DAY}, ["500"])[0] for days in (1, 6, 1)
    )
    assert young == again
    assert np.log(young / (1 - young)) - np.log(old / (1 - old)) > 0.5


def test_without_a_time_a_request_is_of_now(ranker):
    candidates = [{"published": time.time() - days * DAY} for days in (1, 6)]
    then = [{"published": iso(END - days * DAY)} for days in (1, 6)]
    expected = scores(ranker, {"timestamp": END}, then)
    assert scores(ranker, {}, candidates) == pytest.approx(expected, abs=0.01)


def test_an_age_in_the_log_goes_on_rising_in_the_table(trained):
    field, assembler = trained.encoder.ages["account_days"], Assembler(trained)

    def days(**context):
        rows = assembler.assemble(Query(["1"], {"user_id": 50, **context})).rows
        return float(field.codec.describe_row(field.of(rows)[0].tolist()).split()[0])

    assert days(timestamp=END + 100 * DAY) == pytest.approx(7 * 50 + 60 + 100, abs=1)
    assert days(timestamp=END + 100 * DAY, account_days=300) == 300


def test_formulas_and_filters_see_dates_and_ages_as_numbers(ranker):
    def value(formula, candidate="500", **context):
        context |= {"user_id": 50, "timestamp": END + 100 * DAY}
        return ranker.rank(context, [candidate], score=formula).items[0].score

    stored = ranker.rank({}, ["500"], return_features=["published"]).items[0].features
    assert iso(value("published")) == stored["published"]
    assert value("(now - published) / 86400", {"id": 1, "published": END * 1000}, now=iso(END)) == 0
    assert value("account_days") == pytest.approx(7 * 50 + 60 + 100, abs=1)
    assert value("account_days", account_days=300) == 300
    newer = ranker.rank({}, [1, 599], rules=[{"filter": f"published > '{stored['published']}'"}])
    assert [item.id for item in newer.items] == [599]


def test_evaluation_sees_each_row_at_its_own_time(trained):
    log = trained.folder.parents[1] / "log.csv"
    sources = open_logs([log], trained.encoder.spec, Reading())
    assert evaluate(trained, sources).metrics["auc"] > 0.85


def test_the_plain_graph_describes_and_scores_every_input(trained, ranker, tmp_path):
    described = json.loads(write_plain(trained, tmp_path / "model.onnx").read_text())
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = {tensor.name for tensor in session.get_inputs()}
    assert {feature["input"] for feature in described} == names
    context = {"user_id": 3, "query": "chess", "recent_items": [1, 2], "timestamp": END}
    rows = Assembler(trained).assemble(Query(["598", "599"], context)).rows.resized(2)
    (logits,) = session.run(None, {name: rows[name] for name in names})
    expected = scores(ranker, context, ["598", "599"])
    assert 1 / (1 + np.exp(-logits.ravel())) == pytest.approx(expected, abs=0.02)


def test_every_way_in_gives_one_score_and_the_log_reproduces_it(trained, ranker, serve, tmp_path):
    item = {"title": "Chess for two", "embedding": [0.5] * DIM, "published": time.time() - DAY}
    user = {"taste": [0.25] * DIM, "account_days": 200}
    context = {"user_id": 7, "query": "chess", "recent_items": [1, 2]}
    (expected,) = scores(ranker, context | user, [item])
    redis = Deployment(tmp_path / "redis")
    try:
        options = "--redis-url", redis.url, "--log-dir", tmp_path / "logs"
        server = serve(trained.folder.parent, *options)
        for wrong in ({"embedding": [1, 2]}, {"published": "the 4th"}, {"title": ["a"]}):
            assert server.http.put("/v1/items", json=[{"id": "x", **wrong}]).status_code == 422
            body = {"candidates": [{"id": "x", **wrong}]}
            assert next(iter(wrong)) in server.http.post("/v1/rank", json=body).text
        server.http.put("/v1/items", json=[{"id": "x", **item}]).raise_for_status()
        server.http.put("/v1/users", json=[{"id": 7, **user}]).raise_for_status()
        ranked = {row["id"]: row["score"] for row in server.rank(["x", "599"], context)["items"]}
        assert ranked["x"] == pytest.approx(expected, abs=1e-3)
        server.rank(["x", "599"], {"user_id": 8})

        declared = {t["name"]: t for t in server.http.get("/v2/models/ranker").json()["inputs"]}
        assert (declared["title"]["datatype"], declared["title"]["shape"]) == ("BYTES", [-1])
        assert declared["embedding"]["datatype"] == "FP64"
        inputs = [
            {
                "name": name,
                "shape": np.shape([value]),
                "datatype": "BYTES" if isinstance(value, str) else "FP64",
                "data": [value],
            }
            for name, value in (context | item | {"item_id": "y"}).items()
        ]
        answer = server.http.post("/v2/models/ranker/infer", json={"inputs": inputs}).json()
        assert answer["outputs"][0]["data"] == [pytest.approx(expected, abs=1e-3)]

        body = {"context": context, "candidates": ["x"]}
        (explained,) = server.http.post("/v1/explain", json=body).json()["items"]
        effects = {effect["feature"]: effect for effect in explained["explanation"]["features"]}
        assert effects["published"]["value"] == "1.0 days ago"
        assert effects["title"]["effect"] > 0.5
        wait_for(lambda: server.metric("widerank_feature_values_total", feature="embedding"))
        server.stop()
    finally:
        redis.kill()
    rows = Dataset(Join([tmp_path / "logs"], Period(0, 0, 2 * time.time())), "click")
    rows.write(tmp_path / "rows.parquet")
    sources = open_logs([tmp_path / "rows.parquet"], trained.encoder.spec, Reading())
    score(trained, sources, tmp_path / "scored.parquet", "again")
    scored = pl.read_parquet(tmp_path / "scored.parquet")
    assert len(scored) == 5
    assert scored["again"].to_list() == pytest.approx(scored["score"].to_list(), abs=1e-3)
