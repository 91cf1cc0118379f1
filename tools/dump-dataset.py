#!/usr/bin/env python3
"""Prints the sequences of a dataset, or the mean and standard deviation of its features."""

import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.datasets.dump import FORMATS, configured_dataset, show
from returnn_tf.tool_arguments import ConfigToolParser, config_of_source

parser = ConfigToolParser(__doc__)
parser.add_argument("source", help="a config, a dataset's dict or an HDF file")
parser.add_argument("--dataset", default="train", help="the config's setting that holds the dataset")
parser.add_argument("--epoch", type=int, default=1, help="picks the order and the part (default: 1)")
parser.add_argument("--startseq", type=int, default=0, help="the first sequence, counted from 0")
parser.add_argument("--endseq", type=int, default=10, help="the last sequence, or -1 for all (default: 10)")
parser.add_argument("--type", choices=FORMATS, default="stdout", help="what to print of each sequence")
parser.add_argument("--stats", action="store_true", help="print the mean and standard deviation of --key")
parser.add_argument("--dump_stats", metavar="PREFIX", help="write them to PREFIX.mean.txt and PREFIX.std_dev.txt")
parser.add_argument("--key", default="data", help="the stream for --stats (default: data)")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    config = config_of_source(args.source, args.dataset, args.settings)
    show(
        configured_dataset(config, args.dataset),
        args.type,
        epoch=args.epoch,
        first=args.startseq,
        last=args.endseq,
        stats_key=args.key if args.stats or args.dump_stats else None,
        stats_prefix=args.dump_stats,
    )


if __name__ == "__main__":
    sys.exit(guarded(main))
