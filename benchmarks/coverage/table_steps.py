"""The steps of numbers, categories, lists and text."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import tokenizers
import transformers

import stridewise as sw

from ..harness import Workload
from ..text_data import model_folder, texts
from .epochs import Epochs, padded


def scalars(is_large: bool) -> Iterator[Workload]:
    """Batches of 48 or of 10,000."""
    count, batch_size = (3_000_000, 10_000) if is_large else (48_000, 48)
    rng = np.random.default_rng(0)
    x, y = rng.random((2, count), "float32") + 1
    n = rng.integers(0, 5000, count)
    names = [f"name {number}" for number in range(5000)]
    word = pa.array(names).take(n)
    holed = pa.array(n, mask=n % 9 == 0)
    epochs = Epochs(sw.Table(pa.table({"x": x, "y": y, "n": n, "s": word, "h": holed})), batch_size)
    words, holes = pl.Series(word), pl.Series(holed)
    X, Y, N, S, H = map(sw.col, "xynsh")

    with_numpy: dict[str, tuple[sw.Expr, Callable[[slice], Any]]] = {
        "`* + /`": ((X * 2 + Y) / 3, lambda at: (x[at] * 2 + y[at]) / 3),
        "`// %`": (N // 7 % 24, lambda at: n[at] // 7 % 24),
        "`> == & ~`": ((X > Y) & ~(N == 3), lambda at: (x[at] > y[at]) & ~(n[at] == 3)),
        "`abs`, `sqrt`": (X.abs().sqrt(), lambda at: np.sqrt(np.abs(x[at]))),
        "`log`, `log1p`": (X.log().log1p(), lambda at: np.log1p(np.log(x[at]))),
        "`clip`, `cast`": (N.clip(9, 99).cast("int32"), lambda at: n[at].clip(9, 99).astype("i4")),
        "`where`, of scalars": (N.where(X > Y, -1), lambda at: np.where(x[at] > y[at], n[at], -1)),
        "`stack`": (sw.stack([X, Y, X]), lambda at: np.stack([x[at], y[at], x[at]], -1)),
        "`is_in`, of numbers": (N.is_in([5, 70, 900]), lambda at: np.isin(n[at], [5, 70, 900])),
    }
    for name, (source, make) in with_numpy.items():
        yield epochs.workload(name, source, "NumPy", make, 1e-6)

    kinds = pl.Enum(names)
    with_polars: dict[str, tuple[sw.Expr, Callable[[slice], Any], float | None]] = {
        "`is_null`": (H.is_null(), lambda at: holes[at].is_null().to_numpy(), 0),
        "`fill_null`": (H.fill_null(0), lambda at: holes[at].fill_null(0).to_numpy(), 0),
        "`fill_null`, from a column": (
            H.fill_null(N),
            lambda at: holes[at].fill_null(pl.Series(n[at])).to_numpy(),
            0,
        ),
        "`==`, of text": (S == "name 7", lambda at: (words[at] == "name 7").to_numpy(), 0),
        "`len`, of text": (S.len(), lambda at: words[at].str.len_chars().to_numpy(), 0),
        "`is_in`, of text": (S.is_in(names[:9]), lambda at: words[at].is_in(names[:9]), 0),
        "`lookup`": (S.lookup(names), lambda at: words[at].cast(kinds).to_physical(), 0),
        "`hash`": (S.hash(1000), lambda at: words[at].hash().to_numpy() % 1000, None),
    }
    for name, (source, make, tolerance) in with_polars.items():
        yield epochs.workload(name, source, "Polars", make, tolerance)


def lists(is_large: bool) -> Iterator[Workload]:
    """Rows of 6 to 30 ids, or of 1,500 to 7,500."""
    count, shortest = (2400, 1500) if is_large else (24_000, 6)
    rng = np.random.default_rng(0)
    ids = [rng.integers(1, 50_000, n, "int32") for n in rng.integers(shortest, 5 * shortest, count)]
    nested = [[row[:2], row[2:]] for row in ids]
    epochs = Epochs(sw.Table(pa.table({"ids": ids, "nested": nested})), 48)
    IDS, half = sw.col("ids"), shortest // 2

    def masked(row: Any) -> Any:
        start, row = rng.integers(len(row) - half), row.copy()
        row[start : start + rng.integers(half + 1)] = 0
        return row

    def centre(row: Any) -> Any:
        return row[round((len(row) - half) / 2) :][:half]

    steps: dict[str, tuple[sw.Expr, Callable[[Any], Any], float | None]] = {
        "`slice`": (IDS.slice(1, -1), lambda row: row[1:-1], 0),
        "`concat_list`": (sw.concat_list([1, IDS, 2]), lambda row: np.hstack([1, row, 2]), 0),
        "`+`, of lists": (IDS + 3, lambda row: row + 3, 0),
        "`where`": (IDS.where(IDS > 999, -1), lambda row: np.where(row > 999, row, -1), 0),
        "`full_like`": (IDS.full_like(7), lambda row: np.full_like(row, 7), 0),
        "`is_in`, of lists": (IDS.is_in([5, 70]), lambda row: (row == 5) | (row == 70), 0),
        "`pad_to`": (IDS.pad_to(99), lambda row: np.pad(row, (0, max(99 - len(row), 0))), 0),
        "`center_crop`": (IDS.center_crop(half), centre, 0),
        "`random_crop`": (IDS.random_crop(half), lambda row: row[rng.integers(3) :][:half], None),
        "`random_mask`": (IDS.random_mask(0, half), masked, None),
        "`sample`": (IDS.sample(4), lambda row: rng.choice(row, 4, replace=False), None),
        "`apply`": (IDS.apply(np.negative), np.negative, 0),
    }
    for name, (source, make, tolerance) in steps.items():
        yield epochs.by_row(name, source, "NumPy", ids, make, tolerance)

    def jagged(at: slice) -> Any:
        return padded([padded(row).T for row in nested[at]]).transpose(0, 2, 1)

    yield epochs.workload("`pad_jagged`", sw.col("nested").pad_jagged(), "NumPy", jagged)


def text(is_large: bool) -> Iterator[Workload]:
    """Texts of about 12 tokens, or of 2,500."""
    count, tokens = (96, 2500) if is_large else (2400, 12)
    said = texts(count, tokens, np.random.default_rng(0)).to_pylist()
    chats = [[{"role": role, "content": text} for role in ["user", "assistant"]] for text in said]
    epochs = Epochs(sw.Table(pa.table({"text": said, "chat": chats})), 24)
    fast = tokenizers.Tokenizer.from_file(f"{model_folder()}/tokenizer.json")
    auto: Any = transformers.AutoTokenizer.from_pretrained(model_folder())

    yield epochs.workload(
        "`tokenize`",
        sw.col("text").tokenize(model_folder()),
        f"tokenizers {tokenizers.__version__}",
        lambda at: padded([row.ids for row in fast.encode_batch_fast(said[at])]),
    )
    yield epochs.workload(
        "`+`, `tokenize`",
        ("query: " + sw.col("text")).tokenize(model_folder()),
        f"tokenizers {tokenizers.__version__}",
        lambda at: padded(
            [row.ids for row in fast.encode_batch_fast(["query: " + text for text in said[at]])]
        ),
    )
    yield epochs.workload(
        "`chat`",
        sw.col("chat").chat(model_folder()),
        "transformers",
        lambda at: padded(auto.apply_chat_template(chats[at], return_dict=False)),
    )
