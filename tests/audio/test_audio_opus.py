"""Opus decodes to what libopus gives, in each of its modes."""

import io
import struct

import av
import numpy as np
import pytest
import soxr
from audio_tools import (
    AUDIO,
    by_ffmpeg,
    by_soundfile,
    decibels,
    decoded,
    encoded,
    ogg_pages,
    opus,
    rows_of,
    sound,
    table_of,
    with_checksums,
)

import stridewise as sw

# What makes libopus pick each mode: its application, the bit rate and the highest frequency.
MODES = {
    "SILK": ("voip", 11_000, 8_000),
    "hybrid": ("voip", 20_000, 20_000),
    "CELT": ("lowdelay", 90_000, 20_000),
}
CONFIGURATIONS = {"SILK": range(12), "hybrid": range(12, 16), "CELT": range(16, 32)}


def in_mode(mode, channels=1, seconds=1.0, **coding):
    application, bit_rate, cutoff = MODES[mode]
    coding = {"application": application, "cutoff": str(cutoff), **coding}
    wave = sound(seconds, 48000, channels)
    return by_ffmpeg(wave, 48000, "ogg", "libopus", bit_rate=bit_rate, coding=coding)


def configurations(file):
    with av.open(io.BytesIO(file)) as container:
        return [bytes(packet)[0] >> 3 for packet in container.demux() if packet.size]


def with_header(file, at, layout, value):
    pages = ogg_pages(file)
    struct.pack_into(layout, pages[0], pages[0].index(b"OpusHead") + at, value)
    return with_checksums(pages)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("milliseconds", ["10", "20", "60", "120"])
@pytest.mark.parametrize("mode", MODES)
def test_each_mode_has_soundfiles_length_and_samples(mode, milliseconds, channels):
    file = in_mode(mode, channels, frame_duration=milliseconds)
    assert np.isin(configurations(file), CONFIGURATIONS[mode]).any()
    assert decibels(decoded(file, 48000, mono=False), by_soundfile(file)) > 60


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 16000, 24000, 48000])
def test_each_rate_and_quality(rate, channels):
    for seconds, level in [(0.004, 0.5), (0.313, 0), (0.313, 0.5), (0.9, 1)]:
        file = opus(sound(seconds, rate, channels), rate, compression_level=level)
        assert decibels(decoded(file, rate, mono=False), by_soundfile(file)) > 60


@pytest.mark.parametrize("rate", [16000, 24000, 48000])
def test_a_clip_that_changes_its_mode_is_libopus_at_48_khz_resampled(rate):
    file = opus(sound(0.9, rate), rate, compression_level=0.93)
    assert min(configurations(file)) < 16 <= max(configurations(file))
    expected = by_soundfile(with_header(file, 12, "<I", 48000))
    assert decibels(decoded(file, 48000, mono=False), expected) > 60
    assert len(decoded(file, rate)) == len(by_soundfile(file))


@pytest.mark.parametrize("channels", [3, 6, 8])
def test_surround(channels):
    file = opus(sound(0.3, 48000, channels), 48000)
    assert decibels(decoded(file, 48000, mono=False), by_soundfile(file)) > 60


@pytest.mark.parametrize(("original", "rate"), [(14000, 16000), (22050, 24000), (44100, 48000)])
def test_a_clips_rate_is_the_lowest_that_holds_its_original(original, rate):
    file = with_header(in_mode("SILK"), 12, "<I", original)
    assert decibels(decoded(file, rate, mono=False), by_soundfile(file)) > 60


@pytest.mark.parametrize("rate", [8000, 12000, 16000, 24000])
@pytest.mark.parametrize("mode", ["hybrid", "CELT"])
def test_a_band_that_the_original_rate_cannot_hold_does_not_fold_back(mode, rate):
    file = in_mode(mode)
    expected = soxr.resample(by_soundfile(file), 48000, rate)
    assert decibels(decoded(with_header(file, 12, "<I", rate), rate, mono=False), expected) > 45


def test_a_clip_that_does_not_name_its_original_rate_is_decoded_at_48_khz():
    file = in_mode("SILK")
    assert np.array_equal(decoded(with_header(file, 12, "<I", 0), 48000), decoded(file, 48000))


def test_the_headers_gain_is_applied():
    file = opus(sound())
    assert decibels(decoded(with_header(file, 16, "<h", -20 * 256)), decoded(file) / 10) > 80


@pytest.mark.parametrize("mode", MODES)
def test_a_stretch_is_that_slice_of_the_whole_to_35_decibels(mode):
    file = in_mode(mode, 2, seconds=4)
    whole = decoded(file)
    offsets = np.random.default_rng(0).uniform(0, 3.9, 20)
    source = AUDIO.decode_audio(16000, offset="start", duration=0.3)
    rows = rows_of(source, table_of([file] * len(offsets), start=offsets))
    for row, offset in zip(rows, offsets, strict=True):
        assert decibels(row, whole[round(offset * 16000) :][:4800]) > 35


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_damage_that_the_checksums_hide_gives_finite_samples_or_is_refused(mode):
    file = in_mode(mode, 2, seconds=0.3)
    rng = np.random.default_rng(0)
    survivors = 0
    for _ in range(200):
        pages = ogg_pages(file)
        page = pages[-1]
        for at in rng.integers(27 + page[26], len(page), rng.choice([1, 4, 30])):
            page[at] = rng.integers(256)
        try:
            samples = decoded(with_checksums(pages), 48000)
        except sw.FormatError:
            continue
        assert np.isfinite(samples).all()
        survivors += 1
    assert survivors > 50


@pytest.mark.parametrize("subtype", ["OPUS", "VORBIS"])
def test_a_page_that_was_lost_before_the_rest_were_numbered_is_noticed(subtype):
    pages = ogg_pages(encoded(sound(6), 16000, "OGG", subtype))
    del pages[-2]
    struct.pack_into("<I", pages[-1], 18, len(pages) - 1)
    with pytest.raises(sw.FormatError, match="less sound than its pages say"):
        decoded(with_checksums(pages))
