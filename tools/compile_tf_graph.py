#!/usr/bin/env python3
"""Writes the network of a config as a TensorFlow graph, for the RASR decoder."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded, open_config
from returnn_tf.errors import UserError
from returnn_tf.export.compile_graph import compile_graph

UNSUPPORTED_FLAGS = ("rec_step_by_step", "rec_step_by_step_output_file", "update_i_in_graph", "summaries_tensor_name")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--output_file", type=Path, help="*.meta, *.metatxt, *.pb or *.pbtxt")
    parser.add_argument("--search", type=int, choices=[0, 1], default=0, help="1 puts beam search into the graph")
    parser.add_argument("--train", type=int, choices=[0], default=0, help="graphs for training are not supported")
    parser.add_argument("--eval", type=int, choices=[0], default=0, help="graphs with losses are not supported")
    parser.add_argument("--epoch", type=int, help="picks the network of pretrain or get_network. By default the last")
    parser.add_argument("--verbosity", default="3")
    parser.add_argument("--device", help="has no effect: the graph names no device")
    parser.add_argument("--output_file_model_params_list", type=Path, help="gets the names of the parameters")
    parser.add_argument("--output_file_state_vars_list", type=Path, help="gets the names of the state variables")
    for flag in UNSUPPORTED_FLAGS:
        parser.add_argument(f"--{flag}", nargs="?", const=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for flag in UNSUPPORTED_FLAGS:
        if getattr(args, flag):
            raise UserError(f"RETURNN has the flag --{flag}, but it is not supported here.")
    config = open_config([args.config, "++log_verbosity", args.verbosity])
    config.set("epoch", args.epoch)
    compile_graph(
        config,
        args.output_file,
        search=bool(args.search),
        params_list=args.output_file_model_params_list,
        state_list=args.output_file_state_vars_list,
    )


if __name__ == "__main__":
    sys.exit(guarded(main))
