"""What Sisyphus jobs import as `returnn`, in a worker that has only a checkout on its path."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from returnn_tf.datasets.returnn_interface import SimpleHDFWriter, init_dataset
from returnn_tf.errors import UserError

WORKER = """
import pickle, sys
sys.path.append(sys.argv[1])
sys.modules.update(tensorflow=None, typeguard=None, tqdm=None)
import numpy

from returnn.tensor import Dim, batch_dim
from returnn.util.file_cache import CachedFile
double = 2 * Dim(3, name="three")
assert (type(double).__module__, double.dimension, double.derived_from_op.kind) == ("returnn.tensor", 6, "mul")
assert type(CachedFile("x")).__module__ == "returnn.util.file_cache"
batch, again = pickle.loads(pickle.dumps([batch_dim, double]))
assert batch is batch_dim and again.derived_from_op.inputs[1].name == "three"

from returnn.datasets.hdf import SimpleHDFWriter
writer = SimpleHDFWriter("labels.hdf", dim=9, ndim=1)
writer.insert_batch(numpy.array([[1, 2, 3], [4, 0, 0]], "int32"), [3, 1], ["a", "b"])
writer.close()

from returnn.config import Config, set_global_config
from returnn.datasets import init_dataset
from returnn.log import log
config = Config()
config.load_file("job.config")
set_global_config(config)
log.init_by_config(config)
dataset = init_dataset(config.typed_value("dataset"))
dataset.init_seq_order(epoch=1)
number = 0
while dataset.is_less_than_num_seqs(number):
    dataset.load_seqs(number, number + 1)
    print(dataset.get_tag(number), dataset.get_seq_length(number)["data"], dataset.get_data(number, "data"))
    number += 1
"""
CONFIG = """#!rnn.py
from returnn.util.file_cache import CachedFile
dataset = {"class": "HDFDataset", "files": [CachedFile("labels.hdf")]}
"""


def test_a_worker_needs_no_tensorflow(tmp_path):
    (tmp_path / "job.config").write_text(CONFIG)
    command = [sys.executable, "-c", WORKER, Path(__file__).parent.parent]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "a 3 [1 2 3]\nb 1 [4]\n")


def test_features_are_written_without_their_padding(tmp_path):
    batch, writer = np.arange(6, dtype="int16").reshape(2, 3, 1), SimpleHDFWriter(tmp_path / "a.hdf", dim=1)
    writer.insert_batch(batch, [1, 2], [b"a", "b"])
    with pytest.raises(UserError, match="has 3 axes"):
        writer.insert_batch(batch[..., 0], [1, 2], ["c", "d"])
    with pytest.raises(UserError, match="do not fit"):
        writer.insert_batch(batch, [1, 4], ["c", "d"])
    writer.close()
    with h5py.File(tmp_path / "a.hdf") as file:
        assert (file["inputs"][:].tolist(), file["inputs"].dtype) == ([[0], [3], [4]], "int16")
        assert file["seqLengths"][:].tolist() == [[1, 0], [2, 0]]


def test_sequences_outside_the_loaded_range_are_refused():
    dataset = init_dataset({"class": "DummyDataset", "input_dim": 2, "output_dim": 2, "num_seqs": 3})
    assert dataset.get_tag(2) == "seq-2"
    dataset.load_seqs(1, 2)
    for number, words in ((0, "dropped"), (3, "has 3 sequences")):
        with pytest.raises(UserError, match=words):
            dataset.get_tag(number)
