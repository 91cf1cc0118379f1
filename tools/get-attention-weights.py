#!/usr/bin/env python3
"""Writes a model's attention weights for each sequence, as a picture or as an array [heads, steps, positions]."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.analysis.attention import dump_attention
from returnn_tf.cli import guarded
from returnn_tf.config.arguments import open_config
from returnn_tf.tool_arguments import ConfigToolParser

parser = ConfigToolParser(__doc__)
parser.add_argument("config", help="the config; ++load CHECKPOINT picks a model")
parser.add_argument("--epoch", help="of the model (default: the newest)")
parser.add_argument("--data", default="dev", help="the setting that holds the dataset, or a dataset (default: dev)")
parser.add_argument("--layers", action="append", default=[], help="a layer of weights (default: all in rec layers)")
parser.add_argument("--rec_layer", default="output", help="where --layers are looked for first (default: output)")
parser.add_argument("--num_seqs", type=int, default=10, help="-1 takes all (default: 10)")
parser.add_argument("--output_format", choices=["png", "npy"], default="png", help="pictures (default) or arrays")
parser.add_argument("--dumpdir", type=Path, default=Path("attention"), help="the folder (default: attention)")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser.parse_args(arguments)
    settings = [*args.settings, "++attention_data", args.data, *(["++load_epoch", args.epoch] if args.epoch else [])]
    dump_attention(
        open_config([args.config, *settings]),
        layers=args.layers,
        rec_layer=args.rec_layer,
        folder=args.dumpdir,
        count=args.num_seqs,
        pictures=args.output_format == "png",
    )


if __name__ == "__main__":
    sys.exit(guarded(main))
