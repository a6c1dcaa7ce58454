"""Several models in one real server."""

import json
import shutil

import pytest

from tests.conftest import STORED
from tests.support.redis_servers import Deployment
from tests.support.server import Server, run, wait_for
from widerank import Ranker
from widerank.errors import InputError
from widerank.serving.settings import Settings
from widerank.store.connection import Connection

APPS = ["app1", "app2", "app3"]
USER = {"user_id": "u17"}


def scores(answer):
    return {item["id"]: item["score"] for item in answer["items"]}


def expected(path, candidates=APPS):
    items = Ranker.load(path).rank(USER, candidates).items
    return pytest.approx({item.id: item.score for item in items}, abs=1e-6)


def error_of(answer):
    return answer.status_code, answer.json()["error"]["code"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two models that score differently, and are both at version 1."""
    folder = tmp_path_factory.mktemp("several")
    shutil.copytree(STORED / "format-1", folder / "home")
    shutil.copytree(STORED / "format-2", folder / "search")
    return folder


@pytest.fixture(scope="module")
def redis(folder):
    deployment = Deployment(folder / "redis")
    yield deployment
    deployment.kill()


@pytest.fixture(scope="module")
def both(folder, redis):
    options = ["--log-dir", folder / "logs", "--redis-url", redis.url, "--redis-prefix", "shop"]
    server = Server(folder, f"home={folder}/home", f"search={folder}/search", *options)
    yield server
    server.stop()


def test_a_request_chooses_a_model_and_the_default_is_the_first(both, folder):
    home, search = both.rank(APPS, USER), both.rank(APPS, USER, model="search")
    assert (home["model"], search["model"]) == ("home", "search")
    assert scores(home) == expected(folder / "home")
    assert scores(search) == expected(folder / "search")
    assert scores(search) != expected(folder / "home")

    body = {"model": "search", "context": USER, "candidates": APPS}
    assert scores(both.http.post("/v1/explain", json=body).json()) == expected(folder / "search")
    large = both.http.post("/v1/rank", content=json.dumps(body) + " " * (1 << 20))
    assert scores(large.json()) == expected(folder / "search")
    assert both.http.get("/v1/model?model=search").json()["name"] == "search"
    assert both.http.get("/v1/model").json()["name"] == "home"
    example = both.http.post("/console/example", json={"model": "search"}).json()["request"]
    assert both.http.post("/v1/rank", json=example).json()["model"] == "search"


@pytest.mark.parametrize("path", ["/v2/models/search", "/v2/models/search/versions/1"])
def test_the_open_inference_protocol_names_the_model_in_the_path(both, folder, path):
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": data}
        for name, data in {"user_id": ["u17"], "item_id": APPS}.items()
    ]
    answer = both.http.post(f"{path}/infer", json={"inputs": inputs}).json()
    assert answer["model_name"] == both.http.get(path).json()["name"] == "search"
    assert dict(zip(APPS, answer["outputs"][0]["data"], strict=True)) == expected(folder / "search")


def test_an_unknown_model_is_a_404_that_lists_the_others(both):
    body = {"model": "ranker", "candidates": APPS}
    for answer in (
        both.http.post("/v1/rank", json=body),
        both.http.post("/v1/explain", json=body),
        both.http.post("/v1/feedback", json={"model": "ranker", "id": "app1", "user": "u1"}),
        both.http.get("/v1/model?model=ranker"),
        both.http.post("/v2/models/ranker/infer", json={"inputs": []}),
    ):
        assert answer.status_code == 404
        assert "there is no model 'ranker'; name one of 'home', 'search'" in answer.text
    assert error_of(both.http.post("/v1/rank", json=body | {"model": 3}))[0] == 422
    assert error_of(both.http.post("/v1/rank", content="{"))[0] == 400


def test_a_lone_repository_is_ranker_and_shows_no_name(server):
    assert "model" not in server.rank(APPS, model="ranker")
    assert server.http.get("/health/ready").json() == {"status": "ready"}
    for padding in ("", " " * (1 << 20)):
        body = json.dumps({"model": "home", "candidates": APPS}) + padding
        assert error_of(server.http.post("/v1/rank", content=body)) == (404, "unknown_model")


def test_each_model_has_its_own_metrics_and_logs(both, folder):
    def count(name, outcome):
        return both.metric("widerank_requests_total", model_name=name, outcome=outcome)

    before = [count(name, outcome) for name in ("home", "search") for outcome in ("ok", "invalid")]
    request_id = both.rank(APPS, USER, model="search")["request_id"]
    both.http.post("/v1/rank", json={"model": "search", "candidates": 7})
    after = [count(name, outcome) for name in ("home", "search") for outcome in ("ok", "invalid")]
    assert [now - then for now, then in zip(after, before, strict=True)] == [0, 0, 1, 1]

    def logged(name, stream):
        return "".join(path.read_text() for path in (folder / "logs" / name).glob(f"{stream}-*"))

    feedback = [
        {"model": "search", "request_id": request_id, "id": "app1"},
        {"model": "home", "request_id": "for-home", "id": "app1"},
    ]
    assert both.http.post("/v1/feedback", json=feedback).json() == {"stored": 2}
    wait_for(lambda: request_id in logged("search", "impressions"))
    assert request_id in logged("search", "feedback")
    assert "for-home" in logged("home", "feedback")
    assert request_id not in logged("home", "impressions") + logged("home", "feedback")
    line = wait_for(lambda: [line for line in both.logs() if line.get("request_id") == request_id])
    assert line[0]["model"] == "search"

    mixed = run("dataset", folder / "logs", "--out", folder / "rows.parquet")
    assert "has the logs of several models (home, search)" in mixed.stderr


def test_feedback_for_several_models_is_checked_whole(both):
    before = both.metric("widerank_feedback_total")
    good = {"model": "home", "id": "app1", "user": "u1"}
    answer = both.http.post("/v1/feedback", json=[good, good | {"model": "search", "event": "x"}])
    assert answer.json()["error"]["message"].startswith("[1].event")
    assert both.metric("widerank_feedback_total") == before


@pytest.mark.parametrize("event", [None, "shown", "Click"])
def test_feedback_that_could_be_for_either_model_is_refused(both, event):
    before = both.metric("widerank_feedback_total")
    unnamed = {"id": "app1", "user": "u1", "event": event}
    answer = both.http.post("/v1/feedback", json=[unnamed | {"model": "home"}, unnamed])
    assert answer.status_code == 422
    assert "[1].model: this event could be for 'home' or 'search'" in answer.text
    assert both.metric("widerank_feedback_total") == before


def test_feedback_goes_to_the_only_model_that_has_its_head(folder, serve):
    server = serve(f"home={folder}/home", f"feed={STORED}/format-2-signals")
    event = {"id": "app1", "user": "u1", "event": "share"}
    assert server.http.post("/v1/feedback", json=[event, event]).json() == {"stored": 2}
    assert server.metric("widerank_feedback_total", model_name="feed") == 2
    assert server.metric("widerank_feedback_total", model_name="home") == 0
    answer = server.http.post("/v1/feedback", json=event | {"event": "buy"})
    assert "[0].event: no model predicts 'buy'" in answer.text


def test_a_policy_is_one_models(both, folder, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('score = "price"\n')
    routing = (folder / "search" / "routing.json").read_text()
    assert run("models", "policy", folder / "search", policy).returncode == 0
    wait_for(lambda: both.rank(APPS, USER, model="search").get("policy"))
    assert scores(both.rank(APPS, USER)) == expected(folder / "home")
    (folder / "search" / "routing.json").write_text(routing)
    wait_for(lambda: "policy" not in both.rank(APPS, USER, model="search"))


def test_live_features_are_shared_within_a_prefix_only(both, folder, redis, serve):
    other = serve(folder / "home", "--redis-url", redis.url)
    item = {"id": "new", "category": "games", "price": 3}
    assert both.http.put("/v1/items", json=[item]).status_code == 200
    assert other.http.put("/v1/items", json=[item | {"id": "theirs"}]).status_code == 200
    for name in ("home", "search"):
        assert scores(both.rank(["new"], USER, model=name)) == expected(folder / name, [item])
    assert other.rank(["new", "theirs"])["unknown_ids"] == ["new"]

    cleared = run("features", "clear", "--items", "--redis-url", redis.url, "--redis-prefix=shop")
    assert cleared.stdout == "Deleted 1 items.\n"
    wait_for(lambda: both.rank(["new", "theirs"])["unknown_ids"] == ["new", "theirs"])
    assert other.rank(["theirs"])["unknown_ids"] == []


def test_every_key_has_the_prefix_and_each_model_its_own_stream(folder, serve, tmp_path):
    redis = Deployment(tmp_path / "redis")
    try:
        models = f"home={folder}/home,search={folder}/search"
        env = {"WIDERANK_MODELS": models, "WIDERANK_REDIS_PREFIX": "eu:shop"}
        server = serve("--no-drift", "--redis-url", redis.url, env=env)
        server.http.put("/v1/users", json=[{"id": "u1", "age": 30}])
        server.http.post("/v1/feedback", json={"model": "search", "id": "app1", "user": "u1"})
        with Connection(redis.url).using("test") as client:
            wait_for(lambda: client.exists("eu:shop:{events:search}:log"))
            assert not client.exists("eu:shop:{events:home}:log")
            assert client.exists("eu:shop:schema")
            assert all(key.startswith(b"eu:shop:") for key in client.scan_iter())
    finally:
        redis.kill()


def test_a_broken_model_stops_no_other_and_starts_once_mended(models, serve, tmp_path):
    late = tmp_path / "late"
    server = serve(f"late={late}", f"home={models}", "--workers", 2)

    def health():
        return server.http.get("/health/ready").json()

    assert health() == {"status": "degraded", "models": {"late": "unavailable", "home": "ready"}}
    assert scores(server.rank(APPS, USER, model="home")) == expected(models)
    refused = server.http.post("/v1/rank", json={"candidates": APPS})
    assert error_of(refused) == (503, "model_unavailable")
    assert "is not a folder" in refused.text
    assert server.http.get("/v2/models/late/ready").status_code == 400
    assert server.http.get("/v2/models/home/ready").status_code == 200
    assert server.http.get("/openapi.json").status_code == 200
    assert server.metric("widerank_rollout_refusals", model_name="late") == 1
    assert server.metric("widerank_rollout_refusals", model_name="home") == 0

    shutil.copytree(models, late)
    # Health is one worker's, and the metric covers both.
    wait_for(lambda: server.metric("widerank_rollout_refusals", model_name="late") == 0)
    assert health()["status"] == "ready"
    assert scores(server.rank(APPS, USER)) == expected(models)

    (late / "routing.json").write_text("{")
    wait_for(lambda: health()["models"] == {"late": "refusing", "home": "ready"})
    assert server.rank(APPS, USER)["model"] == "late"


def test_a_server_with_no_usable_model_exits_with_each_cause(tmp_path):
    result = run("serve", f"a={tmp_path}/a", f"b={tmp_path}", "--port", 0)
    assert result.returncode == 1
    assert f"a: {tmp_path}/a is not a folder" in result.stderr
    assert f"b: {tmp_path} has no live version" in result.stderr


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["a", "b"], "'a' is not NAME=REPOSITORY"),
        (["a=x", "b="], "'b=' is not NAME=REPOSITORY"),
        (["a=x", "A=y"], "two models are named 'A'"),
        (["..=x"], "'..' cannot be a model's name"),
        (["{a}=x"], "cannot be a model's name"),
    ],
)
def test_bad_names(models, message):
    with pytest.raises(InputError, match=message):
        Settings.of(models=models)


@pytest.mark.parametrize("path", ["day=1", "runs/day=1", "my models, old"])
def test_a_path_is_not_taken_for_names(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    monkeypatch.setenv("WIDERANK_MODELS", path)
    (source,) = Settings.of().sources
    assert (source.name, str(source.path)) == ("ranker", path)


@pytest.mark.parametrize("prefix", ["", "{a}", "a b", "a*"])
def test_bad_prefixes(prefix):
    with pytest.raises(InputError, match="--redis-prefix"):
        Connection("redis://127.0.0.1:1", prefix=prefix)
