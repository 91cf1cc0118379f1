"""The forms of a dataset in a config, generated datasets, and users' own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from returnn_tf.config import Config
from returnn_tf.datasets import MapDatasetBase, Stream, open_dataset
from returnn_tf.datasets.registry import CLASSES
from returnn_tf.errors import UserError
from returnn_tf.tensor import BATCH, Dim
from tests.datasets.corpora import column, counting, dataset, refusal, tags

DUMMY = {"class": "DummyDataset", "input_dim": 1, "output_dim": 7, "num_seqs": 2, "seq_len": 3, "input_max_value": 4}


@pytest.mark.parametrize(
    "spec", [DUMMY, lambda: DUMMY, repr(DUMMY), "config:make()", {**DUMMY, "estimated_num_seqs": 5, "window": 1}]
)
def test_forms(spec):
    data = open_dataset(spec, name="dev", config=Config({"make": lambda: DUMMY, "window": 1}))
    second = list(data.epoch(1))[1].data
    assert (second["data"].tolist(), second["classes"].tolist()) == ([[-0.25], [0], [0.25]], [4, 5, 6])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class": "HdfDatset"}, "Did you mean 'HDFDataset'"),
        ({"class": "ExternSprintDataset"}, "RETURNN has the dataset ExternSprintDataset, but it is not supported"),
        ({"window": 5}, "RETURNN has the option window"),
        ({"partitionEpoch": 2}, "Did you mean 'partition_epoch'"),
        ({"partition_epoch": -1}, "1 or more"),
        ({"seq_ordering": "laplas:3"}, "Did you mean 'laplace'"),
        ({"seq_ordering": "laplace:0"}, "must have the form laplace[:BINS"),
        ({"epoch_wise_filter": {1: {}}}, "(FIRST_EPOCH, LAST_EPOCH)"),
        ({"chunking": "many"}, "SIZE:STEP"),
        ({"seq_list_filter_file": "missing.txt"}, "no file missing.txt"),
        ({"data": []}, "empty"),
        ({"data": [{"data": [1]}, {"other": [1]}]}, "seq-1 has the keys"),
    ],
)
def test_mistakes_show_on_opening(options, message):
    with pytest.raises(UserError, match=r"^dataset train") as caught:
        dataset(counting([1]), **options)
    assert message in str(caught.value)


def test_copy_task_draws_anew_unless_the_seed_is_fixed():
    spec = {"class": "CopyTaskDataset", "nsymbols": 5, "minlen": 2, "maxlen": 4, "num_seqs": 30}
    assert column(spec) == column(spec, "classes") != column(spec, epoch=2)
    assert column(spec, fixed_random_seed=1) == column(spec, epoch=2, fixed_random_seed=1)
    assert set(map(len, column(spec))) == {2, 3, 4}
    assert "maxlen must be at least 2" in refusal(spec, maxlen=1)


def test_number_base_conversion():
    spec = {"class": "TaskNumberBaseConvertDataset", "num_seqs": 20}
    octal, binary = (["".join(map(str, digits)) for digits in column(spec, key)] for key in ("data", "classes"))
    assert binary == [f"{int(number, 8):b}" for number in octal]


def test_12ax():
    spec = {"class": "Task12AXDataset", "num_seqs": 10}
    for frames, targets in zip(column(spec), column(spec, "classes"), strict=True):
        text = "".join("123ABCXYZ"[np.argmax(frame)] for frame in frames)
        seen = [text[: t + 1] for t in range(len(text))]
        assert targets == [part.endswith("AX" if part.rfind("1") > part.rfind("2") else "BY") for part in seen]
    assert any(map(any, column(spec, "classes")))


class Squares(MapDatasetBase):
    def __len__(self):
        return 3

    def __getitem__(self, seq_idx):
        return {"data": [seq_idx**2] * (3 - seq_idx)}

    def get_seq_tag(self, seq_idx):
        return f"square-{seq_idx}"


def test_a_dataset_of_ones_own():
    assert column(Squares()) == [[0, 0, 0], [1, 1], [4]]
    spec = {"class": "MapDatasetWrapper", "map_dataset": Squares({"data": {"dim": 5, "sparse": True}})}
    assert dataset(spec).streams == {"data": Stream(5, True, (None,), "int32")}
    assert tags(spec, seq_ordering="sorted", partition_epoch=2) == ["square-2", "square-1"]
    assert "'data' of Squares[0] is int64 [3], but must be float32 [time, 2]" in refusal(Squares({"data": {"dim": 2}}))


def test_streams_from_dims():
    time = Dim.unique("time")
    assert Stream.from_options({"dims": [BATCH, time, Dim.unique("f", 3)]}) == Stream(3, False, (None, 3), "float32")
    assert Stream.from_options({"dims": [time], "sparse_dim": Dim.unique("c", 4)}) == Stream(4, True, (None,), "int32")


def test_no_dataset_imports_a_heavy_library():
    modules = ", ".join(f"returnn_tf.datasets.{name}" for name in {*CLASSES.values(), "dump", "packing"})
    code = f"import sys, {modules}; print(sorted(sys.modules.keys() & ['tensorflow', 'soundfile', 'sentencepiece']))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True) == "[]\n"


def test_every_class_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text(encoding="utf-8")
    assert [name for name in CLASSES if f"`{name}`" not in manual] == []
