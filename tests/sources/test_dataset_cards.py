"""The `configs:` of a README.md decide the files, as they do in datasets."""
# ruff: noqa: F811

import datasets
import pytest
from command_tools import refusal, run_json
from folder_tools import folder_of, numbers, parquet, publish  # noqa: F401
from hub_tools import DATASET, hub  # noqa: F401

import stridewise as sw

FILES = ["data/main.parquet", "data/rest.parquet", "en/b/0.parquet", "en/a/0.parquet"]
FILES += ["fr/train-0.parquet", "fr/test-0.parquet", "en/__pycache__/0.parquet"]
CARD = """---
license: mit
configs:
- config_name: plain
  default: true
  data_files: &plain
  - split: train
    path: data/main.parquet
  - {split: test, path: ["./data/r*", "data/absent-*"]}
- config_name: again
  data_files: *plain
- &english
  config_name: en
  data_dir: en
  data_files: [b/*, a/*.parquet]
- {<<: *english, config_name: "2020", data_files: "**/0.parquet"}
- config_name: fr
  data_dir: fr
---
Text, with a rule:

---
"""
CHOICES = [(None, "train"), ("again", "test"), ("en", "train"), ("2020", "train"), ("fr", "test")]


def write(folder, card, names=FILES):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(parquet(number))
    (folder / "README.md").write_text(card)
    return folder


def card_of(*configs):
    return f"---\nconfigs: [{', '.join(configs)}]\n---\n"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("card"), CARD)
    cache = str(tmp_path_factory.mktemp("cache"))
    return [
        list(datasets.load_dataset(str(folder), config, split=split, cache_dir=cache)["n"])
        for config, split in CHOICES
    ]


@pytest.mark.parametrize("card", [CARD, "\ufeff" + CARD.replace("\n", "\r\n")], ids=["LF", "BOM"])
def test_the_rows_are_those_that_datasets_gives(folder_of, card, expected):
    folder = folder_of(*FILES, card=card)
    assert [numbers(folder, config=config, split=split) for config, split in CHOICES] == expected


def test_a_card_on_the_hub_decides_too(hub, expected):
    files = {name: parquet(number) for number, name in enumerate(FILES)}
    hub.commit(files | {"README.md": CARD.encode()})
    assert [numbers(DATASET, config=config, split=split) for config, split in CHOICES] == expected


def test_a_choice_that_is_left_open_or_wrong_is_refused(tmp_path):
    write(tmp_path, CARD)
    for options, message in [
        ({}, "splits.*train.*test.*split="),
        ({"config": "fr"}, "splits.*test.*train.*split="),
        ({"config": "de"}, "no config .de. among.*plain"),
        ({"split": "validation"}, "no split .validation. among.*train"),
    ]:
        with pytest.raises(ValueError, match=message):
            sw.open_table(tmp_path, **options)
    write(tmp_path, CARD.replace("default: true", "default: false"))
    with pytest.raises(ValueError, match="plain.*no one default.*config="):
        sw.open_table(tmp_path, split="train")
    assert "--config" in refusal("stats", tmp_path)
    assert run_json("info", tmp_path)["rows"] == 6
    assert run_json("head", tmp_path, "--config", "en")["head"] == [{"n": 2}, {"n": 3}]


def test_a_glob_may_not_join_what_the_card_keeps_apart(folder_of):
    folder = folder_of(*FILES, card=CARD)
    with pytest.raises(ValueError, match="plain/train.*plain/test"):
        sw.open_table(f"{folder}/data/*")
    assert numbers(f"{folder}/en/*/*.parquet") == [3, 2]


def test_a_missing_shard_is_refused_only_if_the_card_would_name_it(tmp_path):
    configs = ["{config_name: all, data_files: a-*}", "{config_name: few, data_files: a-0*}"]
    write(tmp_path, card_of(*configs), ["a-0-of-2.parquet"])
    assert numbers(tmp_path, config="few") == [0]
    with pytest.raises(ValueError, match="a-1-of-2.* is missing"):
        numbers(tmp_path, config="all")


@pytest.mark.parametrize("path", ["absent.parquet", "absent/*"])
def test_files_that_are_not_there_are_named(tmp_path, path):
    write(tmp_path, card_of(f"{{config_name: a, data_files: {path}}}"))
    with pytest.raises(FileNotFoundError, match="absent"):
        sw.open_table(tmp_path)


@pytest.mark.parametrize("card", ["Text", "---\ntags: [\n---\n", "---\nconfigs: [a, b]\n---\n"])
def test_a_card_that_names_no_files_changes_nothing(tmp_path, card):
    assert numbers(write(tmp_path, card, ["0.parquet"])) == [0]


def aliases(levels, form):
    lines = [f"a{n + 1}: &a{n + 1} " + form.replace("@", f"*a{n}") for n in range(levels)]
    return "\n".join(["---", "a0: &a0 x", *lines, "configs: []", "---"])


HOSTILE = {
    "spelled out": aliases(40, "[@, @, @, @]"),
    "nested more": aliases(10_000, "{<<: @}"),
    "nested more than": "---\nconfigs:\n" + "- " * 100_000 + "x\n---\n",
    "alias is inside": "---\nconfigs: &a [*a]\n---\n",
    "damaged YAML": "---\nconfigs: [\n---\n",
    "no config_name": card_of("{data_files: a}"),
    "two configs": card_of("{config_name: a}", "{config_name: a}"),
    "a split and a path": card_of("{config_name: a, data_files: [{split: train}]}"),
    "1000 globs": card_of(f"{{config_name: a, data_files: [{'a*, ' * 1001}]}}"),
    "not inside": card_of("{config_name: a, data_files: ../*.parquet}"),
    "not inside the": card_of("{config_name: a, data_dir: /}"),
    "not inside the folder": card_of("{config_name: a, data_files: 'memory://a/b.parquet'}"),
}


@pytest.mark.parametrize("message", HOSTILE)
def test_a_broken_or_hostile_card_is_refused(tmp_path, message):
    write(tmp_path, HOSTILE[message], ["0.parquet"])
    with pytest.raises(sw.FormatError, match=f"README.md.*{message}"):
        sw.open_table(tmp_path)
    assert numbers(tmp_path / "*.parquet") == [0]
