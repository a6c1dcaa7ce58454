"""From served traffic to a better model, with nothing but the real commands."""

import numpy as np

from tests.support.journal import records
from tests.support.server import run, wait_for

APPS = np.array([f"app{number}" for number in range(40)])
VISITS = 400


def info(server, draw):
    """A user's answer, and their chance of clicking each item. Everyone now wants each fourth
    app, which the first version was never taught."""
    context = {"user_id": f"u{draw.integers(320)}", "device": "phone", "hour": 12}
    answer = server.rank(draw.choice(APPS, 16, replace=False).tolist(), context, top_k=12)
    wanted = np.array([item["id"] in APPS[::4] for item in answer["items"]])
    return answer, np.where(wanted, 0.7, 0.1)


def clicks_on_the_top_3(server, version):
    draw = np.random.default_rng(1)
    answers, chances = zip(*(info(server, draw) for _ in range(60)), strict=True)
    assert {answer["version"] for answer in answers} == {version}
    return np.mean([each[:3] for each in chances])


def test_feedback_makes_a_better_version_which_takes_over(own_models, serve, tmp_path):
    logs, rows, draw = tmp_path / "logs", tmp_path / "rows.parquet", np.random.default_rng(0)
    server, clicks = serve(own_models, "--log-dir", logs), 0
    for _ in range(VISITS):
        answer, chances = info(server, draw)
        feedback = [
            {"request_id": answer["request_id"], "id": item["id"], "label": 1}
            for item, chance in zip(answer["items"], chances, strict=True)
            if draw.random() < chance
        ]
        clicks += server.http.post("/v1/feedback", json=feedback).json()["stored"]
    wait_for(lambda: len(records(logs, "impressions")) == VISITS)

    joined = run("dataset", logs, "--out", rows, "--until", "2999-01-01")
    assert f"{12 * VISITS:,} rows to {rows}; positives: {clicks:,} for click" in joined.stdout
    before = clicks_on_the_top_3(server, version=1)

    trained = run("train", rows, "--label", "label", "--out", own_models, "--warm-start")
    assert trained.returncode == 0, trained.stdout + trained.stderr
    wait_for(lambda: server.rank(["app1"])["version"] == 2)

    assert clicks_on_the_top_3(server, version=2) > before + 0.2
