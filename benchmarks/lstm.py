#!/usr/bin/env python3
"""Times an LSTM layer, with its input projection, beside other frameworks on the CPU."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import math
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import records
from lstm_case import SHAPES, Case, parse_shape
from lstm_contestants import PRODUCT_SIZE
from turns import Contestant, compare, contestants

PEERS = ("pytorch", "onnxruntime", "keras", "returnn")
PASSES, BATCHES = ("forward", "training"), ("full", "ragged")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", type=parse_shape, default=SHAPES, metavar="FRAMES,BATCH,INPUTS,UNITS")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    parser.add_argument("--batches", nargs="+", choices=BATCHES, default=BATCHES)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has torch, onnx and onnxruntime")
    parser.add_argument("--reference", default=sys.executable, help="the Python that has returnn")
    parser.add_argument("--python", default=sys.executable, help="the Python that has TensorFlow, for us and Keras")
    parser.add_argument("--rounds", type=int, default=9, help="turns of each contestant in each case")
    parser.add_argument("--seconds", type=float, default=0.4, help="the least length of a turn")
    records.add_save_option(parser, "lstm")
    return parser.parse_args()


def measure(players: Sequence[Contestant], case: Case, rounds: int, seconds: float) -> dict[str, Any]:
    results = compare(players, dataclasses.asdict(case), rounds, seconds)
    products = [results.pop(player.name) for player in players if player.name.endswith("_product")]
    rate = 2 * PRODUCT_SIZE**3 / min(product["ms"] for product in products)
    row = {"case": dataclasses.asdict(case), "product_gflops": round(rate / 1e6, 1), "results": results}
    if case.ragged:
        row["real_frames"] = round(float(case.mask.mean()), 3)
        row["time_over_full"] = round(results["ours"]["ms"] / results.pop("ours_full")["ms"], 3)
    for name, result in results.items():
        if not math.isclose(result["digest"], results["ours"]["digest"], rel_tol=1e-4):
            sys.exit(f"{case}: {name} gives the norm {result['digest']}, and ours is {results['ours']['digest']}.")
        result["share"] = round(case.flop / result["ms"] / rate, 3)
    return row


def print_mean_ratios(rows: Sequence[dict[str, Any]], peers: Sequence[str]) -> None:
    print("\nEach peer's time over ours, as the geometric mean over the shapes:")
    for ragged, training in itertools.product((False, True), repeat=2):
        group = [r["results"] for r in rows if (r["case"]["ragged"], r["case"]["training"]) == (ragged, training)]
        ratios = {peer: [r[peer]["ms"] / r["ours"]["ms"] for r in group if peer in r] for peer in peers}
        if means := [f"{peer} {statistics.geometric_mean(each):.2f}" for peer, each in ratios.items() if each]:
            print(f"  {BATCHES[ragged]} {PASSES[training]}: {', '.join(means)}")


def print_ragged_times(rows: Sequence[dict[str, Any]]) -> None:
    if ragged := [row for row in rows if row["case"]["ragged"]]:
        print("\nOur time on a ragged batch over that on the full one, in the same rounds:")
    for row in ragged:
        print(f"  {Case(**row['case'])}: {row['time_over_full']:.0%}, for {row['real_frames']:.0%} of the frames")


def main() -> None:
    args = parse_arguments()
    homes = {"keras": args.python, "returnn": args.reference}
    interpreters = {"numpy_product": sys.executable, "ours": args.python}
    if "ragged" in args.batches:
        interpreters["ours_full"] = args.python
    if "pytorch" in args.peers:
        interpreters["onednn_product"] = args.peer_python
    interpreters |= {peer: homes.get(peer, args.peer_python) for peer in args.peers}
    cases = [
        Case(frames, batch, inputs, units, ragged=kind == "ragged", training=task == "training")
        for kind, task, (frames, batch, inputs, units) in itertools.product(args.batches, args.passes, args.shapes)
        if kind == "full" or batch > 1
    ]
    names, rows = ["ours", *args.peers], []
    print("Milliseconds, and in brackets the arithmetic on real frames as a share of the product's rate.\n")
    records.print_header("(frames, batch, inputs, units)", *names, "product, GFLOP/s")
    with contestants(Path(__file__).resolve().with_name("lstm_contestants.py"), interpreters) as players:
        for case in cases:
            rows.append(row := measure(players, case, args.rounds, args.seconds))
            cells = [f"{r['ms']:.1f} ({r['share']:.0%})" if r else "" for r in map(row["results"].get, names)]
            records.print_row([str(case), *cells, f"{row['product_gflops']:.0f}"])
    print_mean_ratios(rows, args.peers)
    print_ragged_times(rows)
    records.save(args.save, rows=rows)


if __name__ == "__main__":
    main()
