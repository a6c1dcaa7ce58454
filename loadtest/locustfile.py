"""Locust scenarios for any model: `locust --config loadtest/locust.conf --models MODELS`."""

import logging
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from locust import FastHttpUser, LoadTestShape, events, task
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import WorkerRunner
from locust.stats import RequestStats

from loadtest.harness.answers import Answer
from loadtest.harness.options import LOOPBACK, integers
from loadtest.harness.traffic import Form, Traffic

_BODIES_OF_EACH_SIZE = 300
_DEGRADED = ", degraded"
_FAILED = ", failed"


@dataclass(frozen=True)
class Scenario:
    seconds: int
    level: Callable[[float], float]
    """The share of --users that is active, given the share of the time that has passed."""


SCENARIOS = {
    "steady": Scenario(60, lambda _: 1),
    "ramp": Scenario(120, lambda passed: min(1, passed / 0.8)),
    "spike": Scenario(60, lambda passed: 5 if 0.4 <= passed < 0.6 else 1),
    "soak": Scenario(600, lambda _: 1),
}


@events.init_command_line_parser.add_listener
def add_options(parser: LocustArgumentParser) -> None:
    add = parser.add_argument
    add("--models", default="models", help="The repository to draw requests from.")
    add("--scenario", choices=list(SCENARIOS), default="steady")
    add("--user-rate", type=float, default=5, help="Each user's requests a second, at most.")
    add("--sizes", default="10,100,100,500", help="Candidates a request; one is drawn for each.")
    add("--form", choices=list(map(str, Form)), default="ids", help="How candidates are sent.")
    add("--budget-ms", type=float, default=50)
    add("--top-k", type=int, default=10)
    add("--api-key", env_var="WIDERANK_API_KEY", default="", is_secret=True)
    add("--max-p99-ms", type=float, help="Of ranked answers. Default: 1.25 times the budget.")
    add("--max-errors", type=float, default=0.001, help="The share allowed, 503s included.")
    add("--max-degraded", type=float, default=0.01, help="The share allowed.")


class Shape(LoadTestShape):
    use_common_options = True

    def tick(self) -> tuple[int, float] | None:
        options = self.runner.environment.parsed_options
        scenario = SCENARIOS[options.scenario]
        passed = self.get_run_time() / (options.run_time or scenario.seconds)
        users = max(1, math.ceil((options.num_users or 20) * scenario.level(passed)))
        return (users, 100) if passed < 1 else None


class Caller(FastHttpUser):
    host = LOOPBACK
    network_timeout = connection_timeout = 10
    insecure = False
    requests: list[tuple[int, bytes]]

    def wait_time(self) -> float:
        return random.expovariate(self.environment.parsed_options.user_rate)

    @task
    def rank(self) -> None:
        """Degraded and failed requests get names of their own, and so rows in the report."""
        size, body = random.choice(self.requests)
        headers = {"Content-Type": "application/json"}
        if key := self.environment.parsed_options.api_key:
            headers["Authorization"] = f"Bearer {key}"
        with self.client.post(
            "/v1/rank", body, headers=headers, name=f"{size} candidates", catch_response=True
        ) as response:
            if response.status_code != 200:
                response.request_meta["name"] += _FAILED
                response.failure(f"status {response.status_code or 'none'}")
            elif msgspec.json.decode(response.content, type=Answer).degraded:
                response.request_meta["name"] += _DEGRADED


@events.init.add_listener
def draw_requests(environment: Environment, **_: object) -> None:
    options = environment.parsed_options
    traffic = Traffic(Path(options.models), seed=random.getrandbits(32))
    fields = {"budget_ms": options.budget_ms, "top_k": options.top_k}
    Caller.requests = [
        (size, body)
        for size in integers(options.sizes)
        for body in traffic.bodies(_BODIES_OF_EACH_SIZE, [size], Form(options.form), **fields)
    ]
    if options.html_file:
        Path(options.html_file).parent.mkdir(parents=True, exist_ok=True)


@events.quitting.add_listener
def judge(environment: Environment, **_: object) -> None:
    if isinstance(environment.runner, WorkerRunner):
        return
    options, stats = environment.parsed_options, environment.stats
    # Failures are left out of the p99, which quick 503s would flatter.
    ranked, degraded = RequestStats().total, 0
    for entry in stats.entries.values():
        if not entry.name.endswith(_FAILED):
            ranked.extend(entry)
        if entry.name.endswith(_DEGRADED):
            degraded += entry.num_requests
    most_ms = 1.25 * options.budget_ms if options.max_p99_ms is None else options.max_p99_ms
    checks = {
        "p99 ms": (ranked.get_response_time_percentile(0.99), most_ms),
        "error share": (stats.total.fail_ratio, options.max_errors),
        "degraded share": (degraded / max(1, stats.total.num_requests), options.max_degraded),
    }
    missed = not ranked.num_requests or bool(environment.runner.exceptions)
    logging.info("%d ranked answers", ranked.num_requests)
    for name, (value, limit) in checks.items():
        logging.info(
            "%s %.4g, limit %g: %s", name, value, limit, "MISSED" if value > limit else "met"
        )
        missed |= value > limit
    environment.process_exit_code = int(missed)
