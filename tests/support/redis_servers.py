"""Real Redis servers, on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from itertools import pairwise
from urllib.parse import quote

import pytest
import redis

from tests.support.server import wait_for

PASSWORD = "s3cret/@pass"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return bound.getsockname()[1]


def require_redis():
    if not shutil.which("redis-server"):
        outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        outcome("redis-server is not on PATH; `make test` installs it")


class Node:
    """A `redis-server` with a password, which keeps what it acknowledged through a kill."""

    def __init__(self, folder, *options):
        require_redis()
        folder.mkdir(exist_ok=True)
        self.port = free_port()
        self.url = f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._command = [
            *("redis-server", "--bind", "127.0.0.1", "--port", self.port, "--dir", folder),
            # With `everysec`, Redis holds back acknowledged writes while an fsync is running.
            *("--appendonly", "yes", "--appendfsync", "no", "--save", ""),
            *("--requirepass", PASSWORD, *options),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(list(map(str, self._command)), stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "redis-server did not start"
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Deployment:
    """One node, or a cluster of several."""

    def __init__(self, folder, size=1):
        if size == 1:
            self.nodes = [Node(folder)]
        else:
            buses = [free_port() for _ in range(size)]
            clustered = ("--cluster-enabled", "yes", "--cluster-port")
            self.nodes = [Node(folder / str(bus), *clustered, bus) for bus in buses]
            ranges = pairwise(16384 * n // size for n in range(size + 1))
            for number, (node, (start, end)) in enumerate(zip(self.nodes, ranges, strict=True)):
                command = node.client.execute_command
                command("CLUSTER", "ADDSLOTSRANGE", start, end - 1)
                command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            for node in self.nodes[1:]:
                node.client.execute_command(
                    "CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, buses[0]
                )
            self._wait_for_cluster()
        self.url = self.nodes[0].url

    def keys(self, pattern):
        """Each matching key, with a client of the node that has it."""
        return {key: node.client for node in self.nodes for key in node.client.keys(pattern)}

    def flush(self, pattern=None):
        """Lose every key, or some. Writes are ordered by Redis's clock, in milliseconds, and a
        real loss does not fit between two writes of the same one."""
        time.sleep(0.002)
        if pattern:
            for key, client in self.keys(pattern).items():
                client.delete(key)
        else:
            for node in self.nodes:
                node.client.flushall()

    def freeze(self):
        for node in self.nodes:
            node.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        for node in self.nodes:
            node.process.send_signal(signal.SIGCONT)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def start(self):
        for node in self.nodes:
            node.start()
        if len(self.nodes) > 1:
            self._wait_for_cluster()

    def _wait_for_cluster(self):
        for node in self.nodes:
            wait_for(lambda node=node: node.client.cluster("INFO")["cluster_state"] == "ok")
