"""What people use today to turn raw text and chats into packs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import datasets
import numpy as np
import tokenizers
import transformers
import trl
from trl.chat_template_utils import get_training_chat_template
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from .harness import ROUNDS, Call
from .text_data import model_folder
from .text_loop import BATCH_SIZE, EOS, IGNORED, LEAST_SCORE, PACK_TO, Batch, wrapped

# `make bench` installs tokenizers 1.0 here.
NEW_TOKENIZERS = Path(sys.prefix, "tokenizers-1")
# datasets maps so many rows at a time.
MAPPED_ROWS = 1000


class CarefulLoop:
    """`text_loop.py`, in its own process."""

    def __init__(self, tokenizer_file: str) -> None:
        if not NEW_TOKENIZERS.is_dir():
            raise FileNotFoundError(f"{NEW_TOKENIZERS} is missing: run make bench")
        self._tokenizer_file = tokenizer_file
        self._process: Any = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.text_loop"],
            cwd=Path(__file__).parents[1],
            env=os.environ | {"PYTHONPATH": str(NEW_TOKENIZERS)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.version: str = self._answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def _ask(self, *request: str | int) -> int:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return int(self._answer())

    def _answer(self) -> Any:
        return json.loads(self._process.stdout.readline())

    def digest(self, paths: list[str]) -> int:
        self._ask("load", self._tokenizer_file, 1)
        return self._ask("digest", *paths)

    def first_epochs(self, paths: list[str]) -> Call:
        """Passes with a new tokeniser each. The first, which is not timed, gives its digest."""
        self._ask("load", self._tokenizer_file, 1 + ROUNDS)
        requests = iter(["digest"])
        return lambda: self._ask(next(requests, "count"), *paths)


def old_tokenizer(file: str) -> Any:
    return tokenizers.Tokenizer.from_file(file)


def with_datasets(paths: list[str], tokenizer: Any) -> Iterator[Batch]:
    """A stream that is filtered and tokenised in batches, on all cores."""

    def tokenise(rows: dict[str, Any]) -> dict[str, Any]:
        return {"ids": [text.ids for text in tokenizer.encode_batch_fast(rows["text"])]}

    builder = "parquet" if paths[0].endswith(".parquet") else "json"
    stream = datasets.load_dataset(builder, data_files=paths, split="train", streaming=True)
    good = stream.filter(lambda rows: [s >= LEAST_SCORE for s in rows["score"]], batched=True)
    tokenised = good.shuffle(seed=0).map(tokenise, batched=True, remove_columns=["text", "score"])
    documents = (rows["ids"] for rows in tokenised.iter(MAPPED_ROWS))
    return wrapped(documents, np.random.default_rng(0))


def chat_tokenizer() -> Any:
    return transformers.AutoTokenizer.from_pretrained(model_folder())


def with_trl(path: Path, tokenizer: Any) -> Iterator[Batch]:
    """What SFTTrainer does for `assistant_only_loss` and `packing`, but in batches, on all cores."""
    template = get_training_chat_template(tokenizer)

    def tokenise(rows: dict[str, Any]) -> dict[str, Any]:
        encoded = tokenizer.apply_chat_template(
            rows["messages"], chat_template=template, return_assistant_tokens_mask=True
        )
        pairs = zip(encoded["input_ids"], encoded["assistant_masks"], strict=True)
        labels = [np.where(mask, ids, IGNORED) for ids, mask in pairs]
        return {"input_ids": encoded["input_ids"], "labels": labels}

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        chats = datasets.Dataset.from_json(str(path), cache_dir=cache, keep_in_memory=True)
        rows = chats.map(
            tokenise,
            batched=True,
            remove_columns="messages",
            num_proc=len(os.sched_getaffinity(0)),
            new_fingerprint="tokenised",
        )
        packs = trl.pack_dataset(rows.shuffle(seed=0), PACK_TO, "bfd")
        collate = DataCollatorForLanguageModeling(pad_token_id=EOS)
        for start in range(0, len(packs), BATCH_SIZE):
            yield collate(packs.select(range(start, min(start + BATCH_SIZE, len(packs)))).to_list())
