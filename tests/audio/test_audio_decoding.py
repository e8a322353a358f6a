"""Clips decode to what soundfile gives, whole or in stretches, however they were saved."""

import pickle
import struct

import numpy as np
import pyarrow as pa
import pytest
from audio_tools import (
    AUDIO,
    by_ffmpeg,
    by_pyav,
    by_soundfile,
    decibels,
    decoded,
    encoded,
    m4a,
    ogg_pages,
    one_of_each,
    rows_of,
    sound,
    table_of,
    with_checksums,
)
from numpy.testing import assert_array_equal

import stridewise as sw

NAMES = list(one_of_each())
WIDTHS = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"]
LOSSLESS = [
    *[("WAV", subtype) for subtype in WIDTHS],
    *[("WAVEX", "PCM_24"), ("WAVEX", "FLOAT"), ("RF64", "PCM_16")],
    *[("FLAC", subtype) for subtype in ["PCM_S8", "PCM_16", "PCM_24"]],
]


@pytest.mark.parametrize("channels", [1, 2, 5])
@pytest.mark.parametrize(("format", "subtype"), LOSSLESS)
def test_lossless_files_equal_soundfiles_samples(format, subtype, channels):
    ramp = np.linspace(-1, 1, 9001)[:, None].repeat(channels, 1) ** 3
    file = encoded(np.concatenate([sound(0.7, 22050, channels), ramp]), 22050, format, subtype)
    assert_array_equal(decoded(file, 22050, mono=False), by_soundfile(file), strict=True)


@pytest.mark.parametrize("rate", [1000, 11025, 12000, 37000, 50010, 96000, 192000])
@pytest.mark.parametrize("length", [1, 15, 200, 4096, 4097])
def test_flac_of_any_rate_and_length(rate, length):
    file = encoded(sound(5, 1000)[:length], rate)
    assert_array_equal(decoded(file, rate, mono=False), by_soundfile(file))


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_lossy_files_have_soundfiles_length_and_samples(format, channels, rate):
    for seconds in [0.01, 0.3, 1.21]:
        file = encoded(sound(seconds, rate, channels), rate, format)
        assert decibels(decoded(file, rate, mono=False), by_soundfile(file)) > 80


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_lossy_samples_beyond_full_scale_are_not_clipped(format):
    file = encoded(np.sign(sound()) * 0.99, format=format)
    assert np.abs(by_soundfile(file)).max() > 1.1
    assert decibels(decoded(file, mono=False), by_soundfile(file)) > 80


@pytest.mark.parametrize("rate", [6000, 16000, 44100, 96000])
@pytest.mark.parametrize("level", [0, 0.4, 1])
def test_vorbis_of_every_quality(rate, level):
    file = encoded(sound(0.5, rate, 2), rate, "OGG", compression_level=level)
    assert decibels(decoded(file, rate, mono=False), by_soundfile(file)) > 80


@pytest.mark.parametrize("first", [0, 70_000, -300])
def test_vorbis_whose_first_sample_is_not_at_time_zero(first):
    """What precedes time zero is dropped, by appendix A.2 of the specification."""
    file = encoded(sound(4), format="OGG")
    found = decoded(with_granules_moved(file, first), mono=False)
    assert decibels(found, by_soundfile(file)[max(0, -first) :]) > 80


def with_granules_moved(file, samples):
    pages = ogg_pages(file)
    for page in pages:
        [granule] = struct.unpack_from("<q", page, 6)
        struct.pack_into("<q", page, 6, granule + samples if granule > 0 else granule)
    return with_checksums(pages)


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("bit_rate", [24_000, 64_000])
def test_aac_has_ffmpegs_samples_and_the_length_that_was_encoded(rate, channels, bit_rate):
    wave = sound(1.3, rate, channels)
    file = m4a(wave, rate, bit_rate=bit_rate)
    assert decibels(decoded(file, rate, mono=False), by_pyav(file)[: len(wave)]) > 45


def test_the_delay_and_length_of_aac_may_be_in_apples_tag():
    def box(kind, *bodies):
        return struct.pack(">I4s", 8 + sum(map(len, bodies)), kind) + b"".join(bodies)

    plain = m4a(sound()).replace(b"edts", b"free").replace(b"udta", b"free")
    gaps = box(b"data", struct.pack(">II", 1, 0), b" 00000000 00000840 00000100 %016X" % 14000)
    names = box(b"mean", bytes(4), b"com.apple.iTunes") + box(b"name", bytes(4), b"iTunSMPB")
    handler = box(b"hdlr", bytes(8), b"mdirappl", bytes(9))
    tags = box(b"udta", box(b"meta", bytes(4), handler, box(b"ilst", box(b"----", names, gaps))))
    movie = plain.index(b"moov") - 4
    file = plain[:movie] + box(b"moov", plain[movie + 8 :], tags)
    assert decibels(decoded(file), by_pyav(file)[:14000, 0]) > 45


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("mp3", "libmp3lame", {"write_id3v1": "1", "id3v2_version": "3"}),
        ("flac", "flac", {}),
        ("wav", "pcm_s24le", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
    ],
)
def test_files_that_ffmpeg_wrote(format, codec, options):
    file = by_ffmpeg(sound(1.1, 44100, 2), 44100, format, codec, **options)
    assert decibels(decoded(file, 44100, mono=False), by_soundfile(file)) > 80


@pytest.mark.parametrize(("format", "codec"), [("wav", "pcm_s16le"), ("flac", "flac")])
def test_a_header_that_was_written_to_a_pipe_needs_no_length(format, codec):
    piped, saved = (by_ffmpeg(sound(), 16000, format, codec, piped=p) for p in [True, False])
    assert piped != saved
    assert_array_equal(decoded(piped, mono=False), by_soundfile(saved))


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x7FFF_FFFF])
def test_other_writers_marks_for_a_wav_of_unknown_length(size):
    file = one_of_each()["WAV"]
    marked = file[:4] + struct.pack("<I", size + 36) + file[8:40] + struct.pack("<I", size)
    assert_array_equal(decoded(marked + file[44:]), decoded(file))


def test_an_mp3_that_does_not_count_its_frames_gives_them_all():
    file = by_ffmpeg(sound(2), 16000, "mp3", "libmp3lame", write_xing="0")
    assert decibels(decoded(file, mono=False), by_pyav(file)) > 80
    assert len(decoded(file)) == len(by_soundfile(file))


def test_an_mp3_that_counts_its_frames_but_names_no_delay():
    file = one_of_each()["MP3"]
    at = file.index(b"LAME")
    file = file[:at] + bytes(36) + file[at + 36 :]
    assert decibels(decoded(file, mono=False), by_soundfile(file)) > 80


def ape_tag():
    item = struct.pack("<II", 3, 0) + b"Title\0abc"
    ends = [struct.pack("<8s4I8x", b"APETAGEX", 2000, len(item) + 32, 1, f << 29) for f in (5, 4)]
    return item.join(ends)


@pytest.mark.parametrize("name", ["FLAC", "MP3", "bare MP3"])
def test_tags_before_and_after_the_frames_change_nothing(name):
    bare = by_ffmpeg(sound(), 16000, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    file = one_of_each().get(name, bare)
    # The picture in this tag looks like frames.
    id3v2 = b"ID3\3\0\0\0\0\2\0" + b"\xff\xfb\x90\x00" * 64
    id3v1 = b"TAG".ljust(128)
    lyrics = b"LYRICSBEGININD0000210000021LYRICS200"
    for before in [b"", id3v2, id3v2 + bytes(99) + id3v2]:
        for after in [id3v1, ape_tag(), ape_tag() + lyrics + id3v1, bytes(300)]:
            assert_array_equal(decoded(before + file + after), decoded(file))


def test_other_chunks_of_a_wav_are_passed_over():
    file = one_of_each()["WAV"]
    odd = b"LIST" + struct.pack("<I", 5) + b"data!\0"
    assert_array_equal(decoded(file[:36] + odd + file[36:] + odd), decoded(file))


def test_a_wav_without_samples_is_an_empty_row():
    file = encoded(np.zeros(0), 8000, "WAV")
    assert decoded(file).shape == (0,)
    assert decoded(file, 8000, mono=False).shape == (0, 1)


@pytest.mark.parametrize("channels", [2, 3])
def test_mono_is_the_mean_of_the_channels(channels):
    file = encoded(sound(channels=channels))
    assert_array_equal(decoded(file), by_soundfile(file).mean(axis=1), strict=True)


@pytest.mark.parametrize("rate", [22050, 16000, 48000])
@pytest.mark.parametrize("name", ["WAV", "FLAC", "MP3", "OGG"])
def test_a_stretch_is_exactly_that_slice_of_the_whole(name, rate):
    file = one_of_each(6, 22050, 2)[name]
    whole = decoded(file, rate, mono=False)
    rng = np.random.default_rng(0)
    offsets = [0, 1 / rate, 6 - 1 / rate, *rng.uniform(0, 6, 40)]
    durations = rng.uniform(0, 0.5, len(offsets))
    source = AUDIO.decode_audio(rate, mono=False, offset="start", duration=sw.col("seconds"))
    rows = rows_of(source, table_of([file] * len(offsets), start=offsets, seconds=durations))
    for row, offset, duration in zip(rows, offsets, durations, strict=True):
        assert_array_equal(row, whole[round(offset * rate) :][: round(duration * rate)])


@pytest.mark.parametrize(("rate", "bit_rate"), [(24000, 8000), (48000, 32000), (44100, 320000)])
def test_a_stretch_of_mp3_finds_the_data_that_earlier_frames_hold(rate, bit_rate):
    file = by_ffmpeg(sound(4, rate, 2), rate, "mp3", "libmp3lame", bit_rate=bit_rate)
    whole = decoded(file, rate)
    for offset in np.arange(0.05, 4, 0.13):
        row = decoded(file, rate, offset=offset, duration=0.03)
        assert_array_equal(row, whole[round(offset * rate) :][: round(0.03 * rate)])


def test_a_stretch_of_aac_differs_only_by_the_noise_that_the_decoder_makes_up():
    file = m4a(sound(3), bit_rate=64_000)
    assert decibels(decoded(file, offset=1.5, duration=1), decoded(file)[24000:40000]) > 25


@pytest.mark.parametrize(("format", "subtype"), [("FLAC", None), ("OGG", None), ("OGG", "OPUS")])
def test_a_stretch_is_decoded_without_the_rest(format, subtype):
    """Those are the formats whose checksums show what was read."""
    file = encoded(sound(20), 16000, format, subtype)
    damaged = bytearray(file)
    damaged[len(file) // 4] ^= 1
    with pytest.raises(sw.FormatError, match="checksum"):
        decoded(bytes(damaged))
    for offset in [1, 15]:
        row = decoded(bytes(damaged), offset=offset, duration=2)
        assert_array_equal(row, decoded(file, offset=offset, duration=2))


def test_null_times_are_the_defaults_and_a_null_clip_is_a_null_row():
    file = one_of_each()["FLAC"]
    table = table_of([file, file, file, None], start=[None, 0.5, 0.5, 0], seconds=[1, None, 9, 1])
    source = AUDIO.decode_audio(16000, offset="start", duration="seconds")
    field = sw.Field(source=source, lengths="n", nulls="pad")
    assert sw.Collator({"x": field})(table)["n"].tolist() == [16000, 8000, 8000, 0]


@pytest.mark.parametrize("name", NAMES)
def test_a_clip_may_be_bytes_a_struct_a_path_or_a_vector(name, tmp_path):
    file = one_of_each()[name]
    # The name says nothing of the format.
    path = tmp_path / "{a,b} [1]*.wav"
    path.write_bytes(file)
    structs = [{"bytes": file, "path": "elsewhere.wav"}, {"bytes": None, "path": str(path)}]
    for rows in [structs, [str(path)], [np.frombuffer(file, "uint8")]]:
        for row in rows_of(AUDIO.decode_audio(16000), pa.table({"audio": rows})):
            assert_array_equal(row, decoded(file))


@pytest.mark.parametrize("seconds", [[0.5, 0.5], [0.5, 0.25]], ids=["alike", "ragged"])
def test_each_clip_of_a_list_is_decoded_padded_and_made_features(seconds):
    files = [encoded(sound(length, seed=seed)) for seed, length in enumerate(seconds)]
    source = AUDIO.decode_audio(16000).pad_to(9000).log_mel()
    batch = sw.Collator({"x": sw.Field(source=source)})(pa.table({"audio": [files]}))
    assert_array_equal(batch["x"][0], np.stack(rows_of(source, table_of(files))))


@pytest.mark.parametrize(
    "text",
    [
        "decode_audio(8000)",
        "decode_audio(8000, mono=False, offset='start', duration=1.5, max_samples=9)",
        "decode_audio(8000, offset=col('a').cast('float32')).pad_to(9, value=-1.5)",
        "log_mel(23, style='kaldi', rate=8000).random_mask(-1, 3, count=2, value=1, key=4)",
    ],
)
def test_the_steps_print_and_pickle_as_they_were_written(text):
    written = f"col('audio').{text}"
    expr = eval(written, {"col": sw.col})
    assert repr(expr) == repr(pickle.loads(pickle.dumps(expr))) == written
