"""Takes batches from a local stream in a process of its own, and prints what that took as JSON.

Given `CASE FOLDER`, it tells the seconds from opening the files to the first batch, the same for a
resume in the middle of the epoch, the peak growth of anonymous memory, and the labels in a batch.
"""

import itertools
import json
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

import stridewise as sw

from .one_epoch import anonymous_bytes

SECONDS_BETWEEN_LOOKS = 0.005
MIXED_SOURCES = 20
MIXED_BUFFER_ROWS = 20_000


def _text(folder: str) -> sw.Loader:
    return sw.Loader(sw.open_table(folder), {"text": sw.Field()}, batch_size=1024, shuffle=True)


def _labelled(folder: str) -> sw.Loader:
    fields = {"image": sw.Field(), "label": sw.Field()}
    return sw.Loader(sw.open_table(folder), fields, batch_size=256, shuffle=True)


def _mixed(folder: str) -> sw.Loader:
    table = sw.open_table(folder)
    weights = {str(source): source + 1 for source in range(MIXED_SOURCES)}
    mix = sw.Mix(dict.fromkeys(weights, table), weights=weights)
    options: dict[str, Any] = {"shuffle": True, "shuffle_buffer": MIXED_BUFFER_ROWS}
    return sw.Loader(mix, {"text": sw.Field()}, batch_size=1024, **options)


def _filtered(folder: str) -> sw.Loader:
    kept = sw.open_table(folder).map(lambda piece: piece.take(range(0, len(piece), 20)))
    options: dict[str, Any] = {"shuffle": True, "shuffle_buffer": MIXED_BUFFER_ROWS}
    return sw.Loader(kept, {"text": sw.Field()}, batch_size=1024, steps=10**6, **options)


# Each case's Loader, and enough batches to go through three of its buffers.
CASES: dict[str, tuple[Callable[[str], sw.Loader], int]] = {
    "text": (_text, 600),
    "labelled": (_labelled, 64),
    "mixed": (_mixed, 60),
    "filtered": (_filtered, 60),
}


def main(case: str, folder: str) -> None:
    make_loader, batch_count = CASES[case]
    process, samples, is_done = psutil.Process(), [], threading.Event()

    def watch() -> None:
        while not is_done.wait(SECONDS_BETWEEN_LOOKS):
            samples.append(anonymous_bytes(process))

    sw.zeros((1,), "int8").numpy()
    before = anonymous_bytes(process)
    threading.Thread(target=watch).start()
    start = time.perf_counter()
    loader = make_loader(folder)
    batches = iter(loader)
    next(batches)
    first = time.perf_counter() - start
    taken = itertools.islice(batches, batch_count)
    labels = [len(np.unique(batch["label"])) if "label" in batch else 0 for batch in taken]
    is_done.set()
    state = loader.state_dict()
    del batches, taken, loader

    start = time.perf_counter()
    resumed = make_loader(folder)
    resumed.load_state_dict(state)
    next(iter(resumed))
    figures = {"first": first, "resumed": time.perf_counter() - start}
    print(json.dumps(figures | {"peak": max(samples) - before, "labels": np.mean(labels)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
