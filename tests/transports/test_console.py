"""The console and /docs, in a real browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.nginx import nginx
from tests.support.server import wait_for

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """`visit(server, path)` opens a page, which must raise no error and load nothing else."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))

    def open_page(server, path):
        allowed = (server.url, "data:")
        page.on("request", lambda sent: sent.url.startswith(allowed) or faults.append(sent.url))
        assert (
            "default-src 'none'" in page.goto(server.url + path).headers["content-security-policy"]
        )
        return page

    yield open_page
    page.close()
    assert not faults


def ask(page, body):
    page.fill("#request", body if isinstance(body, str) else json.dumps(body))
    page.click("#rank")


def test_picking_a_user_shows_their_ranking_with_bars(visit, server):
    page = visit(server, "/")
    expect(page.locator("#ranking li")).to_have_count(5)
    expect(page.locator("#versions tr")).to_contain_text(["live 100%"])

    page.fill("#user", "u17")
    page.press("#user", "Enter")

    expect(page.locator("#request")).to_have_value(re.compile('"user_id": "u17"'))
    expect(page.locator("#stored dt")).to_have_text(["country", "age", "installed"])
    items = server.rank(**json.loads(page.input_value("#request")))["items"]
    expect(page.locator("#ranking .name")).to_have_text([item["id"] for item in items])
    bars = page.locator("#ranking li").first.locator("details > .bar .fill").all()
    widths = [bar.bounding_box()["width"] for bar in bars[:9]]
    assert widths == sorted(widths, reverse=True)
    assert widths[0] > 10


def test_users_text_stays_text_and_errors_are_shown(visit, server):
    page = visit(server, "/console")
    expect(page.locator("#ranking li")).to_have_count(5)

    ask(page, {"candidates": [MARKUP, 2**64 + 1]})
    expect(page.locator("#ranking .name")).to_have_text([MARKUP, str(2**64 + 1)])
    ask(page, {"candidates": [], "context": {MARKUP: 1}})
    expect(page.locator("#problem")).to_contain_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)
    ask(page, "{")
    expect(page.locator("#problem")).to_contain_text("not valid")


def test_it_asks_for_the_key_then_shows_latency_and_drift(visit, models, serve):
    server = serve(models, "--budget-ms", 20_000, env={"WIDERANK_API_KEY": "sesame"})
    server.http.headers["Authorization"] = "Bearer sesame"
    page = visit(server, "/console")
    expect(page.locator("#unlock")).to_be_visible()
    expect(page.locator("#users option")).to_have_count(0)

    page.fill("#key", "sesame")
    page.press("#key", "Enter")

    expect(page.locator("#ranking li")).to_have_count(5)
    expect(page.locator("#unlock")).to_be_hidden()

    def drifts():
        for _ in range(30):
            server.rank(["app1"], {"device": "fridge"})
        return page.locator("#drift .down").count()

    wait_for(drifts)
    expect(page.locator("#drift")).to_contain_text("device")
    expect(page.locator("#p99")).to_contain_text("ms")
    expect(page.locator("#budget")).to_have_text("budget 20000 ms")


def test_the_api_documentation_works_offline(visit, server):
    page = visit(server, "/docs")

    page.locator(".opblock-summary", has_text="/v1/rank").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()

    expect(page.locator(".live-responses-table")).to_contain_text('"score"')


@pytest.mark.parametrize(("target", "options"), [("/", []), ("", ["--path-prefix", "/ranker"])])
def test_the_pages_work_under_a_path_prefix(visit, serve, models, target, options):
    server = serve(models, *options, env={"WIDERANK_API_KEY": "s3cret"})
    with nginx(f"location /ranker/ {{ proxy_pass {server.url}{target}; }}") as proxy:
        page = visit(proxy, "/ranker/")
        page.fill("#key", "s3cret")
        page.press("#key", "Enter")
        expect(page.locator("#ranking li")).to_have_count(5)
        expect(page.locator("#versions tr")).to_contain_text(["live 100%"])

        page.get_by_role("link", name="API").click()
        page.locator(".opblock-summary", has_text="/health/ready").last.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".request-url")).to_contain_text(f"{proxy.url}/ranker/")
        expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


def test_another_site_cannot_read_users(server):
    for path in ("/console/example", "/v1/explain"):
        answer = server.http.post(path, json={}, headers={"Origin": "https://example.com"})
        assert answer.status_code == 401
    assert server.http.get("/static/..%2Fapp.py").status_code == 404


def test_each_of_several_models_has_its_page(visit, serve, models, tmp_path):
    page = visit(serve(f"home={models}", f"search={models}", f"lost={tmp_path}"), "/console")
    expect(page.locator("#models a")).to_have_text(["home", "search", "lost (unavailable)"])
    expect(page.locator("#request")).to_have_value(re.compile('"model": "home"'))

    page.get_by_role("link", name="search").click()

    expect(page.locator("#request")).to_have_value(re.compile('"model": "search"'))
    expect(page.locator("#models [aria-current]")).to_have_text("search")
    expect(page.locator("#ranking li")).to_have_count(5)
    expect(page.locator("#serving")).to_have_text(re.compile("^v1 [^·]*$"))
