import numpy as np
import pytest

from returnn_tf.datasets.features import AudioFeatures
from returnn_tf.errors import UserError

RATE, HERTZ = 16000, 400
TONE = np.sin(2 * np.pi * HERTZ * np.arange(RATE) / RATE)
OFF = {"rnd_scale_lower": 1, "rnd_zoom_switch": 0, "rnd_stretch_switch": 0, "rnd_pitch_switch": 0}


def perturbed(options, samples=TONE, seed=0):
    features = AudioFeatures(features="raw", random_permute=options)
    return features(samples, RATE, "tone", lambda: np.random.RandomState(seed))[:, 0]


def always(change, amount):
    return OFF | {f"rnd_{change}_switch": 1, f"rnd_{change}_lower": amount, f"rnd_{change}_upper": amount}


@pytest.mark.parametrize(
    ("options", "seconds", "hertz"),
    [
        (always("zoom", 1.25), 1.25, 320),
        (always("stretch", 1.25), 0.8, 400),
        (always("stretch", 0.8), 1.25, 400),
        (always("pitch", 12), 1, 800),
        (always("pitch", -12), 1, 200),
    ],
)
def test_a_tone_gets_the_length_and_the_pitch_that_were_drawn(options, seconds, hertz):
    samples = perturbed(options)
    assert len(samples) == seconds * RATE
    assert np.abs(np.fft.rfft(samples)).argmax() / seconds == pytest.approx(hertz, abs=2)
    assert 0.4 < samples.std() < 0.75


def test_the_same_tempo_changes_nothing():
    noise = np.random.default_rng(0).uniform(-1, 1, 5000)
    np.testing.assert_allclose(perturbed(always("stretch", 1), noise), noise / np.abs(noise).max(), atol=1e-6)


def test_the_volume_is_drawn_after_peak_normalization():
    peaks = {float(perturbed(OFF | {"rnd_scale_lower": 0.5}, TONE / 10, seed).max()) for seed in range(5)}
    assert len(peaks) == 5 and all(0.5 <= peak <= 1 for peak in peaks)


def test_by_default_a_fifth_is_zoomed_and_a_fifth_stretched():
    changed = [len(perturbed(True, TONE[1:1001], seed)) != 1000 for seed in range(200)]
    assert np.mean(changed) == pytest.approx(1 - 0.8**2, abs=0.1)


@pytest.mark.parametrize("change", ["zoom", "stretch", "pitch"])
def test_one_sample_stays_one(change):
    assert perturbed(always(change, 0.1 if change == "zoom" else 3), np.ones(1)).shape == (1,)


@pytest.mark.parametrize(
    ("options", "words"), [({"rnd_zoom_swich": 1}, "Did you mean"), ({"rnd_stretch_lower": 0}, "must be positive")]
)
def test_mistakes(options, words):
    with pytest.raises(UserError, match=words):
        perturbed(options)
