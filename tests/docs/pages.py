"""The Markdown pages, and the code in them."""

import re
import shlex
from typing import NamedTuple

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    mark: str
    """The comment above it: `not run`, or `file: NAME` for one that the reader saves."""
    language: str
    text: str

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else ()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_in(page):
    return [
        Block(*found) for found in re.findall(r"(?ms)(?:^<!-- ([^\n]*) -->\n)?^```(\w*)\n(.*?)^```", page.read_text())
    ]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())
