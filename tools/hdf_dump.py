#!/usr/bin/env python3
"""Writes one epoch of a dataset to an HDF file, which HDFDataset reads."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded, open_config
from returnn_tf.config import Config
from returnn_tf.datasets.dump import configured_dataset, dump_hdf, is_dataset_argument
from returnn_tf.log import start_logging

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a config, whose `train` is written, or a dataset's dict")
parser.add_argument("output", help="the HDF file to write")
parser.add_argument("--epoch", type=int, default=1)
parser.add_argument("--start_seq", type=int, default=0, help="the first sequence to write, counted from 0")
parser.add_argument("--end_seq", type=int, help="the last sequence to write")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    start_logging()
    config = Config({"train": args.source}) if is_dataset_argument(args.source) else open_config([args.source])
    dump_hdf(configured_dataset(config), args.output, epoch=args.epoch, first=args.start_seq, last=args.end_seq)


if __name__ == "__main__":
    sys.exit(guarded(main))
