"""Makes clips with other libraries, and reads them with those and with ours."""

import functools
import io
import zlib

import av
import numpy as np
import pyarrow as pa
import soundfile

import stridewise as sw

AUDIO = sw.col("audio")


def sound(seconds=1.0, rate=16000, channels=1, seed=0):
    """`[samples, channel]` of a voice-like buzz whose pitch wanders, with clicks and some noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate))[:, None] / rate
    pitch = rng.uniform(90, 200, channels)
    phase = 2 * np.pi * (pitch * time + 3 * np.sin(5 * time))
    buzz = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 9))
    clicks = (time * 7 % 1 < 0.01) * rng.normal(size=buzz.shape)
    wave = buzz * (1.2 + np.sin(9 * time)) + clicks + 0.05 * rng.normal(size=buzz.shape)
    return (0.12 * wave).astype("float32")


def encoded(samples, rate=16000, format="FLAC", subtype=None, **options):
    """By soundfile, in steps, since its Vorbis encoder takes each from the stack."""
    samples = np.asarray(samples)
    channels = samples.shape[1] if samples.ndim == 2 else 1
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, channels, subtype, format=format, **options) as out:
        for start in range(0, len(samples), 1 << 16):
            out.write(samples[start : start + (1 << 16)])
    return file.getvalue()


class Pipe(io.RawIOBase):
    """A file in which a writer cannot go back to its header."""

    def __init__(self):
        self.written = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.written += data
        return len(data)

    def getvalue(self):
        return bytes(self.written)


def by_ffmpeg(samples, rate, format, codec, *, piped=False, bit_rate=None, coding=None, **options):
    """`coding` has the codec's options, and `options` are the container's."""
    layout = ["mono", "stereo"][samples.shape[1] - 1]
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format, options) as container:
        stream = container.add_stream(codec, rate, coding, layout=layout)
        if bit_rate:
            stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(samples.T.copy(), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def m4a(samples, rate=16000, **options):
    return by_ffmpeg(samples, rate, "ipod", "aac", **options)


def opus(samples, rate=16000, **options):
    return encoded(samples, rate, "OGG", "OPUS", **options)


def ogg_pages(file):
    return [bytearray(b"OggS" + page) for page in file.split(b"OggS")[1:]]


def with_checksums(pages):
    """The file of those Ogg pages. Its checksum is zlib's, with the bits the other way round."""
    mirrored = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
    for page in pages:
        page[22:26] = bytes(4)
        checksum = zlib.crc32(page.translate(mirrored), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
        page[22:26] = checksum.to_bytes(4, "big").translate(mirrored)
    return b"".join(pages)


def by_soundfile(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0]


def by_pyav(file):
    """Of a codec that FFmpeg decodes to planes of floats."""
    with av.open(io.BytesIO(file)) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], 1).T


@functools.cache
def one_of_each(seconds=1.0, rate=16000, channels=1):
    wave = sound(seconds, rate, channels)
    files = {name: encoded(wave, rate, name) for name in ["WAV", "FLAC", "MP3", "OGG"]}
    # Opus has only a few rates.
    opus_rate = rate if rate in {8000, 16000, 24000} else 48000
    return files | {
        "M4A": m4a(wave, rate),
        "OPUS": opus(sound(seconds, opus_rate, channels), opus_rate),
    }


def one_of_every_kind(seconds):
    """Also in stereo, and as other writers leave them."""
    mono, stereo = sound(seconds), sound(seconds, 22050, 2)
    return {
        **one_of_each(seconds),
        **{f"stereo {name}": file for name, file in one_of_each(seconds, 22050, 2).items()},
        "RF64": encoded(stereo, 22050, "RF64", "FLOAT"),
        "piped FLAC": by_ffmpeg(mono, 16000, "flac", "flac", piped=True),
        "bare MP3": by_ffmpeg(mono, 16000, "mp3", "libmp3lame", write_xing="0"),
    }


def table_of(files, **columns):
    return pa.table({"audio": pa.array(files, pa.binary()), **columns})


def rows_of(source, table, seed=0):
    rows = sw.Collator({"x": sw.Field(source=source, as_list=True)})(table, seed=seed)["x"]
    return [None if row is None else np.asarray(row) for row in rows]


def decoded(file, rate=16000, **options):
    return rows_of(AUDIO.decode_audio(rate, **options), table_of([file]))[0]


def decibels(found, expected):
    """How far the error lies below the signal."""
    assert found.shape == expected.shape
    error = np.square(found - expected, dtype="float64").sum()
    return 10 * np.log10(np.square(expected, dtype="float64").sum() / max(error, 1e-30))
