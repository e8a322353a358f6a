"""Batches in the loops that users have: transformers, DataLoader and torch.distributed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, IterableDataset

import stridewise as sw
from stridewise import Field

ROOT = Path(__file__).parents[2]
MODEL = "distilbert/distilgpt2"
# A Dataset stores token ids as int32.
MASKED = {"dtype": "int64", "mask": "attention_mask", "mask_dtype": "int64"}
LABELS = {"dtype": "int64", "source": "input_ids"}


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()


@pytest.fixture(scope="module")
def dataset(tokenizer):
    lines = (ROOT / "LICENSE-APACHE").read_text().splitlines()
    texts = [line.strip() for line in lines if line.strip()][:24]
    return datasets.Dataset.from_dict({"input_ids": tokenizer(texts)["input_ids"]})


def assert_same_batches(dataset, fields, theirs):
    """That a Collator and a Loader both give what `theirs` does. Gives the last two batches."""
    collator = sw.Collator(fields, format="torch")
    loader = sw.Loader(dataset, fields, batch_size=8, format="torch")
    for examples, loaded in zip(DataLoader(dataset, 8, collate_fn=list), loader, strict=True):
        expected = dict(theirs(examples))
        torch.testing.assert_close(collator(examples), expected, rtol=0, atol=0)
        torch.testing.assert_close(loaded, expected, rtol=0, atol=0)
    return loaded, expected


def assert_same_output(model, ours, theirs):
    with torch.no_grad():
        found, expected = model(**ours), model(**theirs)
    assert torch.isfinite(found.loss)
    torch.testing.assert_close((found.loss, found.logits), (expected.loss, expected.logits))


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_equals_that_of_transformers(tokenizer, dataset, side, monkeypatch):
    monkeypatch.setattr(tokenizer, "padding_side", side)
    padding = {"pad_value": tokenizer.pad_token_id, "pad_side": side, "multiple_of": 8}
    fields = {"input_ids": Field(**padding, **MASKED)}
    theirs = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    assert_same_batches(dataset, fields, theirs)


def test_language_modelling_equals_that_of_transformers(tokenizer, dataset, model):
    pad = tokenizer.pad_token_id
    fields = {
        "input_ids": Field(pad_value=pad, **MASKED),
        "labels": Field(**LABELS, pad_value=-100),
    }
    theirs = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    ours, expected = assert_same_batches(dataset, fields, theirs)
    assert_same_output(model, ours, expected)
    assert_same_output(model, ours | {"attention_mask": ours["attention_mask"].bool()}, expected)


@pytest.mark.parametrize("labels", ["input_ids", "labels"])
def test_flattening_equals_that_of_transformers(dataset, model, labels):
    if labels == "labels":
        masked = [[-100] * (len(row) // 2) + row[len(row) // 2 :] for row in dataset["input_ids"]]
        dataset = dataset.add_column("labels", masked)
    fields = {
        "input_ids": Field(
            dtype="int64",
            packed=True,
            batch_axis=True,
            positions="position_ids",
            offsets=("cu_seq_lens_q", "cu_seq_lens_k"),
            max_length=("max_length_q", "max_length_k"),
        ),
        "labels": Field(
            source=labels, dtype="int64", packed=True, batch_axis=True, first_value=-100
        ),
    }
    theirs = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    assert_same_output(model, *assert_same_batches(dataset, fields, theirs))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_collator_serves_dataloader_workers(start):
    rows = [np.full((n % 5 + 1, 2**15), n, "float32") for n in range(12)]
    examples = [{"x": row} for row in rows]
    collator = sw.Collator({"x": Field(dtype="bfloat16")}, format="torch")
    # This starts the thread pool, which a forked worker inherits without its threads.
    collator(examples)
    workers = {"num_workers": 2, "multiprocessing_context": start}
    batches = DataLoader(examples, 4, collate_fn=collator, **workers)
    for first, batch in zip(range(0, 12, 4), batches, strict=True):
        tensors = [torch.from_numpy(row).bfloat16() for row in rows[first : first + 4]]
        assert torch.equal(batch["x"], torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True))


def test_a_loader_refuses_to_run_in_one_of_several_workers():
    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(sw.Loader({"x": [1, 2, 3]}, {"x": Field()}, batch_size=2))

    def batches(workers):
        return DataLoader(Wrapped(), None, num_workers=workers, multiprocessing_context="fork")

    assert [batch["x"].tolist() for batch in batches(1)] == [[1, 2], [3]]
    with pytest.raises(RuntimeError, match="several DataLoader workers"):
        list(batches(2))


RANK = """
import json, sys
import torch, torch.distributed as dist
import stridewise as sw

rank, rendezvous, table = int(sys.argv[1]), sys.argv[2], sw.read_table(sys.argv[3])
dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
fields = {"id": sw.Field(), "x": sw.Field()}
options = dict(max_tokens=256, bucket_by="x", shuffle=True, rank=rank, world_size=2)

def train(loader):
    for batch in loader:
        # With unequal steps, one rank would wait here for ever.
        dist.all_reduce(batch["x"].sum())
        yield batch["id"].tolist(), loader.state_dict()

steps = list(train(sw.Loader(table, fields, format="torch", **options)))
checkpoint = [json.dumps(steps[4][1])]
dist.broadcast_object_list(checkpoint, src=0)
resumed = sw.Loader(table, fields, format="torch", **options)
resumed.load_state_dict(json.loads(checkpoint[0]))
print(json.dumps([[ids for ids, _ in run] for run in (steps, train(resumed))]))
dist.destroy_process_group()
"""


def test_two_ranks_take_equal_steps_and_resume(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 99, 150)
    table = {"id": np.arange(150), "x": [np.ones(n, "int64") for n in lengths]}
    sw.write_table(table, tmp_path / "table.arrow")
    paths = [tmp_path / "rendezvous", tmp_path / "table.arrow"]
    options = {"env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, n, *paths], **options) for n in "01"]
    try:
        outputs = [rank.communicate(timeout=200)[0].splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    (first, first_resumed), (second, second_resumed) = map(json.loads, outputs)
    assert len(first) == len(second) > 5
    assert {n for ids in first + second for n in ids} == set(range(150))
    assert (first_resumed, second_resumed) == (first[5:], second[5:])


def test_the_example_learns_to_tell_the_speakers_apart():
    command = [sys.executable, ROOT / "examples" / "train_classifier.py"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert float(printed.split()[-1].rstrip("%")) > 90
