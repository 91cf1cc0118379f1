"""What each page takes for granted: files in the current folder, and names in its Python."""

import shutil
from pathlib import Path

import numpy as np

from returnn_tf.datasets import HdfWriter, Stream
from tests.datasets import corpora
from tests.docs.markdown import ROOT, blocks
from tests.docs.reader import CONFIG, Reader

LSTM = """#!rnn.py
train = dev = search_data = {"class": "HDFDataset", "files": ["train.hdf"]}
extern_data = {"data": {"dim": 40}, "classes": {"dim": 200, "sparse": True}}
network = {
    "lstm": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 4},
    "output": {"class": "softmax", "from": "lstm", "loss": "ce"},
}
batch_size = 100
num_epochs = 1
model = "model/net"
"""
ATTENTION = """
network["output"] = {"class": "rec", "from": [], "target": "classes",
    "max_seq_len": 3, "is_output_layer": True, "unit": {
    "state": {"class": "rec", "unit": "nativelstm2", "from": "prev:output", "n_out": 4},
    "energy": {"class": "dot", "from": ["base:lstm", "state"], "reduce": "F", "var1": "T", "var2": None},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "context": {"class": "generic_attention", "weights": "weights", "base": "base:lstm"},
    "prob": {"class": "softmax", "from": "context", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2},
}}
"""
CTC = """
network["output"].update(loss="ctc", n_out=201)
lm = {"output": {"class": "softmax", "from": "data", "n_out": 200}}
"""
OPERANDS = """
network |= {name: {"class": "linear", "from": "data", "n_out": 3} for name in "ab"}
"""


def prepare(page):
    """Every page gets a small train.config with its data, and the parts of a checkout that examples name."""
    for name in ("rnn.py", "tools"):
        Path(name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "demos", "demos", ignore=shutil.ignore_patterns("work"))
    CONFIG.write_text(LSTM)
    random = np.random.default_rng(0)
    with HdfWriter("train.hdf", dim=40, extra_streams={"classes": Stream(200, True, (None,), "int32")}) as writer:
        for length in (5, 3, 4):
            features, labels = random.normal(size=(length, 40)), random.integers(200, size=length)
            writer.add(f"seq-{length}", features.astype("float32"), {"classes": labels.astype("int32")})
    reader = Reader(reads_configs=page in _OF_CONFIGS)
    if page in _FURTHER:
        _FURTHER[page](reader)
    return reader


def finish(page, reader):
    """Uses what the page has only defined."""
    if page == "docs/config-code.md":
        reader.configure('"scaled": {"class": "scaled", "from": "a", "start": 2.0},')
    elif page == "docs/training.md":
        reader.shell("returnn-tf train.config ++num_epochs 2")


def _extend(text):
    CONFIG.write_text(CONFIG.read_text() + text)


def _checkpoint(reader, epoch=1, config=CONFIG):
    reader.shell(f"returnn-tf {config} ++task initialize_model ++model model/net.{epoch:03} ++random_seed {epoch}")


def _api(reader):
    for block in blocks("docs/tutorial.md"):
        if block.file:
            reader.follow(block)
    reader.shell("python prepare.py")
    _checkpoint(reader, config="roman.config")


def _datasets(_):
    corpora.oggzip(Path("train.zip"), {"ab": corpora.sound(corpora.noise(4000))})
    Path("letters.vocab").write_text("a\nb\n@\n")


def _savedmodel(reader):
    _checkpoint(reader)
    Path("decoder.config").write_text(LSTM + ATTENTION + "model = None\nallow_random_model_init = True")
    reader.shell("returnn-tf export decoder.config --format savedmodel --steps --output decoder")
    reader.names |= {"data": np.zeros((1, 5, 40), "float32"), "lengths": np.array([5], "int32")}


def _streaming(reader):
    _checkpoint(reader)
    reader.names["chunks"] = [np.zeros((frames, 40), "float32") for frames in (3, 1)]


def _tools(reader):
    _extend(ATTENTION.replace('network["output"]', 'network["decoder"]'))
    for epoch in (9, 10):
        _checkpoint(reader, epoch)
    for name, words in (("found.py", "a b"), ("wanted.py", "a c")):
        Path(name).write_text(repr({"seq-0": words}))


_OF_CONFIGS = {f"docs/{name}.md" for name in ("config-code", "datasets", "own-layers", "rasr", "rec-layer", "training")}
_FURTHER = {
    "docs/api.md": _api,
    "docs/config-code.md": lambda _: _extend(OPERANDS),
    "docs/datasets.md": _datasets,
    "docs/from-returnn.md": lambda reader: _checkpoint(reader, 10),
    "docs/onnx.md": _checkpoint,
    "docs/profiling.md": _checkpoint,
    "docs/rasr.md": lambda _: _extend(ATTENTION),
    "docs/rec-layer.md": lambda _: _extend(CTC),
    "docs/savedmodel.md": _savedmodel,
    "docs/streaming.md": _streaming,
    "docs/tools.md": _tools,
}
