"""`log_mel`, `pad_to` and `random_mask`."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from audio_tools import AUDIO, by_soundfile, encoded, one_of_each, rows_of, sound, table_of
from numpy.testing import assert_allclose, assert_array_equal
from torchaudio.compliance.kaldi import fbank
from transformers import WhisperFeatureExtractor

import stridewise as sw

WAVE = sw.col("wave")


def one_row(source, wave, seed=0):
    return rows_of(source, {"wave": [wave]}, seed)[0]


@pytest.mark.parametrize("mels", [80, 128])
def test_whispers_features_are_its_extractors(mels):
    waves = [sound(seconds) for seconds in [0.004, 1, 2.345, 29.995, 31]]
    files = [encoded(wave) for wave in [*waves, waves[1] / 3000, np.zeros(5000)]]
    source = AUDIO.decode_audio(16000, duration=30).pad_to(480_000).log_mel(mels)
    found = sw.Collator({"x": sw.Field(source=source, permute=(1, 0))})(table_of(files))["x"]
    samples = [by_soundfile(file)[:, 0] for file in files]
    expected = WhisperFeatureExtractor(mels)(samples, sampling_rate=16000)["input_features"]
    assert_allclose(found, np.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("length", [201, 319, 320, 1279, 1280, 1441, 16001])
def test_whispers_features_of_samples_that_are_not_padded(length):
    wave = sound(2)[:length, 0]
    expected = WhisperFeatureExtractor()(wave, sampling_rate=16000, padding="longest")
    found = one_row(WAVE.log_mel(rate=16000), wave)
    assert_allclose(found, expected["input_features"][0].T, atol=1e-4, rtol=0)


@pytest.mark.parametrize("scale", [1, 32768])
@pytest.mark.parametrize(
    ("rate", "mels"), [(16000, 80), (16000, 23), (16000, 128), (8000, 40), (22050, 64), (48000, 80)]
)
def test_kaldis_features_are_torchaudios(rate, mels, scale):
    wave = (sound(1.234, rate)[:, 0] + 0.05) * scale
    wave[rate // 2 : rate // 2 + 2000] = 0
    expected = fbank(torch.from_numpy(wave)[None], num_mel_bins=mels, sample_frequency=rate)
    found = one_row(WAVE.log_mel(mels, style="kaldi", rate=rate), wave)
    assert_allclose(found, expected.numpy(), atol=1e-3, rtol=0, strict=True)


@pytest.mark.parametrize(
    ("style", "length", "frames"),
    [("whisper", 0, 0), ("whisper", 159, 0), ("whisper", 160, 1)]
    + [("kaldi", 399, 0), ("kaldi", 400, 1), ("kaldi", 559, 1), ("kaldi", 560, 2)],
)
def test_the_shortest_clips_have_one_frame_or_none(style, length, frames):
    found = one_row(WAVE.log_mel(style=style, rate=16000), sound()[:length, 0])
    assert found.shape == (frames, 80) and np.isfinite(found).all()


@pytest.mark.parametrize("style", ["whisper", "kaldi"])
@pytest.mark.parametrize("value", [0, 0.25])
def test_padding_that_is_never_written_gives_the_features_of_padding_that_is(style, value):
    for length in [0, 1, 3000, 3799, 3800, 3961, 3999, 4000]:
        wave = sound()[:length, 0]
        written = np.pad(wave, (0, 4000 - length), constant_values=value)
        assert_array_equal(
            one_row(WAVE.pad_to(4000, value).log_mel(style=style, rate=16000), wave),
            one_row(WAVE.log_mel(style=style, rate=16000), written),
        )


def test_samples_may_be_of_any_float_type_and_in_any_layout():
    wave = sound()[:, 0]
    features = WAVE.log_mel(rate=16000)
    assert_array_equal(one_row(features, wave.astype("float64")), one_row(features, wave))
    flipped = WAVE.random_flip(0, p=1).log_mel(rate=16000)
    assert_array_equal(one_row(flipped, wave[::-1].copy()), one_row(features, wave))


def test_a_nan_among_the_samples_is_not_hidden():
    wave = sound()[:, 0]
    wave[8000] = np.nan
    assert np.isnan(one_row(WAVE.log_mel(style="kaldi", rate=16000), wave)[49]).all()


def test_the_rate_of_decode_audio_reaches_log_mel_through_other_steps():
    file = one_of_each()["FLAC"]
    wave = AUDIO.decode_audio(8000).random_crop(4000).apply(lambda samples: samples / 2)
    assert rows_of(wave.log_mel(style="kaldi"), table_of([file]))[0].shape == (48, 80)
    # The function may have changed it.
    assert rows_of(wave.log_mel(rate=16000), table_of([file]))[0].shape == (25, 80)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: WAVE.log_mel(), "needs their rate"),
        (lambda: AUDIO.decode_audio(8000).log_mel(), r"use decode_audio\(16000\)"),
        (lambda: AUDIO.decode_audio(8000).log_mel(rate=16000), "rate=16000 differs"),
        (lambda: AUDIO.decode_audio(16000, mono=False).log_mel(), "one channel"),
        (lambda: WAVE.log_mel(0, rate=16000), "mels must be from 1"),
        (lambda: WAVE.log_mel(style="kaldi", rate=16), "rate must be from 1000"),
        (lambda: WAVE.log_mel(style="htk"), "style is one of"),
        (lambda: AUDIO.decode_audio(16), "samples a second"),
        (lambda: AUDIO.decode_audio(16000, offset=-1), "offset is a number of seconds"),
        (lambda: AUDIO.decode_audio(16000, duration=np.nan), "duration is a number of seconds"),
        (lambda: WAVE.pad_to(-1), "length cannot be negative"),
        (lambda: WAVE.random_mask(0, -1), "width cannot be negative"),
        (lambda: WAVE.random_mask(0, 1, count=10**9), "count may be at most"),
    ],
)
def test_a_wrong_argument_raises_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (sw.col("pcm").log_mel(rate=16000), "must be floats"),
        (sw.col("stereo").log_mel(rate=16000), "one channel"),
        (sw.col("stereo").decode_audio(16000), "need no decoding"),
        (sw.col("stereo").random_mask(2, 1), "axis"),
        (sw.col("number").pad_to(3), "no axis"),
        (AUDIO.decode_audio(16000, offset="pcm"), "one number of seconds"),
        (AUDIO.decode_audio(16000, offset="time"), "one number of seconds"),
    ],
)
def test_rows_of_the_wrong_type_raise_when_the_loader_is_made(source, message):
    table = table_of(
        [b""],
        pcm=pa.array([[1, 2]], pa.list_(pa.int16())),
        stereo=[[[0.5, 0.5]]],
        number=[1],
        time=pa.array([5], pa.duration("ms")),
    )
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        sw.Loader(table, {"x": sw.Field(source=source)}, batch_size=1)


def test_pad_to_pads_the_first_axis_and_cuts_nothing():
    rows = [np.ones((length, 2), "uint8") for length in [0, 2, 3, 5]]
    for row, found in zip(rows, rows_of(WAVE.pad_to(3, -1), {"wave": rows}), strict=True):
        padding = [(0, max(0, 3 - len(row))), (0, 0)]
        expected = np.pad(row.astype("int16"), padding, constant_values=-1)
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_mask_is_one_stretch_of_any_width_in_any_place(axis):
    table = {"wave": np.ones((3000, 6, 6), "float32")}
    rows = np.stack(rows_of(WAVE.random_mask(axis, 3, value=-2), table))
    rows = np.moveaxis(rows, axis % 2 + 1, 1)
    assert (rows == rows[:, :, :1]).all() and set(np.unique(rows)) == {-2, 1}
    masks = [tuple(np.flatnonzero(row[:, 0] < 0)) for row in rows]
    for width in range(4):
        stretches = {tuple(range(start, start + width)) for start in range(7 - width)}
        for stretch in stretches:
            assert masks.count(stretch) == pytest.approx(750 / len(stretches), rel=0.3)
        masks = [mask for mask in masks if mask not in stretches]
    assert masks == []
    assert (table["wave"] == 1).all()


def test_masks_depend_on_the_seed_the_key_and_the_count():
    def masked(seed=0, width=5, **options):
        return np.stack(rows_of(WAVE.random_mask(0, width, **options), table, seed)) == 0

    table = {"wave": np.ones((200, 100), "int8")}
    assert_array_equal(masked(), masked())
    assert (masked() != masked(seed=1)).any() and (masked() != masked(key=1)).any()
    assert 10 < masked(count=4).sum(axis=1).max() <= 20
    assert not masked(count=0).any() and not masked(width=0).any()
    assert masked(width=1000).sum(axis=1).mean() == pytest.approx(50, rel=0.2)


def test_the_instruction_set_and_the_threads_change_no_bit(tmp_path):
    script = """if True:
        import hashlib, sys, stridewise as sw
        sw.set_num_threads(1)
        wave = sw.col("path").decode_audio(16000)
        fields = {style: sw.Field(source=wave.log_mel(style=style)) for style in ["whisper", "kaldi"]}
        batch = sw.Collator(fields)({"path": sys.argv[1:]})
        print(hashlib.sha256(batch["whisper"].tobytes() + batch["kaldi"].tobytes()).hexdigest())
    """
    files = one_of_each(1, 44100, 2)
    for name, file in files.items():
        (tmp_path / name).write_bytes(file)
    command = [sys.executable, "-c", script, *(tmp_path / name for name in files)]
    printed = subprocess.check_output(command, env=os.environ | {"STRIDEWISE_SIMD": "portable"})
    wave, table = AUDIO.decode_audio(16000), table_of(files.values())
    here = [np.stack(rows_of(wave.log_mel(style=style), table)) for style in ["whisper", "kaldi"]]
    assert printed.decode().strip() == hashlib.sha256(np.concatenate(here, axis=None)).hexdigest()
