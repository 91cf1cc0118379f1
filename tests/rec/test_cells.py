"""What the cells do in training. Their plain results are in the table of layers."""

import numpy as np
import pytest
from harness import Net, assert_close, compiled

from returnn_tf.errors import UserError
from returnn_tf.graph.primitives.sequences import Lstm, LstmStep
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode


def cell(unit, **unit_opts):
    return {"output": {"class": "rec", "unit": unit, "from": "data", "n_out": 20, "unit_opts": unit_opts}}


@pytest.mark.parametrize(
    "unit", ["nativelstm2", "NativeLSTM", "lstmp", "LSTMBlock", "StandardLSTM", "BasicLSTM", "ZoneoutLSTM"]
)
def test_plain_lstms_run_on_the_kernel(unit):
    nodes = Program({"output": compiled(cell(unit)).layers["output"].value}).nodes
    assert any(isinstance(node.op, (Lstm, LstmStep)) for node in nodes)


def test_zoneout_keeps_a_share_of_the_units_at_each_step():
    net = Net(cell("zoneoutlstm", zoneout_factor_output=0.3), mode=Mode(train=True), behavior_version=17, eager=True)
    outputs = np.array(net.forward(net.sequences([10] * 20)))
    kept = outputs[:, 1:] == outputs[:, :-1]
    assert kept.mean() == pytest.approx(0.3, abs=0.03)
    assert not kept.all(axis=1).any()


def test_recurrent_weight_dropout_drops_weights_for_a_whole_batch():
    net = Net(cell("nativelstm2", rec_weight_dropout=0.4), mode=Mode(train=True), eager=True)
    assert np.mean(net.gradients(net.sequences([5, 4]))["output/rec/W_re"] == 0) == pytest.approx(0.4, abs=0.04)


@pytest.mark.parametrize("options", [{"dropout": 0.5}, {"dropout_h": 0.5}])
def test_the_layer_norm_lstm_drops_in_training_only(options):
    plain = Net(cell("layernormvariantslstm"), eager=True)
    sequences = plain.sequences([3])
    off, on = (Net(cell("layernormvariantslstm", **options), mode=Mode(train=t), eager=True) for t in (False, True))
    assert_close(off.forward(sequences), plain.forward(sequences))
    assert not np.allclose(on.forward(sequences), plain.forward(sequences))


def test_the_forget_bias_is_added_at_every_step():
    biased = Net(cell("nativelstm2", forget_bias=2.0), eager=True)
    bias = biased.values["output/rec/b"] + np.repeat([0, 0, 2, 0], 20)
    sequences = biased.sequences([3])
    assert_close(
        biased.forward(sequences), Net(cell("lstm"), values={"output/rec/b": bias}, eager=True).forward(sequences)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "rhn"}, "not supported"),
        ({"unit": "standardlstm", "unit_opts": {"use_peepholes": True}}, "not supported"),
        ({"unit": "gru", "input_projection": False}, "Only the native LSTMs"),
        ({"input_projection": False}, "80 features"),
        ({"initial_state": {"x": 0}}, "no part 'x'"),
        ({"initial_state": "data"}, "20 features"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(UserError, match=message):
        compiled({"output": {**cell("lstm")["output"], **options}})
