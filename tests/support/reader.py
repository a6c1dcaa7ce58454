"""Someone who follows a page of the manual, in a folder of their own."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.manual import ROOT
from tests.support.redis_servers import free_port, require_redis
from tests.support.server import wait_for

_SERVER = re.compile(r"(?:\w+=\S+ )*(widerank serve|redis-server) ")
_FIGURE = re.compile(r"int8|fp32|\d+(?:[.,]\d+)*")
# These keys' strings depend on the request or on what the model has learnt.
_VARYING = {"request_id", "feature", "features", "value", "values", "text"}


def is_server(command):
    return bool(_SERVER.match(command))


class Reader(ExitStack):
    """Runs commands as they are written, but for the ports 8000, 8001 and 6379, which become
    free ones.

    `port` is that of a server which is running already.
    """

    def __init__(self, folder, port=None):
        super().__init__()
        self._folder = folder
        self._ports = {"8000": port or free_port(), "8001": free_port(), "6379": free_port()}
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "COLUMNS": "100",
            "no_proxy": "*",
            "WIDERANK_PORT": str(self._ports["8000"]),
            "WIDERANK_WORKERS": "1",
            "WIDERANK_DRAIN_S": "0",
            "WIDERANK_BUDGET_MS": "30000",
        }

    def shell(self, script):
        return self._run("bash", "-euo", "pipefail", "-c", script)

    def python(self, program):
        return self._run(sys.executable, "-c", program)

    def start(self, command):
        """Starts a server, as if in another terminal, and waits until it listens."""
        redis = _SERVER.match(command)[1] == "redis-server"
        if redis:
            require_redis()
        log = self._folder / ("redis.log" if redis else "server.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-c", f"exec env {self._ported(command)}"],
                cwd=self._folder,
                env=self._environment,
                stdout=output,
                stderr=output,
            )
        self.enter_context(process)
        self.callback(process.terminate)

        def listens():
            assert process.poll() is None, log.read_text()
            address = "127.0.0.1", self._ports["6379" if redis else "8000"]
            with suppress(ConnectionRefusedError), socket.create_connection(address):
                return True

        wait_for(listens)

    def _run(self, *command):
        """What it printed. `timeout` also ends whatever the command has started."""
        result = subprocess.run(
            ["timeout", "300", *command[:-1], self._ported(command[-1])],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{command[-1]}\n{result.stdout}{result.stderr}"
        return result.stdout

    def _ported(self, text):
        return re.sub(r"\b(8000|8001|6379)\b", lambda found: str(self._ports[found[0]]), text)


def shows_text(shown, printed):
    """Whether the shown lines were printed, in order, figures aside. `…` stands for others."""

    def words(text):
        return [_FIGURE.sub("0", line).split() for line in text.splitlines() if line.strip() != "…"]

    lines = iter(words(printed))
    return all(line in lines for line in words(shown))


def shows_json(shown, printed):
    """Whether the shown values are the last ones printed, fractions and omitted parts aside."""
    shown, printed = _values(shown), _values(printed)
    return len(shown) <= len(printed) and all(map(_like, shown[::-1], printed[::-1]))


def _values(text):
    found = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        found.append(value)
        text = text[end:]
    return found


def _like(shown, real, varying=False):
    match shown, real:
        case dict(), dict():
            return all(
                key in real and _like(value, real[key], key in _VARYING)
                for key, value in shown.items()
            )
        case [_, *_], list():
            return all(any(_like(each, other, varying) for other in real) for each in shown)
        case float(), float():
            return True
    return shown == real or (varying and isinstance(shown, str) and isinstance(real, str))
