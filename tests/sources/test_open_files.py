"""open_files: a row for each file under a folder."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from torchvision.datasets import DatasetFolder

import stridewise as sw

# In natural order, which is not that of the classes.
PATHS = ["Zebra/a.bin", "c2/2.bin", "c2/10.bin", "c2/deep/_1.bin", "c10/empty.bin", "é %+/b.bin"]
HIDDEN = [".DS_Store", "c2/.thumbnail.bin", ".git/config"]


def contents(path):
    return b"" if "empty" in path else b"\x00\xff" + path.encode()


def write(folder, paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(contents(path))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "files", PATHS + HIDDEN)


def test_each_file_is_a_row_in_natural_order(folder):
    table = sw.open_files(folder)
    assert (table.column_names, table.tensor_names) == (["path", "bytes", "label"], ["label"])
    assert repr(table).startswith("LazyTable(6 files in 4 class folders, ")
    assert f'first_file="{folder / PATHS[0]}"' in repr(table)
    rows = table[:]
    assert (rows["path"], rows["bytes"]) == (PATHS, [contents(path) for path in PATHS])
    assert pa.table(rows).schema.field("bytes").type == pa.large_binary()
    assert table[-1] == {"path": PATHS[-1], "bytes": contents(PATHS[-1]), "label": 3}
    assert table.take([2, 0, 2])["bytes"] == [contents(PATHS[row]) for row in (2, 0, 2)]


def test_labels_are_those_of_torchvision(tmp_path):
    table = sw.open_files(write(tmp_path, PATHS))
    theirs = DatasetFolder(tmp_path, loader=str, extensions=(".bin",))
    labels = np.asarray(table[:]["label"])
    assert (table.classes, labels.dtype) == (theirs.classes, np.int64)
    ours = zip((str(tmp_path / path) for path in PATHS), labels, strict=True)
    assert sorted(ours) == sorted(theirs.samples)


def test_there_are_no_labels_unless_every_file_is_in_a_subfolder(folder):
    table = sw.open_files(write(folder, ["README"]))
    assert (table.column_names, table.classes) == (["path", "bytes"], None)
    with pytest.raises(KeyError, match='"README" is in no subfolder'):
        table.select(["label"])
    with pytest.raises(KeyError, match='"README" is in no subfolder'):
        sw.Loader(table, {"label": sw.Field()}, batch_size=1)
    assert sw.open_files(folder / "*/*").classes == ["Zebra", "c10", "c2", "é %+"]


def test_paths_begin_after_the_fixed_part_of_a_glob(folder):
    table = sw.open_files(f"{folder}/c*/*.bin")
    assert table[:]["path"] == ["c2/2.bin", "c2/10.bin", "c10/empty.bin"]
    assert table.classes == ["Zebra", "c10", "c2", "é %+"]
    assert sw.open_files(f"{folder}/c2/*.bin")[:]["path"] == ["2.bin", "10.bin"]


def test_a_file_is_read_only_for_its_bytes(folder):
    table = sw.open_files(folder)
    (folder / PATHS[1]).unlink()
    assert table.select(["label", "path"])[1] == {"label": 2, "path": PATHS[1]}
    assert table[2]["bytes"] == contents(PATHS[2])
    with pytest.raises(FileNotFoundError, match=r"c2/2\.bin"):
        table[1]


def test_a_pickle_reads_the_same_files_unless_one_has_changed(folder):
    pickled = pickle.dumps(sw.open_files(folder))
    (write(folder, ["A/new.bin"]) / PATHS[0]).write_bytes(b"other")
    table = pickle.loads(pickled)
    assert (len(table), table.classes[0], table[1]["bytes"]) == (6, "Zebra", contents(PATHS[1]))
    with pytest.raises(OSError, match=r"a\.bin.*changed"):
        table[0]


@pytest.mark.parametrize("source", ["missing", "", "*.jpg"])
def test_finding_no_file_is_an_error(tmp_path, source):
    with pytest.raises(FileNotFoundError, match=tmp_path.name):
        sw.open_files(write(tmp_path, HIDDEN) / source)


def test_a_loader_reads_the_files_in_a_complete_shuffle(folder):
    fields = {"path": sw.Field(), "bytes": sw.Field()}
    [batch] = sw.Loader(sw.open_files(folder), fields, batch_size=6, shuffle=True)
    assert batch["path"] != PATHS
    assert sorted(batch["path"]) == sorted(PATHS)
    assert batch["bytes"] == [contents(path) for path in batch["path"]]


def test_chained_maps_stream_json_lines(tmp_path):
    for number, lines in enumerate([range(3), [], [3, 5], range(6, 9)]):
        text = "".join(json.dumps({"n": n}) + "\n" for n in lines)
        (tmp_path / f"{number}.jsonl").write_text(text)

    def parse(piece):
        [lines] = piece["bytes"]
        return {"n": [json.loads(line)["n"] for line in lines.splitlines()]}

    def even(piece):
        return piece.take(np.flatnonzero(np.asarray(piece["n"]) % 2 == 0))

    table = sw.open_files(tmp_path).map(parse).map(even)
    batches = sw.Loader(table, {"n": sw.Field()}, batch_size=3)
    assert [batch["n"].tolist() for batch in batches] == [[0, 2, 6], [8]]
