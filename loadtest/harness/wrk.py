"""Closed-loop load from wrk, for the most that a server can do."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from loadtest import WORK
from loadtest.harness.apis import Api
from loadtest.harness.processes import GENERATOR_CORE, Command, run
from loadtest.harness.servers import NO_BUDGET_MS, Server
from loadtest.harness.traffic import Form, Traffic

_SCRIPT = Path(__file__).with_suffix(".lua")
_MOST_REQUESTS = 10_000
# Enough to go through every row of a large item table, so that none stays in a CPU cache.
_CANDIDATES = {Form.IDS: 1_000_000, Form.INLINE: 100_000, Form.COLUMNS: 100_000}
_FEWEST_ANSWERS = 4


class Tally(msgspec.Struct, frozen=True):
    full: int
    """Answers in which every candidate got the full model."""
    other: int
    """Degraded answers and errors."""
    seconds: float
    """From the first full answer to the last, so that a slow server loses no part of one."""
    median_ms: float

    @property
    def rate(self) -> float:
        return (self.full - 1) / self.seconds if self.full > 1 else 0.0


class Requests:
    """Distinct requests of one size, with no budget to speak of, in a file for wrk."""

    def __init__(
        self,
        traffic: Traffic,
        size: int,
        form: Form = Form.IDS,
        api: Api = Api.V1,
        **fields: object,
    ):
        if not shutil.which("wrk"):
            raise SystemExit("wrk is not installed; install your system's `wrk` package")
        count = min(_MOST_REQUESTS, max(100, _CANDIDATES[form] // size))
        self.size, self._api = size, api
        self.bodies = traffic.bodies(count, [size], form, api, budget_ms=NO_BUDGET_MS, **fields)
        self._sent = 0

    def send(
        self,
        server: Server,
        seconds: int,
        connections: int = 4,
        cores: Sequence[int] = GENERATOR_CORE,
    ) -> Tally:
        """Each run goes on from the request at which the last one stopped. One that is too short
        for a slow server to give a rate is made again, for longer."""
        options = ["--connections", connections, "--duration", seconds, "--script", _SCRIPT]
        url = server.url + self._api.path
        output = _wrk(options, url, self.bodies, [self._sent, self.size], cores)
        tally = msgspec.json.decode(output, type=Tally)
        self._sent += tally.full + tally.other + connections
        # This waits behind the requests that wrk left, which would slow the next server down.
        server.rank(self.bodies[0], self._api)
        if tally.full + tally.other < _FEWEST_ANSWERS and seconds < 30:
            return self.send(server, 2 * seconds, connections, cores)
        return tally


def capacity(server: Server, traffic: Traffic, size: int, **fields: object) -> float:
    """The most requests a second that a server can fully score."""
    return Requests(traffic, size, **fields).send(server, seconds=3).rate


class Flood(msgspec.Struct, frozen=True):
    ranked_ms: list[float]
    """The latency of each ranked answer."""
    shed: int
    failed: int


def flood(
    url: str, bodies: Sequence[bytes], connections: int, seconds: int, cores: Sequence[int]
) -> Flood:
    """Every connection sends its next request as soon as it has an answer, even a 503."""
    script = _SCRIPT.with_name("flood.lua")
    options = ["--connections", connections, "--duration", seconds, "--script", script]
    return msgspec.json.decode(_wrk(options, url, bodies, [], cores), type=Flood)


def _wrk(
    options: Command, url: str, bodies: Sequence[bytes], arguments: Command, cores: Sequence[int]
) -> str:
    """The last line of its output. The script gets a file of the bodies, and then `arguments`."""
    file = WORK / "logs" / "wrk-requests.jsonl"
    file.write_bytes(b"\n".join(bodies))
    command = ["wrk", "--threads", 1, "--timeout", 60, *options, url, "--", file, *arguments]
    return run(command, file.with_name("wrk.log"), cores).output.splitlines()[-1]
