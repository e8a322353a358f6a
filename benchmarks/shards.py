"""Epochs from WebDataset shards and from token files, in the page cache."""

import itertools
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import webdataset as wds
from numpy.lib.stride_tricks import sliding_window_view
from torch.utils.data import DataLoader

import stridewise as sw

from .harness import Array, Workload
from .images import CORES

SHARDS, TAR_BATCH, TOKEN_BATCH, CONTEXT = 8, 256, 64, 1024

Epoch = Callable[[], Iterable[Any]]


def _run(epoch: Epoch) -> Epoch:
    """Drops each batch as it comes, as a training loop does. The check runs the epoch again."""
    for _ in epoch():
        pass
    return epoch


def _workload(
    name: str, ours: Epoch, peers: Mapping[str, Epoch], total: Callable[[Any], int], expected: int
) -> Workload:
    """The contestants shuffle differently, so their batches are checked by a sum."""

    def check(epoch: Epoch) -> None:
        assert sum(map(total, epoch())) == expected

    timed = {peer: partial(_run, epoch) for peer, epoch in peers.items()}
    return Workload(name, partial(_run, ours), timed, check, lead_target=1)


def _tar_total(batch: Any) -> int:
    images, captions, labels = batch
    return sum(map(len, images)) + sum(map(len, captions)) + int(np.asarray(labels).sum())


def tar(folder: Path, samples: int, image_bytes: int, extension: str) -> Workload:
    rng, expected = np.random.default_rng(0), 0
    paths = [str(folder / f"{image_bytes}-{shard}.{extension}") for shard in range(SHARDS)]
    for path, numbers in zip(paths, np.array_split(range(samples), SHARDS), strict=True):
        with wds.TarWriter(path) as writer:
            for n in numbers.tolist():
                image = rng.bytes(int(rng.integers(image_bytes // 2, 3 * image_bytes // 2)))
                caption = f"a photo of thing number {n}"
                writer.write({"__key__": f"{n:08}", "jpg": image, "txt": caption, "cls": n % 1000})
                expected += _tar_total(([image], [caption], [n % 1000]))

    def ours() -> Iterator[Any]:
        fields = {name: sw.Field() for name in ("jpg", "txt", "cls")}
        loader = sw.Loader(sw.open_table(paths), fields, batch_size=TAR_BATCH, shuffle=True)
        return (tuple(batch.values()) for batch in loader)

    dataset = wds.WebDataset(paths, shardshuffle=SHARDS).shuffle(1000).decode()
    batches = dataset.to_tuple("jpg", "txt", "cls").batched(TAR_BATCH)
    peers: dict[str, Epoch] = {
        "webdataset": lambda: batches,
        "webdataset in a DataLoader": lambda: DataLoader(batches, None, num_workers=CORES),
    }
    name = f"Shuffled samples of {image_bytes // 1000} KB from .{extension}, images undecoded"
    return _workload(name, ours, peers, _tar_total, expected)


def _token_total(batch: Array) -> int:
    assert batch.dtype == np.int64
    return int(batch.sum())


def _shuffled(rows: int) -> list[Array]:
    order = np.random.default_rng(0).permutation(rows)
    return np.split(order, range(TOKEN_BATCH, rows, TOKEN_BATCH))


def runs(path: Path, tokens: Array, length: int) -> Workload:
    tokens.tofile(path)

    def ours() -> Iterator[Array]:
        table = sw.open_tokens(path, length, dtype="uint16", stride=CONTEXT)
        fields = {"input_ids": sw.Field(dtype="int64")}
        loader = sw.Loader(table, fields, batch_size=TOKEN_BATCH, shuffle=True)
        return (batch["input_ids"] for batch in loader)

    def memmap() -> Iterator[Array]:
        rows = sliding_window_view(np.memmap(path, "uint16", "r"), length)[::CONTEXT]
        return (rows[batch].astype(np.int64) for batch in _shuffled(len(rows)))

    expected = int(sliding_window_view(tokens, length)[::CONTEXT].sum(dtype=np.int64))
    name = f"Shuffled runs of {length:,} tokens, {CONTEXT:,} apart, from a .bin"
    return _workload(name, ours, {"NumPy's memmap": memmap}, _token_total, expected)


def documents(path: Path, tokens: Array) -> Workload:
    cuts = np.unique(np.random.default_rng(1).integers(1, len(tokens), len(tokens) // 600))
    count, starts = len(cuts) + 1, np.array([0, *cuts], "<i8")
    lengths = np.diff(starts, append=len(tokens)).astype("<i4")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    arrays = [lengths, starts * tokens.itemsize, np.arange(count + 1, dtype="<i8")]
    index = path.with_suffix(".idx")
    index.write_bytes(b"".join(itertools.chain([header], (a.tobytes() for a in arrays))))
    tokens.tofile(path)

    def ours() -> Iterator[Array]:
        fields = {"input_ids": sw.Field(dtype="int64", packed=True)}
        loader = sw.Loader(sw.open_table(index), fields, batch_size=TOKEN_BATCH, shuffle=True)
        return (batch["input_ids"] for batch in loader)

    def memmap() -> Iterator[Array]:
        data = np.asarray(np.memmap(path, "uint16", "r"))
        first = np.fromfile(index, "<i8", count, offset=len(header) + 4 * count) // 2
        end = first + np.fromfile(index, "<i4", count, offset=len(header))
        for batch in _shuffled(count):
            spans = zip(first[batch].tolist(), end[batch].tolist(), strict=True)
            yield np.concatenate([data[a:b] for a, b in spans], dtype=np.int64)

    expected = int(tokens.sum(dtype=np.int64))
    name = "Shuffled documents of a Megatron dataset, packed"
    return _workload(name, ours, {"NumPy's memmap": memmap}, _token_total, expected)


def workloads(tar_bytes: int = 200_000_000, token_count: int = 100_000_000) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield tar(folder, tar_bytes // 100_000, 100_000, "tar")
        yield tar(folder, tar_bytes // 40_000, 3_000, "tar")
        yield tar(folder, tar_bytes // 100_000, 25_000, "tar.gz")
        tokens = np.random.default_rng(0).integers(0, 50_257, token_count, dtype=np.uint16)
        yield runs(folder / "flat.bin", tokens, CONTEXT)
        yield runs(folder / "flat.bin", tokens, CONTEXT + 1)
        yield documents(folder / "text_document.bin", tokens)
