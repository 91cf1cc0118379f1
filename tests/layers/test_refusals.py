"""Every name that RETURNN has is supported or refused as such. None reads as a typo."""

import json
from pathlib import Path

import pytest

from returnn_tf.errors import UserError
from returnn_tf.network.definition import define, define_loss
from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES

NAMES = json.loads(Path(__file__).with_name("returnn_names.json").read_text())


def reads_as_typo(check):
    try:
        check()
    except UserError as error:
        return error.message.startswith("There is no")
    return False


def test_every_layer_class_and_its_options():
    typos = []
    for name, own in NAMES["layers"].items():
        joined = NAMES["input_concat_options"] if name in NAMES["layers_with_input_concat_options"] else []
        for option in [*own, *joined, *NAMES["shared_layer_options"]]:
            if reads_as_typo(lambda name=name, option=option: define({option: object(), "class": name})):
                typos.append(f"{name}: {option}")
    assert typos == []


def test_every_loss_and_its_options():
    options = [(name, option) for name, own in NAMES["losses"].items() for option in own + NAMES["shared_loss_options"]]
    assert [
        pair for pair in options if reads_as_typo(lambda pair=pair: define_loss(pair[0], {pair[1]: object()}))
    ] == []


def test_only_names_that_returnn_has_are_refused():
    assert LAYERS.refused.keys() <= NAMES["layers"].keys() and LOSSES.refused.keys() <= NAMES["losses"].keys()


def test_a_typo_still_reads_as_one():
    assert reads_as_typo(lambda: define({"class": "lineer"}))
    assert reads_as_typo(lambda: define({"class": "linear", "n_ot": 3}))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"class": "tile_features"}, "RETURNN has the layer class 'tile_features', but it is not supported.*Use tile"),
        ({"class": "softmax", "loss": "generic_ce"}, "RETURNN has the loss 'generic_ce'.* Use ce"),
        ({"class": "softmax", "darc1": 0.1}, "RETURNN has the option darc1"),
        ({"class": "softmax", "loss": "ce", "loss_opts": {"debug_dump": True}}, "RETURNN has the option debug_dump"),
    ],
)
def test_refusals_name_the_cause(layer, words):
    with pytest.raises(UserError, match=words):
        define(layer)
