#!/usr/bin/env python3
"""Times whole models beside RETURNN, on the same configs, weights and data."""

from __future__ import annotations

import argparse
import fnmatch
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import records
from workload import DEMO, ROOT, WORKLOADS, Workload


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    result: Any


def launch(command: Sequence[str], load: Workload, weights: Path, demo: Path) -> Run:
    environment = {**os.environ, "DISABLE_CUDA": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
        folder = Path(name)
        (folder / "run.config").write_text(load.config(weights, demo))
        began = time.perf_counter()
        child = subprocess.Popen([*command, "run.config"], cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit(f"{(folder / 'log').read_text()[-2000:]}\n{load.name} failed in: {' '.join(command)}")
        return Run(seconds, usage.ru_maxrss / 1024, read_result(load.task, folder))


def read_result(task: str, folder: Path) -> Any:
    if task == "train":
        epochs = eval((folder / "scores").read_text(), {"EpochData": lambda error, **_: error, "np": np})
        return epochs[1]["train_score"]
    if task == "forward":
        with h5py.File(folder / "out.hdf") as file:
            sequences = np.split(file["inputs"][...], np.cumsum(file["seqLengths"][:, 0])[:-1])
            return np.concatenate([sequences[i] for i in np.argsort(file["seqTags"][...])])
    return (folder / "out.txt").read_text().splitlines() if task == "search" else None


def agree(task: str, ours: Any, theirs: Any) -> bool:
    """Near-ties let a few hypotheses differ."""
    if np.shape(ours) != np.shape(theirs):
        return False
    if task == "search":
        return bool(np.mean(np.array(ours) == np.array(theirs)) >= 0.97)
    return np.allclose(ours, theirs, rtol=5e-3, atol=1e-5)


def measure(
    load: Workload, commands: Mapping[str, Sequence[str]], weights: Path, demo: Path, repeats: int
) -> dict[str, Any]:
    one_batch = replace(load, batches=1)
    for command in commands.values():  # fills the caches of compiled ops
        launch(command, one_batch, weights, demo)
    rounds: dict[str, list[tuple[Run, Run]]] = {side: [] for side in commands}
    for _ in range(repeats):
        for side, command in commands.items():
            rounds[side].append((launch(command, one_batch, weights, demo), launch(command, load, weights, demo)))
    results = {
        side: {
            "seconds": round(statistics.median(whole.seconds - short.seconds for short, whole in runs), 2),
            "start_seconds": round(statistics.median(short.seconds for short, _ in runs), 2),
            "megabytes": round(max(whole.megabytes for _, whole in runs)),
        }
        for side, runs in rounds.items()
    }
    same = agree(load.task, *(runs[0][1].result for runs in rounds.values()))
    return {"workload": load.name, "batches": load.batches, "same_result": same, "results": results}


def print_row(row: Mapping[str, Any]) -> None:
    ours, theirs = row["results"].values()
    is_measurable = min(ours["seconds"], theirs["seconds"]) > 0
    ratio = f"{theirs['seconds'] / ours['seconds']:.2f}" if is_measurable else "too little work"
    pairs = [f"{ours[key]:g} / {theirs[key]:g}" for key in ("seconds", "start_seconds", "megabytes")]
    records.print_row([row["workload"], ratio if row["same_result"] else "THE RESULTS DIFFER", *pairs])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(load.name for load in WORKLOADS))
    parser.add_argument("--reference", required=True, type=os.path.abspath, help="the Python that has returnn")
    parser.add_argument("--python", default=sys.executable, type=os.path.abspath, help="the Python for our side")
    parser.add_argument("--demo", default=DEMO, type=Path, help="the folder of the G2P demo, after `make demo`")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", type=int, help="instead of each workload's own number")
    records.add_save_option(parser, "models")
    args = parser.parse_args()
    loads = [load for load in WORKLOADS if any(fnmatch.fnmatch(load.name, pattern) for pattern in args.patterns)]
    if not loads:
        parser.error(f"no workload matches {' or '.join(args.patterns)}")
    demo = args.demo.resolve()
    trained = sorted(demo.glob("work/model/net.*.index"))
    if not trained and any(load.model == "attention" for load in loads):
        parser.error(f"the attention workloads need the model in {demo / 'work'}. Run `make demo` first.")

    commands = {"ours": [args.python, str(ROOT / "rnn.py")], "returnn": [args.reference, "-I", "-m", "returnn"]}
    print("Pairs are ours / RETURNN's.\n")
    records.print_header("workload", "ratio", "work, s", "start and first batch, s", "peak memory, MB")
    rows = []
    for load in loads:
        with tempfile.TemporaryDirectory() as folder:
            weights = trained[-1].with_suffix("") if load.model == "attention" else Path(folder, "start.001")
            if load.model != "attention":
                launch(commands["returnn"], Workload(load.model, "initialize_model", 1), weights, demo)
            sized = replace(load, batches=args.batches or load.batches)
            rows.append(measure(sized, commands, weights, demo, args.repeats))
        print_row(rows[-1])
        records.save(args.save, rows=rows)
    return int(not all(row["same_result"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
