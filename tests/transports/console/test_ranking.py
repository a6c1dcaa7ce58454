"""The Request and Ranking panels, in a real browser."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.conftest import STORED
from tests.support.console import MARKUP, ask, expect_ranking, wait_for_text
from tests.support.redis_servers import Node

APPS = [f"app{number}" for number in range(12)]
BODY = {"context": {"user_id": "u17", "device": "tv"}, "candidates": APPS, "top_k": 5}


def ids(answer):
    return [item["id"] for item in answer["items"]]


@pytest.fixture
def page(visit, server):
    page = visit(server, "/")
    expect(page.locator("#ranking li")).to_have_count(5)
    return page


def test_picking_a_user_shows_their_ranking_with_bars(page, server):
    page.fill("#user", "u17")
    page.press("#user", "Enter")

    expect(page.locator("#ranked-for .term")).to_have_text("u17")
    expect(page.locator("#ranked-for li .quiet")).to_have_text(["country", "age", "installed"])
    body = json.loads(page.input_value("#request"))
    assert body["context"]["user_id"] == "u17"
    answer = server.rank(**body)
    expect_ranking(page, ids(answer))
    scores = [f"{item['score']:.1%}" for item in answer["items"]]
    expect(page.locator("#ranking summary .figure")).to_have_text(scores)
    bars = page.locator("#ranking li").first.locator("details > .bar .fill").all()
    widths = [bar.bounding_box()["width"] for bar in bars[:8]]
    assert widths == sorted(widths, reverse=True)
    assert widths[0] > 10


def test_the_user_shown_is_the_one_in_the_body(page):
    ask(page, {"context": {"user_id": "u3", "age": 99}, "candidates": APPS})
    expect(page.locator("#ranked-for .term")).to_have_text("u3")
    expect(page.locator("#ranked-for")).to_contain_text("age 99from the request")
    expect(page.locator("#user")).to_have_value("u3")

    ask(page, {"context": {"user_id": 2**64 + 1}, "candidates": APPS})
    expect(page.locator("#ranked-for")).to_contain_text(f"{2**64 + 1}, a new user")
    ask(page, {"context": {"user_id": "u1"}, "candidates": [{"id": 1, "user_id": "u3"}]})
    expect(page.locator("#ranked-for")).to_contain_text("Candidates that send user_id")


def test_an_edited_request_stays_until_it_is_reset(page):
    example = page.input_value("#request")
    ask(page, {"candidates": ["app7", 2**64 + 1], "rules": [{"pin": "app7", "at": 0}]})
    page.fill("#score", "2 * click")
    page.fill("#user", "u5")

    page.reload()

    expect_ranking(page, ["app7", 2**64 + 1])
    expect(page.locator("#ranked-for .term")).to_have_text("u5")
    expect(page.locator("#notes code")).to_have_text("2 * click")
    page.click("#reset")
    expect(page.locator("#ranking li")).to_have_count(5)
    assert (page.input_value("#request"), page.input_value("#score")) == (example, "")


def test_a_formula_and_rules_show_how_the_list_moved(page, server):
    before = ids(server.rank(APPS, BODY["context"]))
    page.fill("#score", "-click")
    ask(page, BODY)
    expect_ranking(page, before[::-1][:5])
    expect(page.locator(".move")).to_have_text([f"▲ from {place}" for place in range(12, 7, -1)])
    expect(page.locator(".moves")).to_contain_text(
        f"No longer in the list: {', '.join(before[:5])}"
    )

    page.fill("#score", "")
    page.fill("#rules", json.dumps([{"pin": before[1], "at": 0}]))
    page.click("#rank")
    expect(page.locator(".move")).to_have_text(["▲ from 2", "▼ from 1"])

    page.fill("#rules", "")
    for kind in ("filter", "cap", "spread", "diversify", "pin"):
        page.get_by_role("button", name=f"+ {kind}").click()
        page.wait_for_selector("#ranked[aria-busy=false]")
    rules = json.loads(page.input_value("#rules"))
    assert len(rules) == 5
    assert page.locator("#rules").evaluate("box => box.scrollHeight <= box.clientHeight")
    expect_ranking(page, ids(server.rank(**BODY, rules=rules)))

    page.fill("#rules", "[{")
    page.click("#rank")
    expect(page.locator("#problem")).to_contain_text("The rules are not valid JSON")


def test_an_unknown_id_that_a_filter_drops_is_not_called_scored(page):
    ask(page, {"candidates": ["nope"], "rules": [{"filter": "price > 0"}]})

    expect(page.locator("#summary")).to_contain_text("0 scored")
    expect(page.locator("#notes .warning")).to_contain_text("has no features: nope")
    expect(page.locator("#notes")).not_to_contain_text("scored")


def test_users_text_stays_text_and_errors_are_shown(page):
    ask(page, {"context": {"user_id": MARKUP}, "candidates": [MARKUP, 2**64 + 1]})
    expect_ranking(page, [MARKUP, 2**64 + 1])
    expect(page.locator("#notes .warning bdi")).to_have_text([MARKUP, str(2**64 + 1)])
    expect(page.locator("#ranked-for")).to_contain_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)
    ask(page, {"candidates": [], "context": {MARKUP: 1}})
    expect(page.locator("#problem")).to_contain_text(MARKUP)
    expect(page.locator("img, b, #ranking li")).to_have_count(0)
    ask(page, "{")
    expect(page.locator("#problem")).to_contain_text("not valid")


@pytest.mark.parametrize("width", [1280, 360])
def test_long_ids_and_values_are_wrapped(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    ask(page, {"context": {"user_id": "u" * 300, "installed": APPS}, "candidates": ["x" * 300]})
    expect_ranking(page, ["x" * 300])

    too_wide = """[...document.querySelectorAll("html, main :not(textarea, input, svg *)")]
        .filter((node) => node.clientWidth && node.scrollWidth > node.clientWidth + 1)
        .map((node) => node.outerHTML.slice(0, 100))"""
    assert page.evaluate(too_wide) == []


def test_keys_models_and_heads(visit, serve, models, tmp_path):
    news = shutil.copytree(STORED / "format-2-signals", tmp_path / "news")
    (tmp_path / "keys.toml").write_text(f'[shop]\nkey = "{"r" * 16}"\npermissions = ["rank"]')
    sources = f"home={models}", f"news={news}", f"lost={tmp_path / 'none'}"
    options = "--no-drift", "--keys-file", tmp_path / "keys.toml"
    server = serve(*sources, *options, env={"WIDERANK_API_KEY": "sesame"})
    server.http.headers["Authorization"] = "Bearer sesame"
    page = visit(server, "/console")
    expect(page.locator("#refusal")).to_contain_text("Locked: the API key is missing")
    expect(page.locator("#users option")).to_have_count(0)
    ask(page, {"model": "home", "candidates": ["app1"]})

    for key, refusal in (("guess", "is wrong"), ("r" * 16, "permission 'inspect'"), ("é", "ASCII")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator("#refusal")).to_have_text(re.compile(f"^That key was .*{refusal}"))
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    expect_ranking(page, ["app1"])
    expect(page.locator("#unlock")).to_be_hidden()
    expect(page.locator("#drift")).to_contain_text("Drift is off")
    expect(page.locator("#model option")).to_have_text(["home", "news", "lost (unavailable)"])

    page.select_option("#model", "news")
    expect(page.locator("#summary")).to_contain_text("news · version 1")
    best = server.rank(**json.loads(page.input_value("#request")))["items"][0]
    first = page.locator("#ranking li").first
    heads = [f"{head} {score:.1%}" for head, score in best["scores"].items()]
    expect(first.locator(".values > span")).to_have_text(heads)
    of_click = first.locator("details > p").inner_text()
    page.get_by_role("button", name="share").click()
    expect(first.locator("details > p")).not_to_have_text(of_click)

    page.select_option("#model", "lost")
    expect(page.locator("#state")).to_have_text("Unavailable")
    expect(page.locator("#versions")).to_contain_text("is not a folder")
    page.select_option("#model", "home")
    expect_ranking(page, ["app1"])


def test_a_users_live_values_are_shown_and_so_is_the_loss_of_redis(visit, serve, models, tmp_path):
    redis = Node(tmp_path / "redis")
    try:
        server = serve(models, "--redis-url", redis.url)
        server.http.put("/v1/users", json=[{"id": "u17", "country": MARKUP}]).raise_for_status()
        page = visit(server, "/console")
        expect(page.locator("#state")).to_have_text("Up")
        ask(page, BODY)
        expect(page.locator("#ranked-for")).to_contain_text(f"country {MARKUP}from Redis")
    finally:
        redis.kill()

    wait_for_text(page, "#alerts", "A worker cannot use Redis")
    expect(page.locator("#state")).to_have_text("Up, with a problem")
