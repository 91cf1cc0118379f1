#!/usr/bin/env python3
"""Times N one-core workers against one, on the same epoch of the BLSTM workload. See README.md."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import records
from workload import ROOT, Workload

TARGET_PER_WORKER = 0.85


def run(workload: Workload, workers: int, weights: Path, settings: list[str]) -> tuple[float, str]:
    """The seconds of the whole job, and its log. It has as many cores as workers."""
    cores = sorted(os.sched_getaffinity(0))[:workers]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.config").write_text(workload.config(weights))
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, ROOT / "rnn.py", "launch", "-n", str(workers), "run.config", *settings],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(f"The job failed:\n{done.stdout}{done.stderr}")
    return seconds, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Further arguments, such as ++KEY VALUE, go to the job."
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=16, help="of each of the N workers")
    parser.add_argument("--repeats", type=int, default=3)
    records.add_save_option(parser, "workers")
    args, settings = parser.parse_known_args()
    if not 1 < args.workers <= records.cores():
        parser.error(f"--workers must be from 2 to the number of cores, which is {records.cores()}")

    short, full = (Workload("blstm", "train", args.workers * steps) for steps in (1, 1 + args.steps))
    work: dict[int, list[float]] = {1: [], args.workers: []}
    shares = {}
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "start.001")
        run(Workload("blstm", "initialize_model", 1), 1, weights, [])
        for _ in range(args.repeats):
            for workers, seconds in work.items():
                (start, _), (whole, log) = (run(workload, workers, weights, settings) for workload in (short, full))
                seconds.append(whole - start)
                shares[workers] = re.findall(r"s: (data .*)\)", log)[-1]

    medians = {workers: statistics.median(seconds) for workers, seconds in work.items()}
    records.print_header("Workers", "Work", "Speed", "Time in the last run")
    for workers, median in medians.items():
        records.print_row([str(workers), f"{median:.1f} s", f"{medians[1] / median:.2f}x", shares[workers]])
    records.save(args.save, batches=full.batches - short.batches, seconds=work, shares=shares)
    return int(medians[1] / medians[args.workers] < TARGET_PER_WORKER * args.workers)


if __name__ == "__main__":
    sys.exit(main())
