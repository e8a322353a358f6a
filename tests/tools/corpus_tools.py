"""Writes text corpora with other libraries, and reads ours back as Python's values."""

import gzip
import json
import random
from pathlib import Path

import pyarrow as pa

import stridewise as sw

WORDS = [
    "the",
    "naïve",
    "日本語",
    "🙂",
    'say "hi"',
    "a,b",
    "tab\t",
    "line\nbreak",
    "back\\",
    "{[",
    "1",
]


def documents(count, seed=0, words=12):
    """Rows with every kind of JSON value, and text that needs every kind of escape."""
    rng = random.Random(seed)
    return [
        {
            "id": number,
            "text": " ".join(rng.choices(WORDS, k=rng.randrange(1, 2 * words))),
            "score": rng.choice([rng.random(), rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 30)]),
            "ok": rng.choice([True, False, None]),
            "ids": [rng.randrange(-(2**62), 2**62) >> rng.randrange(62) for _ in range(number % 4)],
            "meta": {"url": f"u{rng.getrandbits(64):x}", "tags": [{"n": number}] * (number % 3)},
        }
        for number in range(count)
    ]


def json_lines(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def write(path, data):
    """Writes bytes, text or rows, compressed as the name says, and gives the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    data = json_lines(data) if isinstance(data, list) else data
    data = data.encode() if isinstance(data, str) else data
    if path.suffix.lower() == ".gz":
        data = gzip.compress(data, compresslevel=1)
    elif path.suffix.lower() == ".zst":
        data = pa.compress(data, "zstd", asbytes=True)
    path.write_bytes(data)
    return path


def arrow(table):
    return table.to_arrow("keep")


def read(source, **options):
    return arrow(sw.read_table(source, **options)).to_pylist()


def scanned(source, **options):
    return [row for table in sw.scan_table(source, **options) for row in arrow(table).to_pylist()]


def loaded_ids(table, **options):
    loader = sw.Loader(table, {"id": sw.Field()}, **{"batch_size": 500, **options})
    return [number for batch in loader for number in batch["id"].tolist()]
