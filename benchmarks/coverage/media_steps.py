"""The steps of pictures and clips."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile
import soxr
import torch
import torchaudio
from PIL import Image
from torchvision.transforms import v2

import stridewise as sw

from ..harness import Array, Workload
from ..images import photograph
from .epochs import Epochs

AUDIO_FORMATS = {
    "WAV": ("WAV", "PCM_16"),
    "FLAC": ("FLAC", "PCM_16"),
    "MP3": ("MP3", "MPEG_LAYER_III"),
    "Vorbis": ("OGG", "VORBIS"),
    "Opus": ("OGG", "OPUS"),
}


def _picture(is_large: bool) -> Image.Image:
    return photograph("coffee").resize((840, 600) if is_large else (32, 32))


def pictures(is_large: bool) -> Iterator[Workload]:
    """Stored pictures of 32 x 32, or of 600 x 840."""
    count, batch_size = (16, 4) if is_large else (600, 50)
    pixels = np.stack([np.asarray(_picture(is_large))] * count)
    epochs = Epochs(sw.Table({"x": pixels}), batch_size)
    tensors = list(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    X, side = sw.col("x"), pixels.shape[1] * 3 // 4
    size = (side, side)
    bicubic = v2.InterpolationMode.BICUBIC

    def through(transform: Any, tensor: torch.Tensor) -> Any:
        return transform(tensor).movedim(-3, -1).numpy()

    def two_views(tensor: torch.Tensor) -> torch.Tensor:
        return torch.stack([crop(tensor), crop(tensor)])

    crop = v2.RandomResizedCrop(size)
    steps: dict[str, tuple[sw.Expr, Any, float | None]] = {
        "`resize`": (X.resize(size), v2.Resize(size), 0.5),
        "`resize`, bicubic": (X.resize(size, interpolation="bicubic"), v2.Resize(size, bicubic), 1),
        "`random_resized_crop`": (X.random_resized_crop(size), crop, None),
        "`random_flip`": (X.random_flip(p=1), v2.RandomHorizontalFlip(1), 0),
        "`pad`, `random_crop`": (X.pad(4).random_crop(size), v2.RandomCrop(size, 4), None),
        "`color_jitter`": (X.color_jitter(*[0.2] * 4), v2.ColorJitter(*[0.2] * 4), None),
        "`grayscale`": (X.grayscale(), v2.Grayscale(3), 1),
        "`solarize`": (X.solarize(), v2.RandomSolarize(128, 1), 0),
        "`gaussian_blur`": (X.gaussian_blur(7, (1.5, 1.5)), v2.GaussianBlur(7, 1.5), 1),
        "`rand_augment`": (X.rand_augment(), v2.RandAugment(), None),
        "`trivial_augment`": (X.trivial_augment(), v2.TrivialAugmentWide(), None),
        "`random_erase`": (X.random_erase(p=1), v2.RandomErasing(1), None),
        "`views`": (X.random_resized_crop(size).views(2), two_views, None),
    }
    for name, (source, transform, tolerance) in steps.items():
        make = partial(through, transform)
        yield epochs.by_row(name, source, "torchvision", tensors, make, tolerance)


def image_files(is_large: bool) -> Iterator[Workload]:
    """Files of the same sizes."""
    count, batch_size = (8, 2) if is_large else (600, 50)
    formats: dict[str, tuple[str, dict[str, Any]]] = {
        "JPEG": ("JPEG", {"quality": 85}),
        "progressive JPEG": ("JPEG", {"quality": 85, "progressive": True}),
        "PNG": ("PNG", {}),
        "WebP": ("WEBP", {}),
        "lossless WebP": ("WEBP", {"lossless": True}),
        "GIF": ("GIF", {}),
        "BMP": ("BMP", {}),
        "TIFF": ("TIFF", {"compression": "tiff_lzw"}),
    }

    def decoded(file: bytes) -> Array:
        return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))

    for name, (format, options) in formats.items():
        _picture(is_large).save(file := io.BytesIO(), format, **options)
        files = [file.getvalue()] * count
        epochs = Epochs(sw.Table(pa.table({"x": files})), batch_size)
        source = sw.col("x").decode_image()
        yield epochs.by_row(f"`decode_image`, {name}", source, "Pillow", files, decoded, 1)


def _encoded(samples: Array, format: str, subtype: str) -> bytes:
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 48000, 2, subtype, format=format) as out:
        # Its Vorbis encoder takes each block from the stack.
        for start in range(0, len(samples), 48000):
            out.write(samples[start : start + 48000])
    return file.getvalue()


def clips(is_large: bool) -> Iterator[Workload]:
    """Stereo at 48 kHz, of half a second or of 25 seconds."""
    count, batch_size, seconds = (4, 1, 25) if is_large else (96, 8, 0.5)
    time = np.arange(int(48000 * seconds))[:, None] / 48000
    noise = np.random.default_rng(0).normal(0, 0.01, (len(time), 2))
    samples = (0.3 * np.sin(2000 * time * [1, 1.3] + 9 * np.sin(5 * time)) + noise).astype("f4")

    def decoded(file: bytes) -> Any:
        return soundfile.read(io.BytesIO(file), dtype="float32")[0]

    def resampled(file: bytes) -> Any:
        return soxr.resample(decoded(file) @ np.full(2, 0.5, "float32"), 48000, 22050)

    X = sw.col("x")
    for name, (format, subtype) in AUDIO_FORMATS.items():
        files = [_encoded(samples, format, subtype)] * count
        epochs = Epochs(sw.Table(pa.table({"x": files})), batch_size)
        source = X.decode_audio(48000, mono=False)
        yield epochs.by_row(f"`decode_audio`, {name}", source, "soundfile", files, decoded, 1e-3)
        if name == "WAV":
            source = X.decode_audio(22050)
            yield epochs.by_row("The same, resampled", source, "soxr", files, resampled, 1e-3)

    waves = np.stack([samples[::3, 0]] * count)
    epochs = Epochs(sw.Table({"x": waves}), batch_size)
    fbank: Callable[[Any], Any] = partial(torchaudio.compliance.kaldi.fbank, num_mel_bins=80)
    tensors = list(torch.from_numpy(waves)[:, None])
    source = X.log_mel(style="kaldi", rate=16000)
    yield epochs.by_row("`log_mel`, Kaldi's", source, "torchaudio", tensors, fbank, 1e-3)
