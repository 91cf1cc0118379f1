#!/usr/bin/env python3
"""Tries every TensorFlow config in a clone of rwth-i6/returnn-experiments. docs/compatibility.md has the method."""

from __future__ import annotations

import argparse
import fnmatch
import gc
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from published import catalogue, report
from published.trials import Outcome, Trial

from returnn_tf.network.layer import LAYERS

TASKS = ("train", "search", "step")
SECONDS_FOR_A_TRIAL = 900


class Survey:
    """The outcomes so far. They are kept in a folder, beside the log of each trial that failed."""

    def __init__(self, clone: Path, folder: Path) -> None:
        self.clone, self.folder, self._file = clone, folder, folder / "outcomes.jsonl"
        self.outcomes: dict[str, dict[str, Outcome]] = {task: {} for task in TASKS}
        for task, name, outcome in map(json.loads, self._file.read_text().splitlines() if self._file.exists() else []):
            self.outcomes[task][name] = Outcome(**outcome)

    def due(self, task: str, names: list[str], lower: str) -> Iterator[str]:
        """The configs that have not passed yet. For a step, it takes one from each paper."""
        done, training = self.outcomes[task], self.outcomes["train"]
        if task != "train":
            names = [name for name in report.eligible(self.outcomes) if name in names]
        for name in names:
            if task == "step":
                papers = {catalogue.paper_of(other) for other, outcome in done.items() if not outcome.error}
                if catalogue.paper_of(name) not in papers and not training[name].error:
                    yield name
            elif (task == "train" or training[name].has_search) and not _suffices(done.get(name), lower):
                yield name

    def lowered(self, task: str) -> set[str]:
        outcomes = self.outcomes[task].values()
        return {pattern for x in outcomes if _suffices(x, "all") for pattern in x.patterns}

    def attempt(self, task: str, name: str, lowered: set[str] | None) -> None:
        """In a fork, which has TensorFlow imported already."""
        log = self.folder / f"{task}-{name.replace('/', '-')[-200:]}.log"
        with tempfile.TemporaryDirectory() as scratch:
            trial, result = Trial(self.clone, name, lowered), Path(scratch, "outcome.json")
            process = multiprocessing.get_context("fork").Process(target=_run, args=(trial, task, log, result))
            process.start()
            process.join(SECONDS_FOR_A_TRIAL)
            process.kill()
            died = Outcome("compile", "The process died, or took too long.")
            outcome = Outcome(**json.loads(result.read_text())) if result.exists() else died
        if not outcome.error:
            log.unlink()
        print(f"{'FAIL' if outcome.error else 'ok  '} {task} {outcome.stage} {outcome.seconds} s {name}", flush=True)
        self.outcomes[task][name] = outcome
        with self._file.open("a") as file:
            print(json.dumps([task, name, asdict(outcome)]), file=file)


def _suffices(outcome: Outcome | None, lower: str) -> bool:
    if outcome is None or outcome.error:
        return False
    return lower == "none" or (outcome.stage == "lower" and (lower == "new" or not outcome.is_covered))


def _run(trial: Trial, task: str, log: Path, result: Path) -> None:
    gc.disable()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(result.parent)
    outcome = trial.run(task)
    outcome.seconds = round(time.process_time(), 1)
    result.write_text(json.dumps(asdict(outcome)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="globs for paths in the clone")
    parser.add_argument("--results", type=Path, required=True, help="a folder. What it has as passed is not run again")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="with none, it only reports")
    parser.add_argument("--lower", choices=("none", "new", "all"), default="new", help="new: those with a new pattern")
    args = parser.parse_args()
    configs = catalogue.find_configs(args.clone)
    if not (names := [name for name in configs if any(fnmatch.fnmatch(name, glob) for glob in args.patterns)]):
        parser.error(f"{args.clone} has no TensorFlow config that matches {' or '.join(args.patterns)}")
    args.results.mkdir(parents=True, exist_ok=True)
    survey = Survey(args.clone.resolve(), args.results.resolve())
    assert LAYERS.classes  # loaded once, for all forks
    for task in args.tasks:
        for name in survey.due(task, names, args.lower):
            survey.attempt(task, name, {"none": None, "new": survey.lowered(task), "all": set[str]()}[args.lower])
    print(*report.lines(survey.outcomes), sep="\n")


if __name__ == "__main__":
    main()
