"""The files in deploy/, given to the tools that read them. A test skips if its tool is absent."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import redis
import typer
from msgspec.structs import replace

from loadtest.benchmarks.fleet_versions import add_variant
from tests.support.redis_servers import Deployment, free_port
from tests.support.server import run, wait_for
from widerank.repository.repository import Repository
from widerank.serving.settings import Settings
from widerank_export.commands import train

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"


def needs(*tools):
    absent = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(absent), reason=f"not on PATH: {', '.join(absent)}")


def output(*command):
    result = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def started(*command):
            log = stack.enter_context((tmp_path / f"{command[0]}.log").open("w"))
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)

        yield started


@pytest.fixture
def busy_server(own_models, serve, tmp_path):
    """A server that has exported every kind of series."""
    redis, shadow = Deployment(tmp_path / "redis"), add_variant(own_models, 1)
    try:
        Repository(own_models).reroute(lambda routing: replace(routing, shadow=shadow))
        server = serve(own_models, "--redis-url", redis.url)
        wait_for(
            lambda: (
                server.rank(["app1", "app2", "new"], {"user_id": "u1"})
                and server.metric("widerank_shadow_agreement_count")
            )
        )
        yield server
    finally:
        redis.kill()


def panel_queries():
    panels = json.loads((ROOT / "deploy/grafana/dashboards/widerank.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel.get("targets", ()))
    return [query.replace("$__rate_interval", "1m") for query in queries]


def test_alerts_and_panels_name_metrics_that_exist(busy_server):
    declared = re.findall(r"# TYPE (\w+)", busy_server.http.get("/metrics").text)
    text = " ".join([(PROMETHEUS / "alerts.yml").read_text(), *panel_queries()])
    used = {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"widerank_\w+", text)}
    assert len(used) > 15
    assert used <= set(declared)


@needs("promtool")
def test_prometheus_takes_the_config_and_the_alerts_fire():
    output("promtool", "check", "config", PROMETHEUS / "prometheus.yml")
    output("promtool", "test", "rules", Path(__file__).with_name("alerts.yml"))


@needs("prometheus")
def test_prometheus_scrapes_the_server_and_runs_every_panel(busy_server, start, tmp_path):
    config, address = tmp_path / "prometheus.yml", f"127.0.0.1:{free_port()}"
    target = {"targets": [f"127.0.0.1:{busy_server.port}"]}
    job = {"job_name": "widerank", "scrape_interval": "200ms", "static_configs": [target]}
    config.write_text(json.dumps({"scrape_configs": [job]}))
    paths = (f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'series'}")
    start("prometheus", *paths, f"--web.listen-address={address}")

    def query(text):
        url = f"http://{address}/api/v1/query"
        answer = httpx.get(url, params={"query": text}, trust_env=False).raise_for_status()
        return answer.json()["data"]["result"]

    def scraped():
        with suppress(httpx.HTTPError):
            return query("rate(widerank_requests_total[1m])")

    wait_for(scraped)
    assert query("up")[0]["value"][1] == "1"
    assert sum(bool(query(text)) for text in panel_queries()) > 15


@needs("docker-compose")
def test_compose_publishes_only_to_loopback_and_never_redis():
    config = output("docker-compose", "--profile", "*", "config", "--format", "json").stdout
    services = json.loads(config)["services"]
    assert {"widerank", "widerank-cuda", "locust", "grafana", "prometheus"} <= services.keys()
    assert "ports" not in services["redis"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    stages = re.findall(r"^FROM .* AS (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    targets = {service["build"]["target"] for service in services.values() if "build" in service}
    assert targets <= set(stages)


@needs("etcd", "kube-apiserver", "kubectl", "openssl")
def test_kubernetes_takes_the_manifests_under_its_strictest_policy(start, own_models, tmp_path):
    etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    key, tokens = tmp_path / "accounts.key", tmp_path / "tokens.csv"
    output("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text("test,test,test,system:masters\n")
    start(
        *("etcd", "--data-dir", tmp_path / "etcd", "--listen-peer-urls", peers),
        *("--listen-client-urls", etcd, "--advertise-client-urls", etcd),
        *("--initial-advertise-peer-urls", peers, "--initial-cluster", f"default={peers}"),
    )
    start(
        *("kube-apiserver", "--etcd-servers", etcd, "--cert-dir", tmp_path),
        *("--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port),
        *("--endpoint-reconciler-type", "none", "--token-auth-file", tokens),
        *("--service-account-key-file", key, "--service-account-signing-key-file", key),
        *("--service-account-issuer", "test", "--service-cluster-ip-range", "10.96.0.0/24"),
    )
    (config := tmp_path / "kubeconfig").touch()
    kubectl = ["kubectl", f"--server=https://127.0.0.1:{port}", f"--kubeconfig={config}"]
    kubectl += ["--token=test", f"--certificate-authority={tmp_path / 'apiserver.crt'}"]
    kubectl += [f"--cache-dir={tmp_path / 'cache'}", "--warnings-as-errors"]
    strictest = ["label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted"]
    wait_for(lambda: not subprocess.run([*kubectl, *strictest], capture_output=True).returncode)
    applied = output(*kubectl, "apply", "--validate=strict", "--kustomize", "deploy/kubernetes")
    assert applied.stdout.count(" created") == 12

    def container(name, path):
        return json.loads(output(*kubectl, "get", name, "-o", f"jsonpath={{{path}}}").stdout)

    pod = ".spec.template.spec.containers[0]"
    server = container("deployment/widerank", pod)
    variables = {variable["name"].removeprefix("WIDERANK_").lower() for variable in server["env"]}
    assert variables <= Settings.model_fields.keys()
    _, *arguments = container("cronjob/widerank-retrain", ".spec.jobTemplate" + pod)["args"]
    parsed = typer.main.get_command(train.app).make_context("train", arguments).params
    assert parsed["wait"] == "http://widerank-replicas:8000"

    for _ in range(8):
        add_variant(own_models, 0)
    pruning = container("cronjob/widerank-prune", ".spec.jobTemplate" + pod)["args"]
    run(*(argument.replace("$(MODELS)", str(own_models)) for argument in pruning))
    assert list(Repository(own_models).versions()) == [1, *range(3, 10)]

    assert "redis_url" in variables
    command, redis_port = container("statefulset/widerank-redis", pod)["command"], free_port()
    filled = {"$(REDISCLI_AUTH)": "sesame", "/data": tmp_path}
    start(
        *(filled.get(word, word) for word in command), "--bind", "127.0.0.1", "--port", redis_port
    )

    def settings(password):
        with (
            suppress(redis.ConnectionError),
            redis.Redis("127.0.0.1", redis_port, 0, password) as client,
        ):
            return client.config_get("appendonly")

    assert wait_for(lambda: settings("sesame")) == {"appendonly": "yes"}
    assert settings(None) is None
