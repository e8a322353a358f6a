"""Whole image recipes from raw files: ImageNet's, DINO's and CLIP's.

DALI is a peer only where it is installed, since it is too large to be a dependency.
"""

import importlib
import importlib.util
import io
import itertools
import random
import re
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import webdataset
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import stridewise as sw

from . import gil
from .harness import Array, Call, Workload
from .images import CORES, MEAN, PHOTOGRAPHS, SIDE, STD, Album, with_pillow, with_torchvision

NORMALISED: dict[str, Any] = {"scale": 1 / 255, "mean": MEAN, "std": STD}
TO_FLOATS = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize(MEAN.tolist(), STD.tolist(), inplace=True),
]
BICUBIC = v2.InterpolationMode.BICUBIC
CONTEXT = 77
EPOCHS = 8

# For each row, a number that names it, and a sparse grid of the pixels of each of its views.
Epoch = tuple[Array, Array]


@dataclass
class Recipe:
    name: str
    rows: int
    loader: sw.Loader
    # Making it starts the peers.
    workload: Callable[[], Workload]


def race(name: str, ours: Call, peers: Mapping[str, Call], target: float) -> Callable[[], Workload]:
    """The first peer's epoch is the answer."""

    def workload() -> Workload:
        # A peer forks its workers in its first epoch, after which each page of ours is copied at its
        # next write. So the peers start first, and we then go through our recycled memory.
        answers = [peer() for peer in peers.values()]
        for _ in range(EPOCHS):
            ours()
        return Workload(name, ours, peers, like(answers[0]), target)

    return workload


def consume(batches: Iterable[tuple[Any, Sequence[Any]]], shapes: list[tuple[int, ...]]) -> Epoch:
    names, grids = [], []
    for name, views in batches:
        arrays = [np.asarray(view) for view in views]
        assert [view.shape[1:] for view in arrays] == shapes
        assert all(view.dtype == np.float32 for view in arrays)
        sparse = [view[..., 8::32, 8::32] for view in arrays]
        planes = [np.moveaxis(view, -3, 1).reshape(len(view), 3, -1) for view in sparse]
        names.append(np.array(name).ravel())
        grids.append(np.concatenate(planes, axis=2))
    return np.concatenate(names), np.concatenate(grids)


def like(reference: Epoch) -> Callable[[Epoch], None]:
    """The draws differ, so this checks that the same rows came, with colours of a like distribution."""

    def summary(epoch: Epoch) -> Array:
        names, grids = epoch
        photos = [grids[names % len(PHOTOGRAPHS) == photo] for photo in range(len(PHOTOGRAPHS))]
        return np.array([[grid.mean(axis=(0, 2)), grid.std(axis=(0, 2))] for grid in photos])

    def check(epoch: Epoch) -> None:
        np.testing.assert_equal(np.sort(epoch[0]), np.sort(reference[0]))
        np.testing.assert_allclose(summary(epoch), summary(reference), atol=0.3)

    return check


def write_classes(folder: Path, rows: int) -> None:
    """A class for each photograph."""
    for row, file in enumerate(Album(1, rows, batch_size=0).files()):
        path = folder / str(row % len(PHOTOGRAPHS)) / f"{row}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(file)


def data_loaders(folder: Path, transform: Any, batch_size: int) -> Iterator[tuple[str, Any]]:
    readers: dict[str, Callable[[str], Any]] = {
        "torchvision": partial(decode_image, mode=ImageReadMode.RGB),
        "Pillow": lambda path: with_pillow(Path(path).read_bytes()),
    }
    for name, read in readers.items():
        images = ImageFolder(folder, transform, loader=read)
        loader = torch.utils.data.DataLoader(
            images, batch_size, shuffle=True, num_workers=CORES, persistent_workers=True
        )
        yield f"DataLoader, {name}", loader


def with_dali(folder: Path, rows: int, batch_size: int) -> Call:
    dali = importlib.import_module("nvidia.dali")
    rand_augment = importlib.import_module("nvidia.dali.auto_aug.rand_augment").rand_augment
    fn = dali.fn

    def graph() -> Any:
        files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(files, device="cpu", random_area=[0.08, 1])
        images = fn.resize(crops, size=[SIDE, SIDE])
        images = fn.flip(images, horizontal=fn.random.coin_flip())
        images = rand_augment(images, n=2, m=9, shape=[SIDE, SIDE], fill_value=0)
        sides = fn.random.uniform(range=[0.15, 0.55], shape=[2]) * fn.random.coin_flip()
        corner = fn.random.uniform(range=[0, 1], shape=[2]) * (1 - sides)
        grey = (255 * MEAN).tolist()
        images = fn.erase(images, anchor=corner, shape=sides, normalized=True, fill_value=grey)
        return labels, fn.crop_mirror_normalize(images, mean=grey, std=(255 * STD).tolist())

    options = {"batch_size": batch_size, "num_threads": CORES, "device_id": None}
    # Without a queue, it does no work between the timed epochs.
    pipeline = dali.pipeline_def(enable_conditionals=True)(graph)(**options, prefetch_queue_depth=1)

    def epoch() -> Epoch:
        batches = (pipeline.run() for _ in range(rows // batch_size))
        pairs = ((labels.as_array(), [images.as_array()]) for labels, images in batches)
        return consume(pairs, [(3, SIDE, SIDE)])

    return epoch


def imagenet(folder: Path, rows: int = 512, batch_size: int = 64) -> Recipe:
    write_classes(folder, rows)
    shapes: list[tuple[int, ...]] = [(3, SIDE, SIDE)]
    crop = sw.col("bytes").decode_image().random_resized_crop(SIDE).random_flip()
    image = crop.rand_augment().random_erase(value=(255 * MEAN).tolist())
    fields = {"x": sw.Field(source=image, permute=(2, 0, 1), **NORMALISED), "label": sw.Field()}
    loader = sw.Loader(sw.open_files(folder), fields, batch_size=batch_size, shuffle=True)

    def ours() -> Epoch:
        return consume(((batch["label"], [batch["x"]]) for batch in loader), shapes)

    def theirs(batches: Any) -> Epoch:
        return consume(((labels, [images]) for images, labels in batches), shapes)

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.RandAugment(), *TO_FLOATS]
    transform = v2.Compose([*steps, v2.RandomErasing(inplace=True)])
    loaders = data_loaders(folder, transform, batch_size)
    peers: dict[str, Call] = {name: partial(theirs, batches) for name, batches in loaders}
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        peers["DALI on the CPU"] = with_dali(folder, rows, batch_size)
    name = f"ImageNet: {rows} JPEGs in a folder, with RandAugment and erasing"
    return Recipe("ImageNet", rows, loader, race(name, ours, peers, target=4))


# Each kind of view's count, side, least and greatest share of the area, and chance of solarising.
DINO_VIEWS = [(2, SIDE, (0.4, 1.0), 0.1), (8, 96, (0.05, 0.4), 0.0)]


def dino(folder: Path, rows: int = 96, batch_size: int = 8) -> Recipe:
    write_classes(folder, rows)
    shapes: list[tuple[int, ...]] = [(count, 3, side, side) for count, side, _, _ in DINO_VIEWS]
    photo = sw.col("bytes").decode_image()
    fields, transforms = {"label": sw.Field()}, []
    for count, side, scale, solarised in DINO_VIEWS:
        crop = photo.random_resized_crop(side, scale=scale, interpolation="bicubic").random_flip()
        view = crop.color_jitter(0.4, 0.4, 0.2, 0.1, p=0.8).grayscale(p=0.2)
        views = view.gaussian_blur(9, p=0.5).solarize(p=solarised).views(count)
        fields[str(side)] = sw.Field(source=views, permute=(0, 3, 1, 2), **NORMALISED)
        steps = [
            v2.RandomResizedCrop(side, scale, interpolation=BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9)], 0.5),
            v2.RandomSolarize(128, solarised),
        ]
        transforms.append((count, v2.Compose([*steps, *TO_FLOATS])))
    loader = sw.Loader(sw.open_files(folder), fields, batch_size=batch_size, shuffle=True)

    def ours() -> Epoch:
        return consume(((b["label"], [b[str(SIDE)], b["96"]]) for b in loader), shapes)

    def all_views(image: Any) -> list[torch.Tensor]:
        return [torch.stack([view(image) for _ in range(count)]) for count, view in transforms]

    def theirs(batches: Any) -> Epoch:
        return consume(((labels, views) for views, labels in batches), shapes)

    loaders = data_loaders(folder, all_views, batch_size)
    peers = {name: partial(theirs, batches) for name, batches in loaders}
    name = f"DINO: 2 large and 8 small views of {rows} JPEGs"
    return Recipe("DINO", rows, loader, race(name, ours, peers, target=8))


def write_shards(folder: Path, captions: list[str]) -> list[str]:
    files = Album(1, len(captions), batch_size=0).files()
    paths = [str(folder / f"{shard:05}.tar") for shard in range(2 * CORES)]
    for shard, rows in enumerate(np.array_split(np.arange(len(files)), len(paths))):
        with tarfile.open(paths[shard], "w") as tar:
            for row in rows:
                for ending, member in [("jpg", files[row]), ("txt", captions[row].encode())]:
                    header = tarfile.TarInfo(f"{row:09}.{ending}")
                    header.size = len(member)
                    tar.addfile(header, io.BytesIO(member))
    return paths


def clip(folder: Path, rows: int = 768, batch_size: int = 64) -> Recipe:
    words = re.findall("[a-z]+", (Path(__file__).parents[1] / "README.md").read_text())
    rng = random.Random(0)
    captions = [" ".join(rng.choices(words, k=rng.randint(5, 20))) for _ in range(rows)]
    paths = write_shards(folder, captions)
    vocabulary = hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_truncation(CONTEXT)
    tokenizer.enable_padding(length=CONTEXT)

    def ids_of(caption: str) -> Array:
        return np.array(tokenizer.encode(caption).ids, np.int32)

    # A row is known by its tokens, so wrong ones are found too.
    numbers = {ids_of(caption).tobytes(): row for row, caption in enumerate(captions)}

    def pairs(batches: Iterable[tuple[Any, Any]]) -> Epoch:
        named = (([numbers[row.tobytes()] for row in np.asarray(ids)], [x]) for x, ids in batches)
        return consume(named, [(3, SIDE, SIDE)])

    photo = sw.col("jpg").decode_image()
    image = photo.random_resized_crop(SIDE, scale=(0.9, 1), interpolation="bicubic")
    ids = sw.col("txt").tokenize(vocabulary)
    fields = {
        "x": sw.Field(source=image, permute=(2, 0, 1), **NORMALISED),
        "ids": sw.Field(source=ids, truncate_to=CONTEXT, pad_to=CONTEXT),
    }
    loader = sw.Loader(sw.open_table(paths), fields, batch_size=batch_size, shuffle=True)

    def ours() -> Epoch:
        return pairs((batch["x"], batch["ids"]) for batch in loader)

    transform = v2.Compose(
        [v2.RandomResizedCrop(SIDE, (0.9, 1), interpolation=BICUBIC), *TO_FLOATS]
    )
    readers = {"torchvision": with_torchvision, "Pillow": with_pillow}
    peers = {}
    for library, read in readers.items():
        samples = webdataset.WebDataset(paths, shardshuffle=len(paths)).shuffle(rows // 4)
        made = samples.to_tuple("jpg", "txt").map_tuple(read, bytes.decode)
        batches = made.map_tuple(transform, ids_of).batched(batch_size)
        workers = torch.utils.data.DataLoader(
            batches, None, num_workers=CORES, persistent_workers=True
        )
        peers[f"webdataset, {library}"] = partial(pairs, workers)
    name = f"CLIP: {rows} JPEGs and captions in tar shards"
    return Recipe("CLIP", rows, loader, race(name, ours, peers, target=5))


def recipes() -> Iterator[Recipe]:
    for recipe in [imagenet, dino, clip]:
        with tempfile.TemporaryDirectory() as folder:
            yield recipe(Path(folder))


def workloads() -> Iterator[Workload]:
    return (recipe.workload() for recipe in recipes())


def figures() -> Iterator[str]:
    """A table of each recipe's rate and its share of the GIL, over a few warm epochs."""
    yield "| Recipe | Images a second | GIL held |"
    yield "|---|--:|--:|"
    for recipe in recipes():
        epochs = partial(itertools.chain, *[recipe.loader] * EPOCHS)
        deque(recipe.loader, maxlen=0)
        start = time.perf_counter()
        deque(epochs(), maxlen=0)
        rate = EPOCHS * recipe.rows / (time.perf_counter() - start)
        yield f"| {recipe.name} | {rate:,.0f} | {gil.share(epochs):.1%} |"
