"""Random networks, whose blocks are the rows of the layer table. So each new layer class takes part."""

from dataclasses import replace
from typing import Literal, get_args, get_origin

from harness import compiled, linear
from layer_table import STREAMS, all_rows

from returnn_tf.errors import UserError
from returnn_tf.network.definition import class_of
from returnn_tf.network.references import config_types
from returnn_tf.options import alternatives

FEATURES = 6  # that the rows expect
ATTEMPTS = 12


def blocks():
    """Those whose result is a function of one sequence."""
    return [row for row in all_rows() if not (row.mixes_batch or row.streams or row.settings or "loss" in row.layer)]


def listed_values(hint):
    choices = alternatives(hint)
    named = [value for choice in choices if get_origin(choice) is Literal for value in get_args(choice)]
    return [*named, *[False, True] * (bool in choices), *[1, 2, 3] * (int in choices and str not in choices)]


def varied(random, layer):
    """Perhaps with another value for one of its own options."""
    values = {option: listed_values(hint) for option, hint in config_types(class_of(layer)).items()}
    options = [
        option for option in values if values[option] and option not in ("initial_state", "optimize_move_layers_out")
    ]
    if not options or random.randrange(2):
        return layer
    option = random.choice(options)
    return {**layer, option: random.choice(values[option])}


def block(random, source):
    """Half of them first make their source floats of the size that the row expects."""
    row, direct = random.choice(blocks()), random.randrange(2)
    row = replace(row, layer=varied(random, row.layer))
    fitted = {"floats": {"class": "cast", "from": "data", "dtype": "float32"}, "x": linear("floats", FEATURES, "tanh")}
    # A row may add up its input, and a sum of labels is no label.
    plain = {"x": {"class": "reinterpret_data", "from": "data", "set_sparse": False}}
    layers = row.network | (plain if direct else fitted)
    return {
        "class": "subnetwork",
        "from": source,
        "subnetwork": {**layers, "gain": {**layers["gain"], "is_output_layer": False}},
    }


def grown(random, layers, sources, whole, count, **options):
    """Adds up to `count` blocks, each of which reads an earlier one. `whole(layers, last)` makes the network."""
    last = sources[-1]
    for attempt in range(ATTEMPTS):
        source = last if random.randrange(4) else random.choice(sources)
        name = f"block{attempt}"
        tried = {**layers, name: block(random, source)}
        try:
            compiled(whole(tried, name), STREAMS, **options)
        except UserError:
            continue
        layers, last, sources, count = tried, name, [*sources, name], count - 1
        if not count:
            break
    return whole(layers, last)


def chain(random):
    """Layers on whole sequences."""

    def whole(layers, last):
        return {**layers, "output": {"class": "copy", "from": last}}

    return grown(random, {"input": linear("data", FEATURES)}, ["input"], whole, random.randint(2, 4))


def loop(random, *, searches=False):
    """A rec layer. Its blocks read a frame, or a sequence that changes from step to step. Some close a cycle."""
    feedback = "prev:embed" if searches else "prev:output" if random.randrange(2) else "data:source"
    unit = {
        "frame": linear(["data:source", feedback], FEATURES, "tanh"),
        "sequence": {"class": "combine", "kind": "add", "from": ["base:memory", "frame"]},
    }
    ending = {"output": linear("flat", FEATURES, "tanh")}
    if searches:
        ending = {
            "prob": {"class": "softmax", "from": ["flat", "frame"], "n_out": 4},
            "output": {"class": "choice", "from": "prob", "beam_size": random.randint(1, 3), "search": True},
            "embed": linear("output", 3),
        }
    direction = random.choice([1, 1, -1])

    def whole(layers, last):
        pooling = {
            "floats": {"class": "cast", "from": last, "dtype": "float32"},
            "pooled": {"class": "reduce", "from": "floats", "mode": "mean", "axes": "dynamic"},
            "flat": {"class": "merge_dims", "from": "pooled", "axes": "static"},
        }
        return {
            "input": linear("data", FEATURES),
            "memory": linear("data:labels", FEATURES),
            "output": {"class": "rec", "from": "input", "direction": direction, "unit": layers | pooling | ending},
        }

    return grown(random, unit, random.sample(list(unit), 2), whole, random.randint(1, 3))


def search(random):
    return loop(random, searches=True)


def shuffled(random, given):
    """The same network, with the keys of its layers and of their options in another order."""
    keys = random.sample(list(given), len(given))
    holds_layers = [
        key for key in keys if isinstance(given[key], dict) and (key in ("unit", "subnetwork") or "class" in given[key])
    ]
    return {key: shuffled(random, given[key]) if key in holds_layers else given[key] for key in keys}
