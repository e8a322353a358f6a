"""What a batch holds under `pack_to`, against a plain loop, a real model and TRL."""

import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engine_tools import pick

import stridewise as sw
from stridewise import Field, col, concat_list

MODEL = "distilbert/distilgpt2"
LICENCE = (Path(__file__).parents[2] / "LICENSE-APACHE").read_text()
PARAGRAPHS = [" ".join(text.split()) for text in LICENCE.split("\n\n") if len(text.split()) > 8]
EXTRAS = {name: name for name in ["positions", "segments", "mask", "offsets", "lengths"]}


def naive_batch(packs, pack_to):
    """The outputs for lists of sequences."""
    out = {name: [] for name in ["x", "labels", "positions", "segments", "mask"]}
    real, spans = [], []
    for pack in packs:
        room = pack_to - sum(map(len, pack))
        lengths = [*map(len, pack), *[room] * (room > 0)]
        padding = np.full((room, *pack[0].shape[1:]), -7)
        firsts = [np.concatenate([np.full_like(part[:1], -100), part[1:]]) for part in pack]
        out["x"].append(np.concatenate([*pack, padding]))
        out["labels"].append(np.concatenate([*firsts, padding]))
        out["positions"].append(np.concatenate([np.arange(n) for n in lengths]))
        out["segments"].append(np.repeat([*range(1, len(pack) + 1), 0][: len(lengths)], lengths))
        out["mask"].append(np.arange(pack_to) < pack_to - room)
        real += map(len, pack)
        spans += lengths
    dtypes = {"x": "int32", "segments": "int32", "mask": "bool"}
    return {name: np.array(rows, dtypes.get(name, "int64")) for name, rows in out.items()} | {
        "offsets": np.cumsum([0, *spans], dtype="int32"),
        "lengths": np.array(real),
        "longest": max(spans),
    }


def wrapped_packs(sequences, pack_to):
    """Lists of (row, sequence), cut wherever a pack is full."""
    packs, room = [], 0
    for row, rest in sequences:
        while len(rest):
            if room == 0:
                packs.append([])
                room = pack_to
            packs[-1].append((row, rest[:room]))
            rest, room = rest[room:], max(room - len(rest), 0)
    return packs


@pytest.mark.parametrize("seed", range(3))
def test_wrapped_packs_agree_with_a_plain_loop(seed, threads):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        trailing, pack_to = pick(rng, [(), (), (2,)]), pick(rng, [1, 7, 32])
        flat, divided = rng.random(2) < 0.4
        truncate_to, side = pick(rng, [None, 9]), pick(rng, ["left", "right"])
        docs = [rng.integers(1, 9, rng.integers(1, 4)) for _ in range(12)]
        rows = [rng.integers(0, 999, (sum(lengths), *trailing), "int32") for lengths in docs]
        table = {"x": rows, "docs": docs, "id": np.arange(12), "name": list("abcdefghijkl")}
        shared = {"packed": True, "pad_value": -7, "truncate_to": truncate_to}
        shared |= {"truncate_side": side, "batch_axis": bool(flat)}
        shared |= {"documents": "docs" if divided else None}
        halves = concat_list([col("x").slice(0, 3), col("x").slice(3)])
        fields = {
            "x": Field(**shared, **EXTRAS, max_length="longest"),
            "labels": Field(source=halves, dtype="int64", first_value=-100, **shared),
            "id": Field(),
            "name": Field(),
            "docs": Field(as_list=True),
        }
        sequences = []
        for number, row in enumerate(rows):
            kept = slice(-(truncate_to or 99), None) if side == "left" else slice(truncate_to)
            owner = np.repeat(np.arange(len(docs[number])) * divided, docs[number])[kept]
            sequences += [(number, row[kept][owner == doc]) for doc in np.unique(owner)]
        packs = wrapped_packs(sequences, pack_to)
        loader = sw.Loader(table, fields, batch_size=3, pack_to=pack_to, packing="wrapped")
        for start, batch in zip(range(0, len(packs), 3), loader, strict=True):
            own = packs[start : start + 3]
            expected = naive_batch([[part for _, part in pack] for pack in own], pack_to)
            for name, values in expected.items():
                if flat and np.ndim(values) > 1:
                    values = values.reshape(1, -1, *values.shape[2:])
                np.testing.assert_array_equal(batch[name], values, name, strict=True)
            ids = [row for pack in own for row, _ in pack]
            assert (batch["id"].tolist(), batch["name"]) == (ids, [table["name"][n] for n in ids])
            assert [row.tolist() for row in batch["docs"]] == [docs[n].tolist() for n in ids]


def test_packs_follow_the_length_axis_and_a_permutation():
    rows = [np.arange(2 * n).reshape(2, n) + 10 * n for n in [3, 4]]
    stream = np.hstack([*rows, np.zeros((2, 1), int)])
    fields = {
        "x": Field(packed=True, length_axis=1),
        "turned": Field(source="x", packed=True, length_axis=1, permute=(1, 0)),
    }
    (batch,) = sw.Loader({"x": rows}, fields, batch_size=2, pack_to=4, packing="wrapped")
    assert np.array_equal(batch["x"], np.hsplit(stream, 2))
    assert np.array_equal(batch["turned"], stream.T.reshape(2, 4, 2))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"y": Field()}, 'field "y".*packed=True or as_list=True'),
        ({"y": Field(packed=True)}, 'row 1.*field "x".*equal lengths'),
        ({"y": Field(source="x", packed=True, pad_side="left")}, "pad_side"),
        ({"y": Field(source=col("y").apply(np.abs), packed=True)}, "row 1.*equal lengths"),
    ],
)
def test_fields_that_cannot_be_packed_are_refused(fields, words):
    table = {"x": [[1, 2], [3, 4]], "y": [[1, 2], [3]]}
    with pytest.raises(ValueError, match=words):
        list(sw.Loader(table, {"x": Field(packed=True)} | fields, batch_size=1, pack_to=8))


@pytest.fixture(scope="module")
def tokenizer():
    import transformers

    return transformers.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def model():
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()


@pytest.fixture(scope="module")
def completions(tokenizer):
    """Short prompts and answers, also joined, with a mask of the answer."""
    texts = tokenizer(PARAGRAPHS[:8])["input_ids"]
    prompts = [ids[: 3 + at] for at, ids in enumerate(texts)]
    answers = [ids[3 + at : 8 + 3 * at] for at, ids in enumerate(texts)]
    pairs = list(zip(prompts, answers, strict=True))
    return {
        "prompt": prompts,
        "answer": answers,
        "input_ids": [[*p, *a, tokenizer.eos_token_id] for p, a in pairs],
        "completion_mask": [[0] * len(p) + [1] * (len(a) + 1) for p, a in pairs],
    }


def test_the_loss_on_packs_is_that_of_the_rows_alone(model, completions):
    import torch

    ids, labels = (
        {"source": "input_ids"},
        {"source": col("input_ids").where("completion_mask", -100)},
    )

    def total_loss(fields, **options):
        total = 0.0
        for batch in sw.Loader(completions, fields, format="torch", **options):
            with torch.no_grad():
                mean = model(**batch, use_cache=False).loss
            total += float(mean * (batch["labels"][:, 1:] != -100).sum())
        return total

    alone = total_loss({"input_ids": Field(**ids), "labels": Field(**labels)}, batch_size=1)
    packed = {
        "input_ids": Field(**ids, packed=True, positions="position_ids"),
        "labels": Field(**labels, packed=True, first_value=-100, pad_value=-100),
    }
    options = {"batch_size": 2, "pack_to": 64, "shuffle": True}
    assert total_loss(packed, **options) == pytest.approx(alone, rel=1e-4)
    # Without the positions, a row would see its pack-mates.
    packed["input_ids"] = Field(**ids, packed=True)
    assert total_loss(packed, **options) != pytest.approx(alone, rel=1e-3)


@pytest.mark.parametrize("padding_free", [False, True])
def test_labels_equal_those_of_trl(model, tokenizer, completions, padding_free, tmp_path):
    import datasets
    import trl

    stored = {name: completions[name] for name in ["input_ids", "completion_mask"]}
    options = {"completion_only_loss": True, "max_length": None, "bf16": False, "use_cpu": True}
    config = trl.SFTConfig(tmp_path, report_to="none", **options)
    trainer = trl.SFTTrainer(
        model, config, train_dataset=datasets.Dataset.from_dict(stored), processing_class=tokenizer
    )
    trainer.data_collator.padding_free = padding_free
    theirs = trainer.data_collator(list(trainer.train_dataset))

    eos = tokenizer.eos_token_id
    form = {"packed": True, "batch_axis": True} if padding_free else {}
    labels = {"pad_value": -100, "first_value": -100 if padding_free else None, **form}
    fields = {
        "input_ids": Field(source=concat_list(["prompt", "answer", eos]), pad_value=eos, **form),
        "labels": Field(source=col("input_ids").where("completion_mask", -100), **labels),
        "joined": Field(
            source=concat_list([col("prompt").full_like(-100), "answer", eos]), **labels
        ),
    }
    ours = sw.Collator(fields)(completions)
    for name, other in [("input_ids", "input_ids"), ("labels", "labels"), ("joined", "labels")]:
        np.testing.assert_array_equal(ours[name], theirs[other].numpy(), strict=True)


@pytest.mark.parametrize(
    ("packing", "shuffle"), [("wrapped", False), ("wrapped", True), ("best_fit", True)]
)
def test_raw_text_is_tokenised_packed_and_resumed_on_two_ranks(
    tokenizer, packing, shuffle, tmp_path
):
    texts = [f"{copy}. {text}" for copy in range(6) for text in PARAGRAPHS]
    for shard in range(3):
        part = pa.table({"text": texts[shard::3]})
        pq.write_table(part, tmp_path / f"part-{shard}.parquet", row_group_size=10)
    eos = tokenizer.eos_token_id

    def tokenise(piece):
        return {"ids": tokenizer(piece["text"])["input_ids"]}

    def loader(rank):
        fields = {"ids": Field(source=concat_list(["ids", eos]), packed=True, **EXTRAS)}
        options = {"pack_to": 320, "packing": packing, "shuffle": shuffle, "shuffle_buffer": 30}
        table = sw.open_table(tmp_path).map(tokenise)
        share = {"rank": rank, "world_size": 2, "uneven": "allow"}
        return sw.Loader(table, fields, batch_size=2, **options, **share)

    def tokens(batches):
        return [token for batch in batches for token in batch["ids"][batch["mask"]].tolist()]

    documents, given = Counter(), Counter()
    for rank in range(2):
        stopped, resumed = loader(rank), loader(rank)
        stream = tokens(itertools.islice(stopped, 3))
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        stream += tokens(resumed)
        assert stream == tokens(loader(rank))
        documents.update(tokenizer.decode(stream).split(tokenizer.eos_token)[:-1])
        given.update(stream)
    assert given == Counter(token for ids in tokenizer(texts)["input_ids"] for token in [*ids, eos])
    # Shuffling wrapped packs parts the two ends of a document that was cut.
    assert documents == Counter(texts) or (packing, shuffle) == ("wrapped", True)
