"""Prometheus metrics of the store."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

LOOKUPS = Counter(
    "widerank_store_lookups",
    "Users found in the worker's cache (hit) or not (miss); the same for vocabularies in Redis.",
    ["kind", "result"],
)
ERRORS = Counter("widerank_store_errors", "Failed calls to Redis.")
ROUND_TRIP = Histogram(
    "widerank_store_round_trip_seconds", "Calls to Redis.", ["operation"], buckets=_SECONDS
)
LOSSES = Counter(
    "widerank_store_losses", "Times that a worker saw Redis lose live features.", ["side"]
)
INCOMPLETE = Gauge(
    "widerank_store_incomplete",
    "Whether Redis has lost live features that no worker could put back.",
    ["side"],
    multiprocess_mode="livemax",
)
UP = Gauge(
    "widerank_store_up",
    "Whether every worker reaches a Redis that it may write to.",
    ["side"],
    multiprocess_mode="livemin",
)
