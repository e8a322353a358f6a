"""Raw text and chats that do not repeat, in the files that people have."""

import functools
import gzip
import json
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tokenizers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def model_folder() -> str:
    patterns = ["tokenizer*.json", "special_tokens_map.json", "config.json"]
    return str(huggingface_hub.snapshot_download(MODEL, allow_patterns=patterns))


@functools.cache
def _pieces() -> tuple[list[str], list[str]]:
    """The tokens that begin a word, and those that go on with one, each from the commonest."""
    tokenizer = tokenizers.Tokenizer.from_file(f"{model_folder()}/tokenizer.json")
    pieces = tokenizer.decode_batch([[token] for token in range(256, tokenizer.get_vocab_size())])
    starts = [piece for piece in pieces if piece[0] == " " and piece[1:].isalnum()]
    return [",", ".", ".\n", *starts], [piece for piece in pieces if piece.isalpha()]


def texts(count: int, mean_tokens: int, rng: np.random.Generator) -> Any:
    """Texts of tokens drawn by Zipf's law. One in seven goes on with a word, and makes a rare one."""
    starts, others = _pieces()
    ends = np.append(0, (rng.lognormal(-0.5, 1, count) * mean_tokens + 1).astype("int32").cumsum())
    goes_on = rng.random(ends[-1]) < 1 / 7
    choices = np.where(goes_on, len(others), len(starts))
    ranks = (5 * (choices / 5 + 1) ** rng.random(ends[-1]) - 5).astype("int32")
    pieces = pa.array(starts + others).take(ranks + goes_on * len(starts))
    return pc.binary_join(pa.ListArray.from_arrays(ends, pieces), "")


class Corpus:
    """The same documents as Parquet shards and as `.json.gz` shards."""

    def __init__(self, shards: int, rows: int) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.paths: dict[str, list[str]] = {"parquet": [], "json.gz": []}
        self.text_bytes = 0
        rng = np.random.default_rng(shards)
        for shard in range(shards):
            table = pa.table({"text": texts(rows, 800, rng), "score": rng.integers(0, 6, rows)})
            self.text_bytes += table["text"].nbytes
            for extension, paths in self.paths.items():
                paths.append(f"{self.folder}/{shard:02}.{extension}")
            pq.write_table(table, self.paths["parquet"][-1], row_group_size=1000)
            lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
            Path(self.paths["json.gz"][-1]).write_bytes(gzip.compress(lines.encode(), 1))


def write_chats(path: Path, count: int) -> None:
    """Conversations of one to four exchanges, and of at most about 2,000 tokens."""
    rng = np.random.default_rng(0)
    said = {
        role: (text[:longest] for text in texts(4 * count, tokens, rng).to_pylist())
        for role, tokens, longest in [("user", 50, 400), ("assistant", 200, 1200)]
    }
    with path.open("w") as file:
        for exchanges in rng.integers(1, 5, count):
            messages = [{"role": role, "content": next(said[role])} for role in [*said] * exchanges]
            print(json.dumps({"messages": messages}), file=file)
