"""`chat` and `assistant_mask` against transformers, over all the templates that TRL ships."""

import functools
import json
import re
from collections import Counter

import pyarrow as pa
import pytest
import transformers
from text_tools import (
    CONVERSATIONS,
    SMOL,
    auto_tokenizer,
    awkward_texts,
    model_folder,
    rows_of,
    said,
    small_tokenizer,
    trl_templates,
)

import stridewise as sw

TEMPLATES = trl_templates()
UNTAGGED = [name for name, text in TEMPLATES.items() if not re.search(r"{%-?\s*generation", text)]


def theirs(tokenizer, template, messages, tools=None):
    """The ids and the mask that transformers gives, unless the template fails there."""
    try:
        encoded = tokenizer.apply_chat_template(
            messages, tools, chat_template=template, return_assistant_tokens_mask=True
        )
    except Exception:  # noqa: BLE001
        return None, None
    return encoded["input_ids"], [bool(bit) for bit in encoded["assistant_masks"]]


@functools.cache
def expected(name):
    """For each conversation."""
    return [theirs(small_tokenizer(), TEMPLATES[name], *case) for case in CONVERSATIONS.values()]


@functools.cache
def found(name):
    """For each conversation, our ids and our mask, either of which is None if it raises."""

    def row(make, messages, tools):
        table = {"messages": [json.dumps(messages)], "tools": [tools and json.dumps(tools)]}
        try:
            return rows_of(make(), pa.table(table).cast(pa.schema(dict.fromkeys(table, "utf8"))))[0]
        except (ValueError, sw.FormatError):
            return None

    ids = sw.col("messages").chat(small_tokenizer(), template=TEMPLATES[name], tools="tools")
    mask = functools.cache(ids.assistant_mask)
    return [(row(lambda: ids, *case), row(mask, *case)) for case in CONVERSATIONS.values()]


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_ids_and_a_tagged_mask_are_those_of_transformers(name):
    assert any(ids for ids, _ in expected(name))
    for (ids, mask), (their_ids, their_mask) in zip(found(name), expected(name), strict=True):
        assert ids == their_ids
        if ids and name not in UNTAGGED:
            assert mask == (their_mask if any(their_mask) else None)


@pytest.mark.parametrize("name", UNTAGGED)
def test_a_mask_that_is_worked_out_has_all_that_the_assistant_says_and_no_more(name):
    decode = small_tokenizer().decode
    for ids, mask in found(name):
        if mask:
            marked = decode([token for token, is_said in zip(ids, mask, strict=True) if is_said])
            assert "hidden" not in marked and marked.count("spoken") == decode(ids).count("spoken")


def test_masks_that_are_worked_out_equal_those_of_trls_tagged_versions():
    counts = Counter()
    for name in UNTAGGED:
        tagged = expected(f"{name}_training") if f"{name}_training" in TEMPLATES else None
        for number, (ids, mask) in enumerate(found(name)):
            # Some of TRL's versions also change the text, and keep the reasoning of earlier turns.
            if ids and mask and tagged and ids == tagged[number][0]:
                assert mask == tagged[number][1], (name, list(CONVERSATIONS)[number])
                counts["equal"] += 1
            elif ids:
                counts["no like text" if mask else "raise"] += 1
        raising = [mask is None for ids, mask in found(name) if ids]
        counts["templates that always raise"] += all(raising)
        counts["templates that never raise"] += not any(raising)
    print(f"Of {len(TEMPLATES)} templates, {len(UNTAGGED)} have no tags: {dict(counts)}")
    assert counts["equal"] > 4 * counts["raise"] > 0


def llama_like():
    """A SentencePiece BPE, which puts a space before the text, and spells other scripts in bytes."""
    words = ["▁", *"abcdefghijklmnopqrstuvwxyz", "▁t", "▁th", "▁the", "▁▁"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    merges = [("▁", "t"), ("▁t", "h"), ("▁th", "e"), ("▁", "▁")]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.LlamaTokenizer(vocab=vocabulary, merges=merges)


@pytest.mark.parametrize(
    "make, name",
    [
        (lambda: auto_tokenizer(SMOL), "smollm2"),
        (lambda: transformers.Qwen2Tokenizer.from_pretrained(model_folder(SMOL)), "qwen2_5"),
        (llama_like, "tinyllama"),
    ],
    ids=["a byte without a token", "a normaliser", "SentencePiece"],
)
def test_masks_fall_on_the_tokens_of_transformers_in_awkward_text(make, name):
    tokenizer, texts = make(), iter(awkward_texts(800, seed=1))
    chats = [[said(role, next(texts)) for role in ["user", "assistant"] * 2] for _ in range(200)]
    tagged = TEMPLATES[f"{name}_training"]
    wanted = [theirs(tokenizer, tagged, messages) for messages in chats]
    for template in tagged, TEMPLATES[name]:
        ids = sw.col("messages").chat(tokenizer, template=template)
        rows = [rows_of(one, {"messages": chats}) for one in [ids, ids.assistant_mask()]]
        cases = zip(chats, *rows, wanted, strict=True)
        differing = [messages for messages, ids, mask, both in cases if (ids, mask) != both]
        assert not differing[:2], len(differing)
