"""A class has one number: in each split, in each source of a Mix, and in each shard."""
# ruff: noqa: F811

import json
import os
import pickle
from pathlib import Path

import datasets
import pytest
from command_tools import refusal, run
from folder_tools import folder_of, publish  # noqa: F401
from torchvision.datasets.folder import find_classes

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


def loaded(source, name="label"):
    values = next(iter(sw.Loader(source, {name: sw.Field()}, batch_size=99)))[name]
    return values if isinstance(values, list) else values.tolist()


def assert_label_raises(table, message):
    for lazy in [table, pickle.loads(pickle.dumps(table))]:
        assert loaded(lazy, "path") == lazy[:]["path"] != []
        for use in [
            loaded,
            lambda t: t.select(["label"]),
            lambda t: t[:]["label"],
            lambda t: loaded(t.take([0])),
            lambda t: loaded(t.map(lambda piece: {"label": piece["label"]})),
        ]:
            with pytest.raises(ValueError, match=message):
                use(lazy)


def test_an_empty_folder_is_a_class():
    touch("val/ant/0", "val/cow/0")
    os.mkdir("val/bee")
    table = sw.open_files("val")
    assert table.classes == find_classes("val")[0]
    assert loaded(table) == loaded(pickle.loads(pickle.dumps(table))) == [0, 2]


def test_a_folder_that_the_glob_misses_is_a_class_but_a_programs_own_is_none(folder_of):
    folder = folder_of("ant/0.png", "bee/0.jpg", "cow/0.png", "__MACOSX/0.png", ".cache/0.png")
    assert loaded(sw.open_files(f"{folder}/*/*.png")) == [0, 2]
    assert loaded(sw.open_files(folder)) == [0, 1, 2]


@pytest.mark.parametrize("splits", [["train", "val"], ["Train2017", "Test2017", "more"], ["train"]])
def test_splits_are_no_classes_unless_the_user_says_so(splits):
    touch(*[f"photos/{split}/cat/0" for split in splits])
    assert_label_raises(sw.open_files("photos"), "are splits.*classes=")
    assert sorted(loaded(sw.open_files("photos", classes=splits))) == list(range(len(splits)))


def test_classes_may_have_the_words_of_splits():
    touch(*[f"photos/{name}/0" for name in ["bullet_train", "bus", "test_tube", "train"]])
    assert loaded(sw.open_files("photos")) == [0, 1, 2, 3]


@pytest.mark.parametrize("form", ["{}", "{}2017", "{}/images", "seg_{0}/seg_{0}", "split={}"])
def test_sibling_splits_must_have_the_same_classes(folder_of, form):
    train, val = form.format("train"), form.format("val")
    names = [f"{train}/cat/0", f"{train}/dog/0", f"{train}/fox/0", f"{val}/cat/0", f"{val}/fox/0"]
    folder = folder_of(*names)
    for source in [train, val, f"{val}/*/*"]:
        assert_label_raises(sw.open_files(f"{folder}/{source}"), "dog.*classes=")
    classes = sw.open_files(f"{folder}/{train}").classes
    assert loaded(sw.open_files(f"{folder}/{val}", classes=classes)) == [0, 2]


def test_a_sibling_is_found_from_inside_a_split(monkeypatch):
    touch("train/cat/0", "train/dog/0", "val/dog/0")
    monkeypatch.chdir("val")
    assert_label_raises(sw.open_files("."), "cat")


def test_a_sibling_that_shares_no_class_is_no_matter():
    touch("train/cat/0", "train/dog/0", "test/unknown/0", "val/0")
    assert loaded(sw.open_files("train")) == [0, 1]


def test_classes_give_the_numbering():
    touch("pets/cat/0", "pets/dog/0", "pets/__background__/0")
    table = sw.open_files("pets", classes=["__background__", "fox", "dog", "cat"])
    assert loaded(table) == loaded(pickle.loads(pickle.dumps(table))) == [0, 3, 2]
    assert_label_raises(sw.open_files("pets", classes=["cat"]), "dog. is not among")
    with pytest.raises(ValueError, match="cat. twice"):
        sw.open_files("pets", classes=["cat", "dog", "cat"])
    with pytest.raises(TypeError):
        sw.open_files("pets", classes="cat")


def test_names_that_are_not_utf8_stay_apart():
    names = [os.fsdecode(name.encode("gbk")) for name in "猫狗马"]
    touch(*[f"pets/{name}/0" for name in names])
    table, (classes, numbers) = sw.open_files("pets"), find_classes("pets")
    assert len(set(table[:]["path"])) == 3
    assert loaded(table) == [numbers[name] for name in sorted(names, key=os.fsencode)]
    for given in [classes, table.classes]:
        assert loaded(sw.open_files("pets", classes=given)) == loaded(table)


def test_a_pickle_without_classes_numbers_the_folders_of_its_files():
    touch("val/ant/0", "val/cow/0")
    os.mkdir("val/bee")
    restore, (version, (saved, *rest)) = sw.open_files("val").__reduce__()
    files, _ = json.loads(saved)["labelled"]
    assert loaded(restore(version, (json.dumps({"files": files}), *rest))) == [0, 1]


def test_files_that_are_named_for_several_splits_are_refused():
    touch("text/train.jsonl", "text/test.jsonl", "text/README.md")
    with pytest.raises(ValueError, match="different splits"):
        sw.open_files("text")
    assert len(sw.open_files("text/*train*")) == 1
    touch(*[f"photos/{name}.jpg" for name in ["train_station", "test_tube", "cat", "dog"]])
    assert len(sw.open_files("photos")) == 4


def test_sources_with_other_classes_are_not_joined():
    touch("a/cat/0", "a/dog/0", "b/dog/0")
    a, b = sw.open_files("a"), sw.open_files("b")
    for other in [b, b[:], b.map(lambda piece: {"label": piece["label"]})]:
        with pytest.raises(ValueError, match='"a" and "b".*0 is "cat".*"dog".*classes='):
            mix = sw.Mix({"a": a, "b": other}, weights={"a": 1, "b": 1})
            sw.Loader(mix, {"label": sw.Field()}, batch_size=2, steps=1)
    with pytest.raises(ValueError, match="classes"):
        sw.Table.concat([a[:], b[:]])
    assert len(loaded(sw.Mix({"a": a, "b": b}), "path")) == 3
    mix = sw.Mix({"a": a, "b": sw.open_files("b", classes=a.classes)})
    assert sorted(loaded(mix)) == [0, 1, 1]


@pytest.mark.parametrize(
    "nest", [lambda x: x, lambda x: [x], lambda x: {"kind": [x]}], ids=["plain", "list", "struct"]
)
def test_shards_whose_class_names_differ_are_not_joined(nest):
    for path, names in [("a", ["bad", "good"]), ("b", ["bad", "good"]), ("c", ["good", "bad"])]:
        features = {"n": datasets.Value("int8"), "label": nest(datasets.ClassLabel(names=names))}
        rows = datasets.Dataset.from_dict(
            {"n": [0], "label": [nest(0)]}, datasets.Features(features)
        )
        rows.to_parquet(f"set/{path}.parquet")
    a, b, c = (f"set/{path}.parquet" for path in "abc")
    mix = sw.Mix({"a": sw.open_table(a), "c": sw.read_table(c)})
    for join in [
        lambda: sw.read_table("set"),
        lambda: sw.open_table([a, c]),
        lambda: list(sw.scan_table("set")),
        lambda: sw.Table.concat([sw.read_table(a), pickle.loads(pickle.dumps(sw.read_table(c)))]),
        lambda: loaded(mix),
    ]:
        with pytest.raises(ValueError, match='0 is "bad" in one and "good"'):
            join()
    assert len(sw.read_table([a, b])) == len(loaded(mix, "n")) == 2
    assert len(sw.read_table("set", columns=["n"])) == 3
    assert "classes" in refusal("convert", "set", "all.arrow")
    run("convert", "set", "all.arrow", "--skip", "label")
