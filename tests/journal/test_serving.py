"""The logs of a real server."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.support.journal import records
from tests.support.server import Server, run, wait_for

APPS = [f"app{number}" for number in range(40)]


@pytest.fixture(scope="module")
def logging(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logging")
    server = Server(folder, models, "--log-dir", folder / "logs")
    yield server, folder / "logs"
    server.stop()


def logged(folder, request_id):
    return [line for line in records(folder, "impressions") if line["request_id"] == request_id]


def test_only_what_users_are_shown_is_logged(logging):
    server, folder = logging
    explained = server.http.post("/v1/explain", json={"candidates": APPS, "top_k": 1}).json()
    answer = server.rank(APPS, {"user_id": "u1", "timestamp": 5}, top_k=3)

    (line,) = wait_for(lambda: logged(folder, answer["request_id"]))
    assert line["ids"] == [item["id"] for item in answer["items"]]
    assert line["scores"] == [item["score"] for item in answer["items"]]
    assert line["context"] == {"user_id": "u1"}
    assert not logged(folder, explained["request_id"])


def test_the_protocols_id_and_top_k_say_what_to_log(logging):
    server, folder = logging
    inputs = [{"name": "item_id", "datatype": "BYTES", "shape": [40], "data": APPS}]
    body = {"id": "page-7", "inputs": inputs, "parameters": {"top_k": 2}}
    scores = server.http.post("/v2/models/ranker/infer", json=body).json()["outputs"][0]["data"]

    (line,) = wait_for(lambda: logged(folder, "page-7"))
    assert len(scores) == 40
    assert line["scores"] == sorted(scores, reverse=True)[:2]


def test_feedback_is_on_disk_when_it_is_acknowledged(logging):
    server, folder = logging
    one = {"request_id": "r1", "id": 2**70, "label": True}
    many = [{"request_id": "r2", "id": 'a\n"b', "label": label} for label in (0, 1)]

    answers = [server.http.post("/v1/feedback", json=body).json() for body in (one, many, [])]

    assert answers == [{"stored": 1}, {"stored": 2}, {"stored": 0}]
    stored = [(line["id"], line["label"]) for line in records(folder, "feedback")]
    assert stored == [(2**70, 1), ('a\n"b', 0), ('a\n"b', 1)]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"label": 2}, "label"),
        ({"label": None}, "label"),
        ({"id": 1.5}, "id"),
        ({"request_id": ""}, "request_id"),
        ({"lable": 1}, "lable"),
        ({"request_id": None}, "[1].user"),
        ({"event": "clik"}, "shown, click"),
        ({"event": "shown"}, "no label"),
        ({"value": 3}, "not both"),
        ({"position": -1}, "position"),
        ({"time": "now"}, "time"),
    ],
)
def test_one_bad_piece_of_feedback_stores_none(logging, change, named):
    server, folder = logging
    good = {"request_id": "refused", "id": "app1", "label": 1}

    answer = server.http.post("/v1/feedback", json=[good, good | change])

    assert answer.status_code == 422
    assert named in answer.json()["error"]["message"]
    assert "refused" not in [line["request_id"] for line in records(folder, "feedback")]


def test_without_a_log_folder_feedback_is_refused(server):
    answer = server.http.post("/v1/feedback", json={"request_id": "r", "id": 1, "label": 1})

    assert answer.status_code == 409
    assert "--log-dir" in answer.json()["error"]["message"]


def test_an_unusable_log_folder_stops_the_start(models, tmp_path):
    (tmp_path / "file").touch()

    result = run("serve", models, "--port", 0, "--workers", 1, "--log-dir", tmp_path / "file")

    assert result.returncode == 1
    assert "error: --log-dir: cannot make" in result.stderr


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_fails_feedback_but_not_ranking(models, serve, tmp_path):
    server = serve(models, "--log-dir", tmp_path, "--no-access-log")
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20_000, most))
    feedback = [{"request_id": "r", "id": number, "label": 1} for number in range(1000)]

    for _ in range(30):
        assert server.rank(APPS)["scored"] == 40
    refused = server.http.post("/v1/feedback", json=feedback)

    def dropped():
        return server.metric("widerank_impressions_dropped_total")

    wait_for(lambda: 40 * len(records(tmp_path, "impressions")) + dropped() == 1200)
    assert dropped() > 0
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert server.http.post("/v1/feedback", json=feedback).status_code == 200
    assert len(records(tmp_path, "feedback")) == 1000
    request_id = server.rank(APPS)["request_id"]
    wait_for(lambda: logged(tmp_path, request_id))


def test_kill_9_loses_no_acknowledged_feedback_and_no_older_impression(models, serve, tmp_path):
    server = serve(models, "--log-dir", tmp_path)
    answered, acknowledged = {}, []

    def click_until_the_server_dies():
        http = httpx.Client(base_url=server.url, timeout=60, trust_env=False)
        with http, suppress(httpx.TransportError):
            for _ in range(100_000):
                body = {"candidates": APPS, "top_k": 5}
                request_id = http.post("/v1/rank", json=body).json()["request_id"]
                answered[request_id] = time.monotonic()
                body = {"request_id": request_id, "id": "app1", "label": 1}
                http.post("/v1/feedback", json=body).raise_for_status()
                acknowledged.append(request_id)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(click_until_the_server_dies) for _ in range(4)]
        try:
            wait_for(lambda: len(acknowledged) > 50)
            mark = time.monotonic()
            wait_for(lambda: answered[acknowledged[-1]] > mark + 1.2)
        finally:
            killed = time.monotonic()
            server.process.kill()
    for client in clients:
        client.result()

    older = {request_id for request_id, at in answered.items() if at < killed - 1}
    assert len(older) > 50
    assert older <= {line["request_id"] for line in records(tmp_path, "impressions")}
    assert set(acknowledged) <= {line["request_id"] for line in records(tmp_path, "feedback")}


def test_a_server_that_is_stopped_writes_what_is_waiting(models, serve, tmp_path):
    server = serve(models, "--log-dir", tmp_path)
    prices = {"id": list(range(10_000)), "price": list(range(10_000))}
    answer = server.rank(prices)
    server.stop()

    (line,) = logged(tmp_path, answer["request_id"])
    assert line["candidates"] == [{"price": item["id"]} for item in answer["items"]]
