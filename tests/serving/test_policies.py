"""Formulas, rules and policies, through a real server."""

import shutil

import msgspec
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http as triton

from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.benchmarks.reference.heads import give_heads
from tests.support.journal import records
from tests.support.redis_servers import Deployment
from tests.support.server import Server, wait_for
from tests.support.tensors import tensors_of
from widerank import Ranker
from widerank.repository.policy import Policy, Rule
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, PolicyCanary, Routing

APPS = [f"app{number}" for number in range(40)]
USER = {"user_id": "u1"}
HEADS = ["click", "like", "watch_s"]
POLICIES = [
    Policy("like + bid", (Rule(cap="category", most=1),), ("bid",)),
    Policy("-click - age"),
    Policy(rules=(Rule(filter="price < 3 and age > 0"), Rule(cap="category", most=1))),
]


class Site:
    """Version 1 has one head. Versions 2 and 3 have three, and 3 has a formula of its own."""

    def __init__(self, folder, models):
        self.repository = repository = Repository(shutil.copytree(models, folder / "models"))
        for score in (None, "like"):
            give_heads(repository.folder(add_variant(repository.root, 0)), score=score)
        for policy in POLICIES:
            repository.add_policy(policy)
        self.logs, self.redis = folder / "logs", Deployment(folder)
        options = ["--log-dir", self.logs, "--redis-url", self.redis.url, "--grpc-port", 0]
        self.server = Server(folder, repository.root, *options)

    def serve(self, live=2, **others):
        wanted = msgspec.to_builtins(self.repository.reroute(lambda _: Routing(live, **others)))
        wait_for(lambda: (model := self.model())["routing"] == wanted and not model["refused"])
        return self.server

    def model(self):
        return self.server.http.get("/v1/model").json()


@pytest.fixture(scope="module")
def site(tmp_path_factory, models):
    site = Site(tmp_path_factory.mktemp("site"), models)
    yield site
    site.server.stop()
    site.redis.kill()


@pytest.mark.parametrize("copies", [1, 20, 200], ids=["small", "shaped", "large"])
def test_a_body_of_any_size_is_ranked_as_ranker_ranks_it(site, copies):
    candidates = [{"id": app, "bid": at % 7} for at, app in enumerate(APPS * copies)]
    rules = [{"filter": "price < 3"}, {"cap": "category", "most": 2}, {"pin": "none", "at": 1}]
    fields = {"score": "like + bid", "rules": rules, "top_k": 9}
    expected = Ranker.load(site.repository.root, 2).rank(
        USER, candidates, **fields, return_features=["category"]
    )
    server = site.serve()

    for _ in range(2):
        answer = server.rank(candidates, USER, **fields, **{"return": ["category"]})
        assert answer["items"] == msgspec.to_builtins(expected.items)
        assert answer["unmet_rules"] == rules[-1:]
    assert list(answer["items"][0]["scores"]) == HEADS


def test_a_misspelt_name_is_a_422(site):
    answer = site.serve().http.post("/v1/rank", json={"candidates": APPS, "score": "watch"})
    assert (answer.status_code, answer.json()["error"]["code"]) == (422, "unknown_feature")
    assert "did you mean 'watch_s'" in answer.text


def test_a_client_behind_a_proxy_reads_no_users_features_without_a_key(site, serve):
    keyed = serve(site.repository.root, env={"WIDERANK_API_KEY": "k" * 20})
    headers = {"X-Forwarded-For": "127.0.0.2", "Authorization": f"Bearer {'k' * 20}"}

    def status(server, **fields):
        body = {"context": USER, "candidates": APPS, **fields}
        return server.http.post("/v1/rank", json=body, headers=headers).status_code

    keyless = site.serve(policy=2)
    for fields in ({"return": ["age"]}, {"score": "age"}, {"rules": [{"filter": "age > 9"}]}):
        assert (status(keyless, **fields), status(keyed, **fields)) == (403, 200)
        keyless.rank(APPS, USER, **fields)
    assert status(keyless) == status(keyless, **{"return": ["price"]}) == 200


def test_a_policys_filter_reads_users_features_beside_a_clients_own_rules(site):
    server = site.serve(policy=3)

    def ranked(rules):
        body = {"context": USER, "candidates": APPS, "rules": rules, "return": ["price"]}
        return server.http.post("/v1/rank", json=body, headers={"X-Forwarded-For": "127.0.0.2"})

    items = ranked([{"cap": "id", "most": 1}]).json()["items"]
    assert max(item["features"]["price"] for item in items) < 3
    assert len(items) > len(server.rank(APPS, USER)["items"])  # The policy's cap is replaced.
    assert ranked([{"filter": "age > 9"}]).status_code == 403


def test_a_policy_is_tried_on_a_share_of_users_and_logged(site):
    canary = PolicyCanary(1, 0.5)
    server, users = site.serve(policy_canary=canary), [f"u{number}" for number in range(30)]

    answers = {
        user: server.rank([{"id": "app1", "bid": 5}, *APPS], {"user_id": user}) for user in users
    }

    def logged():
        lines = {line["request_id"]: line for line in records(site.logs, "impressions")}
        return answers[users[-1]]["request_id"] in lines and lines

    lines = wait_for(logged)
    assert 0 < sum(map(canary.takes, users)) < len(users)
    for user, answer in answers.items():
        line, items = lines[answer["request_id"]], answer["items"]
        assert answer.get("policy") == line.get("policy") == (1 if canary.takes(user) else None)
        assert (len(items) < len(APPS)) == (items[0]["score"] > 5) == canary.takes(user)
        assert (line["ids"], line["scores"]) == tuple(
            [i[key] for i in items] for key in ("id", "score")
        )
        assert line["predictions"] == {h: [item["scores"][h] for item in items] for h in HEADS}


def test_live_records_may_carry_a_policys_inputs(site):
    server = site.serve(policy=1)
    assert server.http.put("/v1/items", json=[{"id": "fresh", "bid": 50}]).status_code == 200
    assert server.http.put("/v1/users", json=[{"id": "rich", "bid": 9}]).status_code == 200

    items = server.rank(["app1", "fresh"], {"user_id": "rich"})["items"]

    assert [(item["id"], int(item["score"])) for item in items] == [("fresh", 50), ("app1", 9)]


@pytest.mark.parametrize(
    ("routing", "refused"),
    [
        (Routing(1, policy=1), None),
        (Routing(2, policy=9), None),
        (Routing(2, canary=Canary(1, 1), policy=1), 1),
    ],
)
def test_a_server_keeps_what_it_has_when_a_version_and_a_policy_do_not_fit(site, routing, refused):
    server = site.serve(policy=1)
    site.repository.reroute(lambda _: routing)

    (refusal,) = wait_for(lambda: site.model()["refused"])

    answer = server.rank(APPS, USER)
    assert (refusal["version"], answer["version"], answer["policy"]) == (refused, 2, 1)


@pytest.mark.parametrize(("live", "shadow", "policy"), [(2, 3, 1), (3, 2, None), (2, 3, None)])
def test_the_shadow_is_compared_by_the_live_versions_formula(site, live, shadow, policy):
    server = site.serve(live, shadow=shadow, policy=policy)

    def figures():
        names = ("agreement_count", "agreement_sum", "score_difference_sum")
        return np.array([server.metric(f"widerank_shadow_{n}", version=str(shadow)) for n in names])

    before = figures()
    server.rank(APPS, USER, rules=[{"filter": "price < 3"}])
    wait_for(lambda: (figures() - before)[:2].all())
    assert (figures() - before).tolist() == pytest.approx([1, 1, 0])


def test_v2_has_an_output_for_each_head_and_takes_a_policys_formula(site):
    server = site.serve(policy=1)
    items = {item["id"]: item for item in server.rank(APPS, rules=[])["items"]}
    ids = triton.InferInput("item_id", [len(APPS)], "BYTES")
    ids.set_data_from_numpy(np.array(APPS, object))
    named = [triton.InferRequestedOutput("like", False), triton.InferRequestedOutput("watch_s")]

    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        every, chosen = client.infer("ranker", [ids]), client.infer("ranker", [ids], outputs=named)
        outputs = client.get_model_metadata("ranker")["outputs"]

    assert [output["name"] for output in outputs] == ["score", *HEADS]
    assert every.as_numpy("score").tolist() == [items[app]["score"] for app in APPS]
    for result, heads in ((every, HEADS), (chosen, HEADS[1:])):
        for head in heads:
            assert result.as_numpy(head).tolist() == [items[app]["scores"][head] for app in APPS]
    assert chosen.as_numpy("score") is None


@pytest.mark.parametrize("protocol", [triton, tritonclient.grpc], ids=["http", "grpc"])
def test_v2_marks_the_rows_that_a_policy_filters_and_does_not_log_them(site, protocol):
    server = site.serve(policy=3)
    passing = server.rank(APPS, USER, rules=[{"filter": "price < 3"}])["items"]
    scores = {item["id"]: item["score"] for item in passing}
    blocked = [app for app in APPS if app not in scores]
    assert scores
    assert blocked
    address = f"127.0.0.1:{server.port}" if protocol is triton else server.grpc_address

    def infer(apps, request_id=""):
        tensors = [
            protocol.InferInput(*described).set_data_from_numpy(array)
            for described, array in tensors_of({"user_id": ["u1"], "item_id": apps})
        ]
        with protocol.InferenceServerClient(address) as client:
            return client.infer("ranker", tensors, request_id=request_id)

    result = infer(APPS, protocol.__name__)

    expected = [scores.get(app, -2) for app in APPS]
    assert result.as_numpy("score").tolist() == pytest.approx(expected, abs=1e-6)
    assert infer(blocked).as_numpy("like").tolist() == [-2] * len(blocked)
    answer = result.get_response()
    if protocol is triton:
        said = answer["parameters"]["policy"], answer["outputs"][0]["parameters"]["dropped_below"]
    else:
        line = answer.outputs[0].parameters["dropped_below"]
        said = answer.parameters["policy"].int64_param, line.double_param
    assert said == (3, -1)

    def logged():
        lines = records(site.logs, "impressions")
        return [line for line in lines if line["request_id"] == protocol.__name__]

    assert wait_for(logged)[0]["ids"] == list(scores)


def test_an_explanation_follows_the_rules_and_covers_each_head(site):
    body = {"context": USER, "candidates": APPS, "top_k": 2, "rules": [{"pin": "app9", "at": 0}]}
    item, _ = site.serve().http.post("/v1/explain", json=body).json()["items"]

    assert (item["id"], item["explanation"]) == ("app9", item["explanations"]["click"])
    watch = item["explanations"]["watch_s"]
    effects = sum(share["effect"] for share in (*watch["features"], *watch["crosses"]))
    total = watch["base"] + effects + watch["other_crosses"]
    assert np.exp(total) == pytest.approx(item["scores"]["watch_s"], rel=0.02)


def test_answers_that_rules_leave_empty_are_counted(site):
    server = site.serve()
    before = server.metric("widerank_emptied_total")

    assert server.rank([], USER, rules=[{"filter": "price < 0"}])["items"] == []
    assert server.rank(APPS, USER, rules=[{"filter": "id == 'app1'"}])["items"]
    assert server.rank(APPS, USER, rules=[{"filter": "price < 0"}])["items"] == []

    assert server.metric("widerank_emptied_total") == before + 1
