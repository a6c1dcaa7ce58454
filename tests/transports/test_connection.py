"""What clients can do to a server's connections, on real sockets."""

import json
import resource
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

import psutil
import pytest

from tests.support.server import Server, wait_for
from tests.support.sockets import BODY, head, request

MIB = 1 << 20
HEALTH = b"GET /health/live HTTP/1.1\r\nhost: localhost\r\n\r\n"
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"


@pytest.fixture(scope="module")
def impatient(models, tmp_path_factory):
    options = ("--read-timeout-s", 1, "--keep-alive-s", 1)
    server = Server(tmp_path_factory.mktemp("server"), models, *options)
    yield server
    server.stop()


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss


def test_curl_can_rank_while_it_offers_http2(server):
    curl = ["curl", "--silent", "--http2", "--noproxy", "*", f"{server.url}/v1/rank", "-d", BODY]
    assert json.loads(subprocess.check_output(curl))["scored"] == 2


def test_an_offer_to_upgrade_is_ignored_however_the_request_arrives(server, connect):
    client, whole = connect(server), request(headers=H2C)
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for cut in range(0, len(whole), 5):
        client.send(whole[:cut])
        server.http.get("/health/live")  # Lets the server read the first part alone.
        assert client.ask(whole[cut:])[1]["scored"] == 2
    start = whole[: whole.index(b"content-length")]
    chunked = b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    client.send(start + chunked + request(BODY + b" " * MIB, H2C) + whole)
    assert [client.answer()[1]["scored"] for _ in range(3)] == [2, 2, 2]


def test_pipelined_requests_are_all_answered_in_order(server, connect):
    client, names = connect(server), [str(number) for number in range(400)]
    bodies = [json.dumps({"candidates": ["app1"] * count}).encode() for count in (1, 2, 2000)]
    requests = [request(bodies[int(n) % 3], b"x-request-id: %b\r\n" % n.encode()) for n in names]
    with ThreadPoolExecutor() as pool:
        pool.submit(client.send, b"".join(requests))
        assert [client.answer()[1]["request_id"] for _ in names] == names


@pytest.mark.parametrize(
    "message", [HEALTH, request(b'{"candidates": [%b1]}' % (b"1," * 999))], ids=["health", "rank"]
)
def test_a_client_that_never_reads_is_held_back_and_then_dropped(impatient, connect, message):
    client, before, batch = connect(impatient), memory(impatient), message * (MIB // len(message))

    def flood():
        for _ in range(64):
            client.send(batch)
            assert memory(impatient) - before < 30 * MIB

    with pytest.raises(ConnectionError):
        flood()
    assert memory(impatient) - before < 30 * MIB
    assert not [line for line in impatient.logs() if line["level"] == "error"]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (request(headers=b"cookie: %b\r\n" % (b"x" * 48_000)), 200),
        (request(headers=b"cookie: %b\r\n" % (b"x" * 16 * MIB)), 431),
        (request(headers=b"a:\r\n" * 5000), 431),
        (b"GET /health/live?%b HTTP/1.1\r\n\r\n" % (b"x" * 70_000), 414),
        (b"POST /v1/rank HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: " + b"x" * MIB, 431),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (b"hello\r\n\r\n", 400),
    ],
    ids=["large", "too large", "too many", "url", "trailer", "connect", "not http"],
)
def test_the_url_and_headers_are_limited(server, connect, message, status):
    assert connect(server).ask(message)[0] == status


def test_unfinished_bodies_are_limited_and_lock_nobody_out(serve, models, connect):
    server = serve(models, "--read-timeout-s", 60)
    small, before = connect(server), memory(server)
    small.send(request()[:-5])
    senders = [connect(server) for _ in range(16)]
    for sender in senders:
        sender.send(head(16 * MIB) + b" " * 15 * MIB)
        assert server.rank(["app1"])["scored"] == 1

    wait_for(lambda: sum(sender.readable() for sender in senders) == 12, timeout=20)
    assert memory(server) - before < 100 * MIB
    wait_for(lambda: server.metric("widerank_requests_total", outcome="shed") == 12)
    status, refusal = senders[0].answer()
    assert (status, refusal["error"]["code"]) == (503, "overloaded")
    assert small.ask(request()[-5:])[0] == 200
    assert connect(server).ask(request(BODY + b" " * 15 * MIB))[0] == 200


def test_at_the_open_file_limit_the_idlest_connection_is_closed(models, tmp_path, connect):
    limits = ["sh", "-c", 'ulimit -Sn 100; ulimit -Hn 200; exec "$@"', "sh"]
    server = Server(tmp_path, models, wrapper=limits)
    try:
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (200, 200)
        steady, idle = connect(server), []
        for number in range(300):
            idle.append(connect(server))
            idle[-1].send(HEALTH[: 10 * (number % 2)])  # Half of them begin a request.
            assert steady.ask(HEALTH)[0] == 200
        assert connect(server).ask(request())[0] == 200
        assert [client.readable() for client in idle[:100] + idle[-50:]] == [True] * 100 + [
            False
        ] * 50
    finally:
        server.stop()


def test_a_connection_is_closed_when_it_goes_idle_and_not_before(impatient, connect):
    silent, client = connect(impatient), connect(impatient)
    for _ in range(15):
        assert client.ask(request())[0] == 200
        time.sleep(0.1)
    assert silent.file.read() == client.file.read() == b""


def test_answers_with_no_body_are_sent_at_once(server, connect):
    client = connect(server)
    client.send(head(len(BODY), b"expect: 100-continue\r\n"))
    assert client.file.readline() + client.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert client.ask(BODY)[0] == 200
    for headers in ({}, {"Connection": "close"}):
        assert server.http.head("/nowhere", headers=headers).is_client_error


def test_the_read_timeout_is_for_each_request_of_a_client_that_is_always_mid_request(
    impatient, connect
):
    client, whole = connect(impatient), request()
    client.send(whole[:20])
    for _ in range(5):
        time.sleep(0.3)
        assert client.ask(whole[20:] + whole[:20])[0] == 200


def test_any_mix_of_requests_is_answered_in_order_however_it_is_cut(server, connect):
    start = b"POST /v1/rank HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    kinds = [
        (request(), 200),
        (HEALTH, 200),
        (request(BODY + b" " * 9000, H2C), 200),
        (start + b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY), 200),
        (request(b"{"), 400),
        (request(b" " * 5000, path="/v2/nowhere"), 404),
        (request(b" " * 5000, b"content-encoding: gzip\r\n"), 415),
    ]
    random, client = Random(0), connect(server)
    client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in range(40):
        messages, statuses = zip(*random.choices(kinds, k=5), strict=True)
        stream = b"".join(messages)
        for begin, end in pairwise([0, *sorted(random.sample(range(len(stream)), 5)), None]):
            client.send(stream[begin:end])
            server.http.get("/health/live")  # Lets the server read this part alone.
        assert tuple(client.answer()[0] for _ in statuses) == statuses


def test_a_trailer_is_not_taken_for_a_header(server, connect):
    start = b"POST /v1/rank HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    chunks = b"%x\r\n%b\r\n0\r\nx-request-id: late\r\n\r\n" % (len(BODY), BODY)
    assert connect(server).ask(start + chunks)[1]["request_id"] != "late"


def test_the_body_of_a_refused_request_is_skipped(server, connect):
    client, size = connect(server), 17 * MIB
    assert client.ask(head(size))[0] == 413
    assert client.ask(b" " * size + request())[0] == 200


@pytest.mark.parametrize(
    ("path", "size", "status"), [("/v1/rank", 17 * MIB, 413), ("/nowhere", 8 * MIB, 404)]
)
def test_an_early_refusal_reaches_a_client_that_asked_to_close(server, connect, path, size, status):
    """urllib and nginx ask for that, and may send the whole body before they read."""
    client = connect(server)
    assert client.ask(request(b" " * size, b"connection: close\r\n", path))[0] == status
    assert client.file.read() == b""


def test_a_connection_ends_if_a_body_was_refused_before_it_was_sent(server, connect):
    """The next request would otherwise be taken for that body."""
    client = connect(server)
    assert client.ask(head(17 * MIB, b"expect: 100-continue\r\n"))[0] == 413
    assert client.file.read() == b""


def test_a_body_may_begin_with_a_byte_order_mark(server, connect):
    assert connect(server).ask(request(BODY.decode().encode("utf-8-sig")))[1]["scored"] == 2


def test_a_body_that_times_out_is_logged_as_the_408_that_it_got(impatient, connect):
    assert connect(impatient).ask(head(100, b"x-request-id: slow\r\n"))[0] == 408
    (line,) = wait_for(lambda: [x for x in impatient.logs() if x.get("request_id") == "slow"])
    assert (line["status"], line["error"]) == (408, "timeout")


def test_a_client_that_is_refused_during_shutdown_does_not_delay_it(serve, models, connect):
    server = serve(models, "--read-timeout-s", 600, "--drain-s", 0)
    client = connect(server)
    client.send(b"POST /v1/rank HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n")
    server.http.get("/health/live")  # Lets the server read it.
    server.process.terminate()
    wait_for(lambda: any("Waiting for connections" in line["message"] for line in server.logs()))
    assert client.ask(b"not a chunk\r\n")[0] == 400
    assert server.process.wait(30) == 0
