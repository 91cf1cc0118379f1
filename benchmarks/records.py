"""Results as JSON files, each with the machine that they came from."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).resolve().parent / "results"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def add_save_option(parser: argparse.ArgumentParser, name: str) -> None:
    text = f"write the results as JSON, by default to results/{name}.json"
    parser.add_argument("--save", nargs="?", const=RESULTS / f"{name}.json", type=Path, metavar="FILE", help=text)


def save(file: Path | None, **content: Any) -> None:
    if file is None:
        return
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = {"processor": processor[1] if processor else platform.machine(), "cores": cores()}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"machine": machine, **content}, indent=1) + "\n")


def print_header(*columns: str) -> None:
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Iterable[str]) -> None:
    """Of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)
