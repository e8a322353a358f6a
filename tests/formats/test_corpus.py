"""Every file that another library wrote gives the result that the corpus's manifest records."""

import hashlib
import json
import re
from pathlib import Path

import pytest

import stridewise as sw

CORPUS = Path(__file__).parents[1] / "corpus"
CASES = json.loads((CORPUS / "manifest.json").read_text())

# What a message must say, for the manifest's causes that it does not hold word for word.
WORDING = {
    "truncated header": "truncated",
    "truncated file": "truncated",
    "shape overflows": "overflow",
    "shape exceeds the file": "truncated|exceeds",
    "object dtype": "object",
    "overlapping offsets": "overlap",
    "offsets out of range": "out of range|outside|truncated",
    "duplicate names": "duplicate|twice",
    "huge header length": "header",
    "shape differs from data length": r"needs .*\d+ values|overflow",
    "row is not rectangular": "not rectangular",
}


def cases(kind, *, refused=False):
    chosen = [case for case in CASES if case["kind"] == kind and ("refuse" in case) == refused]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["file"])


def summary(column):
    digest = hashlib.sha256(b"".join(row.tobytes() for row in column if row is not None))
    shapes = [None if row is None else list(row.shape) for row in column]
    return {"dtype": str(column.dtype), "shapes": shapes, "sha256": digest.hexdigest()}


def read_in_pieces(path):
    return sw.Table.concat(list(sw.scan_table(path, batch_bytes=64)))


@cases("bundle")
def test_a_bundle_gives_its_tensors(case):
    found = {
        name: {
            "dtype": str(tensor.dtype),
            "shape": list(tensor.shape),
            "sha256": hashlib.sha256(tensor.tobytes()).hexdigest(),
        }
        for name, tensor in sw.load(CORPUS / case["file"]).items()
    }
    assert found == case["tensors"]


@cases("table")
@pytest.mark.parametrize("read", [sw.read_table, read_in_pieces])
def test_a_table_gives_its_columns(case, read):
    table = read(CORPUS / case["file"])
    assert {name: summary(table[name]) for name in table.tensor_names} == case["columns"]
    assert set(table.column_names) - set(table.tensor_names) == set(case.get("other_columns", []))


@cases("table")
@pytest.mark.parametrize("name", ["copy.arrow", "copy.parquet"])
def test_a_table_can_be_converted(case, name, tmp_path):
    dialect = "numbuf" if "mixed_ranks" in case["file"] else "arrow"
    with sw.TableWriter(tmp_path / name, dialect=dialect) as writer:
        for table in sw.scan_table(CORPUS / case["file"], batch_rows=2):
            writer.write(table)
    table = sw.read_table(tmp_path / name)
    assert {name: summary(table[name]) for name in table.tensor_names} == case["columns"]


def assert_refused(case, read_all):
    with pytest.raises(sw.FormatError) as refusal:
        read_all(CORPUS / case["file"])
    path, message = str(CORPUS / case["file"]), str(refusal.value)
    assert path in message
    assert re.search(WORDING.get(case["refuse"], case["refuse"]), message.replace(path, ""))


@cases("bundle", refused=True)
def test_a_broken_bundle_is_refused_by_its_cause(case):
    assert_refused(case, lambda path: dict(sw.load(path)))


@cases("table", refused=True)
@pytest.mark.parametrize("read", [sw.read_table, read_in_pieces])
def test_a_broken_table_is_refused_by_its_cause(case, read):
    def read_all(path):
        table = read(path)
        return [table[name] for name in table.tensor_names]

    assert_refused(case, read_all)
