"""Chats and preference pairs train SmolLM2 as TRL's own pipelines do."""

import copy

import datasets
import pytest
import transformers
import trl
from text_tools import SMOL, said, write_lines

import stridewise as sw
import stridewise.torch
from stridewise.torch import DataLoader

ROWS, BATCH_SIZE = 4, 2
# So many of SmolLM2's tokens have the roles and these words.
VOCABULARY = 10_000
SENTENCE = "cat was on a new road and we all saw that it had no way to go home"
WORDS = SENTENCE.split()


class SFTTrainer(stridewise.torch.Trainer, trl.SFTTrainer):
    pass


class DPOTrainer(stridewise.torch.Trainer, trl.DPOTrainer):
    pass


@pytest.fixture(scope="module")
def model():
    """Its first two layers, through which packed conversations could see each other."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOL, num_hidden_layers=2, dtype="float32"
    )
    # The rest of the vocabulary would take most of the time.
    model.resize_token_embeddings(VOCABULARY)
    return model


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOL)


def conversation(number, turns):
    roles = ["system", *["user", "assistant"] * 2][: 1 + turns]
    texts = (" ".join(["the", *WORDS[turn : 5 + 3 * number]]) for turn in range(len(roles)))
    return list(map(said, roles, texts))


def options(folder):
    """Two updates, so that the second loss shows the first one's gradients."""
    return {
        "output_dir": folder,
        "max_steps": 2,
        "per_device_train_batch_size": BATCH_SIZE,
        "train_sampling_strategy": "sequential",
        "optim": "sgd",
        "learning_rate": 0.01,
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "disable_tqdm": True,
        "report_to": [],
    }


def logged(trainer, key="loss"):
    trainer.train()
    return [entry[key] for entry in trainer.state.log_history if key in entry]


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    rows = [{"messages": conversation(number, 2 + number % 2 * 2)} for number in range(ROWS)]
    return write_lines(tmp_path_factory.mktemp("chats") / "chats.jsonl", rows)


@pytest.fixture(scope="module")
def losses_of_trl(model, tokenizer, chats):
    rows = datasets.Dataset.from_json(str(chats), cache_dir=chats.parent)
    config = trl.SFTConfig(
        assistant_only_loss=True, pad_to_multiple_of=None, **options(chats.parent)
    )
    trainer = trl.SFTTrainer(
        copy.deepcopy(model), config, train_dataset=rows, processing_class=tokenizer
    )
    return logged(trainer)


def chat_loader(chats, rows=ROWS, **layout):
    ids = sw.col("messages").chat(SMOL)
    labels = ids.where(ids.assistant_mask(), -100)
    marks = {"positions": "position_ids"} if layout else {"mask": "attention_mask"}
    fields = {
        "input_ids": sw.Field(source=ids, dtype="int64", **layout, **marks),
        "labels": sw.Field(source=labels, dtype="int64", pad_value=-100, **layout),
    }
    return DataLoader(sw.read_table(chats)[:rows], fields, batch_size=BATCH_SIZE)


def test_padded_chats_train_in_trainer_with_the_losses_of_trl(
    model, chats, losses_of_trl, tmp_path
):
    arguments = transformers.TrainingArguments(**options(tmp_path))
    trainer = stridewise.torch.Trainer(
        copy.deepcopy(model), arguments, train_dataset=chat_loader(chats)
    )
    assert logged(trainer) == pytest.approx(losses_of_trl, rel=1e-4)


def test_packed_chats_train_and_evaluate_in_sft_trainer_with_the_losses_of_trl(
    model, tokenizer, chats, losses_of_trl, tmp_path
):
    packed = {"packed": True, "batch_axis": True}
    first_batch = chat_loader(chats, BATCH_SIZE)
    trainer = SFTTrainer(
        copy.deepcopy(model),
        trl.SFTConfig(**options(tmp_path)),
        train_dataset=chat_loader(chats, **packed),
        eval_dataset=first_batch,
        processing_class=tokenizer,
    )
    for given in None, first_batch:
        assert trainer.evaluate(given)["eval_loss"] == pytest.approx(losses_of_trl[0], rel=1e-4)
    assert logged(trainer) == pytest.approx(losses_of_trl, rel=1e-4)


def test_preference_pairs_train_in_dpo_trainer_with_the_losses_of_trl(model, tokenizer, tmp_path):
    rows = []
    for number in range(ROWS):
        *prompt, chosen = conversation(number, 2)
        rejected = said("assistant", " ".join(["the", *WORDS[-2 - number :]]))
        rows.append({"prompt": prompt, "chosen": [chosen], "rejected": [rejected]})
    pairs = sw.read_table(write_lines(tmp_path / "pairs.jsonl", rows))

    fields = {}
    for side in "chosen", "rejected":
        ids = sw.concat_list(["prompt", side]).chat(tokenizer)
        fields[side] = sw.Field(source=ids, as_list=True)
        fields[f"{side}_mask"] = sw.Field(source=ids.assistant_mask(), as_list=True)
    padded = {"input_ids": sw.Field(dtype="int64", mask="attention_mask")}
    pad = sw.Collator(padded | {"completion_mask": sw.Field()}, format="torch")

    def stack_sides(batch, rng):
        masks = batch["chosen_mask"] + batch["rejected_mask"]
        return pad({"input_ids": batch["chosen"] + batch["rejected"], "completion_mask": masks})

    def losses(trainer_class, data):
        config = trl.DPOConfig(pad_to_multiple_of=None, **options(tmp_path))
        trainer = trainer_class(
            copy.deepcopy(model), model, config, train_dataset=data, processing_class=tokenizer
        )
        return logged(trainer) + [entry["logps/chosen"] for entry in trainer.state.log_history[:2]]

    loader = DataLoader(pairs, fields, batch_size=BATCH_SIZE, transform=stack_sides)
    expected = losses(trl.DPOTrainer, datasets.Dataset.from_list(rows))
    assert losses(DPOTrainer, loader) == pytest.approx(expected, rel=1e-4)
