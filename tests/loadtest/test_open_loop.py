import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from loadtest import ROOT
from loadtest.harness.open_loop import arrivals, offer
from loadtest.harness.outcomes import NO_ANSWER
from loadtest.harness.traffic import Form, Traffic
from loadtest.poisson import highest_rate

PATIENT = 30


@pytest.fixture
def bodies(models):
    return Traffic(models).bodies(7, [3, 20])


def test_arrivals_are_poisson_at_each_stages_rate():
    times = arrivals([(1000, 10), (100, 10)])
    gaps = np.diff(times[times < 10])
    assert (np.diff(times) >= 0).all()
    assert np.histogram(times, [0, 10, 20])[0] == pytest.approx([10_000, 1_000], rel=0.1)
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.05)


@pytest.mark.parametrize("form", Form)
@pytest.mark.parametrize("connections", [1, 100])
def test_each_request_gets_its_own_answer(server, models, ranker, form, connections):
    # The largest is more than a socket takes at once.
    bodies = Traffic(models).bodies(5, [3, 40], form) + Traffic(models).bodies(1, [10_000], form)
    due = np.linspace(0, 0.02, 12)
    outcomes = offer(server.url, bodies, due, timeout=PATIENT, connections=connections)
    assert outcomes.summary().ranked == 1
    for request, body in enumerate(outcomes.body):
        expected = ranker.rank(**json.loads(bodies[body]))
        assert not expected.unknown_ids
        scores = [item.score for item in outcomes.answer(request).items]
        assert np.allclose(scores, [item.score for item in expected.items], atol=1e-6)


def test_a_stall_counts_against_every_request_that_it_delays(server, bodies):
    due = np.linspace(0, 0.1, 20)
    resume = threading.Timer(1, server.process.send_signal, [signal.SIGCONT])
    server.process.send_signal(signal.SIGSTOP)
    resume.start()
    outcomes = offer(server.url, bodies, due, timeout=PATIENT, connections=1)
    assert outcomes.ranked.all()
    # Timed from when it was sent, every request but the first would have seemed quick.
    answered = outcomes.due + outcomes.latency
    assert (answered[1:] > answered[0]).all()


def test_requests_to_a_silent_server_are_given_up(server, bodies):
    server.process.send_signal(signal.SIGSTOP)
    try:
        outcomes = offer(server.url, bodies, np.linspace(0, 0.1, 9), timeout=0.2, connections=3)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert (outcomes.status == NO_ANSWER).all()
    assert outcomes.summary().failed == 1
    assert outcomes.summary().p99_ms is None


@pytest.mark.parametrize("limit", [3, 100, 730])
def test_the_search_ends_just_under_the_limit(limit):
    assert limit / 1.05 <= highest_rate(lambda rate: rate <= limit, 100, 1000) <= limit


def test_the_search_is_bounded():
    assert highest_rate(lambda _: True, 100, 1000) == 1000
    assert highest_rate(lambda _: False, 100, 1000) is None


@pytest.mark.parametrize(("budget_ms", "status", "highest"), [(30_000, 0, 50), (0.1, 1, None)])
def test_the_command_exits_non_zero_on_a_miss(server, models, tmp_path, budget_ms, status, highest):
    options = f"--no-search --rate 50 --seconds 0.4 --sizes 200 --budget-ms {budget_ms}".split()
    command = [sys.executable, "-m", "loadtest.poisson", models, "--host", server.url, *options]
    done = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True, timeout=120)
    assert done.returncode == status, done.stderr
    figures = json.loads((tmp_path / "poisson.json").read_text())
    assert figures["highest_rate"] == highest
    assert figures["trials"][0]["summary"]["requests"] > 0
