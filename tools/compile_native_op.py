#!/usr/bin/env python3
"""Writes the libraries of a native op and of its gradient, for a decoder such as RASR."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.config import load_config
from returnn_tf.log import start_logging
from returnn_tf.native.build import DECODER_OPS, export_libraries

NO_BLAS = "accepted for RETURNN's command lines; the ops use no BLAS"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--native_op", help=" or ".join(DECODER_OPS))
    parser.add_argument("--config", help="without --native_op, selects the op that exported graphs use: NativeLstm2")
    parser.add_argument("--output_file", type=Path, help="gets the two paths, one a line; the libraries go beside it")
    parser.add_argument("--verbosity", type=int, default=4, help="0 prints nothing")
    parser.add_argument("--blas_lib", help=NO_BLAS)
    parser.add_argument("--search_for_numpy_blas", "--no_search_for_numpy_blas", action="store_true", help=NO_BLAS)
    arguments = parser.parse_args()
    if not arguments.native_op and not arguments.config:
        parser.error("give --native_op or --config")
    if arguments.config:
        load_config([arguments.config], {})
    start_logging(verbosity=arguments.verbosity)
    export_libraries(arguments.native_op or "NativeLstm2", arguments.output_file)


if __name__ == "__main__":
    sys.exit(guarded(main))
