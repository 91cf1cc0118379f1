"""Makes small corpora, and reads datasets back as plain values."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import soundfile
from hypothesis import settings

from returnn_tf.config import Config
from returnn_tf.datasets import HdfWriter, Stream, open_dataset
from returnn_tf.errors import UserError

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def dataset(spec, default_ordering="default", **options):
    spec = {**spec, **options} if options else spec
    return open_dataset(spec, name="train", config=Config(), default_ordering=default_ordering)


def tags(spec, epoch=1, **options):
    return [sequence.tag for sequence in dataset(spec, **options).epoch(epoch)]


def column(spec, key="data", epoch=1, **options):
    return [sequence.data[key].tolist() for sequence in dataset(spec, **options).epoch(epoch)]


def refusal(spec, **options):
    """The message with which opening the dataset, or reading its first epoch, ends."""
    with pytest.raises(UserError) as caught:
        tags(spec, **options)
    return str(caught.value)


def counting(lengths):
    """Frame t of sequence n is 100 n + t + 1, in `data` as a feature and in `classes` as a label."""
    frames = [100 * n + np.arange(1, length + 1, dtype="int32") for n, length in enumerate(lengths)]
    rows = [{"data": values[:, None].astype("float32"), "classes": values} for values in frames]
    return {"class": "StaticDataset", "data": rows, "output_dim": {"data": (1, 2), "classes": (10_000, 1)}}


def hdf(path, rows, dim=9):
    """`rows` maps tags to labels, which are `data`. Ten times them is the target `tens`."""
    with HdfWriter(path, dim=dim, extra_streams={"tens": Stream(100, True, (None,), "int32")}) as writer:
        for tag, labels in rows.items():
            writer.add(tag, np.array(labels, "int32"), {"tens": 10 * np.array(labels, "int32")})
    return {"class": "HDFDataset", "files": [str(path)]}


def saved(path, content):
    """Writes bytes, text or a pickle, and returns the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    return str(path)


def noise(count, seed=0):
    """Samples that 16 bits hold exactly."""
    return np.random.RandomState(seed).randint(-9000, 9000, count) / 2**15


def sound(samples, rate=8000, kind="WAV"):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, format=kind)
    return content.getvalue()


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return str(path)


def oggzip(path, sounds, **options):
    """`sounds` maps texts to audio files. The n-th is tagged N.wav."""
    listing = [
        {"file": f"{n}.wav", "text": text, "duration": len(sounds[text]) / 16000} for n, text in enumerate(sounds)
    ]
    members = {f"{path.stem}/{n}.wav": content for n, content in enumerate(sounds.values())}
    name = zipped(path, {f"{path.stem}.txt": repr(listing), **members})
    return {"class": "OggZipDataset", "path": name, "audio": {}, "targets": None, **options}
