#!/usr/bin/env python3
"""Tests the CUDA LSTM against float64, runs it under compute-sanitizer, and times it beside cuDNN.

It needs a GPU, nvcc, and PyTorch with NumPy, but no TensorFlow.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

try:
    import torch
except ImportError:
    sys.exit("This needs PyTorch with CUDA: pip install torch numpy")

import records
from cuda_interface import PATHS, DoesNotFit, Interface
from cuda_kernel import Recurrence, build, differences, is_close
from lstm_case import SHAPES, Case, parse_shape
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from returnn_tf.errors import UserError
from returnn_tf.native.cuda_build import find_nvcc

STAGES = ("check", "sanitize", "time")
ALL_SHAPES = (*SHAPES, (50, 40, 1000, 500), (500, 32, 2048, 1024))
Layer = Callable[[], torch.Tensor]  # gives the output, or in training the gradient of the recurrent weights


def check(interface: Interface) -> bool:
    cases = list(differences(interface))
    for case, wrong in cases:
        if wrong:
            print(f"WRONG in {wrong}: {case}")
    passed = Counter(case.partition(":")[0] for case, wrong in cases if not wrong)
    print(f"{passed.total()} of {len(cases)} cases agree with float64: {dict(passed)}", flush=True)
    return passed.total() == len(cases)


def sanitize() -> bool:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path=Path(find_nvcc() or "").parent
    )
    if program is None:
        print("There is no compute-sanitizer, so nothing was sanitized. It comes with the CUDA toolkit.")
        return False
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # a pool would hide overruns
    failed = []
    for tool in ("memcheck", "racecheck", "synccheck"):
        options = [f"--tool={tool}", "--error-exitcode=1", "--kernel-name=kns=returnn_tf", "--report-api-errors=no"]
        if subprocess.run(
            [program, *options, sys.executable, __file__, "--stages", "check"], env=environment
        ).returncode:
            failed.append(tool)
    print(f"compute-sanitizer: {', '.join(failed) + ' FAILED' if failed else 'no findings'}")
    return not failed


def our_layer(interface: Interface, case: Case, path: str, device: str = "cuda") -> Layer:
    """As in TensorFlow, the projection is a stock product over all frames, padding too."""
    x, w, w_re, b, d_y = (torch.from_numpy(array).to(device) for array in case.arrays())
    zeros, rows = x.new_zeros(case.batch, case.units), x.flatten(0, 1)
    lstm = Recurrence(interface, w_re, zeros, zeros, torch.from_numpy(case.mask).float(), path=path)

    def run() -> torch.Tensor:
        results = lstm.forward(torch.addmm(b, rows, w).view(case.frames, case.batch, -1))
        if not case.training:
            return results[0]
        d_terms, d_w_re, *_ = lstm.backward(results, d_y, zeros)
        d_terms = d_terms.flatten(0, 1)
        _ = d_terms @ w.T, rows.T @ d_terms, d_terms.sum(0)
        return d_w_re

    return run


def cudnn_layer(case: Case, device: str = "cuda") -> tuple[Layer, Callable[[Any], torch.Tensor]]:
    """With a function that gives its result our layout. That, and packing a ragged batch, are not timed."""
    x, w, w_re, b, d_y = (torch.from_numpy(array).to(device) for array in case.arrays("ifco"))
    lstm = torch.nn.LSTM(case.inputs, case.units).train(case.training)
    lstm.load_state_dict({"weight_ih_l0": w.T, "weight_hh_l0": w_re.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b})
    lstm.to(device).flatten_parameters()
    source: Any = x
    if case.ragged:
        source, d_packed = (
            pack_padded_sequence(a, torch.from_numpy(case.lengths), enforce_sorted=False) for a in (x, d_y)
        )
        x, d_y = source.data, d_packed.data
    x.requires_grad_(case.training)

    def run() -> Any:
        with torch.set_grad_enabled(case.training):
            y, _ = lstm(source)
            if not case.training:
                return y
            return torch.autograd.grad(y.data if case.ragged else y, [x, *lstm.parameters()], d_y)[2]

    def in_our_layout(result: Any) -> torch.Tensor:
        if not case.training:
            return pad_packed_sequence(result)[0] if case.ragged else result
        write, forget, candidate, read = result.chunk(4)
        return torch.cat([candidate, write, forget, read]).T

    return run, in_our_layout


def milliseconds(layer: Layer, repeats: int = 10) -> float:
    """By the host's clock, so that planning and launching count too."""
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(repeats):
        layer()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - began) / repeats


def measure(interface: Interface, case: Case, rounds: int, device: str = "cuda") -> dict[str, float]:
    cudnn, in_our_layout = cudnn_layer(case, device)
    layers, expected = {"cudnn": cudnn}, in_our_layout(cudnn())
    for path in PATHS:
        with contextlib.suppress(DoesNotFit):
            layer = our_layer(interface, case, path, device)
            if not is_close(layer(), expected, 1e-3):
                sys.exit(f"{case}: the {path} path differs from cuDNN.")
            layers[path] = layer
    turns = [{name: milliseconds(layer) for name, layer in layers.items()} for _ in range(rounds)]
    return {name: round(statistics.median(turn[name] for turn in turns), 3) for name in layers}


def time_shapes(interface: Interface, shapes: Sequence[Sequence[int]], rounds: int, file: Path | None) -> bool:
    print(f"\nMilliseconds on the {torch.cuda.get_device_name()}, in float32 without TF32.\n")
    records.print_header("(frames, batch, inputs, units)", "cuDNN", *PATHS, "cuDNN / automatic", "target")
    rows = []
    for ragged, training, (frames, batch, inputs, units) in itertools.product((False, True), (False, True), shapes):
        if ragged and batch == 1:
            continue
        case = Case(frames, batch, inputs, units, ragged, training)
        times, target = measure(interface, case, rounds), 1.5 if ragged and batch <= 32 else 1.0
        ratio = times["cudnn"] / times["automatic"]
        cells = [f"{times[name]:.2f}" if name in times else "" for name in ("cudnn", *PATHS)]
        records.print_row([str(case), *cells, f"{ratio:.2f}", f"{target} {'met' if ratio >= target else 'MISSED'}"])
        rows.append({"case": dataclasses.asdict(case), "ms": times, "met": ratio >= target})
    records.save(file, gpu=torch.cuda.get_device_name(), cudnn=torch.backends.cudnn.version(), rows=rows)
    return all(row["met"] for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=parse_shape, default=ALL_SHAPES, metavar="FRAMES,BATCH,INPUTS,UNITS")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--rounds", type=int, default=5)
    records.add_save_option(parser, "cuda_lstm")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    try:
        interface = build()
    except UserError as error:
        sys.exit(str(error))
    stages = {
        "check": lambda: check(interface),
        "sanitize": sanitize,
        "time": lambda: time_shapes(interface, args.shapes, args.rounds, args.save),
    }
    passed = [stages[stage]() for stage in args.stages]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
