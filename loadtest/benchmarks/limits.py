"""Bodies past each limit, sent to a server under a memory cap."""

import time
from collections.abc import Iterator
from typing import Annotated

import psutil
import typer

from loadtest.benchmarks.reference.models import WORKLOADS
from loadtest.harness import options
from loadtest.harness.processes import peak_mb
from loadtest.harness.results import Results
from loadtest.harness.servers import call, widerank
from loadtest.harness.traffic import Traffic

_ALLOWED = "within the limits: 5 million values, in lists sent as text"
_REPEATS = 10  # So that anything kept from a refused request adds up.
_NEARLY_FULL = 16_000_000  # Bytes; the limit on a body is a little more.


def _filled(start: bytes, part: bytes, end: bytes) -> bytes:
    return start + b",".join([part] * (_NEARLY_FULL // (len(part) + 1))) + end


def _bodies() -> Iterator[tuple[str, bytes]]:
    """Each is as large as it can be while no other limit refuses it first."""
    candidates, context = b'{"candidates":[', b'{"candidates":[],"context":{'
    yield "a body of 256 MiB", b" " * (256 << 20)
    yield "5 million values", _filled(candidates, b"{}", b"]}")
    yield "1.7 million ids", _filled(candidates, b'"abcdef"', b"]}")
    yield "a million objects", _filled(candidates, b'{"id":"abcdef"}', b"]}")
    yield "a list of 2 million", _filled(context + b'"history":[', b'"abcde"', b"]}}")
    yield "a string of 16 MB", _filled(context + b'"history":"', b"x" * 999, b'"}}')
    yield "an id of 16 MB", _filled(candidates + b'"', b"x" * 999, b'"]}')
    yield "an id of 16 million digits", candidates + b"9" * _NEARLY_FULL + b"]}"
    yield "lists a million deep", context + b'"history":' + b"[" * 1_000_000
    names = b",".join(b'"n%d":1' % number for number in range(1_000_000))
    yield "a million unknown names", context + names + b"}}"
    row = b'{"id":1,"history":"%s"}' % b"|".join([b"ab"] * 20_000)
    yield _ALLOWED, _filled(candidates, row, b"]}")


def main(
    cap_mb: Annotated[int, typer.Option(help="On top of what the idle server has.")] = 256,
    out: options.Out = options.RESULTS,
) -> None:
    """The exit status is 1 unless each is refused with a 4xx, and the server still ranks."""
    models, results, rows = WORKLOADS["wide-deep"].models(), Results(out, "limits"), []
    good = Traffic(models).bodies(1, [500])[0]
    with widerank(models) as server:
        server.rank(good)
        process, idle = psutil.Process(server.pid), peak_mb(server.pid)
        cap = process.memory_info().data + cap_mb * 1_000_000
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        for name, body in _bodies():
            start = time.perf_counter()
            status = max(call(server.port, "/v1/rank", body)[0] for _ in range(_REPEATS))
            milliseconds = (time.perf_counter() - start) * 1000 / _REPEATS
            rows.append((name, status, milliseconds, peak_mb(server.pid) - idle))
            server.rank(good)
    header = ["body", "status", "ms, upload included", "peak RSS so far, MB over idle"]
    results.table(f"With {cap_mb} MB to spare", header, rows)
    results.show()
    if any(status // 100 != (2 if name == _ALLOWED else 4) for name, status, *_ in rows):
        raise SystemExit("Some bodies got the wrong status.")


if __name__ == "__main__":
    typer.run(main)
