"""RETURNN's helper functions and `Data`, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close

from returnn_tf.compat.data import DataView
from returnn_tf.compat.importing import config_builtins
from returnn_tf.compat.op_compiler import OpCodeCompiler
from returnn_tf.errors import UserError

X = np.arange(24, dtype="float32").reshape(2, 3, 4)
LENGTHS = np.array([3, 1], "int32")
REAL = np.arange(3) < LENGTHS[:, None]


def evaluated(text):
    x = tf.constant(X)
    scope = {"__builtins__": config_builtins(), "x": x, "n": tf.constant(LENGTHS)}
    scope["data"] = DataView("x", x, {0: scope["n"]}, dim=4)
    exec("from TFUtil import *; import tensorflow as tf", scope)
    return eval(text, scope)


TENSORS = {
    "dot(x, x[0], transpose_b=True)": X @ X[0].T,
    "move_axis(x, 0, -1)": np.moveaxis(X, 0, -1),
    "swapaxes(x, 0, 2)": X.swapaxes(0, 2),
    "expand_multiple_dims(x, [3, 0])": X[None, :, :, None],
    "expand_dims_unbroadcast(n, 1, 3)": LENGTHS[:, None].repeat(3, 1),
    "tile_transposed(check_input_dim(x, 1, 3), 0, 2)": X.repeat(2, 0),
    "tf.gather_nd(x, nd_indices(n - 1))": X[[0, 1], LENGTHS - 1],
    "matrix_triangular((1, 2, 4), lower=True)": np.tril(np.ones((1, 2, 4))),
    "sequence_mask_time_major(n)": REAL.T,
    "flatten_with_seq_len_mask(swapaxes(x, 0, 1), n, time_major=True)": X[REAL],
    "filter_ended_scores(x[:, 0], n < 2, score_rem=-9.0)": np.array([X[0, 0], [0, -9, -9, -9]]),
    "dense_image_warp(x[..., None], tf.ones([2, 3, 4, 2]) * [1, -0.5])[..., 0]": np.add(
        X[:, [0, 0, 1]], [0.5, 0.5, 0.5, 0]
    ),
    "compute_sampled_logits(x[0], x[0, :, 0], [[1], [2]], x[1, :2] / 9, 1, 3, 1, ([0], [[1.], [1.]], [0.5]))[0]": (
        np.take_along_axis(X[1, :2] / 9 @ X[0].T + X[0, :, 0], np.array([[1, 0], [2, 0]]), 1) - np.log([1, 0.5])
    ),
    "tf.reduce_sum(x, axis=1, keep_dims=True)": X.sum(1, keepdims=True),
    "data.copy_as_time_major().get_sequence_mask()": REAL.T,
    "data.copy_transpose('FTB').get_sequence_mask_broadcast()": REAL.T[None],
    "data.copy_move_axis(2, 0).copy_as_batch_spatial_major().placeholder": X,
    "data.copy_move_axis(2, 0).copy_with_feature_last().get_placeholder_time_flattened()": X[REAL],
    "data.copy_transpose('FTB').size_placeholder[1]": LENGTHS,
}
FACTS = {
    "get_shape(x)": [2, 3, 4],
    "data.copy_template_excluding_time_dim().batch_shape": (None, 4),
    "data.copy_template_replace_dim(2, 7).dim": 7,
    "data.copy_template_new_dim_tags([data.get_time_dim_tag(), batch_dim]).is_time_major": True,
    "Data('y', sparse=True, dim=5).batch_shape_dense": (None, None, 5),
    "data.get_static_axes(), data.get_spatial_batch_axes(), data.get_batch_axis(1)": ([2], [1], 2),
}


@pytest.mark.parametrize("text", TENSORS)
def test_tensors(text):
    assert_close(evaluated(text).numpy().astype("float32"), TENSORS[text].astype("float32"))


@pytest.mark.parametrize("text", FACTS)
def test_facts(text):
    assert evaluated(text) == FACTS[text]


def test_random_helpers():
    tf.random.set_seed(1)
    dropped = evaluated("dropout(tf.ones([2, 4000]), 0.8, noise_shape=[1, None])").numpy()
    assert set(dropped[0]) == {0, 1.25} and (dropped[0] == dropped[1]).all() and abs(dropped.mean() - 1) < 0.05
    flow = evaluated("create_random_warp_flow_2d([40, 100, 60], std=(5., 2.), scale=(10., 5.))").numpy()
    assert_close(flow.std((0, 1, 2)), np.array([0.6, 0.25]), 0.02)  # as RETURNN's


OLD_OP = """
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
using namespace tensorflow;

REGISTER_OP("CountBytes").Input("text: string").Output("count: int32").SetShapeFn(
    [](shape_inference::InferenceContext* c) { c->set_output(0, c->Scalar()); return Status::OK(); });

struct CountBytes : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override {
    Tensor* count;
    OP_REQUIRES_OK(context, context->allocate_output(0, {}, &count));
    std::string text = context->input(0).tensor<string, 1>()(0);
    count->scalar<int>()() = text.size() * FACTOR;
  }
};
REGISTER_KERNEL_BUILDER(Name("CountBytes").Device(DEVICE_CPU), CountBytes);
"""


@pytest.mark.slow
def test_an_op_in_the_style_of_tensorflow_1(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiler = OpCodeCompiler(base_name="CountBytes", code=OLD_OP, c_macro_defines={"FACTOR": 2})
    assert compiler.load_tf_module().count_bytes(["abc"]) == 6
    monkeypatch.setenv("CXX", "false")
    assert compiler.load_tf_module().count_bytes(["ab"]) == 4


@pytest.mark.parametrize(
    ("cxx", "words"),
    [
        ("c++", "Bad does not compile.*line 2"),
        ("absent", "Cannot run the C.. compiler absent: .*Install g"),
        ("/", "Cannot run the C.. compiler /: Permission denied"),
    ],
)
def test_an_op_that_does_not_compile(cxx, words, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", cxx)
    with pytest.raises(UserError, match=words):
        OpCodeCompiler(base_name="Bad", code="\nnonsense").load_tf_module()
