"""A first epoch from raw text or chats to packed batches with positions and labels."""

import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import stridewise as sw

from . import gil, text_peers
from .harness import ROUNDS, Call, Workload
from .text_data import Corpus, model_folder, write_chats
from .text_loop import BATCH_SIZE, EOS, IGNORED, LEAST_SCORE, PACK_TO, Batch, digest

SHARDS, SHARD_ROWS, CHATS = 8, 6000, 6000
LARGE_CORPUS_BYTES = 10**10


@functools.cache
def corpus() -> Corpus:
    return Corpus(SHARDS, SHARD_ROWS)


def packed_fields(ids: sw.Expr, labels: sw.Expr) -> dict[str, sw.Field]:
    return {
        "input_ids": sw.Field(source=ids, packed=True, dtype="int64", positions="position_ids"),
        "labels": sw.Field(source=labels, packed=True, dtype="int64", first_value=IGNORED),
    }


def text_fields() -> dict[str, sw.Field]:
    ids = sw.concat_list([sw.col("text").tokenize(model_folder()), EOS])
    return packed_fields(ids, ids)


def chat_fields() -> dict[str, sw.Field]:
    ids = sw.col("messages").chat(model_folder())
    return packed_fields(ids, ids.where(ids.assistant_mask(), IGNORED))


def text_loader(paths: list[str], fields: dict[str, sw.Field]) -> sw.Loader:
    good = sw.open_table(paths).filter(sw.col("score") >= LEAST_SCORE)
    return sw.Loader(
        good, fields, pack_to=PACK_TO, packing="wrapped", batch_size=BATCH_SIZE, shuffle=True
    )


def chat_loader(path: Path, fields: dict[str, sw.Field]) -> sw.Loader:
    chats = sw.open_table(path)
    return sw.Loader(chats, fields, pack_to=PACK_TO, batch_size=BATCH_SIZE, shuffle=True)


def first_epochs(
    batches: Callable[[Any], Iterable[Batch]],
    load: Callable[[], Any],
    summary: Callable[[Iterable[Batch]], int],
) -> Call:
    """Passes over `batches(load())`. The first, which is checked and not timed, gives its `summary`.

    Tokenisers remember words, so each pass gets a new one, which is loaded beforehand.
    """
    unused, passes = [load() for _ in range(1 + 2 * ROUNDS)], 0
    # Freeing a tokeniser is no part of an epoch either.
    used = []

    def run() -> int:
        nonlocal passes
        passes += 1
        used.append(unused.pop() if unused else load())
        return summary(batches(used[-1])) if passes == 1 else sum(1 for _ in batches(used[-1]))

    return run


def equal_to(expected: int) -> Callable[[int], None]:
    def check(found: int) -> None:
        assert found == expected, "the batches hold other tokens"

    return check


def _raw_text(
    extension: str, name: str, loop: text_peers.CarefulLoop, tokenizer_file: str
) -> Iterator[Workload]:
    paths = corpus().paths[extension]
    check = equal_to(loop.digest(paths))
    yield Workload(
        f"{SHARDS * SHARD_ROWS:,} documents in {name}: filtered, tokenised, shuffled and packed",
        first_epochs(functools.partial(text_loader, paths), text_fields, digest),
        {f"pyarrow, tokenizers {loop.version} and NumPy": loop.first_epochs(paths)},
        check,
        lead_target=2,
    )
    some = paths[:1]
    theirs = first_epochs(
        functools.partial(text_peers.with_datasets, some),
        functools.partial(text_peers.old_tokenizer, tokenizer_file),
        digest,
    )
    yield Workload(
        f"One of its {SHARDS} shards, against datasets",
        first_epochs(functools.partial(text_loader, some), text_fields, digest),
        {f"datasets {version('datasets')}, tokenizers {version('tokenizers')}": theirs},
        equal_to(loop.digest(some)),
        lead_target=20,
    )


def chat_digest(batches: Iterable[Batch]) -> int:
    """A sum over the tokens that have labels, and their positions in their conversations."""
    total = 0
    for batch in batches:
        ids, labels, positions = (
            np.asarray(batch[name]) for name in ["input_ids", "labels", "position_ids"]
        )
        has_label = labels != IGNORED
        assert ids.shape[1] <= PACK_TO and np.array_equal(labels[has_label], ids[has_label])
        total += int(((ids + 1) * (positions + 1))[has_label].sum())
    return total


def _chats(path: Path) -> Workload:
    write_chats(path, CHATS)
    theirs = functools.partial(text_peers.with_trl, path)
    peer = f"transformers {version('transformers')} and TRL {version('trl')}"
    return Workload(
        f"{CHATS:,} chats in JSON Lines: template, assistant's labels and best-fit packs",
        first_epochs(functools.partial(chat_loader, path), chat_fields, chat_digest),
        {peer: first_epochs(theirs, text_peers.chat_tokenizer, chat_digest)},
        equal_to(chat_digest(theirs(text_peers.chat_tokenizer()))),
        lead_target=20,
    )


def workloads() -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer_file = f"{folder}/pipeline.json"
        text_peers.chat_tokenizer().backend_tokenizer.save(tokenizer_file)
        with text_peers.CarefulLoop(tokenizer_file) as loop:
            yield from _raw_text("parquet", "Parquet", loop, tokenizer_file)
            yield from _raw_text("json.gz", ".json.gz", loop, tokenizer_file)
        yield _chats(Path(folder, "chats.jsonl"))


def _waits(paths: list[str]) -> list[float]:
    """The seconds to the first batch, and to the first after a resume from far into its buffer."""
    waits, state = [], None
    for _ in range(2):
        start = time.perf_counter()
        loader = text_loader(paths, text_fields())
        if state:
            loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        waits.append(time.perf_counter() - start)
        if not state:
            # A buffer of 512 MiB gives about 3,500 batches.
            for _ in range(5000):
                next(batches)
            state = loader.state_dict()
        del batches, loader
    return waits


def _large_corpus(extension: str, folder: str) -> list[str]:
    """Links to the shards, which together hold `LARGE_CORPUS_BYTES` of text."""
    shards = corpus().paths[extension]
    paths = []
    for number in range(-(-LARGE_CORPUS_BYTES * SHARDS // corpus().text_bytes)):
        paths.append(f"{folder}/{number:05}.{extension}")
        os.link(shards[number % SHARDS], paths[-1])
    return paths


def figures() -> Iterator[str]:
    """A table of each recipe's rate, its share of the GIL, and its wait for the first batch."""
    yield "| Recipe | Million tokens a second | GIL held | First batch of 10 GB, s | After a resume, s |"
    yield "|---|--:|--:|--:|--:|"

    def rate_and_gil(make: Callable[[Any], sw.Loader], load: Callable[[], Any]) -> str:
        fields = load()
        start = time.perf_counter()
        tokens = sum(batch["input_ids"].size for batch in make(fields))
        rate = tokens / (time.perf_counter() - start) / 1e6
        return f"{rate:.0f} | {gil.share(functools.partial(make, load())):.1%}"

    with tempfile.TemporaryDirectory() as folder:
        for extension, paths in corpus().paths.items():
            first, resumed = _waits(_large_corpus(extension, folder))
            cells = rate_and_gil(functools.partial(text_loader, paths), text_fields)
            yield f"| Text in .{extension} | {cells} | {first:.2f} | {resumed:.2f} |"
        path = Path(folder, "chats.jsonl")
        write_chats(path, 4 * CHATS)
        yield f"| Chats | {rate_and_gil(functools.partial(chat_loader, path), chat_fields)} | | |"
