"""Reads corpora in Bliss, the XML format of RASR."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from returnn_tf.datasets.reading import existing_file, open_bytes
from returnn_tf.errors import UserError

MAX_INCLUDE_DEPTH = 32


class Segment(NamedTuple):
    """`name` is CORPUS/RECORDING/SEGMENT. `start` and `end` are in seconds."""

    name: str
    text: str
    audio: str
    start: float
    end: float
    track: int | None


def read_segments(path: Path, outer: tuple[str, ...] = (), depth: int = 0) -> Iterator[Segment]:
    """`outer` names the corpus that includes this file."""
    if depth > MAX_INCLUDE_DEPTH:
        raise UserError(f"{path} is included more than {MAX_INCLUDE_DEPTH} levels deep. Does it include itself?")
    names: list[str] = []
    with open_bytes(path) as file:
        try:
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                if not names and element.tag != "corpus":
                    raise UserError(f"{path} is not a Bliss corpus: it starts with <{element.tag}>, not <corpus>.")
                if element.tag in ("corpus", "subcorpus"):
                    if event == "end":
                        names.pop()
                    else:
                        names.append("/".join(outer) if outer and not names else _attribute(element, "name", path))
                elif event == "end" and element.tag == "include":
                    included = existing_file(path.parent / _attribute(element, "file", path))
                    yield from read_segments(included, tuple(names), depth + 1)
                elif event == "end" and element.tag == "recording":
                    yield from _segments(element, "/".join([*names, _attribute(element, "name", path)]), path)
                    element.clear()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise UserError(f"Cannot read {path} as XML: {error}.") from None


def _segments(recording: ElementTree.Element, recording_name: str, path: Path) -> Iterator[Segment]:
    for number, segment in enumerate(recording.findall("segment"), 1):
        name, orth = f"{recording_name}/{segment.get('name', number)}", segment.find("orth")
        try:
            start, end = float(segment.get("start", 0)), float(segment.get("end", math.inf))
            track = int(segment.attrib["track"]) if "track" in segment.attrib else None
        except ValueError as error:
            raise UserError(f"{path}, segment {name}: start, end and track must be numbers ({error}).") from None
        text = "" if orth is None else " ".join("".join(orth.itertext()).split())
        yield Segment(name, text, recording.get("audio", ""), start, end, track)


def _attribute(element: ElementTree.Element, name: str, path: Path) -> str:
    if name not in element.attrib:
        raise UserError(f"{path} has a <{element.tag}> without the attribute {name}.")
    return element.attrib[name]
