"""Networks to export, and the way from one to a config with a checkpoint."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
from harness import EXTERN_DATA, linear

from returnn_tf import cli
from returnn_tf.backend.model import write_checkpoint


def chain(*layers, source="data"):
    """Each layer reads the one before, unless it says otherwise. They are l0, l1, ..., and the last is "output"."""
    names = [*(f"l{i}" for i in range(len(layers) - 1)), "output"]
    return {
        name: {"from": before, **layer} for name, before, layer in zip(names, [source, *names], layers, strict=False)
    }


def lstm(n_out=4, unit="nativelstm2", **options):
    return {"class": "rec", "unit": unit, "n_out": n_out, **options}


def conv(size, padding="valid", n_out=4, **options):
    return {"class": "conv", "filter_size": (size,), "padding": padding, "n_out": n_out, "with_bias": True, **options}


def pad(before, after=0, **options):
    return {"class": "pad", "axes": "T", "padding": (before, after), **options}


def attention(**options):
    return {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 6, **options}


def conformer(*, causal):
    convolution = [pad(4), conv(5, n_out=6, groups=6)] if causal else [conv(5, "same", 6, groups=6), {"class": "copy"}]
    return chain(
        pad(2, 0 if causal else 1),
        conv(3, n_out=6, strides=2, activation="relu"),
        {"class": "relative_positional_encoding", "n_out": 2, "clipping": 5},
        attention(attention_left_only=causal, key_shift="l2", **{"from": "l1"}),
        {"class": "combine", "kind": "add", "from": ["l1", "l3"]},
        {"class": "layer_norm"},
        linear("l5", 12),
        {"class": "gating", "activation": "identity"},
        *convolution,
        {"class": "batch_norm", "masked_time": True, "update_sample_only_in_training": True},
        linear("l10", 6, "swish"),
        {"class": "eval", "from": ["l4", "l11"], "eval": "source(0) + 0.5 * source(1)"},
        linear("l12", 5, "log_softmax"),
    )


BLSTM = {
    "forward": lstm(**{"from": "data"}),
    "backward": lstm(direction=-1, unit="standardlstm", **{"from": "data"}),
    "pooled": {"class": "pool", "from": ["forward", "backward"], "mode": "max", "pool_size": (2,), "padding": "same"},
    "output": linear("pooled", 5, "log_softmax"),
}
TRANSFORMER = chain(
    linear("data:classes", 6),
    {"class": "positional_encoding", "add_to_input": True},
    attention(),
    {"class": "combine", "kind": "add", "from": ["l1", "l2"]},
    {"class": "layer_norm"},
    linear("l4", 8, "gelu"),
    {"class": "eval", "eval": "tf.nn.l2_normalize(source(0), -1)"},
)


def save(network, values, name="model", extern_data=EXTERN_DATA, **settings):
    """Returns the config's name."""
    write_checkpoint(Path(f"{name}.001"), {**values, "global_step": np.int64(0)})
    settings = {"network": network, "extern_data": extern_data, "model": str(Path(name).resolve()), **settings}
    lines = ["#!rnn.py", *(f"{key} = {value!r}" for key, value in settings.items())]
    Path(f"{name}.config").write_text("\n".join(lines) + "\n")
    return f"{name}.config"


def command(*arguments):
    """Runs returnn-tf in this process, and returns its exit status."""
    with mock.patch.object(sys, "argv", ["returnn-tf", *arguments]):
        return cli.main()
