#!/usr/bin/env python3
"""Time from the start of the process to the end of the first training batch, beside RETURNN, on published configs.

Each trains its final network on one short sequence. RETURNN gets the aids that it needs to build these configs at all.
"""

from __future__ import annotations

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
# Of each kind, the config with the largest graph, and heavy ones, which have more parameters.
CONFIGS = {
    "attention": "2019-asr-layer-norm-lstm/attention/base.pgn.cn.nopre.config",
    "heavy-attention": "2019-asr-layer-norm-lstm/attention/base.rnmt.gnj.6lenc.8ldec.n1024.res2.drop0.3.config",
    "Transformer": "2019-asr-e2e-trafo-vs-lstm/tedlium2/configs/trafo.specaug4.enc36l.dec12l.n512.ffdim2.pretrain."
    "lr0008.ctc.dr0.3.wu.acc3.config",
    "transducer": "2020-rnn-transducer/configs/rna3c-lm4a.convtrain.switchout6.l2a_1e_4.nohdf.encbottle256.attwb5_am."
    "dec1la-n128.decdrop03.decwdrop03.pretrain_less2_rep6.mlr50.emit2.fl2.rep.fixmask.ctcalignfix-base2-150.chunk60."
    "encctc.devtrain.config",
    "heavy-transducer": "2020-rnn-transducer/configs/ctcalign.prior0.lstm6l.with-small-lstm.withchar.lrkeyfix.lrd05."
    "pretrain-rep2.devtrain.config",
}
WRAPPER = """#!rnn.py
__import__("sys").path.append({folder!r})
task = "train"
__import__("published.sandbox").sandbox.execute(globals(), {clone!r}, {config!r}, for_returnn={for_returnn})
__import__("published.synthetic").synthetic.train_one_batch(globals(), {{"dense": 48, "sparse": 4, "alignment": 8}})
log_verbosity = {verbosity}
"""
_BATCH_IS_DONE = re.compile(r"^(train epoch 1, step 0,|epoch 1: )")  # RETURNN's line, and ours


class Seconds(NamedTuple):
    wall: float
    cpu: float


def to_first_batch(command: Sequence[str], config: str) -> Seconds:
    environment = os.environ | {"DISABLE_CUDA": "1", "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "wrapper.config").write_text(config)
        start, cpu_before, log = time.perf_counter(), _cpu_of_children(), ""
        arguments = [*command, "wrapper.config"]
        with subprocess.Popen(
            arguments, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout or ():
                log += line
                if _BATCH_IS_DONE.match(line):
                    wall = time.perf_counter() - start
                    process.kill()
                    break
            else:
                sys.exit(f"{log[-4000:]}\n{' '.join(arguments)} ended before its first batch.")
    return Seconds(wall, _cpu_of_children() - cpu_before)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="of rwth-i6/returnn-experiments")
    parser.add_argument(
        "configs", nargs="*", default=list(CONFIGS), help=f"{', '.join(CONFIGS)}, or paths in the clone"
    )
    parser.add_argument("--returnn", help="the Python that has RETURNN. Without it, only ours is timed")
    parser.add_argument("--runs", type=int, default=3, help="the median counts, so compiling ops in the first does not")
    args = parser.parse_args()
    commands = {"returnn_tf": [sys.executable, str(HERE.parent / "rnn.py")]}
    if args.returnn:
        commands["RETURNN"] = [args.returnn, "-I", "-m", "returnn"]
    columns = ["config", *commands, *["ratio"] * bool(args.returnn)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for config in args.configs:
        given = {"folder": str(HERE), "clone": str(args.clone.resolve()), "config": CONFIGS.get(config, config)}
        runs: dict[str, list[Seconds]] = {name: [] for name in commands}
        for name in [*commands] * args.runs:
            theirs = name == "RETURNN"  # which logs a batch only at verbosity 5
            wrapper = WRAPPER.format(**given, for_returnn=theirs, verbosity=5 if theirs else 3)
            runs[name].append(to_first_batch(commands[name], wrapper))
        ours, *others = medians = [Seconds(*map(statistics.median, zip(*x, strict=True))) for x in runs.values()]
        cells = [f"{x.wall:.1f} s ({x.cpu:.1f} s of CPU)" for x in medians]
        cells += [f"{x.wall / ours.wall:.2f} ({x.cpu / ours.cpu:.2f})" for x in others]
        print(f"| {config} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
