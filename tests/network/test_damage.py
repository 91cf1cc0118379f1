"""A dict with a mistake is refused by one message that names the layer."""

import math

import pytest
from damage import STRANGERS, damaged
from harness import compiled, linear
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from layer_table import STREAMS, all_rows

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

MODES = [Mode(score=True), Mode(train=True, score=True), Mode(search=True)]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=1500, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_any_damage_compiles_or_blames_a_layer(random):
    row = random.choice(all_rows())
    try:
        compiled(
            STRANGERS | damaged(random, row.network),
            STREAMS | row.streams,
            mode=random.choice(MODES),
            outputs=["output"],
        )
    except UserError as error:
        assert str(error).startswith("layer '")


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"class": "copy", "extra_deps": "data"}, "option extra_deps: Got 'data', but extra_deps takes a list"),
        ({"class": "linear", "out_type": {"shape": 2}}, "Got 2, but shape takes a list"),
        ({"class": "copy", "out_type": {"dimm": 6}}, "Did you mean 'dim'"),
        ({"class": "copy", "loss": "as_is", "loss_opts": {"custom_norm_factor": 0}}, "must be above 0"),
        ({"class": "softmax", "from": "data:classes", "loss": "sampling_loss"}, "option loss: .* reads features"),
        ({"class": "postfix_in_time", "from": "data:classes", "postfix": -math.inf}, "outside the range of int32"),
        ({"class": "activation", "activation": "leaky_relu", "opts": {"alpha": "1"}}, "opts: .*alpha takes float"),
        ({"class": "conv", "from": "a_double", "n_out": 2, "filter_size": [1], "padding": "same"}, "filter is float32"),
        ({"class": "conv", "from": "a_void", "n_out": 2, "filter_size": [1], "padding": "same"}, "cannot be empty"),
        ({"class": "pool", "from": "a_complex", "mode": "max", "pool_size": [2]}, "needs real numbers"),
        ({"class": "reduce", "from": "a_complex", "mode": "max", "axis": "T"}, "needs real numbers"),
        ({"class": "activation", "from": "a_complex", "activation": "relu"}, "needs real numbers"),
        ({"class": "range", "limit": math.inf}, "must be finite"),
        ({"class": "get_last_hidden_state", "from": []}, "option from: This layer needs an input"),
        ({"class": "rec", "unit": "gru", "n_out": 0}, "option n_out: This must be at least 1"),
        ({"class": "rec", "unit": "gru", "n_out": 2, "axis": "B"}, "option axis: .* cannot be the batch"),
        ({"class": "self_attention", "num_heads": 2, "total_key_dim": 0, "n_out": 4}, "option total_key_dim"),
    ],
)
def test_messages(layer, words):
    with pytest.raises(UserError, match=f"^layer 'output'.*{words}"):
        compiled(STRANGERS | {"output": layer}, STREAMS)


def test_a_name_with_an_unprintable_letter_has_parameters_of_its_own():
    network = {"a\xa0b": linear("data", 6), "output": linear("a\xa0b", 6, name_scope="")}
    assert compiled(network).parameters.keys() == {"a\xa0b/W", "a\xa0b/b", "W", "b"}
