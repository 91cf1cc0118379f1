"""Writes the reference pages from the code: python docs/generate_reference.py"""

from __future__ import annotations

import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent), str(DOCS)]

from reference import commands, layers, settings
from reference.layers import description_and_example, library  # noqa: F401 (the tests of the examples use these)

NOTICE = "<!-- Generated from the code. To update it, run: python docs/generate_reference.py -->"


def pages() -> dict[Path, str]:
    parts = layers.pages() | {"settings.md": settings.page(), "commands.md": commands.page()}
    return {DOCS / name: "\n\n".join([NOTICE, *paragraphs]) + "\n" for name, paragraphs in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
