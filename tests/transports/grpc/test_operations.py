"""A gRPC server's start, keys, deadlines, workers and end."""

import queue
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import psutil
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.support.collector import Collector, attributes
from tests.support.server import Server, run, wait_for
from tests.transports.test_tls import issue

RANKING_KEY, WRITING_KEY = "r" * 16, "w" * 16
KEY = [("authorization", f"Bearer {RANKING_KEY}")]
OWN_CONNECTION = ("grpc.use_local_subchannel_pool", 1)
SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


def request_for(rows, **fields):
    ids = {"name": "item_id", "datatype": "INT64", "shape": [rows]}
    return service_pb2.ModelInferRequest(
        inputs=[ids | {"contents": {"int64_contents": range(rows)}}], **fields
    )


def connect(server, *options):
    """A channel with a connection of its own."""
    return grpc.insecure_channel(server.grpc_address, [OWN_CONNECTION, *options])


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
    calls[0].result()
    for call in calls:
        call.cancel()

    infer(request, timeout=50, metadata=KEY)  # Its deadline is the last, and so is its turn.
    wait_for(lambda: count("abandoned") > abandoned)
    assert count("ok") - answered < len(calls)
    cancelled = wait_for(lambda: [line for line in strict.logs() if line.get("status") == 499])
    assert "shop" in [line.get("key") for line in cancelled]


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


def test_a_burst_is_shed_with_whole_answers(strict, channel):
    infer = GRPCInferenceServiceStub(channel).ModelInfer
    request = request_for(10_000, parameters={"budget_ms": {"int64_param": 20}})
    before = strict.metric("widerank_requests_total", outcome="shed")

    calls = [infer.future(request, metadata=KEY) for _ in range(300)]

    assert {call.code() for call in calls} - {StatusCode.OK} == {StatusCode.UNAVAILABLE}
    shed = [call for call in calls if call.code() != StatusCode.OK]
    assert strict.metric("widerank_requests_total", outcome="shed") == before + len(shed)
    assert "retry later" in shed[0].details()


@pytest.mark.parametrize("table_bytes", [0, 100, 4096])
def test_a_client_with_small_buffers_gets_whole_answers(strict, table_bytes):
    sizes = {"lookahead_bytes": 1024, "bdp_probe": 0, "hpack_table_size.decoder": table_bytes}
    with connect(
        strict, *((f"grpc.http2.{name}", size) for name, size in sizes.items())
    ) as channel:
        infer = GRPCInferenceServiceStub(channel).ModelInfer
        rows = {f"call-{number}-{'x' * number}": 10_000 // (1 + number) for number in range(60)}
        calls = [
            infer.future(request_for(count), 50, [*KEY, ("x-request-id", name)])
            for name, count in rows.items()
        ]
        answers = [call.result() for call in calls]
    assert {answer.id: len(answer.outputs[0].contents.fp64_contents) for answer in answers} == rows


def test_small_answers_keep_within_the_connections_window_and_its_count_of_calls(strict):
    with connect(strict, ("grpc.http2.bdp_probe", 0)) as channel:
        infer, request = GRPCInferenceServiceStub(channel).ModelInfer, request_for(20)
        refused = [infer.future(request) for _ in range(1100)]
        assert {call.code() for call in refused} == {StatusCode.UNAUTHENTICATED}
        for _ in range(11):
            calls = [infer.future(request, 50, KEY) for _ in range(100)]
            assert {call.code() for call in calls} == {StatusCode.OK}


def test_an_http_client_is_told_of_its_port_and_any_other_is_dropped(strict):
    answer = httpx.get(f"http://{strict.grpc_address}/health/ready", trust_env=False)
    assert (answer.status_code, "is for gRPC" in answer.json()["error"]["message"]) == (400, True)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"https://{strict.grpc_address}/v2", trust_env=False)
    assert not [line for line in strict.logs() if "exception" in line]


def test_tls_is_renewed_and_a_call_continues_its_callers_trace(models, tmp_path, request):
    request.addfinalizer((collector := Collector()).close)
    trust = issue(tmp_path)
    files = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    server = Server(tmp_path, models, "--grpc-port", 0, *files, env=collector.env(), trust=trust)
    request.addfinalizer(server.stop)

    def succeeds(metadata=()):
        credentials = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
        with grpc.secure_channel(server.grpc_address, credentials, [OWN_CONNECTION]) as channel:
            infer = GRPCInferenceServiceStub(channel).ModelInfer
            return infer.future(request_for(10_000), 50, metadata).code() == StatusCode.OK

    assert succeeds([("traceparent", f"00-{'1' * 32}-{'2' * 16}-01")])
    spans = collector.trace("1" * 32)
    call = spans["inference.GRPCInferenceService/ModelInfer"]
    expected = {"rpc.method": "ModelInfer", "rpc.grpc.status_code": 0, "widerank.scored": 10_000}
    assert expected.items() <= attributes(call).items()
    assert (call.parent_span_id.hex(), spans["model"].parent_span_id) == ("2" * 16, call.span_id)
    issue(tmp_path)
    wait_for(succeeds)


def test_a_port_in_use_is_refused_even_if_it_could_be_shared(strict, models):
    port = strict.grpc_address.rpartition(":")[2]
    finished = run("serve", models, "--port", 0, "--grpc-port", port, timeout=60)
    assert finished.returncode == 1
    assert "choose another --host or --grpc-port" in finished.stderr


def test_only_the_option_needs_the_extra(models, tmp_path, monkeypatch):
    program = "import sys; sys.modules['jh2'] = None; from widerank.cli import main; main()"
    monkeypatch.setattr("tests.support.server.COMMAND", [sys.executable, "-c", program])
    finished = run("serve", models, "--port", 0, "--grpc-port", 0, timeout=60)
    assert (finished.returncode, "'.[grpc]'" in finished.stderr) == (1, True)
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
