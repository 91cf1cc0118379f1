"""settings.md, from the catalogue of settings."""

from __future__ import annotations

import textwrap

from reference.markdown import literal, quoted, table
from returnn_tf.config.catalogue import REFUSED, TOPICS, WITHOUT_EFFECT

INTRODUCTION = """\
# Settings

A setting is a top-level name of a [config](commands.md#configs), and `++KEY VALUE` overrides it. `None` means the
default. Other names are ignored, since a config's own variables share the namespace, but
[`check`](checking.md#misspelt-settings) warns of those that look misspelt."""


def page() -> list[str]:
    paragraphs = [INTRODUCTION]
    for topic, settings in TOPICS.items():
        rows = [(f"`{name}`", literal(default), meaning) for name, default, meaning in settings]
        paragraphs += [f"## {topic}", table(("Setting", "Default", "Meaning"), rows)]
    return [
        *paragraphs,
        "## Refused",
        "These settings of RETURNN would change a result. Unless it is turned off, each stops the task that it is for.",
        textwrap.fill(quoted(REFUSED), 120),
        "## Without effect",
        "These are common in RETURNN's configs, and change no result. They can stay.",
        textwrap.fill(quoted(WITHOUT_EFFECT), 120),
    ]
