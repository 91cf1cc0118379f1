"""Datasets that are made of other datasets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf.datasets import Batching, Stream, batches, meta
from returnn_tf.datasets.distribute import even_cuts
from tests.datasets.corpora import column, counting, dataset, hdf, quick, refusal, saved, tags


@pytest.fixture
def first(tmp_path):
    return hdf(tmp_path / "first.hdf", {"a": [1, 1, 0], "b": [2, 0], "c": [3, 3, 3, 0]})


@pytest.fixture
def second(tmp_path):
    return hdf(tmp_path / "second.hdf", {"d": [8], "c": [7], "b": [6], "a": [5]})


def joined(first, second, **options):
    data_map = {"data": ("x", "data"), "classes": ("y", "data"), "more": ("y", "tens")}
    return {"class": "MetaDataset", "datasets": {"x": first, "y": second}, "data_map": data_map, **options}


def test_meta_joins_by_tag(first, second):
    spec = joined(first, second)
    assert (column(spec, "classes"), column(spec, "more")) == ([[5], [6], [7]], [[50], [60], [70]])
    assert tags(spec, seq_ordering="sorted") == ["b", "a", "c"]
    assert [batch.tags for batch in batches(dataset(spec), 1, ["classes"], Batching(batch_size=2), skip=1)] == [["c"]]


def test_meta_tag_lists(tmp_path, first, second):
    assert column(joined(first, second), "classes", seq_list_file=saved(tmp_path / "l", "c\na")) == [[7], [5]]
    pairs = saved(tmp_path / "l.pkl", {"x": ["b", "a", "c"], "y": ["d", "c", "c"]})
    assert column(joined(first, second), "classes", seq_list_file=pairs) == [[8], [7], [7]]
    assert column(joined(first, second), "classes", seq_list_file=pairs, seq_order_control_dataset="x") == [
        [7],
        [8],
        [7],
    ]
    lengths = saved(tmp_path / "lengths", '{"a": {"data": 9}, "b": {"data": 8}, "c": {"data": 7}}')
    assert tags(joined(first, second), seq_lens_file=lengths, seq_ordering="sorted") == ["c", "b", "a"]


def test_meta_control_dataset(first, second, monkeypatch):
    warnings = []
    monkeypatch.setattr(meta.log, "warning", warnings.append)
    spec = joined({**first, "seq_ordering": "sorted", "partition_epoch": 2}, second, seq_order_control_dataset="x")
    assert (tags(spec, default_ordering="random"), tags(spec, 2), warnings) == (["b", "a"], ["c"], [])
    assert tags(spec, partition_epoch=3) == ["b", "a"]
    assert "partition_epoch to no effect" in warnings[0]


def test_meta_with_anything(first):
    labels = {"dim": 3, "sparse": True}
    anything = {"class": "AnythingDataset", "data_keys": {"data": labels, "tens": {"shape": (2,)}}}
    assert column(joined(first, anything), "classes") == [[0]] * 3
    assert column(joined(first, anything), "more") == [[0.0, 0.0]] * 3
    assert "Put it in a MetaDataset" in refusal(anything)


def test_bad_joins(first, second):
    assert "train/y has no sequence with the tag 'd'" in refusal(joined(second, first))
    assert "train/y has the tag 'd' twice" in refusal(joined(first, {**second, "files": second["files"] * 2}))
    assert "In the dataset train/y: There is no option 'file'" in refusal(joined(first, {**second, "file": 1}))
    assert "Did you mean 'tens'" in refusal(joined(first, second), data_map={"data": ("x", "ten")})
    assert "its dim is not 4" in refusal(joined(first, second), data_dims={"data": (4, 1)})


def test_concat(first, second):
    spec = {"class": "ConcatDataset", "datasets": [first, {**second, "seq_ordering": "reverse", "partition_epoch": 2}]}
    assert ["".join(tags(spec, epoch)) for epoch in (1, 2)] == ["abcab", "abccd"]
    assert column(spec, seq_ordering="sorted")[:3] == [[5], [6], [2, 0]]
    assert "CombinedDataset allows that" in refusal(spec, datasets=[first, counting([1])])


def test_combined_keeps_the_type_of_each_source(first):
    data_map = {("text", "data"): "classes", ("audio", "data"): "data"}
    spec = {"class": "CombinedDataset", "datasets": {"text": first, "audio": counting([2])}, "data_map": data_map}
    assert dataset(spec).streams == {
        "data": Stream(1, False, (None, 1), "float32"),
        "classes": Stream(9, True, (None,), "int32"),
    }
    (batch,) = batches(dataset(spec), 1, ["data", "classes"], Batching())
    assert (batch.lengths["data"][0].tolist(), batch.lengths["classes"][0].tolist()) == ([2, 0, 0, 0], [0, 3, 2, 4])
    assert (batch.data["classes"].dtype, batch.data["classes"][2].tolist()) == (np.int32, [2, 0, 0, 0])
    assert "but float32" in refusal(spec, data_map=dict.fromkeys(data_map, "data"))


def test_concat_seqs(tmp_path, first, second):
    spec = {"class": "ConcatSeqsDataset", "dataset": first, "seq_list_file": saved(tmp_path / "l", "a;b\nc\n")}
    assert column(spec, remove_in_between_postfix={"data": 0}) == [[1, 1, 2, 0], [3, 3, 3, 0]]
    assert column(spec, repeat_in_between_last_frame_up_to_multiple_of={"data": 4})[0] == [1, 1, 0, 0, 2, 0]
    lengths = saved(tmp_path / "lengths", "{'a': 1, 'b': 1, 'c': 3}")
    assert (
        tags(spec, seq_ordering="sorted")
        == tags(spec, seq_ordering="sorted", seq_len_file=lengths)[::-1]
        == ["c", "a;b"]
    )
    assert "'data' of a does not end in 0" in refusal(spec, dataset=second, remove_in_between_postfix={"data": 0})


def add_noise(seq, *, rng, **kwargs):
    seq.data["data"].raw_tensor += rng.rand()
    return seq


def test_map_seq_draws_by_epoch_and_sequence_alone():
    spec = {"class": "PostprocessingDataset", "dataset": counting([2] * 40), "map_seq": add_noise}
    assert (
        column(spec)
        == column(spec, num_workers=3)
        == column(spec, seq_ordering="reverse")[::-1]
        != column(spec, epoch=2)
    )
    assert column(spec["dataset"])[0] == [[1], [2]]


def test_map_seq_stream_with_other_streams(first):
    def each_label(sequences, **kwargs):
        for seq in sequences:
            for n, label in enumerate(seq["data"].raw_tensor[:-1]):
                new = seq.copy_template()
                new["data"].raw_tensor, new["seq_tag"].raw_tensor = [[label / 2]], f"{seq['seq_tag'].raw_tensor}{n}"
                yield new

    spec = {"class": "PostprocessingDataset", "dataset": first, "map_seq_stream": each_label}
    assert "'data' of a0 from map_seq_stream is float64 [1, 1], but must be int32" in refusal(spec)
    spec["map_outputs"] = {"data": {"dim": 1}}
    assert tags(spec, default_ordering="sorted") == ["b0", "a0", "a1", "c0", "c1", "c2"]
    (batch,) = batches(dataset(spec), 1, ["data"], Batching(max_seqs=4), skip=1)
    assert (batch.data["data"].ravel().tolist(), batch.progress) == ([1.5, 1.5], 1)
    assert "Put the MetaDataset inside it" in refusal(joined(spec, first))


def test_a_failing_map_seq_names_its_line(first):
    message = refusal({"class": "PostprocessingDataset", "dataset": first, "map_seq": lambda seq, **_: seq.data["x"]})
    assert "test_composed.py" in message and "KeyError: 'x'" in message


def test_multi_proc_changes_nothing():
    inner = {**counting(range(1, 60)), "seq_ordering": "laplace:3", "partition_epoch": 2}
    spec = {"class": "MultiProcDataset", "dataset": inner, "num_workers": 3, "buffer_size": 5}
    assert (tags(spec, 2), column(spec, epoch=2)) == (tags(inner, 2), column(inner, epoch=2))
    assert "sets partition_epoch too" in refusal(spec, partition_epoch=3)


@pytest.mark.parametrize("shard_files", [False, True])
def test_distribute_files(tmp_path, shard_files):
    files = [hdf(tmp_path / f"{n}.hdf", {f"{n}a": [n], f"{n}b": [n]})["files"][0] for n in range(6)]
    spec = {
        "class": "DistributeFilesDataset",
        "files": saved(tmp_path / "files.txt", "\n".join(files)),
        "get_sub_epoch_dataset": lambda files: {"class": "HDFDataset", "files": files},
        "partition_epoch": 3,
        "distrib_shard_files": shard_files,
    }
    assert tags(spec, 2) == ["2a", "2b", "3a", "3b"]
    data = dataset(spec, seq_ordering="random")
    rounds = [
        [seq.tag for e in epochs for rank in (0, 1) for seq in data.epoch(e, shard=(rank, 2))]
        for epochs in ((1, 2, 3), (4, 5, 6))
    ]
    assert rounds[0] != rounds[1]
    assert sorted(rounds[0]) == sorted(rounds[1]) == [f"{n}{x}" for n in range(6) for x in "ab"]
    assert len(data) == 12


@quick
@given(st.lists(st.integers(1, 100), min_size=5, max_size=30), st.integers(1, 5))
def test_shares_of_files_are_about_even(sizes, count):
    shares = np.split(np.array(sizes), even_cuts(np.array(sizes), count))
    assert len(shares) == count
    assert all(0 < share.sum() <= sum(sizes) / count + max(sizes) for share in shares)
