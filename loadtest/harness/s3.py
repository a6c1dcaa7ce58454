"""A real S3 server (SeaweedFS) on loopback, and a relay through which it can be cut off."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from loadtest.harness.relay import TcpRelay

BUCKET = "widerank-test"
KEY_ID, SECRET = "TESTKEYID0123456789", "test-secret-0123456789abcdef"
READER = {"AWS_ACCESS_KEY_ID": "TESTREADER0123456789", "AWS_SECRET_ACCESS_KEY": "reader-secret-01"}
_NOWHERE = "http://127.0.0.1:9"


def environment(endpoint=_NOWHERE):
    """With keys given, obstore asks no metadata service. Its address is loopback all the same."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_METADATA_ENDPOINT": _NOWHERE,
    }


def leave_real_clouds_alone():
    """Replace the developer's own cloud settings, for this process and those that it starts."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        del os.environ[name]
    os.environ.update(environment())


def _free_ports(count):
    with ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in bound]


def _identity(name, key, secret, actions):
    return {
        "name": name,
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": actions,
    }


class S3Server:
    """It has one bucket, a user who may do anything, and a `READER`."""

    def __init__(self, folder):
        identities = [
            _identity("owner", KEY_ID, SECRET, ["Admin", "Read", "List", "Write"]),
            _identity("reader", *READER.values(), ["Read", "List"]),
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        parts = ("master", "volume", "filer", "s3")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        options = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # It elects itself sooner.
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": "0",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        self.port, self._ports = ports["s3.port"], ports.values()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = folder / "weed.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                ["weed", "-logtostderr", "server", *(f"-{k}={v}" for k, v in options.items())],
                cwd=folder,
                # A new master waits 15 s before it makes any volume but its first.
                env=os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
                stdout=log,
                stderr=log,
            )
        try:
            deadline = time.monotonic() + 60
            while not self._create_bucket(ports["filer.port"]):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start:\n{self._log.read_text()}")
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    @staticmethod
    def is_installed():
        return bool(shutil.which("weed"))

    def _create_bucket(self, filer_port):
        """A bucket is a folder of the filer's. Writing a file also waits for the first volume."""
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", filer_port, 30)) as filer:
            socket.create_connection(("127.0.0.1", self.port)).close()
            filer.request("PUT", f"/buckets/{BUCKET}/ready", b"ready")
            return filer.getresponse().status < 300
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self._ports:  # No option moves these sockets.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()


class Relay(TcpRelay):
    """Passes connections on to the server, and notes what is asked and how much comes back."""

    def __init__(self, server):
        self.requests = []
        """Each is a method and a path."""
        self.received = []
        """The size of each piece that the server sent."""
        self.delay = 0.0
        """Seconds for which each request is held up."""
        self.is_down = lambda request: False
        """Where this is true of a request, its connection is closed instead."""
        super().__init__(lambda: server.port)
        self.url = f"http://127.0.0.1:{self.port}"

    def cut(self):
        self.is_down = lambda request: True

    def mend(self):
        self.is_down = lambda request: False

    def passes(self, data, from_server):
        if from_server:
            self.received.append(len(data))
        elif data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
            request = data.partition(b" HTTP/")[0].decode()
            if self.is_down(request):
                return False
            self.requests.append(request)
            time.sleep(self.delay)
        return True
