#!/usr/bin/env python3
"""Tries every TensorFlow config in a clone of rwth-i6/returnn-experiments. docs/compatibility.md has the method."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from published import catalogue, report
from published.survey import Survey

STAGES = ("compile-train", "step", "lower-train", "compile-search", "lower-search")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="globs for paths in the clone")
    parser.add_argument("--results", type=Path, required=True, help="a folder, from which a stopped survey goes on")
    parser.add_argument("--stages", nargs="*", choices=STAGES, default=STAGES, help="with none, it only reports")
    parser.add_argument("--lower-all", action="store_true", help="also the graphs that others cover")
    args = parser.parse_args()
    configs = catalogue.find_configs(args.clone)
    if not (names := [name for name in configs if any(fnmatch.fnmatch(name, glob) for glob in args.patterns)]):
        parser.error(f"{args.clone} has no TensorFlow config that matches {' or '.join(args.patterns)}")
    survey = Survey(args.clone.resolve(), args.results.resolve())
    for stage in args.stages:
        action, _, task = stage.partition("-")
        if action == "compile":
            survey.compile(task, names)
        elif action == "lower":
            survey.lower(task, names, everything=args.lower_all)
        else:
            survey.step(names)
    print(*report.lines(survey), sep="\n")


if __name__ == "__main__":
    main()
