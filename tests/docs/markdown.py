"""The project's Markdown pages: their code blocks, links and anchors."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PATTERNS = ("*.md", "docs/*.md", "benchmarks/*.md", "demos/*/*.md", "tests/*/*.md")
PAGES = sorted(str(file.relative_to(ROOT)) for pattern in _PATTERNS for file in ROOT.glob(pattern))

_BLOCK = re.compile(
    r"^(?: *<!-- not run: (?P<reason>[^\n]+) -->\n+)?"
    r"(?P<indent> *)```(?P<language>\w*)(?P<rest>[^\n]*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    place: str
    language: str  # "output" for ```text output
    code: str
    file: str | None  # of ```python title="FILE"
    not_run: str | None  # the reason


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    text = text_of(page)
    for match in _BLOCK.finditer(text):
        line, title = text.count("\n", 0, match.start("code")), re.search(r'title="(.+)"', match["rest"])
        language = "output" if match["rest"] == " output" else match["language"]
        yield Block(f"{page}:{line}", language, textwrap.dedent(match["code"]), title and title[1], match["reason"])


def prose(page):
    return _BLOCK.sub("", text_of(page))


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return re.findall(r"\]\(([^)\s]+)\)", text) + re.findall(r'src="([^"]+)"', text)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}
