import json

import numpy as np
import pytest

from tests.support.journal import answer, reaction, write
from tests.support.server import run
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period
from widerank_export.feedback.versions import outcomes

SHOWN = 20


def visits(version, clicks, start=0):
    """A request for each user, in which they click so many items. Users come a second apart."""
    answers, reactions = [], []
    for place, count in enumerate(clicks):
        user, time = f"{version}-{start + place}", start + place
        source = {"version": version}
        answers.append(answer(user, time, [*range(SHOWN)], user=user, score=0.25, source=source))
        reactions += [reaction(user, time, item) for item in range(count)]
    return answers, reactions


def measured(folder, *parts):
    for name, part in enumerate(parts):
        write(folder, *part, name=name)
    return outcomes(Join([folder], Period(60, 0, 1e9)))


def test_intervals_count_users_and_not_impressions(tmp_path):
    # Each user clicks all or nothing, so their impressions say no more than one would.
    clicks = np.array([SHOWN] * 25 + [0] * 75)

    (outcome,) = measured(tmp_path, visits(1, clicks))

    margin = 1.96 * (clicks / SHOWN).std(ddof=1) / np.sqrt(100)
    rate, calibration = outcome.click_rate, outcome.calibration
    assert (outcome.users, outcome.impressions, outcome.clicks) == (100, 2000, 500)
    assert (rate.low, rate.value, rate.high) == pytest.approx((0.25 - margin, 0.25, 0.25 + margin))
    assert (calibration.value, calibration.high) == pytest.approx((1, 1 + margin / 0.25))


def test_a_canary_is_compared_only_over_its_own_time(tmp_path):
    good_old_days, now = visits(1, [15] * 200), visits(1, [1, 3] * 50, start=1000)

    live, canary = measured(tmp_path, good_old_days, now, visits(2, [3, 5] * 50, start=1000))

    change = canary.difference.click_rate
    error = np.sqrt(2 * np.var([1, 3]) / 100 * 200 / 199) / SHOWN
    assert live.click_rate.value > canary.click_rate.value
    assert (live.difference, canary.difference.baseline) == (None, 1)
    assert (change.value, change.low) == pytest.approx((0.1, 0.1 - 1.96 * error))


def test_few_users_get_no_interval_and_no_clicks_no_calibration(tmp_path):
    few, idle = measured(tmp_path, visits(1, [2] * 5), visits(2, [0] * 50, start=100))

    assert (few.click_rate.value, few.click_rate.low) == (0.1, None)
    assert (idle.click_rate.high, idle.calibration, idle.difference) == (None, None, None)


def test_the_command_gives_a_verdict(tmp_path):
    measured(tmp_path, visits(1, [3, 5] * 20), visits(2, [1, 3] * 20))

    table, as_json = (
        run("compare", tmp_path, "--until", "now", *more) for more in ([], ["--json"])
    )

    assert table.stdout.splitlines()[-1].endswith("-10.00% (-12.21% to -7.79%), worse.")
    assert [arm["clicks"] for arm in json.loads(as_json.stdout)] == [160, 80]


def test_policies_are_compared_and_calibration_is_the_first_heads(tmp_path):
    tried, clicks = visits(1, [3, 5] * 20)
    for line in tried:
        line["request_id"] = line["context"]["user_id"] = f"tried {line['time']}"
        predictions = {"click": [0.2] * SHOWN, "like": [0.9] * SHOWN}
        line |= {"policy": 4, "scores": [37.0] * SHOWN, "predictions": predictions}
    clicks = [line | {"request_id": f"tried {line['time']}"} for line in clicks]

    plain, policy, _ = measured(
        tmp_path, visits(1, [1, 3] * 20), (tried, clicks), visits(2, [2] * 40)
    )
    table = run("compare", tmp_path, "--until", "now").stdout

    assert (plain.policy, policy.policy, policy.users) == (None, 4, 40)
    assert (policy.calibration.value, policy.difference.click_rate.value) == pytest.approx((1, 0.1))
    assert "Version 1 with policy 4 minus version 1 with no policy, while both" in table
    assert "Version 2 minus version 1, while both" in table


def test_a_canarys_trial_runs_on_across_the_copies_that_forget_makes(tmp_path):
    parts = [
        visits(version, clicks * 25, start)
        for start in (0, 50)
        for version, clicks in ((1, [1, 3]), (2, [3, 5]))
    ]
    expected = measured(tmp_path / "originals", *parts)
    for copy, (answers, _) in zip((4, 3), parts[2:], strict=True):
        for line in answers:
            line["source"] |= {"version": copy, "copy_of": line["source"]["version"]}

    found = measured(tmp_path / "copies", *parts)

    assert [(outcome.version, outcome.users) for outcome in found] == [(1, 100), (2, 100)]
    change, before = (live_and_canary[1].difference for live_and_canary in (found, expected))
    assert change.baseline == 1
    assert change.click_rate.value == pytest.approx(0.1)
    assert change.click_rate.low == pytest.approx(before.click_rate.low)
