#!/usr/bin/env python3
"""Writes the libraries of a native op and of its gradient, for a decoder such as RASR."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.config import load_config
from returnn_tf.log import start_logging
from returnn_tf.native.build import DECODER_OPS, export_libraries

NO_BLAS = "accepted for RETURNN's command lines; the ops use no BLAS"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--native_op", help=" or ".join(DECODER_OPS))
parser.add_argument("--config", help="without --native_op, selects the op that exported graphs use: NativeLstm2")
parser.add_argument("--output_file", type=Path, help="gets the two paths, one a line; the libraries go beside it")
parser.add_argument("--verbosity", type=int, default=4, help="0 prints nothing")
parser.add_argument("--blas_lib", help=NO_BLAS)
parser.add_argument("--search_for_numpy_blas", "--no_search_for_numpy_blas", action="store_true", help=NO_BLAS)


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    if not args.native_op and not args.config:
        parser.error("give --native_op or --config")
    if args.config:
        load_config([args.config], {})
    start_logging(verbosity=args.verbosity)
    export_libraries(args.native_op or "NativeLstm2", args.output_file)


if __name__ == "__main__":
    sys.exit(guarded(main))
