import numpy as np
import pytest
from harness import Net, compiled

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

ONES = [{"data": np.ones((30, 40), "float32")}] * 20


def dropping(mode=Mode(train=True), **options):  # noqa: B008
    network = {"output": {"class": "dropout", "from": "data", "dropout": 0.25, **options}}
    return Net(network, {"data": {"dim": 40}}, mode=mode, eager=True)


@pytest.mark.parametrize(
    ("options", "varying"),
    [
        ({}, "F"),
        ({"dropout_noise_shape": {"*": None}}, "BTF"),
        ({"dropout_noise_shape": {"B": None}}, "BF"),
        ({"dropout_noise_shape": {("B", "T"): None, "F": 1}}, "BT"),
        ({"dropout_noise_shape": [1, None, 40]}, "TF"),
        ({"dropout_axis": "T"}, "T"),
        ({"mode": Mode(), "dropout_on_forward": True}, "F"),
        ({"mode": Mode(score=True)}, ""),
        ({"mask": "unity"}, ""),
    ],
)
def test_the_axes_along_which_the_mask_varies(options, varying):
    y = np.array(dropping(**options).forward(ONES))
    assert "".join(name for axis, name in enumerate("BTF") if np.ptp(y, axis).any()) == varying
    assert np.unique(y) == pytest.approx([0, 4 / 3] if varying else [1])


def test_the_rate_is_kept_and_the_mask_follows_the_seed():
    net = dropping(dropout_noise_shape={"*": None})
    first, again, other = (np.array(net.forward(ONES, seed)) for seed in (1, 1, 2))
    assert (first == again).all()
    assert ((first == 0).mean(), ((first == 0) & (other == 0)).mean()) == pytest.approx((1 / 4, 1 / 16), abs=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dropout": 1.0}, "below 1"),
        ({"dropout_noise_shape": [1, 1]}, "an entry for each axis"),
        ({"dropout_noise_shape": {"F": 3}}, "1 or the axis' size"),
        ({"dropout_axis": "F", "dropout_noise_shape": {"*": None}}, "either"),
        ({"from": "data:classes"}, "Only floats"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(UserError, match=words):
        compiled({"output": {"class": "dropout", "dropout": 0.1, **options}}, mode=Mode(train=True))
