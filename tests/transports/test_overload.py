"""A real server with more work than time. It is stopped while requests are sent, so that they
reach it together whatever the speed of the host."""

import json
import os
import signal
import time
from contextlib import contextmanager

import msgspec
import psutil
import pytest

from tests.support.server import wait_for
from tests.support.sockets import request
from widerank.repository.manifest import read_manifest, seal
from widerank.serving.settings import Settings
from widerank.transports.http.backoff import Backoff

V1, V2 = PATHS = ["/v1/rank", "/v2/models/ranker/infer"]
APPS = [f"app{number}" for number in range(40)]


def ranking(path, size, name="r", **parameters):
    ids = (APPS * 250)[:size]
    tensor = {"name": "item_id", "shape": [size], "datatype": "BYTES", "data": ids}
    body = {"candidates": ids, **parameters}
    if path == V2:
        body = {"inputs": [tensor], "parameters": parameters}
    return request(json.dumps(body).encode(), b"x-request-id: %b\r\n" % name.encode(), path)


@contextmanager
def stopped(server, seconds=0):
    process = psutil.Process(server.process.pid)
    process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
        time.sleep(seconds)
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("path", PATHS)
def test_time_spent_unread_counts_against_the_budget(server, connect, path):
    with stopped(server, 0.3):
        hurried, patient = connect(server), connect(server)
        hurried.send(ranking(path, 5, budget_ms=50))
        patient.send(ranking(V1, 5))
    assert hurried.answer()[0] == 503
    assert patient.answer()[1]["took_ms"] > 280


@pytest.mark.parametrize("path", PATHS)
def test_a_connection_that_is_shed_again_and_again_is_slowed_down(server, connect, path):
    client = connect(server)
    with stopped(server, 0.3):
        client.send(ranking(path, 5, budget_ms=50) * 8)
    start = time.monotonic()
    assert [client.answer()[0] for _ in range(8)] == [503] * 8
    assert time.monotonic() - start > 0.25
    assert client.ask(ranking(path, 5))[0] == 200


def test_a_refusal_is_held_back_only_from_a_client_that_does_not_wait():
    backoff, now, delays = Backoff(), 100.0, []
    for _ in range(12):
        delays.append(backoff.next_delay(now))
        now += delays[-1]
    assert delays[0] == 0 < delays[1] < delays[4] < delays[-1] < 1
    assert backoff.next_delay(now + 1) == 0
    backoff.reset()
    assert backoff.next_delay(now + 1) == 0


def test_with_no_first_pass_every_answer_has_scores(serve, own_models, connect):
    manifest = read_manifest(own_models / "1")
    contract = msgspec.structs.replace(manifest.contract, first_pass=False)
    seal(own_models / "1", msgspec.structs.replace(manifest, contract=contract))
    server = serve(own_models)
    hurried = server.rank(APPS * 50, budget_ms=0.001)
    clients = [connect(server) for _ in range(150)]
    assert clients[-1].ask(ranking(V1, 1))[0] == 200  # All are accepted by now.
    alone = min(server.rank(APPS * 50, top_k=1)["took_ms"] for _ in range(5))
    message = ranking(V1, 2000, top_k=1, budget_ms=100 * alone)
    with stopped(server):
        for client in clients:
            client.send(message)
    answers = [client.answer() for client in clients]
    assert {status for status, _ in answers} <= {200, 503}
    scored = [answer["scored"] for status, answer in answers if status == 200]
    assert min([*scored, hurried["scored"]]) == 32


@pytest.mark.parametrize("path", PATHS)
def test_others_are_answered_while_a_large_body_is_parsed(server, connect, path):
    # The fault at its end means that all of its time goes to parsing.
    lists = [APPS * 4] * 9999 + [[{}]]
    body = {"candidates": [{"id": 1, "installed": apps} for apps in lists]}
    if path == V2:
        tensor = {"name": "installed", "shape": [10_000, 160], "datatype": "BYTES", "data": lists}
        body = {"inputs": [tensor]}
    name = os.urandom(4).hex()
    message = request(json.dumps(body).encode(), b"x-request-id: %b\r\n" % name.encode(), path)
    large, small = connect(server), connect(server)
    large.send(message[:-1])
    for _ in range(200):  # Each gives the server a round in which to read more of the body.
        small.ask(ranking(path, 1))
    with stopped(server):
        large.send(message[-1:])
        small.send(ranking(path, 1, f"{name}-small") * 5)
    assert large.answer()[0] == 422

    def logged():
        ids = [line.get("request_id", "") for line in server.logs()]
        return name in ids and [logged for logged in ids if logged.startswith(name)]

    assert wait_for(logged) == [f"{name}-small"] * 5 + [name]


@pytest.mark.parametrize(
    ("cores", "options", "expected"),
    [
        (1, {}, (1, 1, 1)),
        (2, {}, (2, 2, 1)),
        (2, {"threads": 1}, (2, 1, 1)),
        (8, {"workers": 1}, (1, 8, 8)),
        (8, {"threads": 4}, (2, 4, 4)),
        (64, {}, (16, 4, 4)),
    ],
)
def test_workers_and_threads_follow_the_cores(monkeypatch, cores, options, expected):
    monkeypatch.setattr("widerank.serving.settings.usable_cores", lambda: cores)
    settings = Settings(models="models", **options)
    assert (settings.worker_count, settings.thread_count, settings.threads_under_load) == expected


def test_of_several_workers_one_that_cuts_a_request_lets_its_connection_go(serve, models):
    server = serve(models, "--workers", 2)

    def connection_header(budget_ms):
        body = {"candidates": APPS * 50, "top_k": 1, "budget_ms": budget_ms}
        return server.http.post(V1, json=body).headers.get("connection")

    wait_for(lambda: connection_header(30_000) is None)
    assert wait_for(lambda: connection_header(0.001)) == "close"
