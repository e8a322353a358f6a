"""Whisper hears in our batches what it hears from its own processor."""

import io
import subprocess

import pytest
import soundfile
import soxr
import torch
from audio_tools import AUDIO, by_soundfile, encoded, table_of
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import stridewise as sw

MODEL = "openai/whisper-tiny"
CLIPS = [
    ("Thank you very much for your help.", "WAV", 8000),
    ("This is a test of the system.", "FLAC", 16000),
    ("Good morning, how are you today?", "OGG", 44100),
    ("I would like a cup of coffee.", "MP3", 48000),
]


def spoken(text):
    """A WAV at 22,050 Hz, whose header was written to a pipe."""
    return subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text])


@pytest.mark.slow
def test_whisper_gives_the_same_transcripts_from_our_batches():
    files = [spoken("What time is it?")]
    for text, format, rate in CLIPS:
        wave = soxr.resample(by_soundfile(spoken(text)) * 0.8, 22050, rate)
        files.append(encoded(wave, rate, format))

    processor = WhisperProcessor.from_pretrained(MODEL)
    waves = [soxr.resample(*soundfile.read(io.BytesIO(file)), 16000) for file in files]
    theirs = processor(waves, sampling_rate=16000, return_tensors="pt")["input_features"]
    features = AUDIO.decode_audio(16000, duration=30).pad_to(480_000).log_mel()
    fields = {"features": sw.Field(source=features, permute=(1, 0))}
    [batch] = sw.Loader(table_of(files), fields, batch_size=len(files), format="torch")

    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    ids = model.generate(torch.cat([batch["features"], theirs]), language="en", max_new_tokens=16)
    transcripts = processor.batch_decode(ids, skip_special_tokens=True)
    assert transcripts[: len(files)] == transcripts[len(files) :]
    # The voice is a crude one, so the model mishears some sentences.
    words = ["time", "thank", "system", "morning", "coffee"]
    assert sum(word in text.lower() for word, text in zip(words, transcripts[:5], strict=True)) >= 2
