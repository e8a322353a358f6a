"""From encoded speech in Parquet to Whisper's log-mel features, shuffled and padded to 30 seconds."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr
import torch
from transformers import WhisperFeatureExtractor

import stridewise as sw

from . import gil
from .harness import Array, Workload

RATE = 16_000
PADDED = 30 * RATE
MELS, FRAMES = 80, 3000
ROWS, BATCH_SIZE = 384, 16
# So many clips are encoded, and the rows repeat them. No contestant remembers a clip.
RECORDINGS = 24
SECONDS = (2, 15)
FLAC, MP3 = ("FLAC", 16_000), ("MP3", 48_000)
CORES = os.cpu_count() or 1

# Each clip's row number, and a sparse grid of its features.
Epoch = tuple[Array, Array]
Extract = Callable[[Array], Any]


def speech(rng: np.random.Generator, rate: int) -> Array:
    """Syllables of a buzz whose pitch wanders, and of hiss. It compresses about as speech does."""
    time = np.arange(int(rng.uniform(*SECONDS) * rate), dtype=np.float32) / rate
    phase = 2 * np.pi * (rng.uniform(90, 220) * time + 4 * np.sin(3 * time))
    buzz = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 13))
    syllables = np.sin(rng.uniform(8, 14) * time)
    hiss = rng.normal(size=len(time)) * (0.02 + 0.2 * (syllables < -0.9))
    wave: Array = 0.15 * (buzz * np.maximum(syllables, 0) + hiss)
    return wave


def recordings(kinds: list[tuple[str, int]]) -> list[bytes]:
    rng = np.random.default_rng(0)
    files = []
    for number in range(RECORDINGS):
        format, rate = kinds[number % len(kinds)]
        file = io.BytesIO()
        soundfile.write(file, speech(rng, rate), rate, format=format)
        files.append(file.getvalue())
    return files


def samples_of(file: bytes) -> Array:
    wave, rate = soundfile.read(io.BytesIO(file), dtype="float32")
    resampled: Array = wave if rate == RATE else soxr.resample(wave, rate, RATE)
    return resampled


class Extractors:
    """Ways from one clip's samples to its `[mels, frames]`."""

    def __init__(self) -> None:
        self.extractor = WhisperFeatureExtractor()  # type: ignore[no-untyped-call]
        self.filters = torch.from_numpy(self.extractor.mel_filters.T).float().contiguous()
        self.window = torch.hann_window(400)

    def transformers(self, wave: Array) -> Any:
        return self.extractor(wave, sampling_rate=RATE)["input_features"][0]

    def stft(self, wave: Array, length: int = PADDED) -> torch.Tensor:
        padded = torch.nn.functional.pad(torch.from_numpy(wave), (0, length - len(wave)))
        spectrum = torch.stft(padded, 400, 160, window=self.window, return_complex=True)[:, :-1]
        powers = spectrum.real.square() + spectrum.imag.square()
        logs = (self.filters @ powers).clamp_(min=1e-10).log10_()
        return logs.clamp_(min=logs.max() - 8).add_(4).div_(4)

    def stft_without_padding(self, wave: Array) -> torch.Tensor:
        """Transforms the clip and a few silent frames, and repeats the last of those."""
        start = self.stft(wave, len(wave) + 800)
        return torch.cat([start, start[:, -1:].expand(-1, FRAMES - start.shape[1])], dim=1)


class Clips(torch.utils.data.Dataset[tuple[Any, int]]):
    def __init__(self, path: Path, extract: Extract) -> None:
        self.files = pq.read_table(path)["audio"].combine_chunks().field("bytes")
        self.extract = extract

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.extract(samples_of(self.files[row].as_py())), row


def grid_of(features: Array) -> Array:
    return features[..., 3::8, 20::50].copy()


def consume(batches: Iterable[tuple[Any, Any]]) -> Epoch:
    seen = []
    for features, rows in batches:
        features = np.asarray(features)
        assert features.shape[1:] == (MELS, FRAMES) and features.dtype == np.float32
        seen.append((np.array(rows), grid_of(features)))
    return np.concatenate([rows for rows, _ in seen]), np.concatenate([grid for _, grid in seen])


def write_corpus(kinds: list[tuple[str, int]], path: Path) -> list[bytes]:
    files = recordings(kinds)
    audio = [{"bytes": files[row % RECORDINGS], "path": None} for row in range(ROWS)]
    pq.write_table(pa.table({"audio": audio, "row": range(ROWS)}), path, use_dictionary=False)
    return files


def our_loader(path: Path) -> sw.Loader:
    features = sw.col("audio").decode_audio(RATE).pad_to(PADDED).log_mel(MELS)
    fields = {"features": sw.Field(source=features, permute=(1, 0)), "row": sw.Field()}
    return sw.Loader(sw.read_table(path), fields, batch_size=BATCH_SIZE, shuffle=True)


def race(name: str, kinds: list[tuple[str, int]], target: float, path: Path) -> Iterator[Workload]:
    files = write_corpus(kinds, path)
    extractors = Extractors()
    expected = np.stack([grid_of(extractors.transformers(samples_of(file))) for file in files])

    def check(epoch: Epoch) -> None:
        rows, grids = epoch
        np.testing.assert_equal(np.sort(rows), np.arange(ROWS))
        # Two resamplers differ a little in the highest mel.
        np.testing.assert_allclose(grids, expected[rows % RECORDINGS], atol=5e-3)

    loader = our_loader(path)

    def ours() -> Epoch:
        return consume((batch["features"], batch["row"]) for batch in loader)

    def peer(extract: Extract) -> Callable[[], Epoch]:
        data_loader = torch.utils.data.DataLoader(
            Clips(path, extract),
            BATCH_SIZE,
            shuffle=True,
            num_workers=CORES,
            persistent_workers=True,
        )
        return partial(consume, data_loader)

    peers = {
        "DataLoader, transformers": peer(extractors.transformers),
        "DataLoader, torch.stft": peer(extractors.stft),
        "DataLoader, torch.stft that skips the padding": peer(extractors.stft_without_padding),
    }
    yield Workload(f"{ROWS} clips, {name}, to Whisper's log-mel", ours, peers, check, target)


def workloads() -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.parquet")
        yield from race("half FLAC at 16 kHz and half MP3 at 48 kHz", [FLAC, MP3], 1.5, path)
        yield from race("FLAC at 16 kHz", [FLAC], 2, path)


def figures() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.parquet")
        write_corpus([FLAC, MP3], path)
        loader = our_loader(path)
        consume((batch["features"], batch["row"]) for batch in loader)
        yield f"On FLAC and MP3, the GIL is held for {gil.share(lambda: loader):.1%} of the time."
