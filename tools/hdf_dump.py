#!/usr/bin/env python3
"""Writes one epoch of a dataset to an HDF file, which HDFDataset reads."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.datasets.dump import configured_dataset, dump_hdf
from returnn_tf.tool_arguments import ConfigToolParser, config_of_source

parser = ConfigToolParser(__doc__)
parser.add_argument("source", help="a config, whose `train` is written, or a dataset's dict")
parser.add_argument("output", help="the HDF file to write")
parser.add_argument("--epoch", type=int, default=1, help="picks the order and the part (default: 1)")
parser.add_argument("--start_seq", type=int, default=0, help="the first sequence to write, counted from 0")
parser.add_argument("--end_seq", type=int, help="the last sequence to write")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    config = config_of_source(args.source, "train", args.settings)
    dump_hdf(configured_dataset(config), args.output, epoch=args.epoch, first=args.start_seq, last=args.end_seq)


if __name__ == "__main__":
    sys.exit(guarded(main))
