import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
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
