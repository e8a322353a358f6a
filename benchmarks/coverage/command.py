"""Each subcommand from the shell, beside a Python script. Both times include starting up."""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from ..harness import Workload
from ..images import photograph
from ..text_data import model_folder
from .sources import documents

POLARS = "import polars as pl\n"
WEIGHTS = "import numpy as np\nfrom safetensors.numpy import load_file, save_file\n"
PADDING = """import numpy as np, pyarrow.parquet as pq, os
from safetensors.numpy import save_file
os.makedirs("theirs", exist_ok=True)
for number, batch in enumerate(pq.ParquetFile("ids.parquet").iter_batches(256)):
    lengths = np.diff(batch["ids"].offsets)
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, "int32")
    ids[mask] = batch["ids"].flatten()
    save_file({"ids": ids, "mask": mask, "lengths": lengths}, f"theirs/{number}.safetensors")
"""
TOKENISING = """import pyarrow as pa, pyarrow.parquet as pq, tokenizers
tokenizer = tokenizers.Tokenizer.from_file("model/tokenizer.json")
rows = tokenizer.encode_batch_fast(pq.read_table("few.parquet")["text"].to_pylist())
pq.write_table(pa.table({"input_ids": [row.ids for row in rows]}), "theirs.parquet")
"""
PICTURES = """import glob, numpy as np
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
paths = sorted(glob.glob("photos/*/*"))
def resized(paths, side):
    pictures = ThreadPoolExecutor().map(lambda p: Image.open(p).resize((side, side), 2), paths)
    return np.stack(list(pictures))
"""
# Our arguments, the peer's name, and its script.
CASES = {
    "`info`, Parquet": (
        "info ids.parquet",
        "Polars",
        POLARS + "print(pl.read_parquet('ids.parquet')['ids'].list.len().describe())",
    ),
    "`info`, JSON Lines": (
        "info text.jsonl",
        "Polars",
        POLARS + "print(pl.read_ndjson('text.jsonl').shape)",
    ),
    "`head`": (
        "head text.jsonl",
        "Polars",
        POLARS + "print(pl.scan_ndjson('text.jsonl').head().collect())",
    ),
    "`convert`, JSON Lines to Parquet": (
        "convert text.jsonl ours.parquet --compression zstd --overwrite",
        "Polars",
        POLARS + "pl.scan_ndjson('text.jsonl').sink_parquet('theirs.parquet')",
    ),
    "`convert --tokenizer`": (
        "convert few.parquet ours.parquet --tokenizer model --only text --overwrite",
        "tokenizers",
        TOKENISING,
    ),
    "`convert --dtype`": (
        "convert a.safetensors ours.safetensors --dtype float16 --overwrite",
        "NumPy",
        WEIGHTS
        + "weights = load_file('a.safetensors')\n"
        + "save_file({k: v.astype('f2') for k, v in weights.items()}, 'theirs.safetensors')",
    ),
    "`batch`, token rows": ("batch ids.parquet ours -b 256", "NumPy", PADDING),
    "`batch --resize`": (
        "batch photos ours --resize 224,224",
        "Pillow",
        PICTURES + "for at in range(0, len(paths), 32):\n"
        "    np.save(f'theirs-{at}.npy', resized(paths[at : at + 32], 224))",
    ),
    "`stats`": (
        "stats ids.parquet",
        "Polars",
        POLARS + "ids = pl.read_parquet('ids.parquet')['ids'].explode()\n"
        "print(ids.mean(), ids.std(), ids.min(), ids.max())",
    ),
    "`diff`, weights": (
        "diff a.safetensors b.safetensors",
        "NumPy",
        WEIGHTS + "a, b = load_file('a.safetensors'), load_file('b.safetensors')\n"
        "assert all(np.array_equal(a[name], b[name]) for name in a)",
    ),
    "`diff`, tables": (
        "diff text.parquet text.jsonl",
        "Polars",
        POLARS + "assert pl.read_parquet('text.parquet').equals(pl.read_ndjson('text.jsonl'))",
    ),
    "`show`": (
        "show photos ours.png --overwrite",
        "Pillow",
        PICTURES + "Image.fromarray(np.vstack(resized(paths[:64], 256))).save('theirs.png')",
    ),
}


def _write_inputs(count: int) -> None:
    rng = np.random.default_rng(0)
    rows = documents(count)
    pq.write_table(rows, "text.parquet", row_group_size=10_000)
    pq.write_table(rows[: count // 10], "few.parquet")
    Path("text.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.to_pylist()))
    ends = np.append(0, rng.integers(1, 400, count).cumsum()).astype("int32")
    ids = pa.ListArray.from_arrays(ends, rng.integers(1, 30_000, ends[-1], "int32"))
    pq.write_table(pa.table({"ids": ids}), "ids.parquet", row_group_size=10_000)
    weights = {f"layer.{number}": rng.random((count, 20), "float32") for number in range(16)}
    for name in "ab":
        safetensors.numpy.save_file(weights, f"{name}.safetensors")
    Path("model").symlink_to(model_folder())
    for number in range(count // 400):
        Path(f"photos/{number % 4}").mkdir(parents=True, exist_ok=True)
        photograph("coffee").save(f"photos/{number % 4}/{number}.jpg")


def _status(*command: str | Path) -> int:
    return subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode


def _has_succeeded(status: int) -> None:
    assert status == 0


def workloads(is_large: bool) -> Iterator[Workload]:
    """Inputs of about 1 MB, or of 100 to 250 MB."""
    program = Path(sys.executable).with_name("stridewise")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _write_inputs(200_000 if is_large else 2000)
        for name, (arguments, peer, script) in CASES.items():
            ours = partial(_status, program, *shlex.split(arguments))
            peers = {peer: partial(_status, sys.executable, "-c", script)}
            yield Workload(name, ours, peers, _has_succeeded)
