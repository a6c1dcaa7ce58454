"""The panels that describe the server, in a real browser."""

import os
import re
import shutil
import signal

import httpx
import msgspec
import pytest
from playwright.sync_api import expect

from tests.conftest import STORED
from tests.support.console import MARKUP, refresh, wait_for_text
from tests.support.nginx import nginx
from tests.support.server import Server, wait_for
from widerank.repository.manifest import read_manifest, seal
from widerank.repository.policy import Policy, Rule
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, PolicyCanary, Routing
from widerank.repository.verdict import Comparison, Estimate, Gains, Verdict

NO_FIGURES = ["\N{EN DASH}"] * 4
CANARY, POLICY_CANARY = Canary(2, 0.25), PolicyCanary(1, 0.5)


def rank_often(server, **context):
    for _ in range(40):
        server.rank(["app1"], context)


def test_traffic_that_fails_is_not_idle_and_drift_says_what_it_lacks(visit, serve, models):
    server = serve(models, "--budget-ms", 20_000)
    page = visit(server, "/console")
    wait_for_text(page, "#drift", "Too little data so far: 0 of the 200")

    def send_invalid():
        for _ in range(50):
            body = {"context": {"private_name": "private value"}, "candidates": ["app1"]}
            assert server.http.post("/v1/rank", json=body).status_code == 422

    wait_for_text(page, "#causes", "got 422 unknown_feature: they use a name", send_invalid)
    expect(page.locator("#state")).to_have_text("Requests are failing")
    expect(page.locator("#alerts")).to_contain_text("of requests fail: 422 unknown_feature.")
    assert "private" not in server.http.get("/metrics").text
    expect(page.locator("#errors")).to_have_text(re.compile(r"^(9\d\.\d|100)%"))
    expect(page.locator("#rate")).to_contain_text("requests/s")

    wait_for_text(page, "#drift", "device", lambda: rank_often(server, device="fridge"))
    assert page.locator("#drift .down").count()
    expect(page.locator("#p99")).to_contain_text("ms")
    expect(page.locator("#budget")).to_have_text("budget 20000 ms")


def test_empty_answers_are_in_the_header_and_one_slip_is_not(visit, serve, models):
    server = serve(models)
    page = visit(server, "/console")
    wait_for_text(page, "#rate", "requests")
    assert server.http.post("/v1/rank", json={"candidates": 1}).status_code == 422
    wait_for_text(page, "#causes", "got 422 invalid_request")
    assert page.inner_text("#state") == "Up"

    def send_emptied():
        for _ in range(10):
            server.rank(["app1"], rules=[{"filter": "price < 0"}])

    wait_for_text(page, "#state", "Answers are empty", send_emptied)
    expect(page.locator("#alerts")).to_contain_text("filters drop every candidate")


def test_a_frozen_restarted_or_stopped_server_behind_nginx(visit, serve, models):
    first, second = (serve(models, env={"WIDERANK_API_KEY": "sesame"}) for _ in range(2))
    for server in (first, second):
        server.http.headers["Authorization"] = "Bearer sesame"
    rank_often(first)
    # The second server takes over with lower counts, as a restarted one does.
    with nginx(
        f"location / {{ proxy_pass {first.url}; error_page 502 = @second; }} "
        f"location @second {{ proxy_pass {second.url}; }}"
    ) as proxy:
        page = visit(proxy, "/console")
        page.fill("#key", "sesame")
        page.press("#key", "Enter")
        wait_for_text(page, "#p99", "ms", lambda: rank_often(first))

        first.process.send_signal(signal.SIGSTOP)
        try:
            refresh(page)
            expect(page.locator("#alerts")).to_contain_text("did not answer within 4 s")
            expect(page.locator("#state")).to_have_text("Not answering")
            expect(page.locator("#figures dd")).to_have_text(NO_FIGURES)
            expect(page.locator("#versions")).not_to_contain_text("live")
        finally:
            first.process.send_signal(signal.SIGCONT)
        wait_for_text(page, "#p99", "ms", lambda: rank_often(first))

        first.process.kill()
        first.process.wait()
        wait_for_text(page, "#rate", "no requests")
        wait_for_text(page, "#rate", "requests/s", lambda: second.rank(["app1"]))
        expect(page.locator("#degraded, #errors")).to_have_text(["0%", "0%"])

        second.process.kill()
        second.process.wait()
        wait_for_text(page, "#alerts", "A proxy answered 502")
        expect(page.locator("#figures dd")).to_have_text(NO_FIGURES)
        page.click("#rank")
        expect(page.locator("#problem")).to_contain_text("A proxy answered 502")


def test_a_broken_file_of_keys_is_a_problem(visit, serve, models, tmp_path):
    file = tmp_path / "keys.toml"
    file.write_text('shop = {key = "0123456789abcdef", permissions = ["rank"]}')
    server = serve(models, "--keys-file", file)
    file.unlink()
    page = visit(server, "/console")
    wait_for_text(page, "#alerts", "cannot load its new API keys")
    expect(page.locator("#state")).to_have_text("Up, with a problem")


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    """Two workers. Version 2 is a canary, 3 was held back, and 4 is a damaged shadow."""
    folder = tmp_path_factory.mktemp("rollout")
    repository = Repository(shutil.copytree(STORED / "format-2-signals", folder / "models"))

    def verdict(gain, **fields):
        gains = {"click": Gains(auc=Estimate(gain, 0.005))}
        return Verdict(comparison=Comparison(live=1, gains=gains, compared_rows=1200), **fields)

    for number, judged in (
        (2, verdict(0.004, reason="not clearly worse than version 1")),
        (3, verdict(-0.05, failed="worse", reason=MARKUP)),
        (4, None),
    ):
        version = shutil.copytree(repository.folder(1), repository.root / str(number))
        manifest = read_manifest(version)
        metrics = manifest.metrics | {"auc": 0.987}
        seal(version, msgspec.structs.replace(manifest, verdict=judged, metrics=metrics))
    (repository.folder(4) / "signals" / "latest.npy").write_text("cut short")
    repository.add_policy(Policy("click + share", (Rule(filter=f"id != '{MARKUP}'"),)))
    repository.reroute(lambda _: Routing(1, canary=CANARY, shadow=4, policy_canary=POLICY_CANARY))
    server = Server(folder, repository.root, "--workers", 2)
    wait_for(lambda: len(server.workers()) == 2)
    yield server
    server.stop()


def row(page, title):
    return page.locator("#versions article", has=page.locator("h3", has_text=title))


def test_versions_have_the_gates_verdict_and_the_reason_for_a_refusal(visit, rollout):
    page = visit(rollout, "/console")

    expect(row(page, "Version 1")).to_contain_text("live 75%")
    expect(row(page, "Version 2")).to_contain_text("canary 25%")
    expect(row(page, "Version 2")).to_contain_text("Against version 1, on the same 1,200")
    expect(row(page, "Version 2")).to_contain_text("+0.0040 ± 0.0098, no clear change")
    expect(row(page, "Version 3")).to_contain_text(f"Held back by the gate: {MARKUP}")
    expect(row(page, "Version 3")).to_contain_text("−0.0500 ± 0.0098, worse")
    expect(row(page, "Version 4")).to_contain_text("does not match its checksum")
    expect(row(page, "Version 4").locator(".badge")).to_have_text(["refused"])
    policy = ["formula click + share", f"""rule {{"filter":"id != '{MARKUP}'"}}"""]
    expect(row(page, "Policy 1").locator("li")).to_have_text(policy)
    expect(page.locator("#versions")).not_to_contain_text(re.compile("0.987|Loaded by"))
    expect(page.locator("#state")).to_have_text("Up, with a problem")


def test_feedback_to_any_worker_shows_in_trending_and_in_the_canaries_results(visit, rollout):
    page = visit(rollout, "/console")
    wait_for_text(page, "#feedback", "No item has had a recent click")
    expect(page.locator("#feedback-rate")).to_have_text("none since the server started")
    users, long_id = [f"u{number}" for number in range(80)], "é" * 200
    clicked = {MARKUP: users[:40], "a3": users[:20], long_id: users[:10]}

    for item, clickers in clicked.items():  # Each on a new connection, which any worker may take.
        events = [{"user": user, "id": item, "event": "shown"} for user in users]
        events += [{"user": user, "id": item} for user in clickers]
        events += [{"user": None, "id": "a4", "event": "shown"}]
        httpx.post(f"{rollout.url}/v1/feedback", json=events, trust_env=False).raise_for_status()

    wait_for_text(page, "#feedback", "follows 313 events")
    expect(page.locator("#feedback-rate")).to_contain_text("arriving")
    trending = [MARKUP, "40", "80", "50.0%", "a3", "20", "80", "25.0%"]
    trending += ["é" * 124 + "…", "10", "80", "12.5%"]
    expect(page.locator("#feedback td")).to_have_text(trending)
    for title, canary in (("Version 2", CANARY), ("Policy 1", POLICY_CANARY)):
        shown = 3 * sum(map(canary.takes, users))
        clicks = sum(canary.takes(user) for clickers in clicked.values() for user in clickers)
        cells = [str(shown), str(240 - shown), f"{clicks} (", f"{70 - clicks} ("]
        expect(row(page, title).locator("td")).to_contain_text(cells)


def test_a_trending_rate_agrees_with_the_counts_beside_it(visit, rollout):
    def fade(route):
        answer = route.fetch().json()
        answer["trends"]["items"] = [{"id": "a1", "positives": 9.7, "shown": 20.4}]
        route.fulfill(json=answer)

    page = visit(rollout, "/console")
    page.route("**/console/feedback", fade)

    expect(page.locator("#feedback td")).to_have_text(["a1", "10", "20", "50.0%"])
    page.unroute_all(behavior="ignoreErrors")


def test_every_worker_names_the_same_server(rollout, server):
    def server_id(url):
        return httpx.get(f"{url}/metrics", trust_env=False).headers["x-server-id"]

    ids = {server_id(server.url)}
    for worker in rollout.workers():  # While one is stopped, the other takes new connections.
        os.kill(worker, signal.SIGSTOP)
        try:
            ids.add(server_id(rollout.url))
        finally:
            os.kill(worker, signal.SIGCONT)
    assert len(ids) == 2
