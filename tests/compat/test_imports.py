"""What a config gets when it imports, and that nothing else does."""

import gzip
import importlib
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import tensorflow as tf
from harness import Net, assert_close

from returnn_tf.compat.modules import MODULES, TF_UTIL, stand_in
from returnn_tf.compat.numbers_dict import NumbersDict
from returnn_tf.compat.vocabulary import Lexicon
from returnn_tf.config import load_config
from returnn_tf.engine.stages import Stages
from returnn_tf.errors import UserError
from returnn_tf.network import Mode
from returnn_tf.network.layer import LAYERS

MANUAL = (Path(__file__).parents[2] / "docs/config-code.md").read_text(encoding="utf-8")


@pytest.fixture
def loaded(tmp_path):
    def load(text):
        (tmp_path / "config.py").write_text(text)
        return load_config([tmp_path / "config.py"])

    return load


def test_every_name_exists_and_the_helpers_are_in_the_manual():
    assert all(getattr(stand_in(module), name) is not None for module, names in MODULES.items() for name in names)
    assert [name for name in TF_UTIL if f"`{name}" not in MANUAL] == []


def test_a_real_returnn_and_tensorflow_stay_as_they_are(loaded, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "returnn", real := ModuleType("returnn"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_helper.py").write_text(
        "import tensorflow as tf\ndef f():\n    from TFUtil import safe_exp\n    return tf.log(safe_exp(2.0))\n"
    )
    config = loaded("import returnn.tf.compat, own_helper\ntwo = returnn.tf.compat.v1.to_int32(own_helper.f() + 0.5)")
    del sys.modules["own_helper"]
    assert config.typed_value("two") == 2
    assert importlib.import_module("returnn") is real and not hasattr(tf, "log")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("TFUtil")


@pytest.mark.parametrize(("line", "picked", "kept"), [("tf.log", [[1, 1], [0, 0]], 0.9), ("", [[1, 0], [1, 0]], 0.1)])
def test_calls_whose_meaning_changed(loaded, line, picked, kept):
    config = loaded(
        f"import tensorflow as tf\n{line}\n"
        "picked = tf.where([True, False], tf.ones([2, 2]), tf.zeros([2, 2]))\n"
        "kept = 1 / tf.reduce_max(tf.nn.dropout(tf.ones(1000), 0.9))\n"
    )
    assert_close([config.typed_value(key).numpy() for key in ("picked", "kept")], [np.array(picked), kept])


AUGMENTATION = """
def blank_out(x, axis, most):
    import tensorflow as tf
    from TFUtil import where_bc
    rows, size = tf.shape(x)[0], tf.shape(x)[axis]
    counts = tf.random_uniform([rows], 1, most + 1, tf.int32)

    def once(done, x):
        hit = tf.one_hot(tf.random_uniform([rows], 0, size, tf.int32), size, True, False)
        return done + 1, tf.where(done < counts, where_bc(tf.expand_dims(hit, 3 - axis), 0.0, x), x)

    return tf.while_loop(lambda done, _: done < tf.reduce_max(counts), once, (0, x))[1]

def augment(data, network):
    x = data.placeholder
    masked = lambda: blank_out(blank_out(x, data.time_dim_axis, 4), data.feature_dim_axis, 2)
    return network.cond_on_train(masked, lambda: x)
"""


def test_augmentation_in_the_old_style_follows_from_the_seed(loaded):
    augment = loaded(AUGMENTATION).typed_value("augment")
    code = "self.network.get_config().typed_value('augment')(source(0, as_data=True), self.network)"
    network = {"output": {"class": "eval", "from": "data", "eval": code}}
    net, twin = (Net(network, mode=Mode(train=True), augment=augment) for _ in range(2))
    sequences = net.sequences([9] * 8)
    first, again, other = (np.array(x.forward(sequences, seed)) for x, seed in ((net, 1), (twin, 1), (net, 2)))
    assert (first == again).all() and (first != other).any()
    assert set((first == 0).all(1).sum(1)) == {1, 2} and (first == 0).all(2).sum(1).max() > 1


def test_the_layer_class_of_the_manual(loaded, monkeypatch):
    monkeypatch.setattr(LAYERS, "_classes", LAYERS.classes)
    loaded(re.search(r"## Layer classes.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    net = Net({"output": {"class": "scaled", "from": "data", "start": 3}}, eager=True)
    (sequence,) = net.sequences([2])
    assert_close(net.forward([sequence]), [sequence["data"] * net.values["output/scale"]])
    assert_close(net.network.parameters["output/scale"].initializer((6,), np.random.default_rng(0)), np.full(6, 3))


@pytest.mark.parametrize(("pretrain", "wanted"), [(True, [1, 2, 3, 4, 4]), (False, [1, 2, 3, 4, 5])])
def test_values_by_epoch(loaded, pretrain, wanted):
    config = loaded(
        "from Pretrain import WrapEpochValue\n"
        "network = {'output': {'eval_locals': {'k': [WrapEpochValue(lambda epoch: epoch)]}}}\n"
        "one_stage = lambda idx, net_dict: None if idx else net_dict\n"
        f"pretrain = {pretrain} and dict(repetitions=2, construction_algo=one_stage)"
    )
    stages = Stages(config)
    assert [stages.of(epoch).layers["output"]["eval_locals"]["k"][0] for epoch in range(1, 6)] == wanted


def test_small_helpers(loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDERS", "/a/lib:/ab:/a")
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "far_module.py").write_text("from Util import cf\nsame = cf('file')")
    config = loaded(
        "import Util, os\nUtil.cleanup_env_var_path('FOLDERS', '/a')\n"
        f"facts = os.environ['FOLDERS'], Util.generic_import_module('{tmp_path}/far_module.py').same"
    )
    assert config.typed_value("facts") == ("/ab", "file")


def test_numbers_dict():
    sizes = NumbersDict({"a": 6, "b": 2})
    assert dict((10 - sizes) * 2 + NumbersDict({"c": 1})) == {"a": 8, "b": 16, "c": 21}
    assert NumbersDict(3)["any"] == 3 and NumbersDict.constant_like(0, sizes) == 0 and sizes != 6
    assert (sizes.min_value(), (sizes // 2).max_value()) == (2, 3)


LEXICON = """<lexicon>
<phoneme-inventory><phoneme><symbol> si </symbol><variation>none</variation></phoneme>
<phoneme><symbol>ä</symbol></phoneme></phoneme-inventory>
<lemma><orth>ah</orth><orth>Ah</orth><phon score="0.5">ä ä</phon></lemma><lemma><orth>ah</orth><phon>ä</phon></lemma>
</lexicon>"""


def test_lexicon(tmp_path):
    (file := tmp_path / "lexicon.xml.gz").write_bytes(gzip.compress(LEXICON.encode()))
    lexicon = Lexicon(file)
    assert lexicon.phonemes["ä"] == {"index": 1, "symbol": "ä", "variation": "context"}
    assert lexicon.lemmas["ah"]["phons"] == [{"phon": "ä ä", "score": 0.5}, {"phon": "ä", "score": 0}]
    assert len(lexicon.lemmas["Ah"]["phons"]) == 1
    for content in (gzip.compress(b"<corpus/>"), gzip.compress(b"<lexicon>"), file.read_bytes()[:40]):
        file.write_bytes(content)
        with pytest.raises(UserError, match=r"lexicon\.xml\.gz"):
            Lexicon(file)
