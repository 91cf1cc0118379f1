"""`mixed_precision`, against products of rounded operands in NumPy, and against training in float32."""

import h5py
import numpy as np
import tensorflow as tf

from tests.engine.runs import history, run, weights


def rounded(x):
    return x.astype(tf.bfloat16.as_numpy_dtype).astype("float32")


def test_a_product_has_rounded_operands():
    text = "network = {'output': {'class': 'linear', 'from': 'data', 'n_out': 4, 'with_bias': False}}"
    text += "\ndev['data'] = rows[:1]"
    run(text, task="initialize_model")
    settings = {"task": "forward", "forward_data": "dev", "load": "model/net", "output_file": "out.hdf"}
    x, w = (
        run(text, mixed_precision="bfloat16", **settings).typed_value("rows")[0]["data"],
        weights("model/net")["output/W"],
    )
    with h5py.File("out.hdf") as file:
        found = file["inputs"][...]
    assert found.dtype == np.float32 and np.array_equal(found, rounded(found))
    np.testing.assert_allclose(found, rounded(x) @ rounded(w), rtol=2**-7, atol=2**-8)


EVERY_PRODUCT = """
def conv(source, size, n_out=4, **options):
    return {"class": "conv", "from": source, "filter_size": size, "padding": "same", "n_out": n_out, **options}

network.update({
    "plain": conv("data", (3,), dilation_rate=2),
    "depthwise": conv("plain", (3,), groups=4),
    "image": {"class": "split_dims", "from": "depthwise", "axis": "F", "dims": (2, 2)},
    "plane": conv("image", (2, 2), 2),
    "flat": {"class": "merge_dims", "from": "plane", "axes": "static"},
    "lstm": {"class": "rec", "unit": "nativelstm2", "from": "flat", "n_out": 4},
    "loop": {"class": "rec", "from": "lstm", "unit": {
        "output": {"class": "linear", "from": ["data:source", "prev:output"], "activation": "tanh", "n_out": 4}}},
    "hidden": {"class": "self_attention", "from": "loop", "num_heads": 2, "total_key_dim": 4, "n_out": 4},
})
"""


def test_training_stays_near_float32_and_keeps_float32_parameters():
    found = {}
    for precision in ("bfloat16", None):
        name = str(precision)
        run(EVERY_PRODUCT, mixed_precision=precision, model=name, learning_rate_file=name, dev=None, num_epochs=3)
        found[precision] = history(name)[3].error["train_score"], weights(f"{name}.003")
    (score, mixed), (exact_score, exact) = found.values()
    assert 0 < abs(score - exact_score) < 0.01 and score < history("bfloat16")[1].error["train_score"]
    for name in exact.keys() - {"global_step"}:
        assert mixed[name].dtype == np.float32 and not np.array_equal(mixed[name], rounded(mixed[name])), name
        np.testing.assert_allclose(mixed[name], exact[name], atol=0.01, err_msg=name)
