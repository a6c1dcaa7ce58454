"""The README and the pages under docs/, parsed."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    def commands(self):
        """A shell block's whole commands, which may span lines."""
        found, command = [], ""
        for line in self.text.splitlines(keepends=True):
            command += line
            parsed = subprocess.run(["bash", "-n", "-c", command], capture_output=True)
            if parsed.returncode == 0 and not line.endswith("\\\n"):
                found.append(command.strip())
                command = ""
        assert not command, f"bash cannot parse this: {command}"
        return [command for command in found if command]


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return self.path.name

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.path.read_text())

    @property
    def blocks(self):
        code = (token for token in self._tokens if token.type in ("fence", "code_block"))
        return [Block(token.info, token.content) for token in code]

    @property
    def links(self):
        inline = (child for token in self._tokens for child in token.children or ())
        return [url for child in inline if (url := child.attrGet("href") or child.attrGet("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = (self._tokens[at + 1].content for at in self._headings())
        return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]

    def table(self, anchor):
        """The rows of all tables in a section and its subsections, by their columns' titles."""
        heading, *tokens = self._tokens[self._headings()[self.anchors.index(anchor)] :]
        rows = []
        for token, following in pairwise(tokens):
            if token.type == "heading_open" and token.tag <= heading.tag:
                break
            if token.type == "table_open":
                titles = []
            elif token.type == "th_open":
                titles.append(following.content)
            elif token.type == "tr_open" and following.type == "td_open":
                rows.append({})
            elif token.type == "td_open":
                rows[-1][titles[len(rows[-1])]] = following.content
        return rows

    def _headings(self):
        return [at for at, token in enumerate(self._tokens) if token.type == "heading_open"]


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
