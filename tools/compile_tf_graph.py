#!/usr/bin/env python3
"""Writes the network of a config as a TensorFlow graph, for the RASR decoder."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.cli import guarded
from returnn_tf.config.arguments import open_config
from returnn_tf.export.rasr.command import GraphOptions, compile_graph
from returnn_tf.tool_arguments import ConfigToolParser

parser = ConfigToolParser(__doc__)
parser.add_argument("config", help="the config, whose data and checkpoints need not exist")
parser.add_argument(
    "--output_file",
    type=Path,
    help="*.meta or *.metatxt for a MetaGraphDef, *.pb or *.pbtxt for a GraphDef, *.logdir for TensorBoard",
)
parser.add_argument("--output_file_model_params_list", type=Path, help="gets a parameter's name on each line")
parser.add_argument("--output_file_state_vars_list", type=Path, help="gets a state variable's name on each line")
parser.add_argument("--epoch", type=int, help="picks the network of pretrain or get_network. By default the last")
parser.add_argument("--search", type=int, choices=[0, 1], default=0, help="1 puts beam search into the graph")
parser.add_argument("--eval", type=int, choices=[0, 1], default=0, help="1 adds the losses")
parser.add_argument(
    "--train", type=int, choices=[0, 1, -1], default=0, help="1 adds losses and dropout; -1 makes that an input"
)
parser.add_argument("--summaries_tensor_name", help="names a tensor with a TensorBoard summary of the losses")
parser.add_argument("--rec_step_by_step", metavar="LAYER", help="makes a single step of this rec layer")
parser.add_argument("--rec_step_by_step_output_file", type=Path, help="gets the step's variables and ops, as JSON")
parser.add_argument("--update_i_in_graph", action="store_true", help="the graph counts the steps, not the decoder")
parser.add_argument("--stock_ops_only", action="store_true", help="the graph needs no op library")
parser.add_argument("--device", help="has no effect: the graph names no device")
parser.add_argument("--verbosity", default="3", help="as the setting log_verbosity (default: 3)")


def main(arguments: Sequence[str] | None = None) -> None:
    flags = vars(parser.parse_args(arguments))
    config, settings, verbosity, _ = (flags.pop(name) for name in ("config", "settings", "verbosity", "device"))
    options = GraphOptions(**flags)
    compile_graph(open_config([config, "++log_verbosity", verbosity, *settings]), options)


if __name__ == "__main__":
    sys.exit(guarded(main))
