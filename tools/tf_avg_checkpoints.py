#!/usr/bin/env python3
"""Writes a checkpoint with the mean of the parameters of several."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.analysis.checkpoints import average_checkpoints, last_checkpoints
from returnn_tf.cli import guarded
from returnn_tf.log import start_logging

parser = argparse.ArgumentParser(description=__doc__)
which = parser.add_mutually_exclusive_group(required=True)
which.add_argument("--checkpoints", help="names joined by commas, such as 009,010")
which.add_argument("--num_last_checkpoints", type=int, help="take the newest ones of the model --prefix")
parser.add_argument("--prefix", default="", help="goes before each name, such as model/net.")
parser.add_argument("--output_path", type=Path, required=True, help="the checkpoint to write")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    start_logging()
    if args.checkpoints is None:
        names = last_checkpoints(args.prefix, args.num_last_checkpoints)
    else:
        names = [args.prefix + name.strip() for name in args.checkpoints.strip(", ").split(",")]
    average_checkpoints(names, args.output_path)


if __name__ == "__main__":
    sys.exit(guarded(main))
