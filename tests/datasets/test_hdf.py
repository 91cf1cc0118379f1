import h5py
import numpy as np
import pytest

from returnn_tf.datasets import HdfWriter, Stream, hdf_writer, strings
from returnn_tf.datasets import hdf as hdf_module
from returnn_tf.errors import UserError
from tests.datasets.corpora import column, dataset, hdf, refusal, saved, tags


def test_a_file_laid_out_by_hand(tmp_path):
    with h5py.File(tmp_path / "old.hdf", "w") as file:
        file["seqTags"] = np.array([b"a", "é".encode()])
        file["seqLengths"] = [[1, 2, 1], [2, 0, 1]]
        file["inputs"] = np.arange(6, dtype="float32").reshape(3, 2)
        file["targets/data/Words"], file["targets/data/speaker"] = [1, 0], [4, 5]
        file.create_group("targets/size").attrs.update(Words=2, speaker=[6, 1])
        file["targets/labels/Words"], file["targets/labels/speaker"] = [b"no", b"yes"], [b"dummy-label"]
    spec = str(tmp_path / "old.hdf")
    streams = dataset(spec).streams
    assert (streams["data"], streams["speaker"]) == (
        Stream(2, False, (None, 2), "float32"),
        Stream(6, True, (None,), "int64"),
    )
    assert (streams["Words"].vocab.decode([1, 0]), streams["speaker"].vocab) == ("yes no", None)
    assert tags(spec) == ["a", "é"]
    assert [column(spec, key) for key in streams] == [[[[0, 1]], [[2, 3], [4, 5]]], [[1, 0], []], [[4], [5]]]


@pytest.mark.parametrize("buffered", [7, 1000], ids=["chunked", "contiguous"])
@pytest.mark.parametrize("ordering", ["default", "random"])
def test_every_way_of_reading_gives_what_was_written(tmp_path, monkeypatch, buffered, ordering):
    monkeypatch.setattr(hdf_writer, "_BUFFER_SEQUENCES", buffered)
    monkeypatch.setattr(hdf_module, "_BYTES_WORTH_A_READ", 0)
    monkeypatch.setattr(hdf_writer, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(hdf_module, "_SMALLEST_LISTED_CHUNK_BYTES", 0)
    monkeypatch.setattr(hdf_module, "MAX_OPEN_FILES", 2)
    monkeypatch.setattr(strings, "MAX_BYTES_IN_MEMORY", 10)
    rng, written = np.random.RandomState(0), {}
    for name in "abc":
        with HdfWriter(tmp_path / name, dim=3) as writer:
            for n in range(40):
                written[f"{name}/ü{n}"] = frames = rng.rand(rng.randint(5), 3).astype("float32")
                writer.add(f"{name}/ü{n}", frames)
    data = dataset({"class": "HDFDataset", "files": [tmp_path / name for name in "abc"]}, seq_ordering=ordering)
    assert {seq.tag: seq.data["data"].tolist() for seq in data.epoch(1)} == {k: v.tolist() for k, v in written.items()}
    assert all(list(written)[seq.index] == seq.tag for seq in data.epoch(1))


@pytest.mark.parametrize(
    ("user_block", "storage"),
    [
        (0, {"compression": "gzip"}),
        (0, {"chunks": (5000, 1)}),
        (0, {"dtype": ">f4"}),
        (512, {}),
        (512, {"chunks": (5000, 2)}),
    ],
)
def test_unusual_storage(tmp_path, user_block, storage):
    frames = np.arange(40_000, dtype="float32").reshape(-1, 2)
    with h5py.File(tmp_path / "a.hdf", "w", userblock_size=user_block) as file:
        file["seqTags"], file["seqLengths"] = [b"a", b"b", b"c"], [2, 19_997, 1]
        file.create_dataset("inputs", data=frames, **storage)
    last, first = dataset(str(tmp_path / "a.hdf")).read(np.array([2, 0]), ["data"], 1)["data"]
    assert (last.tolist(), first.tolist()) == (frames[-1:].tolist(), frames[:2].tolist())


@pytest.mark.parametrize(
    ("array", "options", "stored", "lengths", "sizes"),
    [
        (np.ones((3, 4)), {"dim": 4}, (3, 4), [3, 0], None),
        (np.ones(4, int), {"dim": 4}, (4,), [4, 0], None),
        (np.ones(4), {"dim": 4}, (1, 4), [1, 0], None),
        (np.ones(4), {"dim": 4, "shape": (None,)}, (4,), [4, 0], None),
        (np.array(2), {"dim": 4}, (1,), [1, 0], None),
        (np.ones((2, 3, 4)), {"dim": 4}, (6, 4), [6, 2], [2, 3]),
        (np.ones((2, 3)), {"dim": None}, (6,), [6, 2], [2, 3]),
        (np.ones((4, 2, 3)), {"dim": 4, "shape": (4, None, None)}, (6, 4), [6, 2], [2, 3]),
    ],
)
def test_the_layout_that_forward_writes(tmp_path, array, options, stored, lengths, sizes):
    with HdfWriter(tmp_path / "out.hdf", **options) as writer:
        writer.add("tag", array)
    with h5py.File(tmp_path / "out.hdf") as file:
        assert (file["inputs"].shape, file["seqLengths"][0].tolist(), file["seqTags"][0]) == (stored, lengths, b"tag")
        assert (file["targets/data/sizes"][...].tolist() if "targets" in file else None) == sizes
        dim = options["dim"] or 1
        assert dict(file.attrs) == {
            "inputPattSize": dim,
            "numLabels": dim,
            "numDims": 1,
            "numSeqs": 1,
            "numTimesteps": stored[0],
        }


def test_a_failed_write_keeps_the_old_file(tmp_path):
    spec = hdf(tmp_path / "out.hdf", {"old": [1]})
    with (
        pytest.raises(UserError, match="Cannot add b"),
        HdfWriter(tmp_path / "out.hdf", dim=2, shape=(None, 2)) as writer,
    ):
        writer.add("a", np.ones((1, 2)))
        writer.add("b", np.ones((1, 3)))
    assert (tags(spec), len(list(tmp_path.iterdir()))) == (["old"], 1)


def test_a_file_without_sequences_is_passed_over(tmp_path):
    hdf(tmp_path / "a", {})
    hdf(tmp_path / "b", {"x": [1]})
    assert tags(f"{tmp_path}/a,{tmp_path}/b") == ["x"]


def test_unique_seq_tags(tmp_path):
    spec = hdf(tmp_path / "a", {"x": [1], "y": [2]})
    assert tags(spec, files=spec["files"] * 2, unique_seq_tags=True) == ["x", "y"]


def test_bad_files_are_named(tmp_path):
    good = tmp_path / "good.hdf"
    hdf(good, {"a": [1, 2]})
    hdf(tmp_path / "other.hdf", {"b": [1]}, dim=5)
    assert "There is no file" in refusal(f"{tmp_path}/none.hdf")
    assert "notes.hdf is not an HDF file" in refusal(saved(tmp_path / "notes.hdf", "text"))
    assert "cut.hdf as an HDF dataset" in refusal(saved(tmp_path / "cut.hdf", good.read_bytes()[:2000]))
    assert "with 5 classes" in refusal(f"{good},{tmp_path}/other.hdf")
    with h5py.File(damaged := saved(tmp_path / "damaged.hdf", good.read_bytes()), "r+") as file:
        file["seqLengths"][0, 0] = 3
    assert "lists 3 frames, but inputs has 2" in refusal(damaged)
    h5py.File(tmp_path / "empty.hdf", "w").close()
    assert "no entry seqTags" in refusal(f"{tmp_path}/empty.hdf")


def test_tags_with_equal_hashes_are_told_apart(monkeypatch):
    monkeypatch.setattr(strings, "_hashes", lambda tags: np.array([len(tag) for tag in tags]))
    names = strings.StringTable(["aa", "b", "cc"])
    index = strings.TagIndex(3, names.take, "It")
    assert index.find(["cc", "b", "aa"]).tolist() == [2, 1, 0]
