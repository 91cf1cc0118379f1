"""Times contestants in turns. Each has a process of its own, and so may live in any Python environment."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Thread pools spin for up to 0.2 s after their last task, which would slow the next contestant.
_PAUSE = 0.25


@dataclass(frozen=True)
class Trial:
    run: Callable[[], Any]
    digest: Callable[[Any], float]  # a number that sums up the result of `run`, and that all contestants must share
    version: str


class Contestant:
    """A script that calls `serve`."""

    def __init__(self, name: str, process: subprocess.Popen[str], read_log: Callable[[], str]) -> None:
        self.name, self._process, self._read_log = name, process, read_log

    def ask(self, **request: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self._process.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"{self._read_log()[-2000:]}\n{self.name} failed. Is it installed in its interpreter? See --help.")
        return json.loads(answer)


@contextlib.contextmanager
def contestants(script: Path, interpreters: Mapping[str, str]) -> Iterator[list[Contestant]]:
    """Runs `script NAME` in each name's interpreter."""
    environment = {**os.environ, "DISABLE_CUDA": "1", "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}
    with contextlib.ExitStack() as stack:
        folder, started = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for name, python in interpreters.items():
            command = [os.path.abspath(python) if os.sep in python else python, str(script), name]
            log = folder / f"{name}.log"
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with log.open("w") as errors:
                try:
                    process = subprocess.Popen(command, cwd=folder, env=environment, text=True, stderr=errors, **pipes)
                except OSError as error:
                    sys.exit(f"Cannot start {python} for {name}: {error.strerror}.")
            started.append(Contestant(name, stack.enter_context(process), log.read_text))
        yield started


def compare(players: Sequence[Contestant], case: Mapping[str, Any], rounds: int, seconds: float) -> dict[str, Any]:
    """By name: "ms", the median over the rounds of the median of a turn, and "digest" and "version"."""
    results = {player.name: player.ask(case=case) for player in players}
    able = [player for player in players if results[player.name]]
    turns: dict[str, list[float]] = {player.name: [] for player in able}
    for _ in range(rounds):
        for player in able:
            time.sleep(_PAUSE)
            turns[player.name].append(player.ask(seconds=seconds))
    return {name: {"ms": round(1000 * statistics.median(times), 3), **results[name]} for name, times in turns.items()}


def serve(prepare: Callable[[dict[str, Any]], Trial | None]) -> None:
    """The contestant's side. `prepare` returns None for a case that it cannot run."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not pass for an answer
    trial = None
    for request in map(json.loads, sys.stdin):
        answer: Any = None
        if "case" in request:
            if trial := prepare(request["case"]):
                trial.run()
                answer = {"digest": float(trial.digest(trial.run())), "version": trial.version}
        elif trial:
            answer = _take_turn(trial, request["seconds"])
        print(json.dumps(answer), file=answers, flush=True)


def _take_turn(trial: Trial, seconds: float) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds:
        began = time.perf_counter()
        trial.run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
