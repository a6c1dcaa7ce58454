"""How the console and /docs are served."""

import pytest
from playwright.sync_api import expect

from tests.support.nginx import nginx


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
        expect(page.locator("#versions")).to_contain_text("live 100%")

        page.get_by_role("link", name="API").click()
        page.locator(".opblock-summary", has_text="/health/ready").last.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".request-url")).to_contain_text(f"{proxy.url}/ranker/")
        expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


def test_another_site_cannot_read_users(server):
    data = [f"/console/{name}" for name in ("example", "user", "versions", "feedback")]
    for path in (*data, "/v1/explain"):
        answer = server.http.post(path, json={}, headers={"Origin": "https://example.com"})
        assert answer.status_code == 401
    assert server.http.get("/static/..%2Fapp.py").status_code == 404
