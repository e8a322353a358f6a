"""Tokenisers, texts and conversations for the tests of tokenising."""

import functools
import importlib.util
import json
import pydoc_data.topics
import random
from pathlib import Path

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


def said(role, content, **others):
    return {"role": role, "content": content, **others}


def call_of(name, **arguments):
    return {
        "type": "function",
        "id": "abcdef123",
        "function": {"name": name, "arguments": arguments},
    }


WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'The "weather" in <a> café\'s city',
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "Its name", "enum": ["Zürich", "Oslo"]},
                "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
                "within": {"type": "number", "description": "Degrees", "default": 1e-05},
            },
            "required": ["city"],
        },
    },
}
CALL = said(
    "assistant", "", tool_calls=[call_of("weather", city="Zürich", days=[1, 2], within=0.5)]
)
RESULT = said("tool", "hidden: 21 °C", name="weather", tool_call_id="abcdef123")

# Each with its tools. What the assistant says has the word "spoken", and what others say "hidden".
CONVERSATIONS = {
    "one turn": ([said("user", "hidden one"), said("assistant", "spoken one")], None),
    "system": (
        [
            said("system", "hidden rule"),
            said("user", "hidden one"),
            said("assistant", "spoken one"),
        ],
        None,
    ),
    "four turns": (
        [
            said(role, f"{word} {number}")
            for number in range(4)
            for role, word in [("user", "hidden"), ("assistant", "spoken")]
        ],
        None,
    ),
    "awkward": (
        [
            said("user", "  hidden é 東京\x1c\n"),
            said("assistant", "\n <table>spoken 👩‍💻 \x1f\n"),
            said("user", "hidden {{ x }} <b>"),
            said("assistant", " spoken\r\n'two' \"too\"  "),
        ],
        None,
    ),
    "ends with the user": (
        [said("user", "hidden one"), said("assistant", "spoken one"), said("user", "hidden two")],
        None,
    ),
    "greeting": (
        [said("assistant", "spoken one"), said("user", "hidden"), said("assistant", "spoken two")],
        None,
    ),
    "reasoning": (
        [
            said("user", "hidden one"),
            said("assistant", "spoken one", reasoning_content="a thought"),
            said("user", "hidden two"),
            said("assistant", "spoken two", thinking="another", tool_calls=None),
        ],
        None,
    ),
    "think tags": (
        [
            said("user", "hidden one"),
            said("assistant", "<think>\na thought\n</think>\n\nspoken one"),
            said("user", "hidden two"),
            said("assistant", "<think>\nanother\n</think>\n\nspoken two"),
        ],
        None,
    ),
    "tool call": ([said("user", "hidden one"), CALL], [WEATHER]),
    "tool results": (
        [
            said("user", "hidden one"),
            CALL,
            RESULT,
            said("assistant", "spoken one"),
            said("user", "hidden two"),
            CALL,
            RESULT,
            said("assistant", "spoken two"),
        ],
        [WEATHER],
    ),
    "parts": (
        [
            said(role, [{"type": "text", "text": f"{word} {number}"}])
            for number in range(2)
            for role, word in [("user", "hidden"), ("assistant", "spoken")]
        ],
        None,
    ),
}


@functools.cache
def small_tokenizer():
    """A byte-level BPE of few merges, which is quick to load, and loses nothing of a text."""
    import tokenizers
    import transformers

    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(real_texts()[:9], vocab_size=400, show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(learner.to_str()),
        bos_token="<s>",
        eos_token="</s>",
    )


@functools.cache
def trl_templates():
    """The chat templates that TRL ships, by name. Those that end in `_training` are its own edits."""
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.jinja"))}


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
