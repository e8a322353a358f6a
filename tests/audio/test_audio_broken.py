"""A clip that is cut, broken, too long or in a codec that we lack is refused whole."""

import struct

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from audio_tools import (
    AUDIO,
    by_ffmpeg,
    decoded,
    encoded,
    m4a,
    one_of_each,
    opus,
    rows_of,
    sound,
    table_of,
)

import stridewise as sw

FILES = one_of_each(2)
WAVE = AUDIO.decode_audio(16000)


def survivors(files):
    for file in files:
        try:
            yield decoded(file)
        except sw.FormatError:
            pass


def bare_mp3():
    """It has frames of 144 bytes and nothing else."""
    options = {"bit_rate": 32000, "write_xing": "0", "id3v2_version": "0"}
    return by_ffmpeg(sound(), 16000, "mp3", "libmp3lame", **options)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_clip_is_refused(name):
    file = FILES[name]
    # The marks at which a cut leaves only whole frames or pages.
    marks = [
        at for at in range(len(file)) if file.startswith((b"\xff\xf8", b"\xff\xf3", b"Ogg"), at)
    ]
    lengths = {*range(0, len(file), 97), *range(60), *range(len(file) - 30, len(file)), *marks}
    assert list(survivors(file[:length] for length in lengths)) == []


def test_an_m4a_whose_tables_come_first_is_refused_when_cut(tmp_path):
    (tmp_path / "in.m4a").write_bytes(FILES["M4A"])
    options = {"movflags": "faststart"}
    with (
        av.open(tmp_path / "in.m4a") as old,
        av.open(tmp_path / "out.m4a", "w", None, options) as new,
    ):
        new.add_stream_from_template(old.streams[0])
        new.mux([packet for packet in old.demux() if packet.size])
    file = (tmp_path / "out.m4a").read_bytes()
    assert file.index(b"moov") < file.index(b"mdat") and len(decoded(file)) == 32000
    assert list(survivors(file[:length] for length in range(0, len(file), 101))) == []


def test_clips_without_a_stated_length_are_refused_when_cut_within_a_frame():
    mp3, flac = bare_mp3(), by_ffmpeg(sound(), 16000, "flac", "flac", piped=True)
    for file in [mp3, flac]:
        for missing in [1, 50, 142, 143]:
            with pytest.raises(sw.FormatError, match="truncated"):
                decoded(file[:-missing])


@pytest.mark.parametrize("name", ["FLAC", "MP3", "OGG", "OPUS", "bare MP3"])
def test_a_clip_that_lacks_some_of_its_middle_is_refused(name):
    file = FILES.get(name) or bare_mp3()
    starts = range(len(file) // 2, len(file) - 700, 211)
    assert list(survivors(file[:at] + file[at + 500 :] for at in starts)) == []
    assert list(survivors(file[:at] + bytes(500) + file[at + 500 :] for at in starts)) == []


@pytest.mark.parametrize(("name", "mark"), [("FLAC", b"\xff\xf8\xc5"), ("OGG", b"OggS")])
def test_a_missing_frame_or_page_is_noticed(name, mark):
    parts = encoded(sound(6), format=name).split(mark)
    for lost in range(1, len(parts)):
        assert list(survivors([mark.join(parts[:lost] + parts[lost + 1 :])])) == []


@pytest.mark.parametrize("name", ["FLAC", "OGG", "OPUS"])
@pytest.mark.slow
def test_where_there_are_checksums_no_changed_bit_changes_the_samples(name):
    file, whole = FILES[name], decoded(FILES[name])
    places = {*range(120), *range(0, len(file), 61)}
    changed = (file[:at] + bytes([file[at] ^ 1 << at % 8]) + file[at + 1 :] for at in places)
    for row in survivors(changed):
        assert np.array_equal(row, whole)


def test_clips_end_to_end_are_not_taken_for_the_first_alone():
    tagged = by_ffmpeg(sound(), 16000, "mp3", "libmp3lame")
    for file in [FILES["MP3"], tagged]:
        with pytest.raises(sw.FormatError, match="several clips end to end"):
            decoded(file + file)
    with pytest.raises(ValueError, match="several streams.*apply"):
        decoded(FILES["OGG"] * 2)


def test_an_mp3_with_more_frames_than_it_says_is_refused():
    file = FILES["MP3"]
    at = file.index(b"Xing") + 8
    with pytest.raises(sw.FormatError):
        decoded(file[:at] + struct.pack(">I", 20) + file[at + 4 :])


def test_a_clip_past_the_limit_is_refused_from_its_header():
    # At the new rate these 400 KB would be 1.2 GB.
    slow = encoded(np.zeros(400_000), 1000, "WAV", "PCM_U8")
    with pytest.raises(sw.FormatError, match="400 seconds .* over max_samples=268435456.*offset"):
        decoded(slow, 768_000)
    assert len(decoded(slow, 768_000, offset=399.5)) == 384_000


@pytest.mark.parametrize("name", FILES)
def test_the_limit_counts_all_channels_at_the_higher_rate(name):
    file = one_of_each(1, 24000, 2)[name]
    for limit, options in [(24000, {}), (48000, {"mono": False}), (12000, {"duration": 0.5})]:
        decoded(file, max_samples=limit, **options)
        with pytest.raises(sw.FormatError, match=f"over max_samples={limit - 1}"):
            decoded(file, max_samples=limit - 1, **options)


@pytest.mark.parametrize(
    ("codec", "file"),
    [
        ("Opus with an unusual layout of channels", opus(sound(0.1, channels=9))),
        ("Vorbis of over two channels", encoded(sound(channels=6), format="OGG")),
        ("AIFF", encoded(sound(), format="AIFF")),
        ("NIST SPHERE", encoded(sound(), format="NIST")),
        ("ADPCM in WAV", encoded(sound(), format="WAV", subtype="IMA_ADPCM")),
        ("AAC outside MP4", by_ffmpeg(sound(), 16000, "adts", "aac")),
        ("WebM or Matroska", by_ffmpeg(sound(), 16000, "webm", "libopus")),
        ("FLAC in Ogg", by_ffmpeg(sound(), 16000, "ogg", "flac")),
        ("MP2", by_ffmpeg(sound(), 16000, "mp2", "mp2", bit_rate=64000)),
        ("MP4 without AAC", by_ffmpeg(sound(), 16000, "ipod", "alac")),
        ("fragmented MP4", m4a(sound(), movflags="frag_keyframe+empty_moov")),
        # The last flag of its config says that the high frequencies are coded apart.
        ("HE-AAC", m4a(sound()).replace(b"\x14\x08\x56\xe5\x00", b"\x14\x08\x56\xe5\xa8")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_codec_that_we_lack_raises_with_the_remedy_and_is_no_bad_row(codec, file):
    table = table_of([FILES["WAV"], file])
    loader = sw.Loader(table, {"x": sw.Field(source=WAVE)}, batch_size=2, bad_rows="drop")
    with pytest.raises(ValueError, match=f"row 1.*the clip is {codec},.*apply"):
        list(loader)


def test_errors_name_a_path_and_quote_nothing_of_its_file(tmp_path):
    path = tmp_path / "key"
    path.write_text("hunter2" * 9)
    with pytest.raises(sw.FormatError, match="row 0.*key.*not a WAV, FLAC.*apply") as caught:
        rows_of(WAVE, {"audio": [str(path)]})
    assert "hunter2" not in str(caught.value)
    with pytest.raises(FileNotFoundError, match="absent.wav"):
        rows_of(WAVE, {"audio": [str(tmp_path / "absent.wav")]})
    with pytest.raises(ValueError, match="read_bytes") as caught:
        rows_of(WAVE, {"audio": ["https://example.com/a.wav?key=hunter2"]})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("start", "message"),
    [(2.0, "offset=2 is not within the clip, which has 2 seconds"), (-1.0, "from 0 up, not -1")],
)
def test_an_offset_outside_its_clip_is_that_rows_fault(start, message):
    table = table_of([FILES["FLAC"]] * 2, start=[0, start])
    with pytest.raises(sw.FormatError, match=f"row 1.*{message}"):
        rows_of(AUDIO.decode_audio(16000, offset="start"), table)


@pytest.mark.parametrize("opened", [sw.read_table, sw.open_table])
@pytest.mark.parametrize("batching", [{"batch_size": 4}, {"max_tokens": 128_000}], ids=str)
def test_a_broken_clip_is_named_or_left_out(tmp_path, opened, batching):
    # The header shows the first fault, and only decoding shows the second.
    flac = FILES["FLAC"]
    files = [flac] * 8
    files[2], files[5] = flac[:-100], flac[:5000] + bytes(9) + flac[5009:]
    pq.write_table(table_of(files, id=range(8)), tmp_path / "clips.parquet")
    table = opened(tmp_path / "clips.parquet")
    fields = {"x": sw.Field(source=WAVE), "id": sw.Field()}
    with pytest.raises(sw.FormatError, match=r"clips.parquet.*row 2.*FLAC clip.*truncated"):
        list(sw.Loader(table, fields, **batching))
    with pytest.warns(UserWarning) as warnings:
        batches = list(sw.Loader(table, fields, bad_rows="drop", **batching))
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == [0, 1, 3, 4, 6, 7]
    said = " ".join(str(warning.message) for warning in warnings)
    assert "clips.parquet" in said and "row 2" in said and "row 5" in said
