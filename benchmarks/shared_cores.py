#!/usr/bin/env python3
"""Times an LSTM layer in training alone, and as one of several jobs that each use all the cores."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import records
from lstm_case import SHAPES, Case
from turns import Contestant, contestants


def slowdown(copies: list[Contestant], case: Case, seconds: float) -> float:
    """How many times as long a run takes while all copies run."""
    for copy in copies:
        copy.ask(case=dataclasses.asdict(case))
    alone = copies[0].ask(seconds=seconds)
    with ThreadPoolExecutor(len(copies)) as pool:
        return float(statistics.mean(pool.map(lambda copy: copy.ask(seconds=seconds * len(copies)), copies)) / alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3)
    parser.add_argument("--peer-python", help="the Python that has torch. Without it, only ours is timed")
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn alone")
    records.add_save_option(parser, "shared_cores")
    args = parser.parse_args()
    interpreters = {"ours": sys.executable} | ({"pytorch": args.peer_python} if args.peer_python else {})
    script, rows = Path(__file__).resolve().with_name("lstm_contestants.py"), []
    print(f"The time of one of {args.jobs} jobs, over that of a job alone. {args.jobs} is a fair share.\n")
    records.print_header("(frames, batch, inputs, units)", *interpreters)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(contestants(script, interpreters)) for _ in range(args.jobs)]
        for case in (Case(*shape, training=True) for shape in SHAPES):
            found = {copies[0].name: slowdown([*copies], case, args.seconds) for copies in zip(*jobs, strict=True)}
            rows.append({"case": dataclasses.asdict(case), "slowdown": {k: round(x, 2) for k, x in found.items()}})
            records.print_row([str(case), *(f"{x:.1f}" for x in found.values())])
    records.save(args.save, jobs=args.jobs, rows=rows)


if __name__ == "__main__":
    main()
