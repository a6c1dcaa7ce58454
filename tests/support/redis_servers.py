"""Real Redis servers, on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from itertools import combinations, pairwise
from urllib.parse import quote

import pytest
import redis

from loadtest.harness.relay import TcpRelay
from tests.support.server import wait_for

PASSWORD = "s3cret/@pass"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        return bound.getsockname()[1]


def url_of(port):
    return f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"


def require_redis():
    if not shutil.which("redis-server"):
        outcome = pytest.fail if os.environ.get("CI") else pytest.skip
        outcome("redis-server is not on PATH; `make test` installs it")


class Node:
    """A `redis-server` with a password, which keeps what it acknowledged through a kill."""

    def __init__(self, folder, *options):
        require_redis()
        folder.mkdir(exist_ok=True)
        self._options = [
            *("--dir", folder, "--requirepass", PASSWORD, "--masterauth", PASSWORD),
            # With `everysec`, Redis holds back acknowledged writes while an fsync is running.
            *("--appendonly", "yes", "--appendfsync", "no", "--save", ""),
            *("--repl-diskless-sync-delay", 0, *options),
        ]
        self.choose_ports()
        self.start()

    def choose_ports(self):
        """For the next start."""
        self.port, self.cluster_port = free_port(), free_port()
        self.url = url_of(self.port)
        self.client = redis.Redis.from_url(self.url, protocol=2)

    def start(self):
        self._run(*self._options, "--cluster-port", self.cluster_port)

    def replicate(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        wait_for(lambda: self.client.info("replication")["master_link_status"] == "up")

    def _run(self, *arguments):
        command = ["redis-server", *arguments, "--bind", "127.0.0.1", "--port", self.port]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "redis-server did not start"
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()


class Sentinel(Node):
    """A Sentinel that watches `primary` under the name `features`, and alone decides a failover."""

    PASSWORD = "sentinel-s3cret"

    def __init__(self, folder, primary):
        folder.mkdir()
        self._config = folder / "sentinel.conf"
        self._config.write_text(
            f"requirepass {self.PASSWORD}\n"
            f"sentinel monitor features 127.0.0.1 {primary.port} 1\n"
            f"sentinel auth-pass features {PASSWORD}\n"
            "sentinel down-after-milliseconds features 1000\n"
            "sentinel failover-timeout features 5000\n"
        )
        self.port = free_port()
        self.url = url_of(self.port).replace("redis:", "redis+sentinel:")
        self.url += f"/features?sentinel_password={self.PASSWORD}"
        self.client = redis.Redis("127.0.0.1", self.port, password=self.PASSWORD, retry=None)
        self.start()

    def start(self):
        self._run(self._config, "--sentinel")


class Alias(TcpRelay):
    """A port that acts as a DNS name does. New connections go to `node`, which may be changed,
    and open ones stay where they are."""

    def __init__(self, node):
        self.node = node
        super().__init__(lambda: self.node.port)
        self.url = url_of(self.port)


class Deployment:
    """One node, or a cluster of several."""

    def __init__(self, folder, size=1):
        if size == 1:
            self.nodes = [Node(folder)]
        else:
            folder.mkdir(exist_ok=True)
            self.nodes = [Node(folder / str(n), "--cluster-enabled", "yes") for n in range(size)]
            ranges = pairwise(16384 * n // size for n in range(size + 1))
            for number, (node, (start, end)) in enumerate(zip(self.nodes, ranges, strict=True)):
                command = node.client.execute_command
                command("CLUSTER", "ADDSLOTSRANGE", start, end - 1)
                command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            self._meet()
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

    def move(self, nodes):
        """Restart these nodes of a cluster with their data, at new addresses."""
        for node in nodes:
            node.kill()
        for node in nodes:
            node.choose_ports()
            node.start()
        self._meet()
        self.url = self.nodes[0].url

    def _meet(self):
        for node, other in combinations(self.nodes, 2):
            address = ("127.0.0.1", other.port, other.cluster_port)
            node.client.execute_command("CLUSTER", "MEET", *address)
        self._wait_for_cluster()

    def _wait_for_cluster(self):
        for node in self.nodes:
            wait_for(lambda node=node: node.client.cluster("INFO")["cluster_state"] == "ok")
