#!/usr/bin/env python3
"""Lists the tensors of a checkpoint, with their shapes and ranges."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.analysis.checkpoints import describe_checkpoint
from returnn_tf.cli import guarded

parser = argparse.ArgumentParser(description=__doc__)
which = parser.add_mutually_exclusive_group(required=True)
which.add_argument("checkpoint", nargs="?", help="its prefix, or one of its files")
which.add_argument("--file_name", help="the same, as a flag")
parser.add_argument("--tensor_name", help="show only this tensor, with its values")
parser.add_argument("--all_tensors", action="store_true", help="show the values of all")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    for line in describe_checkpoint(args.checkpoint or args.file_name, args.tensor_name, with_values=args.all_tensors):
        print(line)


if __name__ == "__main__":
    sys.exit(guarded(main))
