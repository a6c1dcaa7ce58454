"""Drives the console's page."""

import json

from playwright.sync_api import expect

from tests.support.server import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def ask(page, body):
    page.fill("#request", body if isinstance(body, str) else json.dumps(body))
    page.click("#rank")


def expect_ranking(page, ids):
    expect(page.locator("#ranking .name")).to_have_text(list(map(str, ids)))


def refresh(page):
    """As when a hidden page is shown again, so that a test need not wait for the next one."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def wait_for_text(page, selector, text, meanwhile=lambda: None):
    def shown():
        meanwhile()
        with page.expect_response("**/metrics"):
            refresh(page)
        page.wait_for_timeout(100)  # Lets the page draw, which the next refresh would prevent.
        return text in " ".join(page.locator(selector).inner_text().split())

    try:
        wait_for(shown, 30)
    except AssertionError:
        raise AssertionError(f"no {text!r} in {page.locator(selector).inner_text()!r}") from None
