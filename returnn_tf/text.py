"""Shows names and tags as text, whatever characters they hold."""

from __future__ import annotations

import html
import re

# What a terminal would obey, and what UTF-8 or XML cannot hold. Tabs are harmless.
_NOT_TEXT = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line, with Python's escapes for control characters."""
    return _NOT_TEXT.sub(lambda match: repr(match[0])[1:-1], text)


def xml_text(text: str) -> str:
    return html.escape(printable(text))
