"""Braces in paths, and open_files of a list or of one kind."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from braceexpand import braceexpand

import stridewise as sw


def touch(folder, paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(path.encode())
    return folder


def contents(table):
    return [data.decode() for data in table[:]["bytes"]]


def write_parts(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": [number]}), folder / name)
    return folder


def ids(table):
    return np.asarray(table["id"]).tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        "{0..3}",
        "s-{008..011}.x",
        "{8..011}",
        "{9..7}",
        "{0..10..4}",
        "{10..0..-3}",
        "n{-2..1}",
        "{a..e..2}",
        "{b,a}{1,2}",
        "x{,y,{1..2}z}",
        "{a/b,c}/{0..1}",
        "{a{1,2}}",
        "{x}-{}-{1,2}",
        "é{ü,ö}",
    ],
)
def test_braces_stand_for_the_names_that_braceexpand_gives(tmp_path, pattern):
    names = list(braceexpand(pattern))
    touch(tmp_path, [*names, "other"])
    assert contents(sw.open_files(f"{tmp_path}/{pattern}")) == names


def test_every_reader_of_tables_takes_a_range(tmp_path):
    write_parts(tmp_path, [f"part-{n:02}.parquet" for n in range(4)])
    source = tmp_path / "part-{01..02}.parquet"
    assert ids(sw.read_table(source)) == [1, 2]
    assert ids(pickle.loads(pickle.dumps(sw.open_table(source)))[:]) == [1, 2]
    assert [n for table in sw.scan_table([source, source]) for n in ids(table)] == [1, 2, 1, 2]


def test_braces_alone_are_a_list_and_with_a_wildcard_a_glob(tmp_path):
    write_parts(tmp_path, ["train/0.parquet", "test/0.parquet"])
    assert ids(sw.read_table(tmp_path / "{train,test}")) == [0, 1]
    with pytest.raises(ValueError, match="split"):
        sw.read_table(tmp_path / "{train,test}/*.parquet")


def test_partitions_in_braces_become_columns_of_a_glob(tmp_path):
    write_parts(tmp_path, [f"day={day}/0.parquet" for day in (1, 2, 3)])
    assert np.asarray(sw.read_table(tmp_path / "day={2..3}/*.parquet")["day"]).tolist() == [2, 3]


@pytest.mark.parametrize("open_", [sw.open_table, sw.open_files])
@pytest.mark.parametrize("pattern", ["{0..3}-a.parquet", "{0..3}-*.parquet"])
def test_a_name_that_is_missing_is_an_error(tmp_path, open_, pattern):
    write_parts(tmp_path, ["0-a.parquet", "1-a.parquet", "3-a.parquet"])
    with pytest.raises(FileNotFoundError, match=r"2-.\.parquet"):
        open_(tmp_path / pattern)


def test_braces_after_a_wildcard_offer_choices(tmp_path):
    touch(tmp_path, ["a/10.jpg", "a/2.JPG", "a/3.png", "b/1.jpg"])
    table = sw.open_files(tmp_path / "*/*.{jpg,JPG,jpeg,jpg}")
    assert (table[:]["path"], table.classes) == (["a/2.JPG", "a/10.jpg", "b/1.jpg"], ["a", "b"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{a,b}.x", ["{a,b}.x"]),
        ("*{a,b}.x", ["{a,b}.x"]),
        ("{c,d}", ["{c,d}/1.x", "{c,d}/2.x"]),
        ("{c,d}/{2,1}.x", ["{c,d}/2.x", "{c,d}/1.x"]),
        ("{c,d}/*", ["{c,d}/1.x", "{c,d}/2.x"]),
    ],
)
def test_a_name_that_has_braces_is_taken_as_it_is(tmp_path, source, expected):
    touch(tmp_path, ["{a,b}.x", "a.x", "b.x", "{c,d}/1.x", "{c,d}/2.x", "c/1.x", "d/1.x"])
    assert contents(sw.open_files(tmp_path / source)) == expected


@pytest.mark.parametrize(
    "pattern",
    ["{0..1000000}", "{0..99999999999999999}", "{a,b}" * 40, "{0..10000}*", "{a," * 99 + "}" * 99],
)
def test_too_many_names_are_refused(tmp_path, pattern):
    with pytest.raises(ValueError, match=r"more than \d+ (names|groups)"):
        sw.open_table(tmp_path / pattern)


def test_a_list_of_files_keeps_its_order_and_its_folders_classes(tmp_path):
    touch(tmp_path, ["cat/1.x", "cow/1.x", "dog/1.x", "dog/2.x"])
    table = sw.open_files([tmp_path / "dog/2.x", tmp_path / "cat"])
    rows = pickle.loads(pickle.dumps(table))[:]
    assert rows["path"] == ["dog/2.x", "cat/1.x"]
    assert np.asarray(rows["label"]).tolist() == [2, 0]


def test_a_list_of_folders_of_classes_has_no_labels_by_default(tmp_path):
    touch(tmp_path, ["a/cat/1.x", "a/dog/1.x", "b/cat/1.x"])
    table = sw.open_files([tmp_path / "a", tmp_path / "b"])
    assert (table[:]["path"], table.classes) == (["a/cat/1.x", "a/dog/1.x", "b/cat/1.x"], None)
    with pytest.raises(ValueError, match=r'which folder of "a/cat/1\.x" is its class.*classes='):
        table.select(["label"])
    named = sw.open_files(tmp_path / "{a,b}", classes=["b", "a"])
    assert np.asarray(named[:]["label"]).tolist() == [1, 1, 0]


def test_each_source_of_a_list_must_have_files(tmp_path):
    touch(tmp_path, ["1.x"])
    with pytest.raises(FileNotFoundError, match=r"\*\.y"):
        sw.open_files([tmp_path / "1.x", tmp_path / "*.y"])
    with pytest.raises(ValueError, match="empty"):
        sw.open_files([])


def test_kind_keeps_images_or_audio(tmp_path):
    touch(tmp_path, ["README.md", "a/1.JPEG", "a/1.txt", "a/._1.JPEG", "b/2.webp", "b/2.Flac"])
    images = sw.open_files(tmp_path, kind="image")
    assert (images[:]["path"], images.classes) == (["a/1.JPEG", "b/2.webp"], ["a", "b"])
    assert contents(sw.open_files(tmp_path, kind="audio")) == ["b/2.Flac"]
    with pytest.raises(FileNotFoundError, match="no audio file"):
        sw.open_files(tmp_path / "a", kind="audio")
    with pytest.raises(ValueError, match=r"kind is one of.*image.*audio"):
        sw.open_files(tmp_path, kind="video")
