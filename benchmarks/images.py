"""From JPEG bytes to a random resized crop of 224 pixels, flipped, normalised and NCHW.

The photographs come with scikit-image: those by Stefan van der Walt and Rachel Michetti are CC0,
and those by NASA and SpaceX are in the public domain.
"""

import io
import math
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import skimage.data
import torch
from PIL import Image
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

import stridewise as sw

from .harness import Array, Workload

SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]
# The width and height at which a photograph still has detail in every pixel.
TILE = (500, 375)
CORES = os.cpu_count() or 1

# Each image's row number, and a sparse grid of its pixels.
Epoch = tuple[Array, Array]


def photograph(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)())


@dataclass
class Album:
    tiles_a_side: int
    rows: int
    batch_size: int

    def files(self) -> list[bytes]:
        """A large image is a mosaic, since an enlargement would be too easy to decode."""
        files = []
        for name in PHOTOGRAPHS:
            tile = np.asarray(photograph(name).resize(TILE))
            file = io.BytesIO()
            mosaic = np.tile(tile, (self.tiles_a_side, self.tiles_a_side, 1))
            Image.fromarray(mosaic).save(file, "JPEG", quality=90)
            files.append(file.getvalue())
        return [bytes(bytearray(files[row % len(files)])) for row in range(self.rows)]


ALBUMS = [Album(tiles_a_side=1, rows=768, batch_size=64), Album(6, rows=64, batch_size=8)]


def consume(batches: Iterable[tuple[Any, Any]]) -> Epoch:
    seen = []
    for pixels, rows in batches:
        pixels = np.asarray(pixels)
        assert pixels.shape[1:] == (3, SIDE, SIDE) and pixels.dtype == np.float32
        seen.append((np.array(rows), pixels[:, :, 16::32, 16::32].copy()))
    return np.concatenate([rows for rows, _ in seen]), np.concatenate([grid for _, grid in seen])


def checker(files: list[bytes]) -> Callable[[Epoch], None]:
    """The crops are random, so this checks that each row came once, in its photograph's colours."""
    count = len(PHOTOGRAPHS)
    crop = v2.RandomResizedCrop(16, interpolation=v2.InterpolationMode.NEAREST_EXACT)
    colours = []
    for file in files[:count]:
        photo = with_pillow(file)
        colours.append(np.mean([np.asarray(crop(photo)) for _ in range(50)], axis=(0, 1, 2)))
    expected = (np.array(colours) / 255 - MEAN) / STD

    def check(epoch: Epoch) -> None:
        rows, grids = epoch
        np.testing.assert_equal(np.sort(rows), np.arange(len(files)))
        found = [grids[rows % count == photo].mean(axis=(0, 2, 3)) for photo in range(count)]
        np.testing.assert_allclose(found, expected, atol=0.25)

    return check


def with_torchvision(file: bytes) -> Any:
    return decode_jpeg(torch.frombuffer(bytearray(file), dtype=torch.uint8), ImageReadMode.RGB)


def with_pillow(file: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(file))
    return image if image.mode == "RGB" else image.convert("RGB")


class Photos(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    """The pipeline that torchvision's manual recommends for speed: uint8 until the end."""

    def __init__(self, files: list[bytes], decode: Callable[[bytes], Any]) -> None:
        self.files, self.decode = files, decode
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(SIDE),
                v2.RandomHorizontalFlip(),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN.tolist(), STD.tolist(), inplace=True),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.decode(self.files[row])).as_subclass(torch.Tensor), row


def random_part(image: Array) -> Array:
    height, width = image.shape[:2]
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        high, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if high <= height and wide <= width:
            top, left = random.randint(0, height - high), random.randint(0, width - wide)
            return image[top : top + high, left : left + wide]
    return image


def with_opencv(files: list[bytes], batch_size: int, pool: ThreadPoolExecutor) -> Epoch:
    """A batch on each thread. OpenCV's bilinear resize does not antialias, so it does less."""
    scale, shift = (1 / (255 * STD))[:, None, None], (MEAN / STD)[:, None, None]

    def batch(rows: Array) -> tuple[Array, Array]:
        pixels = np.empty((len(rows), 3, SIDE, SIDE), np.float32)
        for slot, row in zip(pixels, rows, strict=True):
            image = cv2.imdecode(np.frombuffer(files[row], np.uint8), cv2.IMREAD_COLOR_RGB)
            assert image is not None
            image = cv2.resize(random_part(image), (SIDE, SIDE))
            if random.random() < 0.5:
                image = cv2.flip(image, 1)
            np.multiply(image.transpose(2, 0, 1), scale, out=slot)
            slot -= shift
        return pixels, rows

    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        order = np.random.permutation(len(files)).reshape(-1, batch_size)
        return consume(pool.map(batch, order))
    finally:
        cv2.setNumThreads(threads)


def epoch(album: Album, folder: Path, pool: ThreadPoolExecutor) -> Iterator[Workload]:
    files = album.files()
    table = pa.table({"image": files, "row": range(album.rows)})
    pq.write_table(table, folder / "photos.parquet", use_dictionary=False)
    photo = sw.col("image").decode_image().random_resized_crop((SIDE, SIDE)).random_flip()
    fields = {
        "pixels": sw.Field(source=photo, scale=1 / 255, mean=MEAN, std=STD, permute=(2, 0, 1)),
        "row": sw.Field(),
    }
    stored = sw.read_table(folder / "photos.parquet")
    loader = sw.Loader(stored, fields, batch_size=album.batch_size, shuffle=True)

    def ours() -> Epoch:
        return consume((batch["pixels"], batch["row"]) for batch in loader)

    data_loaders = {
        f"DataLoader, {name}": partial(
            consume,
            torch.utils.data.DataLoader(
                Photos(files, decode),
                album.batch_size,
                shuffle=True,
                num_workers=CORES,
                persistent_workers=True,
            ),
        )
        for name, decode in [("torchvision", with_torchvision), ("Pillow", with_pillow)]
    }
    opencv = {"OpenCV on threads": partial(with_opencv, files, album.batch_size, pool)}
    width, height = (extent * album.tiles_a_side for extent in TILE)
    name = f"{album.rows} JPEGs of {width} x {height} to random crops, normalised NCHW"
    check = checker(files)
    yield Workload(name, ours, data_loaders, check, lead_target=3)
    yield Workload("The same, against OpenCV", ours, opencv, check, lead_target=1.1)


def workloads() -> Iterator[Workload]:
    for album in ALBUMS:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(CORES) as pool:
            yield from epoch(album, Path(folder), pool)
