from urllib.parse import urlsplit

import pytest

from tests.support.manual import PAGES, ROOT, Page


@pytest.mark.parametrize("page", [*PAGES, Page(ROOT / "CONTRIBUTING.md")], ids=str)
def test_links_lead_to_files_and_headings(page):
    for link in map(urlsplit, page.links):
        if not link.scheme:
            target = page.path.parent / (link.path or page.path.name)
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


def test_the_readme_lists_every_page():
    listed = " ".join(row["Page"] for row in PAGES[0].table("docs"))

    assert [page for page in PAGES[1:] if f"({page.path.relative_to(ROOT)})" not in listed] == []
