"""An epoch of shuffled, padded batches from a file."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import stridewise as sw

from .harness import Array, Workload
from .peers import pad_from_offsets, ragged


@dataclass
class Corpus:
    name: str
    rows: int
    lengths: range
    trailing: tuple[int, ...]
    dtype: str
    batch_size: int

    def make(self, seed: int = 0) -> list[Array]:
        return ragged(seed, self.rows, self.lengths, self.trailing, self.dtype)


CORPORA = [
    Corpus("20,000 int64 rows of 16 to 511 tokens", 20_000, range(16, 512), (), "int64", 64),
    Corpus("512 float32 (200 to 1599, 80) utterances", 512, range(200, 1600), (80,), "float32", 32),
]


def consume(batches: Iterable[Any]) -> list[Array]:
    """Runs through an epoch, and keeps each row's first item to show that it was there."""
    return [np.asarray(batch)[:, 0].copy() for batch in batches]


def _stack(examples: list[dict[str, torch.Tensor]]) -> torch.Tensor:
    return pad_sequence([example["x"] for example in examples], batch_first=True)


def epoch(corpus: Corpus, folder: Path) -> Iterator[Workload]:
    rows = corpus.make()
    path = folder / "rows.arrow"
    sw.write_table(sw.Table({"x": rows}), path)
    loader = sw.Loader(
        sw.read_table(path), {"x": sw.Field()}, batch_size=corpus.batch_size, shuffle=True
    )

    np.save(folder / "values.npy", np.concatenate(rows))
    values = np.asarray(np.load(folder / "values.npy", mmap_mode="r"))
    offsets, rng = np.cumsum([0, *map(len, rows)]), np.random.default_rng(0)

    def with_numpy() -> list[Array]:
        order = np.split(
            rng.permutation(len(rows)), range(corpus.batch_size, len(rows), corpus.batch_size)
        )
        return consume(pad_from_offsets(values, offsets, indices) for indices in order)

    if corpus.trailing:
        feature = datasets.Array2D((None, *corpus.trailing), corpus.dtype)
    else:
        feature = datasets.List(datasets.Value(corpus.dtype))
    datasets.disable_progress_bars()
    saved = folder / "dataset"
    datasets.Dataset.from_dict({"x": rows}, datasets.Features({"x": feature})).save_to_disk(saved)
    dataset = datasets.load_from_disk(saved).with_format("torch")
    with_workers = {
        f"datasets, {workers} workers": partial(
            consume,
            torch.utils.data.DataLoader(
                dataset,
                corpus.batch_size,
                shuffle=True,
                collate_fn=_stack,
                num_workers=workers,
                persistent_workers=workers > 0,
            ),
        )
        for workers in (0, 1, 2)
    }
    firsts = np.sort([row[0] for row in rows], axis=0)

    def saw_each_row_once(found: list[Array]) -> None:
        np.testing.assert_equal(np.sort(np.concatenate(found), axis=0), firsts)

    def ours() -> list[Array]:
        return consume(batch["x"] for batch in loader)

    name = f"{corpus.name}, in batches of {corpus.batch_size}"
    yield Workload(name, ours, {"NumPy": with_numpy}, saw_each_row_once, lead_target=3)
    yield Workload(
        "The same, against a DataLoader", ours, with_workers, saw_each_row_once, lead_target=10
    )


def workloads() -> Iterator[Workload]:
    for corpus in CORPORA:
        with tempfile.TemporaryDirectory() as folder:
            yield from epoch(corpus, Path(folder))


def scaling() -> Iterator[str]:
    """A table of time and peak memory at one and ten times the rows, each in a new process."""
    yield "| Epoch | Times the rows | File MB | ms | Peak anonymous MB, above the imports |"
    yield "|---|--:|--:|--:|--:|"
    for corpus in CORPORA:
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "rows.arrow")
                with sw.TableWriter(path) as writer:
                    for seed in range(times):
                        writer.write(sw.Table({"x": corpus.make(seed)}))
                script = Path(__file__).with_name("one_epoch.py")
                command = [sys.executable, "-P", str(script), str(path), str(corpus.batch_size)]
                seconds, peak = map(float, subprocess.check_output(command).split())
                figures = (
                    f"{path.stat().st_size / 1e6:.0f} | {seconds * 1e3:.1f} | {peak / 1e6:.1f}"
                )
                yield f"| {corpus.name} | {times} | {figures} |"
