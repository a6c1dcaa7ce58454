"""The servers that are compared, each set up to be as fast as it can be on one core."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version

from loadtest import ROOT, WORK
from loadtest.benchmarks.peers.plain_model import GRAPH_VARIABLE
from loadtest.benchmarks.reference.models import Workload
from loadtest.benchmarks.reference.plain import plain_graph
from loadtest.harness.servers import HOST, Server, free_port, serving, widerank
from loadtest.harness.venvs import installed

Running = AbstractContextManager[Server]

# The same inference and HTTP libraries as widerank runs on.
_COMMON = (
    *(f"{name}=={version(name)}" for name in ("onnxruntime", "uvloop", "httptools")),
    "orjson",
)


def fastapi_peer(name: str, env: dict[str, str], module: str = "on_fastapi") -> Running:
    pins = (f"{package}=={version(package)}" for package in ("fastapi", "uvicorn"))
    port, programs = free_port(), installed("fastapi", *pins, *_COMMON)
    command = [programs / "uvicorn", f"loadtest.benchmarks.peers.{module}:app", "--host", HOST]
    command += ["--port", port, "--loop", "uvloop", "--http", "httptools"]
    command += ["--no-access-log", "--no-proxy-headers"]
    return serving(name, command, port, "/health/ready", env=env)


def _mlserver(name: str, env: dict[str, str]) -> Running:
    # Left to itself, pip finds no versions of these two that agree.
    tracing = (f"opentelemetry-instrumentation-{part}==0.66b2" for part in ("fastapi", "grpc"))
    port, programs = free_port(), installed("mlserver", "mlserver==1.7.1", *tracing, *_COMMON)
    folder = WORK / "peers" / name
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "host": HOST,
        "http_port": port,
        "grpc_port": free_port(),
        "parallel_workers": 0,  # Inference in the server's process.
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
        "metrics_dir": str(folder / "metrics"),
        "environments_dir": str(folder / "environments"),
    }
    model = {"name": "ranker", "implementation": "loadtest.benchmarks.peers.on_mlserver.Ranker"}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = [programs / "mlserver", "start", folder]
    return serving(name, command, port, "/v2/models/ranker/ready", env=env)


def _bentoml(name: str, env: dict[str, str]) -> Running:
    port, programs = free_port(), installed("bentoml", "bentoml==1.4.40", *_COMMON)
    command = [programs / "bentoml", "serve", "loadtest.benchmarks.peers.on_bentoml:Ranker"]
    command += ["--host", HOST, "--port", port]
    env = env | {"BENTOML_DO_NOT_TRACK": "True", "BENTOML_HOME": str(WORK / "peers" / name)}
    return serving(name, command, port, "/readyz", env=env)


@dataclass(frozen=True)
class Contender:
    name: str
    precision: str
    peer: Callable[[str, dict[str, str]], Running] | None = None

    def serve(self, workload: Workload) -> Running:
        if self.peer is None:
            options = ["--precision", self.precision, "--no-access-log"]
            return widerank(workload.models(), *options, name=self.name)
        graph = plain_graph(workload, self.precision)
        return self.peer(self.name, {GRAPH_VARIABLE: str(graph), "PYTHONPATH": str(ROOT)})


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("widerank", "auto"),
        Contender("widerank-fp32", "fp32"),
        Contender("mlserver", "fp32", _mlserver),
        Contender("mlserver-int8", "int8", _mlserver),
        Contender("bentoml", "fp32", _bentoml),
        Contender("bentoml-int8", "int8", _bentoml),
        Contender("fastapi", "fp32", fastapi_peer),
        Contender("fastapi-int8", "int8", fastapi_peer),
    )
}
