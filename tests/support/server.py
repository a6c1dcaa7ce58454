"""The real `widerank` command, as a process."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "widerank"]


def run(*arguments, env=None, timeout=300):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
    )


def wait_for(condition, timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.02)
    return value


class Server:
    """`widerank serve` on a free loopback port. Its default budget is long, so that a busy test
    machine degrades nothing."""

    def __init__(self, folder, models, *options, env=None, wrapper=(), trust=True):
        """`wrapper` is a command that goes on to exec the server's. `trust` is for TLS."""
        self._log = folder / "server.log"
        defaults = {"WIDERANK_DRAIN_S": "0", "WIDERANK_WORKERS": "1", "WIDERANK_BUDGET_MS": "30000"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, *COMMAND, "serve", str(models), "--port", "0", *map(str, options)],
                stderr=log,
                env=os.environ | defaults | (env or {}),
            )
        try:
            scheme, *_, port = wait_for(self._url).split(":")
            self.port, self.url = int(port), f"{scheme}://127.0.0.1:{port}"
            self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=trust)
            wait_for(self._ready)
        except BaseException:
            self.process.kill()
            raise

    def _url(self):
        assert self.process.poll() is None, self._log.read_text()
        return next((line["url"] for line in self.logs() if "url" in line), None)

    def _ready(self):
        assert self.process.poll() is None, self._log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").status_code == 200

    def logs(self):
        lines = self._log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]

    @property
    def grpc_address(self):
        return f"127.0.0.1:{next(line['grpc_port'] for line in self.logs() if 'grpc_port' in line)}"

    def workers(self):
        """The id of each worker process that has started, oldest first."""
        started = "Application startup complete."
        return [line["pid"] for line in self.logs() if line["message"] == started]

    def rank(self, candidates, context=None, **fields):
        """The answer's JSON, which must be a 200's."""
        body = {"context": context or {}, "candidates": candidates, **fields}
        answer = self.http.post("/v1/rank", json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def stop(self):
        self.http.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
