"""Random mistakes in a network dict."""

import math

import numpy as np
from layer_table import TIME
from random_networks import listed_values

from returnn_tf.errors import UserError
from returnn_tf.network.definition import InputOptions, SharedOptions, class_of
from returnn_tf.network.loss import LOSSES
from returnn_tf.network.references import config_types
from returnn_tf.options import check_value
from returnn_tf.tensor import BATCH, SINGLE_STEP, Dim

# Layers of all types, for options that name one.
STRANGERS = {
    "a_scalar": {"class": "constant", "value": 1.5},
    "a_flag": {"class": "compare", "from": "data", "kind": "greater", "value": 0},
    "a_length": {"class": "length", "from": "data"},
    "a_mean": {"class": "reduce", "from": "data", "mode": "mean", "axis": "T"},
    "a_grid": {"class": "split_dims", "from": "data", "axis": "F", "dims": (2, 3)},
    "a_half": {"class": "slice", "from": "data", "axis": "T", "slice_step": 2},
    "a_double": {"class": "cast", "from": "data", "dtype": "float64"},
    "a_whole": {"class": "cast", "from": "data", "dtype": "int32"},
    "a_complex": {"class": "cast", "from": "data", "dtype": "complex64"},
    "a_void": {"class": "slice", "from": "data", "axis": "F", "slice_end": 0},
    "a_row": {"class": "flatten_batch", "from": "data"},
}
NAMES = [*STRANGERS, "data", "data:classes", "data:labels", "data:none", "none", "output", "x", "x/none", "prev:x"]
NAMES += ["prev:output", "base:x", ":i", "layer:x", "classes", "labels", "", "extra.search:x"]
AXES = ["B", "T", "F", "T?", "bt", "all", "spatial", "static", "dynamic", "static:3", "dim:6", "stag:none"]
DIMS = [BATCH, TIME, SINGLE_STEP, Dim.unique("two", 2), Dim.unique("none", 0), Dim.unique("unknown")]
NUMBERS = [-7, -1, 0, 1, 2, 5, 50, -0.5, 0.0, 0.5, 2.5, math.inf, math.nan]
WORDS = ["bool", "int32", "float64", "string", "complex64", "var", "ones", "apply(0)", "ce", "ctc", "relu", "source(0)"]
ATOMS = [None, True, False, b"x", len, np.zeros(2), *NUMBERS, *NAMES, *AXES, *DIMS, *WORDS]


def any_value(random, depth=2):
    kind = random.randrange(6 if depth else 1)
    if kind < 3:
        return random.choice(ATOMS)
    items = [any_value(random, depth - 1) for _ in range(random.randrange(4))]
    if kind == 5:
        return {random.choice(["T", "F", "class", "dim", "shape", "map", "h", 0, None]): item for item in items}
    return items if kind == 3 else tuple(items)


def value_of_type(random, hint):
    """Mostly of the right type, which takes it past the first check."""
    if (values := listed_values(hint)) and random.randrange(2):
        return random.choice(values)
    for _ in range(30):
        value = any_value(random)
        try:
            check_value("", value, hint)
        except UserError:
            continue
        break
    return value


def damaged_layer(random, layer):
    inner = [key for key, value in layer.items() if key in ("unit", "subnetwork") and isinstance(value, dict)]
    if inner and random.randrange(3):
        held = layer[inner[0]]
        return {**layer, inner[0]: damaged_layer(random, held) if "class" in held else damaged(random, held)}
    own = {"from": str | list[str], **config_types(class_of(layer))}
    shared = config_types(SharedOptions) | config_types(InputOptions)
    kind = random.randrange(12)
    if kind == 0:
        return {key: layer[key] for key in random.sample(list(layer), len(layer) - 1)}
    if kind == 1:
        return {**layer, random.choice([*layer, "nonsense", 0]): any_value(random)}
    if kind < 5 and "loss" in layer:
        option, hint = random.choice(list(config_types(LOSSES.find(layer["loss"])).items()))
        return {**layer, "loss_opts": {**layer.get("loss_opts", {}), option: value_of_type(random, hint)}}
    option, hint = random.choice(list((shared if kind in (4, 5) else own).items()))
    if kind in (6, 7):
        return {**layer, "from": random.choice(NAMES)}
    return {**layer, option: value_of_type(random, hint)}


def damaged(random, layers):
    name = "output" if random.randrange(4) else random.choice(list(layers))
    return {**layers, name: damaged_layer(random, layers[name]) if random.randrange(40) else any_value(random)}
