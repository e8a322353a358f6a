"""Whole tables from JSON Lines, JSON and CSV, in the page cache."""

import gzip
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

import stridewise as sw

from .harness import Call, Workload

SHARDS = 4


def pages(count: int) -> pa.Table:
    """Rows like C4's, of about 2 KB, whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    letters = np.array([*"eeettaaooiinnsshhrdlcumwfgypbvk"])
    words = ["".join(rng.choice(letters, rng.integers(2, 11))) for _ in range(30_000)]
    words[9], words[40], words[90], words[300] = "end.\n", '"so",', "it\u2019s", "caf\u00e9"
    odds = 1 / np.arange(1, len(words) + 1)
    ends = np.cumsum(rng.integers(20, 580, count))
    picks = pa.array(words).take(rng.choice(len(words), ends[-1], p=odds / odds.sum()))
    lists = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), picks)
    return pa.table(
        {
            "text": pl.Series(lists).list.join(" ").to_arrow().cast(pa.string()),
            "url": [f"https://example.org/{number:x}" for number in rng.integers(0, 2**60, count)],
            "score": rng.random(count) * 5,
        }
    )


def clicks(count: int) -> pa.Table:
    """Rows like Criteo's: counts, prices and short categories."""
    rng = np.random.default_rng(1)
    categories = pa.array([f"c{number:07x}" for number in rng.integers(0, 2**28, 5000)])
    columns: dict[str, Any] = {f"count{n}": rng.geometric(0.3**n, count) for n in range(1, 9)}
    columns |= {f"price{n}": rng.integers(1, 10**6, count) / 1000 for n in range(4)}
    columns |= {f"kind{n}": categories.take(rng.integers(0, 5000, count)) for n in range(8)}
    return pa.table(columns)


def tokens(count: int) -> pa.Table:
    """Rows that are tokenised already."""
    rng = np.random.default_rng(2)
    offsets = np.append(0, np.cumsum(rng.integers(50, 1000, count))).astype(np.int32)
    ids = rng.zipf(1.2, offsets[-1]) % 50_000
    return pa.table({"input_ids": pa.ListArray.from_arrays(offsets, ids)})


def _workload(name: str, expected: pa.Table, ours: Call, peers: Mapping[str, Call]) -> Workload:
    def check(result: Any) -> None:
        found = result.to_arrow("keep") if isinstance(result, sw.Table) else pa.table(result)
        assert found.cast(expected.schema).equals(expected)

    return Workload(name, ours, peers, check, lead_target=1)


def _json_lines(table: pa.Table) -> bytes:
    """As Python writes them, with an escape for whatever is not ASCII."""
    return "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()


def json_lines(name: str, paths: list[Path], expected: pa.Table) -> Workload:
    """The peers are told the columns to read, and their types."""
    names = expected.column_names
    options = pyarrow.json.ParseOptions(expected.schema, unexpected_field_behavior="ignore")
    schema = pl.DataFrame(expected.slice(0, 0)).schema
    peers: dict[str, Call] = {
        "pyarrow": lambda: pa.concat_tables(
            pyarrow.json.read_json(path, parse_options=options) for path in paths
        ),
        "Polars": lambda: pl.scan_ndjson(paths, schema=schema).collect(),
    }
    return _workload(name, expected, lambda: sw.read_table(paths, columns=names), peers)


def csv(name: str, path: Path, expected: pa.Table) -> Workload:
    names = expected.column_names
    parsing = pyarrow.csv.ParseOptions(newlines_in_values="text" in names)
    converting = pyarrow.csv.ConvertOptions(include_columns=names, column_types=expected.schema)
    peers: dict[str, Call] = {
        "pyarrow": lambda: pyarrow.csv.read_csv(path, None, parsing, converting),
        "Polars": lambda: pl.read_csv(path, columns=names),
    }
    return _workload(name, expected, lambda: sw.read_table(path, columns=names), peers)


def _written(path: Path, data: bytes) -> Path:
    if path.suffix == ".gz":
        data = gzip.compress(data, 4)
    elif path.suffix == ".zst":
        data = pa.compress(data, "zstd", asbytes=True)
    path.write_bytes(data)
    return path


def workloads(page_count: int = 24_000, click_count: int = 200_000) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        web, logs, ids = pages(page_count), clicks(click_count), tokens(page_count // 3)
        size = -(-page_count // SHARDS)
        shards = [_json_lines(web.slice(start, size)) for start in range(0, page_count, size)]

        whole = [_written(folder / "web.jsonl", b"".join(shards))]
        yield json_lines("Web pages from JSON Lines", whole, web)
        yield json_lines("Only their scores", whole, web.select(["score"]))
        for codec in ["gz", "zst"]:
            paths = [_written(folder / f"{n}.json.{codec}", text) for n, text in enumerate(shards)]
            yield json_lines(f"Web pages from {SHARDS} .json.{codec}", paths, web)
        yield json_lines("Web pages from one .json.gz", [folder / "0.json.gz"], web.slice(0, size))

        path = folder / "logs.jsonl"
        pl.DataFrame(logs).write_ndjson(path)
        yield json_lines("20 narrow columns from JSON Lines", [path], logs)
        path = _written(folder / "few.jsonl", _json_lines(logs.slice(0, 500)))
        yield json_lines("500 such rows", [path], logs.slice(0, 500))
        path = folder / "ids.jsonl"
        pl.DataFrame(ids).write_ndjson(path)
        yield json_lines("Lists of token ids from JSON Lines", [path], ids)

        array = folder / "web.json"
        pl.DataFrame(web).write_json(array)
        peers = {"Polars": lambda: pl.read_json(array)}
        yield _workload("Web pages from a JSON array", web, lambda: sw.read_table(array), peers)

        path = folder / "logs.csv"
        pl.DataFrame(logs).write_csv(path)
        yield csv("20 narrow columns from CSV", path, logs)
        yield csv("Two of them", path, logs.select(["count3", "kind2"]))
        packed = _written(folder / "logs.csv.gz", path.read_bytes())
        yield csv("20 narrow columns from .csv.gz", packed, logs)
        pl.DataFrame(web).write_csv(folder / "web.csv")
        yield csv("Web pages from CSV", folder / "web.csv", web)
