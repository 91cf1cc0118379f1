"""Links, and the paths that pages name, lead somewhere."""

import functools
import os
import re

import pytest

from tests.docs.markdown import PAGES, ROOT, anchors, links, prose, text_of

anchors = functools.cache(anchors)


def targets(page):
    for link in links(page):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield link, os.path.normpath(os.path.join(os.path.dirname(page), file)) if file else page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        link
        for link, file, anchor in targets(page)
        if not (ROOT / file).exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    folders = "returnn_tf|layers|native_ops|tools|tests|benchmarks|docs|demos"
    named = re.findall(rf"(?<![\w/.])(?:{folders})/[\w/*-]+\.(?:py|cc|h|cu|config|md)\b", text_of(page))
    assert [name for name in named if "NAME" not in name and not any(ROOT.glob(name))] == []


def test_the_readme_leads_to_every_page():
    reached, waiting = set(), ["README.md"]
    while waiting:
        reached.add(page := waiting.pop())
        waiting += {file for _, file, _ in targets(page) if file in PAGES} - reached
    assert reached == set(PAGES)


def test_the_page_on_the_interface_has_every_variable_of_ours():
    sources = [file for pattern in ("returnn_tf/**/*.py", "native_ops/*/*.cc") for file in ROOT.glob(pattern)]
    read = {name for file in sources for name in re.findall(r'"(RETURNN_TF_\w+)"', file.read_text(encoding="utf-8"))}
    assert read == set(re.findall(r"RETURNN_TF_\w+", prose("docs/interface.md")))
