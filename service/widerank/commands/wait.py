"""`--wait`: ask the servers until each has taken the repository's routing, or has refused it."""

import os
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPException
from itertools import chain
from typing import Annotated, Literal
from urllib.parse import SplitResult, urlencode, urlsplit

import msgspec
from typer import Exit, Option, echo

from widerank.errors import InputError
from widerank.repository.repository import Repository

NOT_TAKEN = 4
"""The exit status. The repository has been changed all the same."""

DEFAULT_SECONDS = 300.0
_POLL_SECONDS = 0.25
_ANSWER_SECONDS = 5.0
_REASON_TRIES = 5  # Any worker may answer, and it may not have tried the version yet.
# One address may be a load balancer's, so it is asked this often for each server that is seen
# there. If the balancer picks at random, one more server then goes unseen once in 4,000 times.
_ANSWERS_PER_SERVER = 12
_MOST_ANSWERS = 6000

Wait = Annotated[
    str | None,
    Option("--wait", metavar="URL,URL", help="End when these servers have taken the change."),
]
WaitSeconds = Annotated[
    float, Option("--wait-s", metavar="SECONDS", min=0, help="The time limit for --wait.")
]


@dataclass(frozen=True)
class _Report:
    server: str
    state: Literal["taken", "refused", "pending"]
    detail: str = ""


class _Refusal(msgspec.Struct):
    reason: str


class _ModelInfo(msgspec.Struct):
    version: int
    refused: list[_Refusal]


class Servers:
    """Make it before the change, so that a mistyped URL changes nothing."""

    def __init__(self, urls: str | None, seconds: float) -> None:
        self._urls = [] if urls is None else [_parsed(url.strip()) for url in urls.split(",")]
        self._seconds = seconds

    def wait_for(self, repository: Repository) -> None:
        """Returns at once if there are no servers. Exits with `NOT_TAKEN` unless all take it."""
        if not self._urls:
            return
        routing = repository.routing()
        served = routing.checksum(repository.manifest(repository.live()).created)
        deadline = time.monotonic() + self._seconds
        while True:
            is_last = time.monotonic() >= deadline
            reports = self._ask(served, routing.checksum(), explain=is_last)
            if is_last or all(report.state != "pending" for report in reports):
                break
            time.sleep(_POLL_SECONDS)
        if behind := [report for report in reports if report.state != "taken"]:
            for report in behind:
                late = f"has not taken it in {self._seconds:g} s"
                verb = "refused it" if report.state == "refused" else late
                echo(f"error: {report.server} {verb}: {report.detail}", err=True)
            if repository.routing() != routing:
                echo("Another command has changed the routing meanwhile.", err=True)
            taken = len(reports) - len(behind)
            echo(f"{taken} of {len(reports)} took the change. It is not undone.", err=True)
            raise Exit(NOT_TAKEN)
        many = len(reports) > 1
        echo(f"All {len(reports)} servers have taken it." if many else "The server has taken it.")

    def _ask(self, served: int, refused: int, explain: bool) -> list[_Report]:
        """Names are looked up each time, since replicas come and go."""
        replicas, reports = [], []
        for url in self._urls:
            try:
                replicas += [_Replica(url, address) for address in _addresses(url)]
            except OSError as error:
                reports.append(_Report(url.netloc, "pending", f"it has no address ({error})"))
        with ThreadPoolExecutor(16) as pool:
            found = pool.map(lambda replica: replica.reports(served, refused, explain), replicas)
            return [*reports, *chain.from_iterable(found)]


@dataclass(frozen=True)
class _Replica:
    url: SplitResult
    address: tuple[str, int]

    def __str__(self) -> str:
        host = self.address[0]
        return self.url.netloc if host == self.url.hostname else f"{self.url.netloc} at {host}"

    def reports(self, served: int, refused: int, explain: bool) -> list[_Report]:
        """One for each server that answers at this address, up to the first that is behind."""
        seen: dict[str | None, _Report] = {}
        for answers in range(1, _MOST_ANSWERS + 1):
            try:
                metrics, server_id = self._get("/metrics")
            except (OSError, HTTPException) as error:
                return [_Report(str(self), "pending", f"it cannot be asked ({error})")]
            seen[server_id] = report = self._report(metrics, served, refused, explain)
            if report.state != "taken" or answers >= _ANSWERS_PER_SERVER * len(seen):
                break
        name = f"a server behind {self}" if len(seen) > 1 else str(self)
        return [replace(report, server=name) for report in seen.values()]

    def _report(self, metrics: bytes, served: int, refused: int, explain: bool) -> _Report:
        from widerank.telemetry.rollouts import routings_in

        models = routings_in(metrics.decode(errors="replace"))
        if any(all(worker.served == served for worker in workers) for workers in models.values()):
            return _Report(str(self), "taken")
        for name, workers in models.items():
            if any(worker.refused == refused for worker in workers):
                reason = self._reason(name) or "its log says why"
                return _Report(str(self), "refused", reason)
        reasons = "; ".join(filter(None, map(self._reason, models))) if explain else ""
        guess = "it is still loading, or it serves another repository"
        return _Report(str(self), "pending", reasons or guess)

    def _reason(self, model: str) -> str | None:
        key = os.environ.get("WIDERANK_API_KEY", "").strip()
        path = f"/v1/model?{urlencode({'model': model})}" if model else "/v1/model"
        with suppress(OSError, HTTPException, ValueError):
            for _ in range(_REASON_TRIES):
                info = msgspec.json.decode(self._get(path, key)[0], type=_ModelInfo)
                if reasons := "; ".join(refusal.reason for refusal in info.refused):
                    text = reasons if reasons.isprintable() else repr(reasons)
                    return f"{text} (version {info.version} serves)"
        return None

    def _get(self, path: str, key: str = "") -> tuple[bytes, str | None]:
        """The body and the server's id, over a new connection to this address.

        The Host header and the certificate have the URL's name.
        """
        with closing(HTTPConnection(self.url.netloc)) as connection:
            connection.sock = socket.create_connection(self.address, _ANSWER_SECONDS)
            if self.url.scheme == "https":
                context, name = ssl.create_default_context(), self.url.hostname
                connection.sock = context.wrap_socket(connection.sock, server_hostname=name)
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            connection.request("GET", self.url.path.rstrip("/") + path, headers=headers)
            answer = connection.getresponse()
            if answer.status != 200:
                raise HTTPException(f"{path} answered {answer.status}")
            return answer.read(), answer.getheader("X-Server-Id")


def _parsed(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        has_address = (url.hostname or "").encode("idna") and url.port != 0
        if url.scheme in ("http", "https") and has_address and "@" not in url.netloc:
            return url
    raise InputError("--wait takes servers' URLs, such as http://ranker:8000, with no password")


def _addresses(url: SplitResult) -> list[tuple[str, int]]:
    """Every replica behind a name. One that has both kinds of address is asked over IPv4."""
    port = url.port or (443 if url.scheme == "https" else 80)
    found = socket.getaddrinfo(url.hostname, port, type=socket.SOCK_STREAM)
    chosen = [entry for entry in found if entry[0] == socket.AF_INET] or found
    return sorted({(str(entry[4][0]), port) for entry in chosen})
