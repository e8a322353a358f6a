"""Tokenisers, texts and conversations for the tests of tokenising."""

import functools
import pydoc_data.topics
import random

import huggingface_hub
import pyarrow as pa

import stridewise as sw

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

PIECES = [
    *[
        "the",
        "quick",
        "brown",
        "Fox",
        "jumps",
        "it's",
        "we'll",
        "I'M",
        "don’t",
        "3.14159",
        "2024",
        "1,000,000",
        "x_y",
        "a-b",
    ],
    *[
        "мир",
        "Ελληνικά",
        "ΟΔΟΣ",
        "שלום",
        "مرحبا",
        "नमस्ते",
        "ไทย",
        "東京",
        "タワー",
        "ｶﾀｶﾅ",
        "한국어",
        "İstanbul",
        "straße",
    ],
    *["e\u0301", "é", "a\u0323\u0307", "\u0301", "\u1100\u1161", "ﬁ", "①", "½", "²", "Å", "٣٤"],
    *["😀", "👩‍💻", "🇫🇷", "\u200b", "\u200d", "\ufeff", "\ufffd", "\x00", "\x04", "\x1c", "\x7f"],
    *[" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n ", "\xa0", "\u3000", "\u2028", "\x85"],
    *["....", "-------", "!!!", "aaaaaaa", "00000", "▁", "##", "Ġ", "z" * 120, "{}", '"', "\\"],
    *[
        "<|endoftext|>",
        "<|im_start|>",
        "<|im_end|>",
        "<s>",
        "</s>",
        "<unk>",
        "<mask>",
        "[CLS]",
        "[MASK]",
        "<extra_id_7>",
    ],
    *["<|", "<|im_", "<0x41>"],
]


def awkward_texts(count, seed=0):
    rng = random.Random(seed)
    joined = (
        rng.choice(["", " "]).join(rng.choices(PIECES, k=rng.randint(1, 12))) for _ in range(count)
    )
    return ["", *PIECES, *joined]


def real_texts():
    """Python's language reference, which has prose, code and tables."""
    return [text[:3000] for text in pydoc_data.topics.topics.values()]


@functools.cache
def model_folder(name):
    """The folder of a model on the Hub, without its weights."""
    patterns = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "config.json"]
    return huggingface_hub.snapshot_download(name, allow_patterns=patterns)


@functools.cache
def auto_tokenizer(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(model_folder(name))


def rows_of(expression, table):
    """The rows that an expression makes of a table or of a dict of columns, as lists."""
    field = sw.Field(source=expression, lengths="lengths", pad_value=0)
    batch = sw.Collator({"rows": field})(pa.table(table) if isinstance(table, dict) else table)
    return [
        row[:n] for row, n in zip(batch["rows"].tolist(), batch["lengths"].tolist(), strict=True)
    ]


def ids_of(texts, tokenizer, **options):
    return rows_of(sw.col("text").tokenize(tokenizer, **options), {"text": texts})
