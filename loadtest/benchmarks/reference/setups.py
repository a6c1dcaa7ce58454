"""The ways of running widerank that the overload benchmarks compare."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic, sleep

from loadtest.benchmarks.reference.models import Workload
from loadtest.harness.apis import Api
from loadtest.harness.processes import CORES, GENERATOR_CORE, SERVER_CORE, failure
from loadtest.harness.servers import Server, widerank
from loadtest.harness.traffic import Traffic
from loadtest.harness.wrk import Requests

SLACK = 1.25
"""An answer is in time if it comes within this many budgets."""


@dataclass(frozen=True)
class Setup:
    name: str
    cores: Sequence[int]
    generator_cores: Sequence[int]
    options: Sequence[object] = ()

    @contextmanager
    def serve(
        self, workload: Workload, open_files: int | None = None, names: Sequence[str] = ()
    ) -> Iterator[Server]:
        """Yields once every worker has started. With `names`, it serves the workload as each."""
        path = workload.models()
        models, *others = [f"{name}={path}" for name in names] or [str(path)]
        with widerank(
            models, *others, *self.options, cores=self.cores, open_files=open_files
        ) as server:
            deadline = monotonic() + 300
            while not _all_started(server.log.read_text()):
                if monotonic() > deadline:
                    raise failure("a worker did not start", server.log)
                sleep(0.05)
            yield server

    def capacity(self, server: Server, traffic: Traffic, size: int, api: Api) -> float:
        """The most requests a second that it fully scores, with enough connections to keep
        every worker busy."""
        requests = Requests(traffic, size, api=api, top_k=10)
        return requests.send(server, 2, 8 * len(self.cores), self.generator_cores).rate


def _all_started(log: str) -> bool:
    return f'"workers":{log.count("startup complete")},' in log


# With four cores, the generator has two of its own. With two, it shares the server's.
_TWO_CORES = CORES[-2:], CORES[:2]

SETUPS = {
    setup.name: setup
    for setup in (
        Setup("default", *_TWO_CORES),
        Setup("one-thread", *_TWO_CORES, ["--threads", 1]),
        Setup("one-worker", *_TWO_CORES, ["--workers", 1]),
        Setup("one-core", SERVER_CORE, GENERATOR_CORE),
    )
}
