import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, MapDatasetBase, Stream, batches, check_batch, check_streams
from returnn_tf.errors import UserError
from tests.datasets.corpora import counting, dataset, hdf, quick

LENGTHS = [7, 4, 9, 5, 3, 6]
KEYS = ["data", "classes"]
some_lengths = st.lists(st.integers(1, 12), min_size=1, max_size=15)


def batched(lengths=LENGTHS, role="train", frames=False, epoch=1, options=None, **settings):
    batching = Batching.from_config(Config(settings), role=role, frames=frames)
    return list(batches(dataset(counting(lengths), **(options or {})), epoch, KEYS, batching))


def row_lengths(found):
    return [batch.lengths["data"][0].tolist() for batch in found]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[n] for n in LENGTHS]),
        ({"batch_size": 16}, [[7, 4], [9], [5, 3], [6]]),
        ({"batch_size": "16"}, [[7, 4], [9], [5, 3], [6]]),
        ({"batch_size": {"classes": 18}}, [[7, 4], [9, 5], [3, 6]]),
        ({"batch_size": 0, "max_seqs": 4}, [[7, 4, 9, 5], [3, 6]]),
        ({"batch_size": 99, "max_seqs": -1, "max_seq_length": {"classes": 7}, "min_seq_length": 4}, [[7, 4, 5, 6]]),
        ({"batch_size": 99, "max_seq_length": 7, "min_seq_length": 4, "role": "dev"}, [[7, 4, 5, 3, 6]]),
        ({"batch_size": 99, "max_seq_length": 7, "chunking": 2, "role": "eval"}, [LENGTHS]),
        ({"batch_size": 99, "max_seq_length": 7, "role": "search", "frames": True}, [LENGTHS]),
        ({"batch_size": 99, "forward_batch_size": 27, "role": "forward"}, [[7, 4, 9], [5, 3, 6]]),
        ({"batch_size": 99, "chunking": "4:3", "lengths": [7, 4]}, [[4, 4, 1, 4, 1]]),
        ({"batch_size": 99, "chunking": "0", "lengths": [7, 4]}, [[7, 4]]),
        ({"batch_size": 99, "chunking": (5, 2), "min_chunk_size": 3, "lengths": [9, 3]}, [[5, 5, 5, 3]]),
        ({"batch_size": 99, "options": {"chunking": 4}, "lengths": [7], "role": "dev"}, [[4, 3]]),
        ({"batch_size": 99, "options": {"chunking": 4}, "lengths": [7], "role": "forward"}, [[7]]),
        ({"batch_size": 10, "chunking": "4:2", "max_seq_length": 2, "frames": True}, [[10], [10], [10], [4]]),
        ({"batch_size": 99, "max_seqs": 2, "frames": True}, [[20], [14]]),
        ({"bucket_batching": {"buckets": [(7, 2), (4, 3)]}}, [[7, 5], [4, 3], [6]]),
    ],
)
def test_row_lengths(settings, expected):
    assert row_lengths(batched(**settings)) == expected


@quick
@given(some_lengths, st.integers(1, 40), st.integers(1, 5))
def test_batches_are_full_and_padded_with_zeros(lengths, size, max_seqs):
    found = batched(lengths, batch_size=size, max_seqs=max_seqs)
    assert [index for batch in found for index in batch.indices] == list(range(len(lengths)))
    assert found[-1].progress == 1
    for batch in found:
        own = [lengths[index] for index in batch.indices]
        assert len(own) == 1 or (len(own) * max(own) <= size and len(own) <= max_seqs)
        if batch is not found[-1]:
            assert len(own) == max_seqs or (len(own) + 1) * max(*own, lengths[batch.indices[-1] + 1]) > size
        rows = [[(100 * n + t + 1) * (t < lengths[n]) for t in range(max(own))] for n in batch.indices]
        assert batch.data["classes"].tolist() == batch.data["data"][..., 0].tolist() == rows


@quick
@given(some_lengths, st.integers(1, 20))
def test_frame_batches_hold_each_frame_once(lengths, size):
    found = batched(lengths, batch_size=size, frames=True)
    frames = [(value, batch.tag_at((0, t))) for batch in found for t, value in enumerate(batch.data["classes"][0])]
    assert frames == [(100 * n + t + 1, f"seq-{n}") for n, length in enumerate(lengths) for t in range(length)]


def test_streams_of_unequal_lengths_are_not_joined():
    spec = counting([3, 2])
    spec["data"][0]["classes"], spec["data"][1]["classes"] = spec["data"][1]["classes"], spec["data"][0]["classes"]
    (batch,) = batches(dataset(spec), 1, KEYS, Batching(frames=True))
    assert (batch.lengths["data"][0].tolist(), batch.lengths["classes"][0].tolist()) == ([3, 2], [2, 3])


def test_chunks_by_key_and_a_stream_without_time():
    row = {"data": np.arange(12), "classes": np.arange(6), "speaker": np.array(7)}
    batching = Batching(chunking=({"data": 8, "classes": 4}, {"data": 6, "classes": 3}))
    (batch,) = batches(dataset({"class": "StaticDataset", "data": [row]}), 1, list(row), batching)
    assert batch.data["data"][1].tolist() == [6, 7, 8, 9, 10, 11, 0, 0]
    assert batch.data["classes"].tolist() == [[0, 1, 2, 3], [3, 4, 5, 0]]
    assert (batch.data["speaker"].tolist(), batch.lengths["speaker"]) == ([7, 7], {})


def test_several_dynamic_axes():
    rows = [{"data": np.ones(shape, "float32")} for shape in [(2, 1, 4), (1, 3, 4)]]
    (batch,) = batches(dataset({"class": "StaticDataset", "data": rows}), 1, ["data"], Batching())
    assert {axis: sizes.tolist() for axis, sizes in batch.lengths["data"].items()} == {0: [2, 1], 1: [1, 3]}
    assert batch.data["data"].sum(axis=3).tolist() == [[[4, 0, 0], [4, 0, 0]], [[4, 4, 4], [0, 0, 0]]]


def test_declared_streams_settle_shape_and_dtype(tmp_path):
    declared = {"data": Stream(9, True, (), "int64")}
    data = dataset(hdf(tmp_path / "speakers.hdf", {"a": [3], "b": [5], "c": [1, 2]}))
    check_streams(data, declared)
    found = batches(data, 1, declared, Batching(max_seqs=2))
    speakers = next(found).data["data"]
    assert (speakers.tolist(), speakers.dtype) == ([3, 5], np.int64)
    with pytest.raises(UserError, match=r"Sequence c has 'data' as int32 \[2\], not int64 \[\]"):
        next(found)


@pytest.mark.parametrize("seed", [0, -5, 2**80])
def test_random_buckets_still_fit(seed):
    def sizes(epoch):
        options = {"buckets": [(2, 4), (9, 3)], "random_bucket_prob": 0.9, "seed": seed}
        return row_lengths(batched([2, 9] * 30, epoch=epoch, bucket_batching=options))

    assert sizes(1) == sizes(1) != sizes(2)
    assert sum(map(len, sizes(1))) == 60
    assert any(set(rows) == {2, 9} for rows in sizes(1))
    assert all(len(rows) <= 3 for rows in sizes(1) if 9 in rows)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"chunking": "4:3"},
        {"frames": True},
        {"bucket_batching": {"buckets": [(5, 2), (9, 3)], "random_bucket_prob": 0.5}},
    ],
)
def test_skipping_gives_the_rest_of_the_epoch(tmp_path, stored, settings):
    spec = hdf(tmp_path / "a.hdf", {f"s{n}": range(n) for n in LENGTHS}) if stored else counting(LENGTHS)
    batching = Batching.from_config(Config({"batch_size": 10, **settings}), role="train", frames="frames" in settings)

    def rest(skip):
        found = batches(dataset(spec, seq_ordering="random"), 3, ["data"], batching, skip=skip)
        return [(batch.tags, batch.indices, batch.data["data"].tolist(), batch.progress) for batch in found]

    assert len(rest(0)) > 2
    assert [rest(2), rest(99)] == [rest(0)[2:], []]


class Endless(MapDatasetBase):
    def __len__(self):
        return 10**6

    def __getitem__(self, seq_idx):
        return {"data": [1 // (10_000 - seq_idx)]}


def test_abandoning_the_batches_ends_their_thread():
    before = set(threading.enumerate())
    found = batches(dataset(Endless()), 1, ["data"], Batching(max_seqs=1))
    next(found)
    (thread,) = set(threading.enumerate()) - before
    del found
    thread.join(10)
    assert not thread.is_alive()


def test_a_program_can_end_in_mid_epoch(tmp_path):
    spec = hdf(tmp_path / "a.hdf", {str(n): [1] for n in range(3000)})
    program = f"""
from returnn_tf.config import Config
from returnn_tf.datasets import *
epoch = batches(open_dataset({spec}, name="train", config=Config()), 1, ["data"], Batching(max_seqs=200))
print(next(epoch).tags[0])"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], timeout=60) == b"0\n"


def test_an_error_in_the_background_reaches_the_consumer():
    with pytest.raises(UserError, match="ZeroDivisionError"):
        list(batches(dataset(Endless()), 1, ["data"], Batching(max_seqs=500)))


def test_limits_that_drop_everything_are_refused():
    with pytest.raises(UserError, match=r"All 6 sequences .* max_seq_length"):
        batched(max_seq_length=2)


@pytest.mark.parametrize("frames", [False, True])
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("classes", 10_000, "seq-1 has the label 10000 in 'classes'"),
        ("classes", -1, "seq-1 has the label -1"),
        ("data", np.nan, "seq-1 has the value nan in 'data'"),
        ("data", -np.inf, "seq-1 has the value -inf"),
    ],
)
def test_bad_values_are_named(frames, key, value, message):
    data = dataset(spec := counting([3, 4, 2]))
    check_batch(next(batches(data, 1, KEYS, Batching(frames=frames))), data.streams)
    spec["data"][1][key][0] = value
    with pytest.raises(UserError, match=message):
        check_batch(next(batches(data, 1, KEYS, Batching(frames=frames))), data.streams)


@pytest.mark.parametrize(
    ("key", "declared", "message"),
    [
        ("clases", Stream(9, True, (None,), "int32"), "no stream 'clases'. Did you mean 'classes'"),
        ("data", Stream(13, False, (None, 13), "float32"), r"float32 \[time, 1\], but .* float32 \[time, 13\]"),
        ("data", Stream(1, False, (None, 1), "int32"), "declared as int32"),
        ("classes", Stream(9, True, (None,), "int32"), "10000 classes, but .* 9 classes"),
    ],
)
def test_streams_that_differ_from_their_declaration(key, declared, message):
    check_streams(dataset(counting([2])), {"classes": Stream(20_000, True, (None,), "int64")})
    with pytest.raises(UserError, match=message):
        check_streams(dataset(counting([2])), {key: declared})


@pytest.mark.parametrize(
    "settings",
    [{"chunking": "4-2"}, {"chunking": (4, -1)}, {"seq_drop": 0.1}, {"bucket_batching": {"buckets": [(0, 1)]}}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(UserError, match=f"setting {next(iter(settings))}"):
        batched(**settings)
