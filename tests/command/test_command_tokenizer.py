"""`--tokenizer` in `convert` and `batch`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import read_arrow, refusal, run
from safetensors.numpy import load_file
from text_tools import CONVERSATIONS, real_texts, said, small_tokenizer, trl_templates, write_lines

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TEXTS = [text[: 40 * number] for number, text in enumerate(real_texts()[:40])]
TOKENIZER = ["--tokenizer", "model"]


@pytest.fixture(autouse=True)
def corpus(in_empty_folder):
    small_tokenizer().save_pretrained("model")
    Path("model/chat_template.jinja").write_text(trl_templates()["qwen2_5"])
    table = pa.table({"url": ["a"] * len(TEXTS), "text": TEXTS, "id": range(len(TEXTS))})
    pq.write_table(table, "corpus.parquet", row_group_size=7)
    lines = "".join(json.dumps(row) + "\n" for row in table.to_pylist())
    Path("corpus.json.gz").write_bytes(gzip.compress(lines.encode()))


def expected_ids():
    return small_tokenizer()(TEXTS)["input_ids"]


@pytest.mark.parametrize("source", ["corpus.parquet", "corpus.json.gz"])
def test_convert_puts_the_ids_in_the_place_of_the_text(source):
    run("convert", source, "ids.parquet", *TOKENIZER)
    table = pq.read_table("ids.parquet")
    assert table.column_names == ["url", "id", "input_ids"]
    assert table["input_ids"].to_pylist() == expected_ids()


def test_convert_ends_documents_and_casts_their_ids():
    narrow = ["--only", "text", "--cast", "input_ids=uint16"]
    run("convert", "corpus.parquet", "ids.arrow", *TOKENIZER, "--append-eos", *narrow)
    ids = read_arrow("ids.arrow")["input_ids"]
    assert ids.type.value_type == pa.uint16()
    assert ids.to_pylist() == [[*row, small_tokenizer().eos_token_id] for row in expected_ids()]


def test_convert_writes_the_ids_as_arrays():
    run("convert", "corpus.json.gz", "ids.npz", *TOKENIZER, "--only", "text")
    with np.load("ids.npz") as arrays:
        assert [arrays[name].tolist() for name in sorted(arrays)] == expected_ids()


@pytest.mark.parametrize("source", ["corpus.parquet", "corpus.json.gz"])
@pytest.mark.parametrize(
    "order", [["-b", 8], ["--max-tokens", 2000, "--shuffle", "--shuffle-buffer", 9]]
)
def test_batch_pads_the_ids(source, order):
    run("batch", source, "batches", *TOKENIZER, *order)
    found = {}
    for batch in map(load_file, Path("batches").iterdir()):
        for row, number in enumerate(batch["id"]):
            found[number] = batch["input_ids"][row][batch["input_ids_mask"][row]].tolist()
    assert found == dict(enumerate(expected_ids()))


def test_chats_get_the_ids_and_the_mask_of_transformers():
    chats = [CONVERSATIONS[name] for name in ["system", "four turns", "tool call"]]
    as_text = [{"messages": json.dumps(m), "tools": t and json.dumps(t)} for m, t in chats]
    write_lines("text.jsonl", as_text)
    write_lines("lists.jsonl", [{"messages": messages} for messages, _ in chats[:2]])
    options = {"chat_template": trl_templates()["qwen2_5_training"]}
    options["return_assistant_tokens_mask"] = True
    expected = [small_tokenizer().apply_chat_template(m, t, **options) for m, t in chats]
    for name, count in [("text", 3), ("lists", 2)]:
        run("convert", f"{name}.jsonl", f"{name}.parquet", *TOKENIZER, "--assistant-mask")
        table = pq.read_table(f"{name}.parquet")
        for column in "input_ids", "assistant_masks":
            assert table[column].to_pylist() == [row[column] for row in expected[:count]]


def test_another_template_and_another_column_may_be_named():
    write_lines("chats.jsonl", [{"text": "unused", "turns": [said("user", "Hello")]}])
    Path("mine.jinja").write_text("{{ messages[0].content }}!")
    named = ["--text-column", "turns", "--chat-template", "mine.jinja"]
    run("convert", "chats.jsonl", "ids.parquet", *TOKENIZER, *named)
    expected = small_tokenizer()("Hello!")["input_ids"]
    assert pq.read_table("ids.parquet").to_pylist() == [{"text": "unused", "input_ids": expected}]


@pytest.mark.parametrize("command", [["convert", "out.parquet"], ["batch", "out"]], ids=str)
def test_a_bad_conversation_is_named_and_nothing_is_written(command):
    good, silent = CONVERSATIONS["one turn"][0], [said("user", "Hello")]
    table = pa.table({"messages": [good] * 12 + [silent]})
    pq.write_table(table, "chats.parquet", row_group_size=5)
    message = refusal(command[0], "chats.parquet", command[1], *TOKENIZER, "--assistant-mask")
    assert "chats.parquet" in message and "row 12" in message and "nothing to train" in message
    assert not Path(command[1]).exists()


@pytest.mark.parametrize(
    "columns, flags, words",
    [
        ({"a": ["x"], "b": ["y"]}, TOKENIZER, "--text-column"),
        ({"a": [1]}, TOKENIZER, "finds no text"),
        ({"a": [1]}, [*TOKENIZER, "--text-column", "a"], "not text"),
        ({"text": ["x"], "input_ids": [[1]]}, TOKENIZER, "--skip input_ids"),
        ({"text": ["x"]}, ["--tokenizer", "owner/name"], "hf download"),
    ],
)
def test_what_cannot_be_tokenised_is_refused_with_a_remedy(columns, flags, words):
    pq.write_table(pa.table(columns), "odd.parquet")
    assert words in refusal("convert", "odd.parquet", "out.parquet", *flags)
