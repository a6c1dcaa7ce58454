import time

import pytest

from widerank import pacing


@pytest.mark.parametrize(("idle_seconds", "rests"), [(-60, True), (60, False)])
def test_a_background_thread_rests_only_under_traffic(monkeypatch, idle_seconds, rests):
    traffic, sleeps = pacing.Traffic(), []
    traffic.latest = time.perf_counter() - idle_seconds
    monkeypatch.setattr(pacing.time, "sleep", sleeps.append)

    def work():
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            pass
        pacing.yield_to_requests()

    work()
    assert sleeps == []
    with pacing.background_thread("test", traffic) as thread:
        thread.submit(work).result()
    assert (sleeps[0] >= 0.01) if rests else (sleeps == [0])
