import gzip
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import httpx
import pytest

from tests.support.server import Server, run, wait_for
from widerank.errors import UnauthorizedError
from widerank.serving.keys import Keys
from widerank.serving.settings import Settings
from widerank.transports.http.access import check_access
from widerank.transports.http.request import RequestInfo

BODY = {"context": {"user_id": "u1"}, "candidates": ["app1", "app2"]}


def test_the_model_is_described(server):
    model = server.http.get("/v1/model").json()
    assert (model["version"], model["provider"], model["precision"]) == (1, "cpu", "int8")
    assert (model["users"], model["items"]) == (320, 40)
    assert {"name": "device", "kind": "category", "side": "impression", "values": 4} in model[
        "features"
    ]


def test_metrics_count_what_was_served(server):
    changes = {
        ("widerank_requests_total", ("outcome", "ok")): 1,
        ("widerank_requests_total", ("outcome", "invalid")): 1,
        ("widerank_candidates_received_total",): 3,
        ("widerank_candidates_scored_total",): 3,
        ("widerank_stage_seconds_count", ("stage", "model")): 1,
        ("widerank_score_count",): 1,
        ("widerank_feature_values_total", ("feature", "item_id"), ("state", "known")): 2,
        ("widerank_feature_values_total", ("feature", "item_id"), ("state", "unknown")): 1,
        ("widerank_feature_values_total", ("feature", "device"), ("state", "unknown")): 1,
        ("widerank_feature_values_total", ("feature", "hour"), ("state", "missing")): 1,
    }

    def read():
        return {key: server.metric(key[0], **dict(key[1:])) for key in changes}

    before = read()
    server.rank(["app1", "app2", "new"], {"device": "fridge"})
    server.http.post("/v1/rank", content=b"{")
    assert {key: value - before[key] for key, value in read().items()} == changes


def test_logs_carry_the_request_id_and_no_values(server):
    body = {"context": {"user_id": "private-user", "age": "private-age"}, "candidates": ["app1"]}
    answer = server.http.post("/v1/rank", json=body, headers={"X-Request-ID": 'a"b-17'})
    assert answer.headers["x-request-id"] == 'a"b-17'
    (line,) = wait_for(lambda: [x for x in server.logs() if x.get("request_id") == 'a"b-17'])
    assert (line["status"], line["error"]) == (422, "invalid_request")
    assert "private" not in str(server.logs())

    answer = server.http.post("/v1/rank", json=BODY, headers={"X-Request-ID": "x" * 500})
    assert answer.json()["request_id"] == answer.headers["x-request-id"] != "x" * 500


def test_a_key_guards_all_but_health_metrics_and_pages(serve, models):
    server = serve(models, "--collect", "campaign", env={"WIDERANK_API_KEY": "s3cret"})
    for path in ("/health/live", "/health/ready", "/metrics", "/docs", "/openapi.json"):
        answer = server.http.get(path)
        assert answer.status_code == 200
        assert "app1" not in answer.text
    for header in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "s3cret"}):
        assert server.http.post("/v1/rank", json=BODY, headers=header).status_code == 401
        assert server.http.get("/v1/model", headers=header).status_code == 401
    server.http.headers["Authorization"] = "Bearer s3cret"
    assert server.rank(["app1"], {"campaign": "spring"})["scored"] == 1


@pytest.mark.parametrize(
    ("host", "origin", "allowed"),
    [
        ("127.0.0.1", None, True),
        ("localhost", b"http://localhost:8000", True),
        ("127.0.0.1", b"https://elsewhere.example", False),
        ("127.0.0.1", b"null", False),
        ("0.0.0.0", None, False),
    ],
)
def test_without_a_key_only_this_machine_may_write(host, origin, allowed):
    keys, headers = Keys(Settings(models="models")), {b"origin": origin} if origin else {}

    def check(path):
        info = RequestInfo(
            0, path=path, headers=headers, body=None, wait_for_body=None, backoff=None
        )
        check_access(keys, host, info, exists=True)

    check("/v1/rank")
    if allowed:
        check("/v1/feedback")
    else:
        with pytest.raises(UnauthorizedError):
            check("/v1/feedback")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "ranker.example"},
        {"X-Forwarded-For": "203.0.113.9"},
        {"Forwarded": "for=unknown"},
        {"X-Forwarded-Proto": "http"},
        {"X-Forwarded-Host": "ranker.example"},
        {"CF-Connecting-IP": "203.0.113.9"},
    ],
)
def test_without_a_key_the_clients_of_a_local_proxy_may_only_rank(server, headers):
    def status(path):
        return server.http.post(path, json={"candidates": []}, headers=headers).status_code

    assert (status("/v1/rank"), status("/v1/explain")) == (200, 401)


@pytest.mark.parametrize(
    "endpoint",
    ["POST /v1/rank", "POST /v1/explain", "POST /v1/feedback", "PUT /v1/items", "PUT /v1/users"],
)
def test_a_compressed_body_is_refused_everywhere(server, endpoint):
    body = gzip.compress(json.dumps(BODY).encode())
    answer = server.http.request(
        *endpoint.split(), content=body, headers={"Content-Encoding": "gzip"}
    )
    assert (answer.status_code, answer.json()["error"]["code"]) == (415, "compressed")


def test_the_identity_encoding_is_not_compression(server):
    assert server.http.post(
        "/v1/rank", json=BODY, headers={"Content-Encoding": "Identity"}
    ).is_success


@pytest.mark.parametrize("word", ["NaN", "Infinity", "-Infinity"])
def test_a_number_that_json_lacks_is_named(server, word):
    tensor = {"name": "price", "shape": [1], "datatype": "FP64", "data": [float(word)]}
    bodies = {
        "/v1/rank": {"candidates": [{"id": "NaN", "price": float(word)}]},
        "/v2/models/ranker/infer": {"inputs": [tensor]},
    }
    for path, body in bodies.items():
        answer = server.http.post(path, content=json.dumps(body))
        assert answer.status_code == 400
        assert f"has {word.lstrip('-')} at byte" in answer.text
    assert "NaN" not in server.http.post("/v1/rank", content='{"candidates": ["NaN",]}').text


def test_a_flood_is_shed_with_whole_answers_on_connections_that_stay_usable(serve, models):
    server = serve(models, "--threads", 1)
    candidates = ["app1"] * 10_000
    alone = min(server.rank(candidates, top_k=1)["took_ms"] for _ in range(5))
    body = json.dumps({"candidates": candidates, "top_k": 1, "budget_ms": 20 * alone})
    shed, deadline = [], time.monotonic() + 30

    def flood(name):
        with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
            while len(shed) < 200:
                assert time.monotonic() < deadline
                connection.request("POST", "/v1/rank", body, {"X-Request-ID": name})
                answer = connection.getresponse()
                content = json.load(answer)
                assert (answer.headers["x-request-id"], answer.will_close) == (name, False)
                if answer.status == 200:
                    assert content["items"][0]["id"] == "app1"
                    continue
                assert (answer.status, content["error"]["code"]) == (503, "overloaded")
                assert answer.headers["retry-after"] == "1"
                shed.append(name)

    with ThreadPoolExecutor(100) as pool:
        list(pool.map(flood, [f"client-{number}" for number in range(100)]))
    assert server.metric("widerank_requests_total", outcome="shed") == len(shed)
    wait_for(lambda: sum(line.get("error") == "overloaded" for line in server.logs()) == len(shed))
    assert server.rank(["app1"])["scored"] == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_drains_without_a_failed_request(serve, models, ending):
    # The tests themselves may run under `nohup`.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    server = serve(models, "--drain-s", 1)
    signal.signal(signal.SIGHUP, before)
    large = {"candidates": ["app1"] * 10_000, "top_k": 1}

    def keep_asking():
        """As a load balancer does: stop only when readiness fails."""
        statuses = []
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            while client.get("/health/ready").status_code == 200 and len(statuses) < 5000:
                statuses.append(client.post("/v1/rank", json=large).status_code)
        return statuses

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        wait_for(lambda: server.metric("widerank_requests_total", outcome="ok") > 10)
        server.process.send_signal(ending)
        assert {status for client in clients for status in client.result()} == {200}
    assert server.process.wait(30) == 0


def test_a_server_under_nohup_outlives_its_terminal(models, tmp_path):
    server = Server(tmp_path, models, wrapper=["sh", "-c", 'trap "" HUP; exec "$@"', "sh"])
    try:
        server.process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(0.7)
        assert server.rank(["app1"])["scored"] == 1
    finally:
        server.stop()


def test_workers_share_metrics_and_a_dead_one_is_replaced(serve, models):
    server = serve(models, "--workers", 2)

    def loaded():
        with suppress(httpx.TransportError):
            return server.metric("widerank_model_info")

    wait_for(lambda: len(server.workers()) == 2)
    for _ in range(20):
        server.http.post("/v1/rank", json=BODY, headers={"Connection": "close"})
    wait_for(lambda: server.metric("widerank_requests_total", outcome="ok") == 20)

    os.kill(server.workers()[0], signal.SIGKILL)
    wait_for(lambda: len(server.workers()) == 3)
    assert wait_for(loaded) == 2
    assert "it was killed by signal 9" in [line.get("cause") for line in server.logs()]
    assert server.metric("widerank_requests_total", outcome="ok") == 20


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        (["--budget-ms", "0"], {}, "--budget-ms"),
        (["--path-prefix", "http://host/ranker"], {}, "a plain path"),
        ([], {"WIDERANK_WORKERS": "many"}, "WIDERANK_WORKERS"),
        (["--provider", "cuda", "--workers", "2"], {}, "cannot use CUDA"),
    ],
)
def test_a_server_that_cannot_start_says_why(models, options, env, message):
    result = run("serve", models, "--port", 0, *options, env=env | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_port_in_use_and_an_empty_repository_are_one_line_errors(server, models, tmp_path):
    taken, empty = run("serve", models, "--port", server.port), run("serve", tmp_path)
    assert taken.stderr.startswith(f"error: cannot listen on 127.0.0.1:{server.port}")
    assert empty.stderr == f"error: {tmp_path} has no live version; run `widerank train` first\n"


@pytest.mark.parametrize(
    ("path", "logged"),
    [
        ("/v1/users/u17", "(unknown)"),
        ("/v2/models/u17/infer", "/v2/models/{model}/infer"),
        ("/v1/users", "/v1/users"),
        ("/v1/rank", "/v1/rank"),
    ],
)
def test_the_access_log_names_the_endpoint_and_never_quotes_a_path(server, path, logged):
    request_id = server.http.post(path, json={}).headers["x-request-id"]

    (line,) = wait_for(lambda: [at for at in server.logs() if at.get("request_id") == request_id])
    assert line["path"] == logged
    assert "u17" not in str(line)
