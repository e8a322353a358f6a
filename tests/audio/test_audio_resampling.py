"""Resampling agrees with soxr, and lets nothing fold back."""

import numpy as np
import pytest
import soxr
from audio_tools import decibels, decoded, encoded, sound

PAIRS = [
    *[(rate, 16000) for rate in [8000, 11025, 22050, 24000, 32000, 44100, 48000, 96000]],
    *[(44100, 48000), (48000, 44100), (16000, 24000), (48000, 8000), (44101, 16000), (1000, 48000)],
]


def resampled(samples, rate, new_rate, **options):
    return decoded(encoded(samples, rate, "WAV", "FLOAT"), new_rate, **options)


def tones(frequencies, rate):
    """One second of them, which fades in and out so that it has no other frequencies."""
    time = np.arange(rate)[:, None] / rate
    return (np.sin(2 * np.pi * frequencies * time).mean(1) * np.hanning(rate) ** 2).astype("f4")


@pytest.mark.parametrize(("rate", "new_rate"), PAIRS)
def test_the_pass_band_is_soxrs(rate, new_rate):
    wave = tones(np.linspace(0.02, 0.9, 30) * min(rate, new_rate) / 2, rate)
    assert decibels(resampled(wave, rate, new_rate), soxr.resample(wave, rate, new_rate)) > 65


@pytest.mark.parametrize(("rate", "new_rate"), PAIRS)
def test_even_white_noise_is_near_soxrs_from_end_to_end(rate, new_rate):
    wave = np.random.default_rng(0).uniform(-1, 1, (rate // 2 + 3, 2)).astype("float32")
    found = resampled(wave, rate, new_rate, mono=False)
    assert decibels(found, soxr.resample(wave, rate, new_rate)) > 45


@pytest.mark.parametrize(("rate", "new_rate"), [pair for pair in PAIRS if pair[0] > pair[1]])
def test_what_the_new_rate_cannot_hold_does_not_fold_back(rate, new_rate):
    wave = tones(np.linspace(new_rate / 2 + 5, rate / 2 - 5, 30), rate)
    assert resampled(wave, rate, new_rate).std() < 1e-5 * wave.std()


@pytest.mark.parametrize(("rate", "new_rate"), [pair for pair in PAIRS if pair[0] < pair[1]])
def test_a_higher_rate_has_no_mirror_images(rate, new_rate):
    wave = tones(np.linspace(10, rate / 2 - 10, 30), rate)
    spectrum = np.abs(np.fft.rfft(resampled(wave, rate, new_rate).astype("float64")))
    assert spectrum[rate // 2 :].max() < 1e-5 * spectrum.max()


@pytest.mark.parametrize(("rate", "new_rate"), [(48000, 16000), (44100, 16000), (32000, 16000)])
def test_the_length_is_soxrs(rate, new_rate):
    for length in [*range(1, 12), 1000, 1001, 1002, 5567, 5568, 5569]:
        wave = sound(1, rate)[:length, 0]
        assert len(resampled(wave, rate, new_rate)) == len(soxr.resample(wave, rate, new_rate))
