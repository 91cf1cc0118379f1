"""The LSTM layer in each framework. lstm.py starts this file once for each, and each imports only its own."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from lstm_case import Case
from records import cores
from turns import Trial, serve

PRODUCT_SIZE = 2048


def numpy_product(_: Case) -> Trial:
    """Not an LSTM, but a yardstick."""
    a, b, c = np.random.default_rng(0).standard_normal((3, PRODUCT_SIZE, PRODUCT_SIZE), np.float32)
    return Trial(lambda: np.matmul(a, b, out=c), lambda _: 0.0, f"NumPy {np.__version__}")


def onednn_product(_: Case) -> Trial:
    """The other yardstick: on some CPUs, NumPy's BLAS reaches only half of its rate."""
    import torch

    torch.set_num_threads(cores())
    a, b = (torch.randn(PRODUCT_SIZE, PRODUCT_SIZE).to_mkldnn() for _ in range(2))
    return Trial(lambda: torch.nn.functional.linear(a, b), lambda _: 0.0, torch.__version__)


def _settings(case: Case) -> dict[str, Any]:
    return {
        "extern_data": {"data": {"dim": case.inputs, "time_dim_axis": 0, "batch_dim_axis": 1}},
        "network": {"output": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": case.units}},
    }


def ours(case: Case) -> Trial:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    import tensorflow as tf

    from returnn_tf.allocator import keep_freed_memory
    from returnn_tf.backend import Environment, lower
    from returnn_tf.backend.calls import direct_call
    from returnn_tf.config import Config
    from returnn_tf.graph.program import Program
    from returnn_tf.network import Mode, compile_network
    from returnn_tf.startup import start_tensorflow

    config, arrays = Config({**_settings(case), "device": "cpu"}), case.arrays()
    keep_freed_memory()
    native_ops = start_tensorflow(config)
    program = Program({"y": compile_network(config, Mode(train=case.training)).layers["output"].value})
    variables = {f"output/rec/{name}": tf.Variable(getattr(arrays, name.lower())) for name in ("W", "W_re", "b")}

    def layer(x: tf.Tensor, lengths: tf.Tensor, d_y: tf.Tensor) -> list[tf.Tensor]:
        read = {name: variable.read_value() for name, variable in variables.items()}

        def feed(source: Any) -> tf.Tensor:
            return read[source.name] if hasattr(source, "name") else x if source.axis is None else lengths

        frozen = {} if case.training else variables  # as in the task "forward"
        y = lower(program.wires, Environment(feed, native_ops, differentiated=case.training, frozen=frozen))["y"]
        return tf.gradients(y, [x, *read.values()], d_y) if case.training else [y]

    # Traced for any number of frames and sequences, and called, as the engine does it.
    specs = tf.TensorSpec([None, None, case.inputs]), tf.TensorSpec([None], tf.int32), tf.TensorSpec([None] * 3)
    function = direct_call(tf.function(layer, autograph=False).get_concrete_function(*specs))
    tensors = [tf.constant(array) for array in (arrays.x.swapaxes(0, 1), case.lengths, arrays.d_y)]

    def digest(result: tf.Tensor) -> float:
        """Streams come batch first, and a rec layer's output has time first."""
        return case.digest(np.swapaxes(result, 0, int(case.training)))

    return Trial(lambda: function(*tensors)[0], digest, f"TensorFlow {tf.__version__}")


def ours_full(case: Case) -> Trial | None:
    """The yardstick for a ragged batch: one of the same size in which every frame is real."""
    return ours(dataclasses.replace(case, ragged=False)) if case.ragged else None


def pytorch(case: Case) -> Trial:
    """Ragged batches are packed, which is how PyTorch skips padding."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    torch.set_num_threads(cores())
    x, w, w_re, b, d_y = map(torch.from_numpy, case.arrays("ifco"))
    lstm = torch.nn.LSTM(case.inputs, case.units).train(case.training)
    lstm.load_state_dict({"weight_ih_l0": w.T, "weight_hh_l0": w_re.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b})
    lengths = torch.from_numpy(case.lengths)
    x.requires_grad_(case.training)

    def run() -> torch.Tensor:
        with torch.set_grad_enabled(case.training):
            y, _ = lstm(pack_padded_sequence(x, lengths, enforce_sorted=False) if case.ragged else x)
            y = pad_packed_sequence(y)[0] if case.ragged else y
            return torch.autograd.grad(y, [x, *lstm.parameters()], d_y)[0] if case.training else y

    return Trial(run, lambda result: case.digest(result.numpy()), torch.__version__)


def onnxruntime(case: Case) -> Trial | None:
    if case.training:
        return None
    import onnxruntime as ort
    from onnx import TensorProto, helper, numpy_helper

    x, w, w_re, b, _ = case.arrays("iofc")
    weights = {"w": w.T, "w_re": w_re.T, "b": np.concatenate([b, 0 * b])}
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["x", *weights, "lengths"], ["y"], hidden_size=case.units)],
        "lstm",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, None, case.inputs]),
            helper.make_tensor_value_info("lengths", TensorProto.INT32, [None]),
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array[None], name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    options = ort.SessionOptions()
    options.intra_op_num_threads = cores()
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    feed = {"x": x, "lengths": case.lengths}
    return Trial(lambda: session.run(None, feed)[0][:, 0], case.digest, ort.__version__)


def keras(case: Case) -> Trial:
    import tensorflow as tf

    arrays = case.arrays("ifco")
    lstm = tf.keras.layers.LSTM(case.units, return_sequences=True)
    lstm.build((None, None, case.inputs))
    lstm.set_weights([arrays.w, arrays.w_re, arrays.b])

    @tf.function
    def layer(x: tf.Tensor, mask: tf.Tensor, d_y: tf.Tensor) -> list[tf.Tensor]:
        y = lstm(x, mask=mask if case.ragged else None)
        return tf.gradients(y, [x, *(weight.value for weight in lstm.weights)], d_y) if case.training else [y]

    tensors = [tf.constant(array.swapaxes(0, 1)) for array in (arrays.x, case.mask, arrays.d_y)]
    return Trial(lambda: layer(*tensors)[0], lambda y: case.digest(np.swapaxes(y, 0, 1)), tf.keras.__version__)


def returnn(case: Case) -> Trial:
    from importlib.metadata import version

    import tensorflow as tf
    from returnn.config import Config
    from returnn.tf.network import TFNetwork

    settings, arrays = _settings(case), case.arrays()
    with tf.Graph().as_default():
        network = TFNetwork(config=Config(settings), train_flag=case.training)
        network.construct_from_dict(settings["network"])
        data, layer = network.extern_data.data["data"], network.layers["output"]
        y, weights = layer.output.placeholder, [layer.params[name] for name in ("W", "W_re", "b")]
        d_y = tf.compat.v1.placeholder(tf.float32)
        results = tf.gradients(y, [data.placeholder, *weights], d_y) if case.training else [y]
        session = tf.compat.v1.Session()
        session.run([weight.assign(value) for weight, value in zip(weights, arrays[1:4], strict=True)])
    feed = {data.placeholder: arrays.x, data.get_sequence_lengths(): case.lengths, d_y: arrays.d_y}
    return Trial(lambda: session.run(results, feed)[0], case.digest, version("returnn"))


CONTESTANTS: dict[str, Callable[[Case], Trial | None]] = {
    function.__name__: function
    for function in (numpy_product, onednn_product, ours, ours_full, pytorch, onnxruntime, keras, returnn)
}

if __name__ == "__main__":
    serve(lambda case: CONTESTANTS[sys.argv[1]](Case(**case)))
