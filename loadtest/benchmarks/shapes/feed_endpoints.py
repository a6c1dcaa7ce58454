"""Rules, signals, live values, content, feedback, gRPC and the console, at two sizes."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import Annotated, Any

import msgspec
import polars as pl
import tritonclient.grpc
import typer

from loadtest.benchmarks.fleet_rig import Redis
from loadtest.benchmarks.protocols import inputs_of
from loadtest.benchmarks.shapes.calls import CANDIDATES, Call
from loadtest.benchmarks.shapes.endpoints import caller, used_ms
from loadtest.benchmarks.shapes.feed import MODELS, Feed
from loadtest.harness import options
from loadtest.harness.results import Results
from loadtest.harness.servers import HOST, NO_BUDGET_MS, Server, free_port, widerank

_FEED = Feed(50_000)
_SIZES = (CANDIDATES, 10 * CANDIDATES)
_VARIANTS = 5
_LEAST_CALLS = 10
_SETTLE_SECONDS = 0.25  # Workers look for new events and live values five times a second.
_DECISIONS = {
    "ids alone": {},
    "formula": {"score": "click * (1 + log(1 + price))"},
    "filter": {"rules": [{"filter": "price < 20 and 't3' not in tags"}]},
    "cap": {"rules": [{"cap": "author", "most": 2}]},
    "spread": {"rules": [{"spread": "tags", "gap": 2}]},
    "diversify": {"rules": [{"diversify": 0.3}]},
    "pin": {"rules": [{"pin": "i0", "at": 0}]},
    "return": {"return": ["author", "tags", "price"]},
}

Work = Callable[[int, int], Callable[[], object]]
"""From a size and a seed to a call that is ready to be made."""


class Client:
    def __init__(self, server: Server, send: Callable[[Call], None], grpc_port: int) -> None:
        self.server, self._send, self._grpc_port = server, send, grpc_port
        self._items, self._later = _FEED.items(), _FEED.frame(month=1)

    def call(self, path: str, body: object, method: str = "POST") -> Callable[[], None]:
        return partial(self._send, Call(method, path, msgspec.json.encode(body)))

    def rank(self, *inline: str, path: str = "/v1/rank", **more: object) -> Work:
        def work(size: int, seed: int) -> Callable[[], None]:
            items = self._sample(size, seed).select("id", *inline)
            candidates = items.to_dicts() if inline else items["id"].to_list()
            context = {"user_id": f"u{seed}", "device": "d1"}
            return self.call(
                path, {"context": context, "candidates": candidates, "top_k": 20} | more
            )

        return work

    def feedback(self, size: int, seed: int) -> Callable[[], None]:
        rows = self._later.slice(seed * size, size)
        return self.call(
            "/v1/feedback", rows.select(user="user_id", id="item_id", label="click").to_dicts()
        )

    def write_items(self, method: str, *columns: str, query: str = "") -> Work:
        def work(size: int, seed: int) -> Callable[[], None]:
            ids = self._items["item_id"].head(size)
            rows = self._sample(size, seed).select(*columns, id=ids)
            return self.call(f"/v1/items{query}", rows.to_dicts(), method)

        return work

    def write_users(self, method: str) -> Work:
        def work(size: int, seed: int) -> Callable[[], None]:
            rows = [{"id": f"u{user}", "country": f"c{seed}"} for user in range(size)]
            return self.call("/v1/users", rows, method)

        return work

    def grpc(self, size: int, seed: int) -> Callable[[], object]:
        columns = {"user_id": [f"u{seed}"], "item_id": self._sample(size, seed)["id"].to_list()}
        tensors = [
            {"name": name, "shape": [len(values)], "datatype": "BYTES", "data": values}
            for name, values in columns.items()
        ]
        inputs = inputs_of(tritonclient.grpc, msgspec.json.encode({"inputs": tensors}))
        client = tritonclient.grpc.InferenceServerClient(f"{HOST}:{self._grpc_port}")
        return partial(client.infer, "ranker", inputs)

    def _sample(self, size: int, seed: int) -> pl.DataFrame:
        return self._items.sample(size, seed=seed).rename({"item_id": "id"})


def _plain(client: Client) -> Iterator[tuple[str, Work]]:
    for name, decision in _DECISIONS.items():
        yield f"rank, {name}", client.rank(**decision)
    yield "gRPC", client.grpc
    yield "explain", client.rank(path="/v1/explain")


def _redis(client: Client) -> Iterator[tuple[str, Work]]:
    yield "rank, nothing live", client.rank()
    yield "PUT users", client.write_users("PUT")
    yield "PATCH users", client.write_users("PATCH")
    yield "rank, live users", client.rank()
    yield "PUT items", client.write_items("PUT", "price")
    yield "PATCH items", client.write_items("PATCH", "price")
    yield "PATCH items with `ttl_s`", client.write_items("PATCH", "price", query="?ttl_s=3600")
    for name in ("ids alone", "formula", "cap"):
        yield f"rank, live users and items, {name}", client.rank(**_DECISIONS[name])


def _signals(client: Client) -> Iterator[tuple[str, Work]]:
    yield "rank, no feedback", client.rank()
    yield "feedback", client.feedback
    yield "rank, after feedback", client.rank()
    yield "rank, `not seen`", client.rank(rules=[{"filter": "not seen"}])
    yield "explain", client.rank(path="/v1/explain")
    for name in ("example", "user", "versions", "feedback"):
        call = client.call(f"/console/{name}", {"context": {"user_id": "u1"}})
        yield f"/console/{name} (no size)", lambda size, seed, call=call: call


def _content(client: Client) -> Iterator[tuple[str, Work]]:
    yield "rank, ids alone", client.rank()
    for name in ("price", "tags", "title", "embedding", "published"):
        yield f"rank, inline `{name}`", client.rank(name)
    yield "rank, a date in a formula", client.rank(score="click * published")
    yield "explain", client.rank(path="/v1/explain")


_SERVERS = {"plain": _plain, "redis": _redis, "signals": _signals, "content": _content}


def _cpu_ms(server: Server, work: Work, size: int, seconds: float) -> tuple[float, float]:
    """For the first call, and the mean once every variant has been sent. The mean includes what
    the server does after it has answered."""
    first, *others = calls = [work(size, seed) for seed in range(_VARIANTS)]
    before = used_ms(server.pid)
    first()
    first_ms = used_ms(server.pid) - before
    for call in others:
        call()
    time.sleep(_SETTLE_SECONDS)
    before, end, count, turns = used_ms(server.pid), time.perf_counter() + seconds, 0, cycle(calls)
    while count < _LEAST_CALLS or time.perf_counter() < end:
        next(turns)()
        count += 1
    time.sleep(_SETTLE_SECONDS)
    return first_ms, (used_ms(server.pid) - before) / count


def _measured(name: str, seconds: float) -> Iterator[list[Any]]:
    with ExitStack() as stack:
        models, port = _FEED.models(name if name in MODELS else "plain"), free_port()
        more = ["--budget-ms", NO_BUDGET_MS, "--grpc-port", port]
        more += ["--redis-url", Redis(stack).url] if name == "redis" else []
        server = stack.enter_context(widerank(models, *more))
        client = Client(server, stack.enter_context(caller(server)), port)
        for call, work in _SERVERS[name](client):
            (first, usual), (_, large) = (_cpu_ms(server, work, size, seconds) for size in _SIZES)
            yield [name, call, first, usual, large, large / usual]


def main(
    servers: Annotated[str, typer.Option(help=f"Any of {', '.join(_SERVERS)}.")] = "all",
    seconds: Annotated[float, typer.Option(min=0, help="For each measurement.")] = 0.2,
    out: options.Out = options.RESULTS,
) -> None:
    """The CPU time of one worker with no budget. A size counts candidates, events or rows."""
    results, table = Results(out, "feed-endpoints"), []
    header = ["server", "call", f"{_SIZES[0]}, first call", *(f"{n:,}" for n in _SIZES), "growth"]
    for name in options.chosen(servers, {name: name for name in _SERVERS}):
        for row in _measured(name, seconds):
            table.append(row)
            results.table("The server's CPU time for one call, in ms", header, table)
    results.record(calls=[dict(zip(header, row, strict=True)) for row in table])
    results.show()


if __name__ == "__main__":
    typer.run(main)
