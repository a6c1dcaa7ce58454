"""A gRPC server's start, keys, deadlines, workers and end."""

import queue
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.support.server import Server, run, wait_for

RANKING_KEY, WRITING_KEY = "r" * 16, "w" * 16
KEY = [("authorization", f"Bearer {RANKING_KEY}")]
SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def request_for(rows, **fields):
    ids = {"name": "item_id", "datatype": "INT64", "shape": [rows]}
    return service_pb2.ModelInferRequest(
        inputs=[ids | {"contents": {"int64_contents": range(rows)}}], **fields
    )


def connect(server):
    """A channel with a connection of its own."""
    return grpc.insecure_channel(server.grpc_address, [("grpc.use_local_subchannel_pool", 1)])


@pytest.fixture(scope="module")
def strict(models, tmp_path_factory):
    """It needs a key, and its default budget is too short to score many rows."""
    folder = tmp_path_factory.mktemp("strict")
    (folder / "keys.toml").write_text(
        f'shop = {{key = "{RANKING_KEY}", permissions = ["rank"]}}\n'
        f'feed = {{key = "{WRITING_KEY}", permissions = ["write"]}}\n'
    )
    options = ["--grpc-port", 0, "--keys-file", folder / "keys.toml", "--budget-ms", 0.001]
    server = Server(folder, f"home={models}", f"late={folder}/no", *options, "--read-timeout-s", 1)
    yield server
    server.stop()


@pytest.fixture
def channel(strict):
    with connect(strict) as channel:
        yield channel


@pytest.mark.parametrize(
    ("key", "code", "message"),
    [
        (None, StatusCode.UNAUTHENTICATED, "is missing"),
        ("guess", StatusCode.UNAUTHENTICATED, "is wrong"),
        (WRITING_KEY, StatusCode.PERMISSION_DENIED, "'feed' does not have the permission 'rank'"),
        (RANKING_KEY, StatusCode.OK, ""),
    ],
)
def test_a_key_guards_scores_and_metadata(channel, key, code, message):
    stub = GRPCInferenceServiceStub(channel)
    for method, request in (
        (stub.ModelInfer, request_for(1)),
        (stub.ModelMetadata, service_pb2.ModelMetadataRequest()),
        (stub.ServerMetadata, service_pb2.ServerMetadataRequest()),
    ):
        call = method.future(request, metadata=key and [("authorization", f"Bearer {key}")])
        assert (call.code(), message in call.details()) == (code, True)


def test_health_needs_no_key_and_may_name_a_model(channel):
    stub, check = GRPCInferenceServiceStub(channel), HealthStub(channel).Check
    assert stub.ServerLive(service_pb2.ServerLiveRequest()).live
    assert stub.ServerReady(service_pb2.ServerReadyRequest()).ready
    assert stub.ModelReady(service_pb2.ModelReadyRequest(name="home")).ready
    names = ("", "inference.GRPCInferenceService", "home", "late")
    statuses = [check(HealthCheckRequest(service=name)).status for name in names]
    assert statuses == [SERVING, SERVING, SERVING, NOT_SERVING]
    assert check.future(HealthCheckRequest(service="other")).code() == StatusCode.NOT_FOUND


def test_a_deadline_replaces_the_default_budget(channel):
    def scored(**options):
        answer = GRPCInferenceServiceStub(channel).ModelInfer(request, metadata=KEY, **options)
        return answer.parameters["scored"].int64_param

    request = request_for(10_000)
    assert scored() < scored(timeout=50) == scored(timeout=10_000) == 10_000


def test_cancelled_calls_are_not_ranked(strict, channel):
    def count(outcome):
        return strict.metric("widerank_requests_total", outcome=outcome)

    infer, request = GRPCInferenceServiceStub(channel).ModelInfer, request_for(10_000)
    answered, abandoned = count("ok"), count("abandoned")
    calls = [infer.future(request, timeout=50, metadata=KEY) for _ in range(200)]
    wait_for(
        lambda: strict.metric("widerank_stage_seconds_count", stage="queue") and calls[0].done()
    )
    for call in calls:
        call.cancel()

    infer(request, timeout=50, metadata=KEY)  # Its deadline is the last, and so is its turn.
    wait_for(lambda: count("abandoned") > abandoned)
    assert count("ok") - answered < len(calls)
    assert any(
        line.get("status") == 499 and line["key"] == "shop" for line in wait_for(strict.logs)
    )


def test_a_call_that_sends_nothing_times_out_and_holds_up_no_other(channel):
    silence = queue.Queue()
    method = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
    silent = method.future(iter(silence.get, None), metadata=KEY)
    try:
        assert GRPCInferenceServiceStub(channel).ModelInfer(request_for(1), 50, KEY).outputs
        assert silent.code() == StatusCode.DEADLINE_EXCEEDED
        assert "within 1 s" in silent.details()
    finally:
        silence.put(None)


def test_a_port_in_use_is_refused_even_if_it_could_be_shared(strict, models):
    port = strict.grpc_address.rpartition(":")[2]
    finished = run("serve", models, "--port", 0, "--grpc-port", port, timeout=60)
    assert finished.returncode == 1
    assert "choose another --host or --grpc-port" in finished.stderr


def test_only_the_option_needs_the_extra(models, tmp_path, monkeypatch):
    program = "import sys; sys.modules['grpc'] = None; from widerank.cli import main; main()"
    monkeypatch.setattr("tests.support.server.COMMAND", [sys.executable, "-c", program])
    finished = run("serve", models, "--port", 0, "--grpc-port", 0, timeout=60)
    assert (finished.returncode, "widerank[grpc]" in finished.stderr) == (1, True)
    assert Server(tmp_path, models).stop() == 0


def test_every_worker_answers_and_sigterm_drains_them(serve, models):
    server = serve(models, "--grpc-port", 0, "--workers", 2, "--drain-s", 1)
    ours = ("127.0.0.1", int(server.grpc_address.rpartition(":")[2]))

    def connected(pid):
        states = [
            at.status for at in psutil.Process(pid).net_connections() if at.laddr[1] == ours[1]
        ]
        return psutil.CONN_ESTABLISHED in states

    def open_another():
        channels.append(connect(server))
        GRPCInferenceServiceStub(channels[-1]).ModelInfer(request_for(1))
        return len(server.workers()) == 2 and all(map(connected, server.workers()))

    def keep_asking(channel):
        """How many answers came after the warning, and the status that ended them."""
        stub, watch = GRPCInferenceServiceStub(channel), HealthStub(channel).Watch
        statuses = watch(HealthCheckRequest())
        assert next(statuses).status == SERVING
        watching.wait()
        assert next(statuses).status == NOT_SERVING
        answers = 0
        while (call := stub.ModelInfer.future(request_for(5000))).code() == StatusCode.OK:
            answers += 1
        assert list(statuses) == []
        return answers > 0, call.code()

    channels = []
    wait_for(open_another)
    watching = threading.Barrier(2, lambda: server.process.send_signal(signal.SIGTERM), 60)
    with ThreadPoolExecutor(2) as pool:
        endings = list(pool.map(keep_asking, [channels[0], channels[-1]]))

    assert endings == [(True, StatusCode.UNAVAILABLE)] * 2
    assert server.process.wait(30) == 0
    assert server.logs()[-1]["level"] == "info"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(ours)
