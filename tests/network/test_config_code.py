"""Code in `eval` layers, and what configs import."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from harness import Net, assert_close, assert_independent_of_batch, compiled, linear

from returnn_tf.config.loading import load_config
from returnn_tf.datasets import MapDatasetBase
from returnn_tf.errors import UserError
from returnn_tf.graph.primitives.opaque import Opaque
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode
from returnn_tf.tensor import BATCH, Dim

SOURCES = {"frames": linear("data", 3, "softmax"), "gain": {"class": "variable", "shape": (3,)}}


def evaluating(code, **options):
    return {**SOURCES, "output": {"class": "eval", "from": list(SOURCES), "eval": code, **options}}


def is_opaque(net):
    return any(isinstance(node.op, Opaque) for node in Program(net.output.results).nodes)


@pytest.mark.parametrize(
    "text",
    [
        "k * tf.tanh(source(0)) - source(1) ** 2 / 3 + source(0) // 0.3 + -source(1) % 0.4",
        "tf.math.log(source(0)) * source(1) + source(1) / source(0) + tf.math.rsqrt(source(0)) * source(1)",
        "where_bc(tf.greater(source(0), 0.3), safe_log(source(0)), tf.maximum(source(1), tf.stop_gradient(source(0))))",
    ],
)
def test_arithmetic_gives_what_tensorflow_does_and_padding_never_leaks(text):
    plain, opaque = (Net(evaluating(code, eval_locals={"k": 0.5})) for code in (text, f"[{text}][0]"))
    assert (is_opaque(plain), is_opaque(opaque)) == (False, True)
    sequences = plain.sequences([5, 0, 2])
    assert_close(plain.forward(sequences), opaque.forward(sequences))
    assert_close(plain.gradients(sequences), opaque.gradients(sequences), 1e-3)
    assert_independent_of_batch(opaque, sequences)


def test_a_sum_over_time_sees_no_padding():
    code = "tf.reduce_sum(source(0, auto_convert=False), axis=1)"
    net = Net({"output": {"class": "eval", "from": "data", "eval": code, "out_type": {"shape": (6,)}}})
    sequences = net.sequences([4, 0, 1])
    assert_close(net.forward(sequences), [sequence["data"].sum(0) for sequence in sequences])


def test_a_function_sees_its_sources_the_network_and_its_locals():
    def code(self, source, factor):
        x, network = source(0, as_data=True), self.network
        assert (x.batch_shape, x.batch_dim_axis, x.time_dim_axis, x.dim) == ((None, None, 3), 0, 1, 3)
        assert (source(1).shape, source(1, auto_convert=False).shape) == ((1, 1, 3), (3,))
        assert (self.name, self.sources[1].name, self.output.dim) == ("output", "gain", 3)
        lengths = tf.cast(x.get_sequence_lengths(), tf.float32)[:, None, None]
        step = tf.cast(network.global_train_step, tf.float32)
        offset = network.cond_on_train(lambda: network.get_config().typed_value("offset"), lambda: 0)
        return tf.ones_like(x.placeholder) * factor * lengths + offset + step

    net = Net(evaluating(code, eval_locals={"factor": 10}), mode=Mode(train=True), offset=7)
    assert_close(net.forward(net.sequences([2, 1])), [np.full((2, 3), 27), np.full((1, 3), 17)])


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        ("source(0) +", {}, "not a Python expression"),
        ("sorce(0)", {}, "Did you mean 'source'"),
        ("source(2)", {}, "only 2 sources"),
        ("source(-3)", {}, "only 2 sources"),
        ("source(0) + 1 / 0", {}, "division by zero"),
        ("tf.logical_not(source(0))", {}, "not defined for float32"),
        ("source(0)", {"out_type": {"dim": 4}}, "asks for 4"),
        ("source(0)[:]", {"out_type": {"dims": [BATCH, Dim.unique("other")]}}, "lengths of the axis other"),
    ],
)
def test_mistakes_that_need_no_tensor(code, options, words):
    with pytest.raises(UserError, match=f"layer 'output'.*{words}"):
        compiled(evaluating(code, **options))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("source(0)[..., :2]", r"shape \(None, None, 2\).*out_type"),
        ("tf.argsort(source(0))", "gives int32"),
        ("source(0, as_data=True).nothing", "Data.nothing is not supported"),
        (lambda source, **_: {}["key"], "test_config_code.py.*KeyError"),
    ],
)
def test_mistakes_in_running_code(code, words):
    net = Net(evaluating(code))
    with pytest.raises(UserError, match=f"(?s)layer 'output'.*{words}"):
        net.forward(net.sequences([2]))


def loaded(tmp_path, text):
    (tmp_path / "config.py").write_text(text)
    return load_config([tmp_path / "config.py"])


@pytest.mark.parametrize("module", ["returnn.tensor", "returnn.tf.util.data", "returnn.tf.util.basic"])
def test_imports(tmp_path, module):
    config = loaded(
        tmp_path,
        f"from {module} import *\n"
        "from returnn.config import get_global_config\n"
        "time = DimensionTag(kind=DimensionTag.Types.Spatial, description='time')\n"
        "data = Data('x', dims=[batch_dim, time, 2 * FeatureDim('in', 3)])\n"
        "facts = data.batch_shape, isinstance(time, Dim), time == SpatialDim('time'), get_global_config() is config\n",
    )
    assert config.typed_value("facts") == ((None, None, 6), True, False, True)


def test_imports_for_datasets(tmp_path):
    (tmp_path / "vocab.py").write_text("{'a': 1, 'b': 0}")
    config = loaded(
        tmp_path,
        "from returnn.datasets.map import MapDatasetBase\n"
        "from returnn.datasets.util.vocabulary import Vocabulary\n"
        f"labels = Vocabulary(vocab_file={str(tmp_path / 'vocab.py')!r}, unknown_label=None).labels\n",
    )
    assert (config.typed_value("MapDatasetBase"), config.typed_value("labels")) == (MapDatasetBase, ["b", "a"])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("import returnn.frontend", "PyTorch"),
        ("import returnn.tensr", "Did you mean 'returnn.tensor'"),
        ("from returnn.tensor import Nothing", "Nothing"),
    ],
)
def test_imports_that_are_refused(tmp_path, line, words):
    with pytest.raises(UserError, match=f"(?s)config.py:1.*{words}"):
        loaded(tmp_path, line)


def test_imports_and_code_that_only_reads_its_sources_need_no_tensorflow(tmp_path):
    (tmp_path / "config.py").write_text(
        "from returnn.tf.util.data import FeatureDim\n"
        "from TFUtil import *\n"
        "import tensorflow as tf\n"
        "noisy = lambda source, **_: source(0) + tf.random_uniform([])\n"
        "extern_data = {'data': {'dim': 2}}\n"
        "network = {'output': {'class': 'eval', 'from': 'noisy', 'eval': 'tf.tanh(source(0))'}}\n"
        "network['noisy'] = {'class': 'eval', 'from': 'data', 'eval': noisy}\n"
    )
    script = (
        "import sys; from returnn_tf.config.loading import load_config; from returnn_tf.network import *;"
        "compile_network(load_config(sys.argv[1:]), Mode()); print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "config.py"], text=True) == "False\n"


def test_integers_become_the_floats_that_out_type_states():
    code = "tf.argmax(source(0, auto_convert=False), axis=-1)"
    layer = {"class": "eval", "from": "data", "eval": code, "out_type": {"shape": (None,), "dtype": "float32"}}
    net = Net({"output": layer}, eager=True)
    sequences = net.sequences([3, 1])
    assert_close(net.forward(sequences), [s["data"].argmax(-1).astype("float32") for s in sequences])
