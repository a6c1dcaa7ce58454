"""What each worker says in /metrics about its routing, and how `--wait` reads that.

Only /metrics speaks for all of a server's workers at once, and it needs no key.
"""

import os
from dataclasses import dataclass

from prometheus_client import Gauge
from prometheus_client.parser import text_string_to_metric_families

from widerank.telemetry.metrics import NAME

_REFUSALS = Gauge(
    "widerank_rollout_refusals",
    "Routed versions, or routing files, that a worker refuses at present.",
    [NAME],
    multiprocess_mode="livemax",
)
# The checksum is not a label, because workers that share metrics cannot drop a series.
_ROUTING_NAME = "widerank_rollout_routing"
_ROUTING = Gauge(
    _ROUTING_NAME,
    "A checksum of the routing that a worker serves, and of the one that it refuses, or 0.",
    [NAME, "worker", "state"],
    multiprocess_mode="livemax",
)


@dataclass
class WorkerRouting:
    """Each is a `Routing.checksum`."""

    served: int = 0
    refused: int = 0


def count_refusals(model_name: str, refusals: int) -> None:
    _REFUSALS.labels(model_name).set(refusals)


def publish_routing(model_name: str, routing: WorkerRouting) -> None:
    for state, checksum in vars(routing).items():
        _ROUTING.labels(model_name, os.getpid(), state).set(checksum)


def routings_in(metrics: str) -> dict[str, list[WorkerRouting]]:
    """By model's name, the routing of each worker of the server that gave this page."""
    lines = (line for line in metrics.splitlines(keepends=True) if line.startswith(_ROUTING_NAME))
    models: dict[str, dict[str, WorkerRouting]] = {}
    for family in text_string_to_metric_families("".join(lines)):
        for sample in family.samples:
            workers = models.setdefault(sample.labels.get(NAME, ""), {})
            routing = workers.setdefault(sample.labels["worker"], WorkerRouting())
            setattr(routing, sample.labels["state"], int(sample.value))
    return {name: list(workers.values()) for name, workers in models.items()}
