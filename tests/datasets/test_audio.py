import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, signal

from returnn_tf.datasets import Batching, batches
from returnn_tf.datasets.features import AudioFeatures, derivative, mel_filters
from tests.datasets.corpora import column, dataset, noise, oggzip, quick, refusal, saved, sound, tags, zipped

SAMPLES = noise(1500)
BYTES = {"class": "Utf8ByteTargets"}


def features(samples=SAMPLES, **options):
    return AudioFeatures(**{"peak_normalization": False, **options})(samples, 8000, "tag", np.random.RandomState)


def mel_power(count):
    _, _, spectrum = signal.stft(SAMPLES, window="hann", nperseg=200, noverlap=120, padded=False)
    return np.abs(100 * spectrum.T) ** 2 @ mel_filters(8000, 200, count, 0, 4000)


def test_mel_filters_peak_on_the_mel_scale_and_have_area_one():
    filters = mel_filters(16000, 16000, 3, 0, 6400)  # 6400 Hz is 42 mel
    assert filters.argmax(axis=0).tolist() == [700, round(1000 * 6.4 ** (6 / 27)), round(1000 * 6.4 ** (16.5 / 27))]
    assert filters.sum(axis=0) == pytest.approx(1, abs=1e-4)


def test_filterbanks_and_mfcc_agree_with_scipy():
    close = {"rtol": 1e-5, "atol": 1e-4}
    np.testing.assert_allclose(features(features="log_mel_filterbank"), np.log(mel_power(40).clip(1e-3)), **close)
    np.testing.assert_allclose(features(features="db_mel_filterbank"), 20 * np.log10(mel_power(40)), **close)
    mfcc = features(num_feature_filters=13, feature_options={"n_mels": 20})
    np.testing.assert_allclose(mfcc[:, 1:], fft.dct(10 * np.log10(mel_power(20)), norm="ortho")[:, 1:13], **close)
    assert mfcc[5, 0] == pytest.approx(np.sqrt(np.mean(SAMPLES[300:500] ** 2)))


@quick
@given(st.integers(9, 30), st.integers(1, 3))
def test_derivatives_agree_with_scipy(frames, order):
    values = noise((frames, 2))
    np.testing.assert_allclose(
        derivative(values, order), signal.savgol_filter(values, 9, order, order, axis=0), atol=1e-9
    )


def test_derivatives_of_short_sequences():
    assert derivative(np.array([[1.0], [3.0]]), 1) == pytest.approx(2)
    assert derivative(np.array([[1.0]]), 1) == 0


@quick
@given(st.integers(1, 700), st.sampled_from([0.025, 0.025125]), st.integers(1, 3), st.sampled_from(["raw", "mfcc"]))
def test_the_shape_is_known_beforehand(count, window, join, kind):
    options = {"window_len": window, "join_frames": join, "features": kind, "with_delta": 1}
    extractor = AudioFeatures(**options)
    assert features(noise(count), **options).shape == (extractor.frame_count(count, 8000), extractor.dim)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"peak_normalization": True}, [[0.25], [0.5], [-1]]),
        ({"preemphasis": 0.5}, [[0.1], [0.15], [-0.5]]),
        ({"norm_mean": 0.1, "norm_std_dev": 0.5, "join_frames": 2}, [[0, 0.2], [-1, -1]]),
        ({"pre_process": lambda audio, sample_rate, random_state: audio[:1] * sample_rate}, [[800]]),
        ({"post_process": lambda values, seq_name: values[:1] * len(seq_name)}, [[0.3]]),
    ],
)
def test_raw_samples(options, expected):
    np.testing.assert_allclose(features(np.array([0.1, 0.2, -0.4]), features="raw", **options), expected, atol=1e-6)


def test_normalisation(tmp_path):
    values = features(norm_mean="per_seq", norm_std_dev="per_seq")[:, 1:]
    np.testing.assert_allclose([values.mean(axis=0), values.std(axis=0) - 1], 0, atol=1e-5)
    mean = saved(tmp_path / "mean", "\ufeff1.5\r\n\r\n-2e0")
    np.testing.assert_allclose(
        features(num_feature_filters=2, norm_mean=mean), features()[:, :2] - [1.5, -2], atol=1e-5
    )
    assert np.isfinite(features(np.zeros(900), peak_normalization=True, norm_std_dev="per_seq")).all()


def test_oggzip(tmp_path):
    sounds = {"é": sound(SAMPLES), "b": sound(SAMPLES[:400], kind="FLAC")}
    spec = oggzip(tmp_path / "a.zip", sounds, audio={"features": "raw", "peak_normalization": False}, targets=BYTES)
    assert [np.ravel(samples).tolist() for samples in column(spec)] == [SAMPLES.tolist(), SAMPLES[:400].tolist()]
    assert column(spec, "classes") == column(spec, "orth") == [[0xC3, 0xA9], [98]]
    assert column(spec, "raw", seq_ordering="sorted") == ["b", "é"]
    assert column(spec, "classes", targets_post_process=str.upper, segment_file=saved(tmp_path / "s", "1.wav")) == [
        [66]
    ]
    (last,) = batches(dataset(spec), 1, ["data", "raw"], Batching(batch_size=1500), skip=1)
    assert (last.data["data"].shape, last.data["raw"].tolist()) == ((1, 400, 1), ["b"])


@pytest.mark.parametrize(("subset", "expected"), [(4, "8150"), (0.35, "815")])
def test_fixed_random_subset_is_the_one_that_returnn_draws(tmp_path, subset, expected):
    spec = oggzip(tmp_path / "a.zip", dict.fromkeys("0123456789", b""), audio=None)
    assert "".join(column(spec, "raw", fixed_random_subset=subset)) == expected


@pytest.mark.parametrize(
    ("content", "audio", "message"),
    [
        (sound(noise((99, 2))), {}, "a.zip/a/1.wav has 2 channels"),
        (sound(SAMPLES, 16000), {}, "1.wav has 16000 samples a second, but"),
        (sound(SAMPLES), {"sample_rate": 16000}, "the option sample_rate has 16000"),
        (sound(SAMPLES[:0]), {}, "1.wav has no samples"),
        (b"text", {}, "1.wav as audio"),
        (b"", {"num_filters": 3}, "Did you mean 'num_feature_filters'"),
        (b"", {"norm_mean": [1.0, 2.0]}, "2 numbers, but there are 40 features"),
        (b"", {"raw_ogg_opts": {}}, "not supported"),
    ],
    ids=range(8),
)
def test_bad_audio(tmp_path, content, audio, message):
    assert message in refusal(oggzip(tmp_path / "a.zip", {"good": sound(SAMPLES), "bad": content}, audio=audio))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"old.txt": "[]"}, "set content_name to 'old'"),
        ({"a.txt": "[{'file': 'x.ogg', 'duration': 1}]"}, "has no file a/x.ogg"),
        ({"a.txt": "[{'file': 'x.ogg'}]"}, "entry 1 needs seconds as its 'duration'"),
        ({"a.txt": repr([{"file": "x.ogg", "duration": 1}] * 2)}, "entries 1 and 2 are both named 'x.ogg'"),
        ({"a.txt": "[print('run')]"}, "no code"),
    ],
)
def test_bad_listings(tmp_path, members, message):
    assert message in refusal(
        {"class": "OggZipDataset", "path": zipped(tmp_path / "a.zip", members), "audio": {}, "targets": None}
    )


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    spec = oggzip(tmp_path / "a.zip", {"a": b""})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert 'pip install ".[audio]"' in refusal(spec)
    assert tags(spec, audio=None) == ["0.wav"]


@pytest.mark.parametrize("use_zip", [False, True])
def test_librispeech(tmp_path, use_zip):
    for part, speakers in {"train-b": [5], "train-a": [103, 19], "dev": [1]}.items():
        members = {}
        for speaker in speakers:
            members[f"{part}/{speaker}/7/{speaker}-7.trans.txt"] = f"{speaker}-7-0002 SAID {speaker}\r\n\r\n"
            members[f"{part}/{speaker}/7/{speaker}-7-0002.flac"] = sound(noise(speaker), kind="FLAC")
        zipped(tmp_path / f"{part}.zip", {f"LibriSpeech/{name}": content for name, content in members.items()})
        for name, content in members.items():
            saved(tmp_path / name, content)
    spec = {
        "class": "LibriSpeechCorpus",
        "path": tmp_path,
        "prefix": "train",
        "use_zip": use_zip,
        "audio": {"features": "raw"},
    }
    assert tags(spec) == ["train-a-19-7-0002", "train-a-103-7-0002", "train-b-5-7-0002"]
    assert list(map(len, column(spec))) == [19, 103, 5]
    only_b = {(1, 1): {"subdirs": ["train-b"], "use_new_filter": True}}
    assert column(spec, "classes", chars={"labels": [*"SAID 5"]}, epoch_wise_filter=only_b) == [[0, 1, 2, 3, 4, 5]]
