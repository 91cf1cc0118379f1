"""Which trials to run, and their outcomes so far."""

from __future__ import annotations

import gc
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from returnn_tf.network.layer import LAYERS
from returnn_tf.network.references import config_types

from .catalogue import paper_of
from .trials import Outcome, Trial

_SECONDS_FOR_A_TRIAL = 900
_STEPS_FOR_A_PAPER = 3  # configs to try


class Survey:
    """Its folder keeps the outcomes, by task and config, and the log of each trial that failed."""

    def __init__(self, clone: Path, folder: Path) -> None:
        self._clone, self._file = clone, folder / "outcomes.jsonl"
        self.outcomes: dict[str, dict[str, Outcome]] = {"train": {}, "search": {}, "step": {}}
        folder.mkdir(parents=True, exist_ok=True)
        self._file.touch()
        for task, name, outcome in map(json.loads, self._file.read_text().splitlines()):
            self.outcomes[task][name] = Outcome(**outcome)
        for cls in LAYERS.classes.values():  # once, for all forks
            config_types(cls)  # type: ignore[arg-type]

    def eligible(self, task: str) -> list[str]:
        """The configs that execute and use no feature of a fork. For "search", those of them that have one."""
        usable = {name: x for name, x in self.outcomes["train"].items() if x.stage != "execute" and not x.fork_only}
        return [name for name, outcome in usable.items() if task != "search" or outcome.has_search]

    def passed(self, task: str) -> dict[str, Outcome]:
        return {name: outcome for name, outcome in self.outcomes[task].items() if not outcome.error}

    def lowered(self, task: str) -> dict[str, Outcome]:
        stepped = self.passed("step") if task == "train" else {}
        return {name: x for name, x in self.passed(task).items() if x.stage == "lower" or name in stepped}

    def known_patterns(self, task: str) -> set[str]:
        """Those of graphs that were lowered. What has a gradient lowers without one, too."""
        return {pattern for other in {task, "train"} for x in self.lowered(other).values() for pattern in x.patterns}

    def compile(self, task: str, names: Sequence[str]) -> None:
        among, passed = names if task == "train" else self.eligible(task), self.passed(task)
        for name in names:
            if name in among and name not in passed:
                self._attempt(task, name, lowers=False)

    def lower(self, task: str, names: Sequence[str], *, everything: bool) -> None:
        """Takes the graph that covers the most others, until none has a new pattern."""
        while True:
            known, waiting = self.known_patterns(task), self.passed(task).keys() - self.lowered(task).keys()
            new = {name: set(self.outcomes[task][name].patterns) - known for name in names if name in waiting}
            if not (any(new.values()) or (new and everything)):
                return
            uncovered = [patterns for patterns in new.values() if patterns]
            gains = {name: (sum(map(mine.issuperset, uncovered)), len(mine)) for name, mine in new.items()}
            self._attempt(task, max(gains, key=gains.__getitem__), lowers=True)

    def step(self, names: Sequence[str]) -> None:
        """One config of each paper, the simplest first."""
        compiled = self.passed("train")
        for paper, group in itertools.groupby((name for name in names if name in compiled), paper_of):
            for name in sorted(group, key=lambda name: len(compiled[name].patterns))[:_STEPS_FOR_A_PAPER]:
                if paper not in map(paper_of, self.passed("step")):
                    self._attempt("step", name, lowers=True)

    def _attempt(self, task: str, name: str, *, lowers: bool) -> None:
        """In a fork, which has TensorFlow imported already."""
        log = self._file.with_name(f"{task}-{name.replace('/', '-')[-200:]}.log")
        with tempfile.TemporaryDirectory() as scratch:
            trial, result = Trial(self._clone, name, lowers), Path(scratch, "outcome.json")
            process = multiprocessing.get_context("fork").Process(target=_run, args=(trial, task, log, result))
            process.start()
            process.join(_SECONDS_FOR_A_TRIAL)
            process.kill()
            died = Outcome("compile", "The process died, or took too long.")
            outcome = Outcome(**json.loads(result.read_text())) if result.exists() else died
        if not outcome.error:
            log.unlink()
        print(f"{'FAIL' if outcome.error else 'ok  '} {task} {outcome.stage} {outcome.seconds} s {name}", flush=True)
        self.outcomes[task][name] = outcome
        with self._file.open("a") as file:
            print(json.dumps([task, name, asdict(outcome)]), file=file)


def _run(trial: Trial, task: str, log: Path, result: Path) -> None:
    gc.disable()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(result.parent)
    outcome = trial.run(task)
    outcome.seconds = round(time.process_time(), 1)
    result.write_text(json.dumps(asdict(outcome)))
