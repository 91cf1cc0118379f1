#!/usr/bin/env python3
"""Times Transformer search beside CTranslate2: float32, and the same sizes, beam, lengths and threads."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import records
from search_contestants import BATCH, STEPS
from turns import compare, contestants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has ctranslate2")
    parser.add_argument("--python", default=sys.executable, help="the Python that has TensorFlow")
    parser.add_argument("--batches", type=int, default=8, help=f"in each turn, of {BATCH} sentences each")
    parser.add_argument("--rounds", type=int, default=5)
    records.add_save_option(parser, "ctranslate")
    args = parser.parse_args()
    script = Path(__file__).resolve().with_name("search_contestants.py")
    with contestants(script, {"ours": args.python, "ctranslate2": args.peer_python}) as players:
        results = compare(players, {"batches": args.batches}, args.rounds, seconds=0)
    for name, result in results.items():
        if result["digest"] != (labels := args.batches * BATCH * STEPS):
            sys.exit(f"{name} found {result['digest']:.0f} labels and not {labels}, so the times cannot be compared.")
        print(f"{name}: {result['ms'] / args.batches:.0f} ms a batch")
    print(f"Our time is {results['ours']['ms'] / results['ctranslate2']['ms']:.2f} times that of CTranslate2.")
    records.save(args.save, batches=args.batches, results=results)


if __name__ == "__main__":
    main()
