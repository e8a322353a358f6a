"""`tokenize` gives the ids that transformers gives."""

import json
import shutil
from pathlib import Path

import pytest
import tokenizers
import transformers
from text_tools import SMOL, auto_tokenizer, awkward_texts, ids_of, model_folder, real_texts

TEXTS = real_texts() + awkward_texts(1500)


def assert_same_ids(ours, theirs, texts=TEXTS, **options):
    found = ids_of(texts, ours, **options)
    expected = theirs(texts, **options)["input_ids"]
    differing = [(text, a, b) for text, a, b in zip(texts, found, expected, strict=True) if a != b]
    assert not sorted(differing, key=lambda case: len(case[0]))[:3]


@pytest.mark.parametrize(
    "name",
    [
        SMOL,
        "distilbert/distilgpt2",
        "FacebookAI/roberta-base",
        "openai/whisper-tiny",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
        "sentence-transformers/all-mpnet-base-v2",
        "google-t5/t5-small",
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
def test_a_models_folder_gives_the_ids_of_its_auto_tokenizer(name):
    assert_same_ids(model_folder(name), auto_tokenizer(name))


@pytest.mark.parametrize("name", [SMOL, "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_a_tokenizer_of_transformers_gives_its_ids_without_special_tokens(name):
    assert_same_ids(auto_tokenizer(name), auto_tokenizer(name), add_special_tokens=False)


@pytest.mark.parametrize("name", [SMOL, "google-t5/t5-small"])
def test_a_file_of_another_name_is_taken_as_it_is_written(name, tmp_path):
    path = shutil.copy(Path(model_folder(name), "tokenizer.json"), tmp_path / "alone.json")
    assert_same_ids(path, transformers.PreTrainedTokenizerFast(tokenizer_file=str(path)))


def test_a_name_on_the_hub_and_the_file_in_a_folder_stand_for_the_folder():
    # transformers splits these otherwise than SmolLM2's file alone would.
    texts = ["a  1", "in 2024"]
    for tokenizer in SMOL, Path(model_folder(SMOL), "tokenizer.json"):
        assert_same_ids(tokenizer, auto_tokenizer(SMOL), texts)


def test_the_truncation_and_padding_in_a_file_are_ignored():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    backend = tokenizers.Tokenizer.from_file(f"{model_folder(name)}/tokenizer.json")
    assert backend.truncation and backend.padding
    for tokenizer in model_folder(name), backend:
        assert_same_ids(tokenizer, auto_tokenizer(name), ["short", "long " * 1000])


def test_tokens_that_were_added_in_python_count():
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(SMOL))
    tokenizer.add_tokens(["quick brown", tokenizers.AddedToken("мир", lstrip=True, rstrip=True)])
    assert_same_ids(tokenizer, tokenizer)
    tokenizer.split_special_tokens = True
    assert_same_ids(tokenizer, tokenizer, ["a<|im_end|>b"])


@pytest.fixture(scope="module")
def sentencepiece_bpe():
    """A tokenizer.json as Llama 2's and Mistral's are, with a vocabulary that is learnt here."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2000, special_tokens=first, show_progress=False
    )
    learner.train_from_iterator(real_texts() + ["мир 東京 é ....."] * 20, trainer)
    written = json.loads(learner.to_str())
    written["added_tokens"] = written["added_tokens"][:3]
    written["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    written["model"]["vocab"]["▁▁"] = len(written["model"]["vocab"])
    written["model"]["merges"].append(["▁", "▁"])
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(written | {"pre_tokenizer": None}))
    tokenizer.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", 1)]
    )
    return tokenizer.to_str()


def folder_with(folder, pipeline, model_type, config):
    (folder / "tokenizer.json").write_text(pipeline)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


@pytest.mark.parametrize(
    "model_type, config",
    [
        ("llama", {"tokenizer_class": "LlamaTokenizer"}),
        ("llama", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True, "pad_token": "<new>"}),
        ("llama", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}),
        ("llama", {"tokenizer_class": "PreTrainedTokenizerFast", "add_eos_token": True}),
        ("llama", {}),
        ("mistral", {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
        ("phi3", {"tokenizer_class": "LlamaTokenizer", "additional_special_tokens": ["[CLS]"]}),
        ("gemma", {"tokenizer_class": "GemmaTokenizer"}),
    ],
)
def test_sentencepiece_bpe_follows_the_class_that_transformers_picks(
    model_type, config, sentencepiece_bpe, tmp_path
):
    folder = folder_with(tmp_path, sentencepiece_bpe, model_type, config)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_ids(folder, theirs)
    assert_same_ids(theirs, theirs, TEXTS[-300:])


@pytest.mark.parametrize(
    "model_type, config",
    [
        ("qwen2", {"tokenizer_class": "LlamaTokenizer"}),
        ("qwen3_5", {"tokenizer_class": "Qwen2Tokenizer"}),
        ("gpt_neox", {"tokenizer_class": "GPTNeoXTokenizer", "add_prefix_space": True}),
        ("llama", {"tokenizer_class": "LlamaTokenizer"}),
        ("clip", {"tokenizer_class": "CLIPTokenizer"}),
    ],
)
def test_byte_level_bpe_follows_the_class_that_transformers_picks(model_type, config, tmp_path):
    suffix = {"end_of_word_suffix": "</w>"} if model_type == "clip" else {}
    learner = tokenizers.Tokenizer(tokenizers.models.BPE(**suffix))
    learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
        **suffix,
    )
    learner.train_from_iterator(TEXTS, trainer)
    folder = folder_with(tmp_path, learner.to_str(), model_type, config)
    assert_same_ids(folder, transformers.AutoTokenizer.from_pretrained(folder))
