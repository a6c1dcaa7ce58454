"""Traces, from a real server to an OTLP receiver on loopback."""

import os
import socket
import subprocess
import sys
from itertools import pairwise
from random import Random
from time import perf_counter, time_ns

import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from tests.support.collector import Collector, attributes
from tests.support.server import Server, wait_for
from widerank.telemetry.record import RequestRecord
from widerank.telemetry.traces import Tracer

BODY = {"context": {"user_id": "u17", "device": "secret-device"}, "candidates": ["app1", "app2"]}
PARENT = "00f067aa0ba902b7"
KEY = "a-key-of-some-length"


def traceparent(trace_id, flags="01"):
    return {"traceparent": f"00-{trace_id}-{PARENT}-{flags}"}


def logged(server, answer):
    name = answer.headers["x-request-id"]
    return wait_for(lambda: [line for line in server.logs() if line.get("request_id") == name])[0]


@pytest.fixture(scope="module")
def collector():
    started = Collector()
    yield started
    started.close()


@pytest.fixture(scope="module")
def traced(models, collector, tmp_path_factory):
    env = collector.env() | {"WIDERANK_API_KEY": KEY}
    server = Server(tmp_path_factory.mktemp("server"), models, env=env)
    server.http.headers["Authorization"] = f"Bearer {KEY}"
    yield server
    server.stop()


def test_a_ranking_continues_its_callers_trace_with_its_stages(traced, collector):
    trace_id, before = "1" * 32, time_ns()
    headers = traceparent(trace_id) | {"tracestate": "shop=7", "x-request-id": "r1"}
    answer = traced.http.post("/v1/rank", json=BODY, headers=headers)

    stages = collector.trace(trace_id)
    request = stages.pop("POST /v1/rank")
    assert (request.parent_span_id.hex(), request.trace_state) == (PARENT, "shop=7")
    assert (request.kind, request.status.code) == (request.SPAN_KIND_SERVER, 0)
    assert attributes(request) == {
        "http.request.method": "POST",
        "http.route": "/v1/rank",
        "http.response.status_code": 200,
        "widerank.request_id": "r1",
        "widerank.key": "WIDERANK_API_KEY",
        "widerank.version": 1,
        "widerank.candidates": 2,
        "widerank.scored": 2,
        "widerank.degraded": [],
    }
    assert [name for name in stages if name != "queue"] == ["parse", "encode", "model", "answer"]
    assert {span.parent_span_id for span in stages.values()} == {request.span_id}
    edges = [(span.start_time_unix_nano, span.end_time_unix_nano) for span in stages.values()]
    assert all(first[1] == second[0] for first, second in pairwise(edges))
    assert before - 1e8 < request.start_time_unix_nano == edges[0][0]
    assert edges[-1][1] <= request.end_time_unix_nano < time_ns()
    assert (edges[-1][1] - edges[0][0]) / 1e6 == pytest.approx(answer.json()["took_ms"], abs=0.05)
    assert logged(traced, answer)["trace_id"] == trace_id
    assert attributes(collector.exports[0].resource_spans[0].resource)["service.name"] == "widerank"


def test_no_value_id_or_key_reaches_the_collector(traced, collector):
    answers = [
        traced.http.post("/v1/rank", json=BODY | {"return": ["age"]}),
        traced.http.post("/v1/rank", json=BODY | {"context": {"secret-name": 1}}),
        traced.http.post("/v1/rank", json=BODY | {"model": "secret-model"}),
        traced.http.post("/v1/explain?user=secret-user", json=BODY),
        traced.http.get("/v1/users/secret-user"),
        traced.http.get("/v2/models/secret-model"),
        traced.http.post("/v1/rank", json=BODY, headers={"Authorization": "Bearer secret-key"}),
    ]
    traces = [collector.trace(logged(traced, answer)["trace_id"]) for answer in answers]

    requests = [next(iter(spans.values())) for spans in traces]
    assert [(span.name, attributes(span).get("error.type")) for span in requests] == [
        ("POST /v1/rank", None),
        ("POST /v1/rank", "unknown_feature"),
        ("POST /v1/rank", "unknown_model"),
        ("POST /v1/explain", None),
        ("GET", "not_found"),
        ("GET /v2/models/{model}", "unknown_model"),
        ("POST /v1/rank", "unauthorized"),
    ]
    sent = b"".join(export.SerializeToString() for export in collector.exports)
    assert not [word for word in ("secret", "app1", KEY) if word.encode() in sent]


def test_a_trace_that_its_caller_did_not_sample_is_only_logged(traced, collector):
    skipped = traced.http.post("/v1/rank", json=BODY, headers=traceparent("2" * 32, "00"))
    traced.http.get("/health/ready", headers=traceparent("2" * 32))
    traced.http.post("/v1/rank", json=BODY, headers=traceparent("3" * 32))

    collector.trace("3" * 32)
    assert "2" * 32 not in {span.trace_id.hex() for span in collector.spans()}
    assert logged(traced, skipped)["trace_id"] == "2" * 32


def test_what_waits_at_shutdown_is_sent_also_over_grpc(serve, models, collector, tmp_path):
    env = collector.env("grpc") | {"OTEL_SERVICE_NAME": "home-ranker"}
    server = serve(f"home={models}", f"empty={tmp_path}", env=env)
    hurried = {"candidates": ["app1"] * 5000, "budget_ms": 0.001}
    server.http.post("/v1/rank", json=hurried, headers=traceparent("4" * 32))
    server.http.post("/v1/rank", json=BODY | {"model": "empty"}, headers=traceparent("5" * 32))
    assert server.stop() == 0

    degraded, failed = (collector.trace(digit * 32)["POST /v1/rank"] for digit in "45")
    assert attributes(degraded)["widerank.degraded"] == ["budget"]
    assert attributes(degraded)["widerank.model"] == "home"
    assert failed.status.code == failed.status.STATUS_CODE_ERROR
    assert attributes(failed)["error.type"] == "model_unavailable"
    services = [attributes(export.resource_spans[0].resource) for export in collector.exports]
    assert "home-ranker" in [service["service.name"] for service in services]


def test_a_collector_that_never_answers_holds_up_neither_requests_nor_shutdown(serve, models):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}/v1/traces"
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600000",
        }
        server = serve(models, env=env)
        server.rank(["app1"])
        silent.settimeout(30)
        with silent.accept()[0]:
            assert server.rank(["app1"])["scored"] == 1
            assert server.stop() == 0


def test_the_sdk_is_imported_only_for_an_endpoint_and_its_absence_names_the_extra(collector):
    script = """
import os, sys
import widerank.transports.http.app
from widerank.telemetry.traces import open_tracer
assert "redis" not in sys.modules  # It imports the SDK.
for off in ({"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"},
            {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}):
    before = dict(os.environ)
    os.environ.update(off)
    assert open_tracer() is None and "opentelemetry.sdk" not in sys.modules
    os.environ.clear()
    os.environ.update(before)
sys.modules["opentelemetry.sdk"] = None
assert open_tracer() is None
"""
    env = os.environ | collector.env()
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("constraints.txt '.[otel]'")) == (0, 1)


def test_an_endpoint_with_no_scheme_is_reported_by_its_variable(serve, models):
    server = serve(models, env={"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1"})
    assert server.rank(["app1"])["scored"] == 1
    wait_for(lambda: "check OTEL_EXPORTER_OTLP_ENDPOINT" in str(server.logs()))


def sample(tracer, header=""):
    record = RequestRecord(perf_counter())
    return tracer.sample(record, header), record.trace_id


def test_a_ratio_chooses_the_traces_that_the_sdk_does(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    tracer, sdk, random = Tracer(None), TraceIdRatioBased(0.25), Random(0)

    def sdk_samples(trace_id):
        return sdk.should_sample(None, trace_id, "").decision.is_sampled()

    for trace_id in (random.getrandbits(128) for _ in range(200)):
        assert sample(tracer, f"00-{trace_id:032x}-{PARENT}-01")[0] == sdk_samples(trace_id)
    started = [trace_id for chosen, trace_id in (sample(tracer) for _ in range(4000)) if chosen]
    assert 800 < len(started) < 1200
    assert all(sdk_samples(int(trace_id, 16)) for trace_id in started)


@pytest.mark.parametrize(
    ("header", "valid"),
    [
        (f"00-{'a' * 32}-{PARENT}-03", True),
        (f"01-{'a' * 32}-{PARENT}-01-later", True),
        (f"00-{'a' * 32}-{PARENT}-01-later", False),
        (f"ff-{'a' * 32}-{PARENT}-01", False),
        (f"00-{'0' * 32}-{PARENT}-01", False),
        (f"00-{'a' * 32}-{'0' * 16}-01", False),
        (f"00-{'A' * 32}-{PARENT}-01", False),
        ("nonsense", False),
    ],
)
def test_only_a_valid_traceparent_is_followed(monkeypatch, header, valid):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    assert sample(Tracer(None), header) == (valid, "a" * 32 if valid else "")


@pytest.mark.parametrize(
    ("name", "ratio"), [("xray", "1"), ("traceidratio", "1%"), ("traceidratio", "2")]
)
def test_a_sampler_that_cannot_be_used_is_reported(monkeypatch, caplog, name, ratio):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", name)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", ratio)
    assert sample(Tracer(None))[0]
    assert "OTEL_TRACES_SAMPLER must be" in caplog.text
