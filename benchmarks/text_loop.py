"""A careful loop from raw text to wrapped packs, around tokenizers 1.0.

It runs as a process of its own, since transformers needs an older tokenizers. Each line of its input
asks for an epoch, and gets a line in answer.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

EOS, PACK_TO, BATCH_SIZE, LEAST_SCORE, VOCABULARY = 0, 2048, 16, 2, 49152
IGNORED = -100

Batch = dict[str, Any]


def digest(batches: Iterable[Batch]) -> int:
    """A sum over the tokens but EOS, in any order. It also checks the labels and the positions."""
    counts = np.zeros(VOCABULARY, np.int64)
    for batch in batches:
        ids, labels, positions = batch["input_ids"], batch["labels"], batch["position_ids"]
        assert ids.shape[1] == PACK_TO and ids.dtype == labels.dtype == np.int64
        is_token = ids != EOS
        assert np.array_equal(labels[is_token], np.where(positions == 0, IGNORED, ids)[is_token])
        expected = np.where(is_token[:, :-1], positions[:, :-1] + 1, 0)
        assert np.array_equal(positions[:, 1:][is_token[:, 1:]], expected[is_token[:, 1:]])
        assert not positions[:, 0].any()
        counts += np.bincount(ids[is_token], minlength=VOCABULARY)
    return int(counts @ np.random.default_rng(0).integers(1, 2**20, VOCABULARY))


def wrapped(documents: Iterable[list[Any]], rng: np.random.Generator) -> Iterator[Batch]:
    """Batches of shuffled packs, from lists of the ids of documents."""
    rest, end = np.empty(0, np.int32), np.array([EOS], np.int32)
    size = BATCH_SIZE * PACK_TO
    for rows in documents:
        parts = [part for row in rows for part in (row, end)]
        tokens = np.concatenate([rest, *parts], dtype=np.int32, casting="unsafe")
        whole = len(tokens) // size * size
        packs, rest = tokens[:whole].reshape(-1, PACK_TO), tokens[whole:]
        for chosen in rng.permutation(len(packs)).reshape(-1, BATCH_SIZE):
            yield _batch(packs[chosen])
    yield _batch(np.pad(rest, (0, -len(rest) % PACK_TO)).reshape(-1, PACK_TO))


def _batch(packs: Any) -> Batch:
    ids = packs.astype(np.int64)
    is_first = np.ones(ids.shape, bool)
    is_first[:, 1:] = packs[:, :-1] == EOS
    starts = np.flatnonzero(is_first)
    positions = np.arange(ids.size) - np.repeat(starts, np.diff(starts, append=ids.size))
    labels = ids.copy()
    labels.ravel()[starts] = IGNORED
    return {"input_ids": ids, "labels": labels, "position_ids": positions.reshape(ids.shape)}


def _read(path: str, seed: int) -> list[str]:
    is_parquet = path.endswith(".parquet")
    table = pq.read_table(path) if is_parquet else pyarrow.json.read_json(pa.input_stream(path))
    texts = table["text"].filter(pc.greater_equal(table["score"], LEAST_SCORE))
    shuffled: list[str] = texts.take(
        np.random.default_rng(seed).permutation(len(texts))
    ).to_pylist()
    return shuffled


def epoch(paths: list[str], tokenizer: Any) -> Iterator[Batch]:
    """The next file is read and tokenised, on all cores, while this one is packed."""

    def tokenise(number: int) -> list[Any]:
        encodings = tokenizer.encode_batch(_read(paths[number], number))
        return [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]

    rng = np.random.default_rng(0)
    with ThreadPoolExecutor(2) as threads:
        yield from wrapped(threads.map(tokenise, rng.permutation(len(paths)).tolist()), rng)


def main() -> None:
    import tokenizers

    print(json.dumps(tokenizers.__version__), flush=True)
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        if request == "load":
            # Tokenisers remember words, so each epoch gets a new one.
            file, count = arguments
            loaded: list[Any] = [tokenizers.Tokenizer.from_file(file) for _ in range(count)]
            unused = [tokenizer.compile() for tokenizer in loaded]
            answer = 0
        elif request == "count":
            answer = sum(len(batch["input_ids"]) for batch in epoch(arguments, unused.pop()))
        else:
            answer = digest(epoch(arguments, unused.pop()))
        print(answer, flush=True)


if __name__ == "__main__":
    main()
