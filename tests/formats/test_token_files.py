"""Megatron datasets, and the flat token files of open_tokens."""

import gzip
import pickle
import struct

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from shard_tools import MEGATRON_CODES, llm_c_of, megatron_of, npy_of, read_megatron, write_megatron

import stridewise as sw

DOCUMENTS = [[[1, 2, 3]], [[4], [], [5, 6]], [], [[]], [[7, 8]]]
TOKENS = np.random.default_rng(0).integers(0, 50_000, 1000).astype("uint16")


def documents_of(table):
    return table.to_arrow("keep")["input_ids"].to_pylist()


def runs_of(table):
    return np.stack([np.asarray(row) for row in table[:]["input_ids"]])


@pytest.mark.parametrize("dtype", MEGATRON_CODES)
def test_megatron_has_a_row_for_each_document(tmp_path, dtype):
    prefix = write_megatron(tmp_path / "a", DOCUMENTS, dtype=dtype, modes=dtype == "int32")
    table = sw.read_table(tmp_path / "a.idx")
    assert documents_of(table) == read_megatron(prefix)
    assert table["input_ids"].dtype == dtype


@pytest.mark.parametrize(
    "source",
    ["", "v1.0_text", "v1.0_text.bin", "v1.0_text.{idx,bin}", "*", "*.bin", "*.idx", "*.{idx,bin}"],
)
def test_a_dataset_is_named_by_either_file_its_prefix_or_its_folder(tmp_path, source):
    prefix = write_megatron(tmp_path / "v1.0_text", DOCUMENTS)
    table = pickle.loads(pickle.dumps(sw.open_table(tmp_path / source)))
    assert (len(table), documents_of(table[:])) == (5, read_megatron(prefix))


def test_documents_of_many_parts_are_scanned_and_taken(tmp_path):
    rng = np.random.default_rng(1)
    lengths = rng.integers(0, 700, (1500, 2))
    documents = [[rng.integers(0, 99_000, n) for n in two] for two in lengths]
    expected = read_megatron(write_megatron(tmp_path / "a", documents, dtype="int32"))
    scan = sw.scan_table(tmp_path, batch_bytes=300_000)
    assert [row for table in scan for row in documents_of(table)] == expected
    rows = rng.integers(0, 1500, 20)
    assert documents_of(sw.open_table(tmp_path).take(rows)) == [expected[row] for row in rows]


def test_sequences_are_the_documents_of_an_index_that_lists_none(tmp_path):
    index, data = megatron_of([[[1], [2, 3]]])
    (tmp_path / "a.idx").write_bytes(index[:26] + struct.pack("<Q", 1) + index[34:-8])
    (tmp_path / "a.bin").write_bytes(data)
    assert documents_of(sw.read_table(tmp_path)) == [[1], [2, 3]]


INDEX, DATA = megatron_of(DOCUMENTS)


def patched(place, value, form="<q"):
    return INDEX[:place] + struct.pack(form, value) + INDEX[place + struct.calcsize(form) :]


@pytest.mark.parametrize(
    ("index", "data", "cause"),
    [
        (INDEX, DATA[:-2], "the .bin has 14: that is truncated"),
        (INDEX, DATA + DATA, "belongs to another index"),
        (INDEX[:-8], DATA, "truncated or damaged"),
        (INDEX[:20], DATA, "truncated"),
        (b"TNTIDX\0\0" + INDEX[8:], DATA, "wrong magic"),
        (patched(9, 2), DATA, "unknown version 2"),
        (patched(17, 9, "B"), DATA, "unknown code 9"),
        (patched(18, -1), DATA, "truncated or damaged"),
        (patched(34, -3, "<i"), DATA, "sequence 0 has -3 tokens"),
        (patched(38, 2, "<i"), DATA, "sequence 1 has 2 tokens"),
        (patched(58 + 16, 1 << 40), DATA, "sequence 1"),
        (patched(106 + 16, 99), DATA, "document 2"),
        (patched(106 + 16, 0), DATA, "document 2"),
        (patched(106 + 40, 5), DATA, "cover sequences 0 to 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_dataset_raises(tmp_path, index, data, cause):
    (tmp_path / "culprit.idx").write_bytes(index)
    (tmp_path / "culprit.bin").write_bytes(data)
    with pytest.raises(ValueError, match=rf"culprit\.idx.*{cause}"):
        sw.read_table(tmp_path)


def test_a_dataset_beside_its_raw_text_raises_and_one_beside_a_description_does_not(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS)
    (tmp_path / "a.json").write_text('{"tokenizer": "gpt2"}')
    assert len(sw.open_table(tmp_path)) == 5
    (tmp_path / "raw.jsonl").write_text('{"text": "hi"}')
    with pytest.raises(ValueError, match=r'format="jsonl".*\*\.idx'):
        sw.open_table(tmp_path)
    assert sw.read_table(tmp_path, format="jsonl")["text"] == ["hi"]


def test_half_a_dataset_raises(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS)
    (tmp_path / "b.idx").write_bytes(INDEX)
    with pytest.raises(FileNotFoundError, match=r"b\.bin"):
        sw.open_table(tmp_path)
    (tmp_path / "b.idx").rename(tmp_path / "b.bin").write_bytes(DATA)
    for source in [tmp_path, tmp_path / "b.bin"]:
        with pytest.raises(ValueError, match=r"b\.bin.*open_tokens"):
            sw.open_table(source)


@pytest.mark.parametrize("open_", [sw.open_table, lambda path: sw.open_tokens(path, 2)])
def test_tokens_that_change_are_not_read(tmp_path, open_):
    write_megatron(tmp_path / "a", DOCUMENTS)
    table = open_(tmp_path)
    pickled = pickle.dumps(table)
    (tmp_path / "a.bin").write_bytes(DATA[::-1])
    for read in [lambda: table[0], lambda: pickle.loads(pickled)[0]]:
        with pytest.raises(OSError, match=r"a\.bin.*changed"):
            read()


@pytest.mark.parametrize(
    ("length", "stride"), [(10, None), (1, None), (65, 64), (7, 1), (3, 50), (1000, 1), (999, 2)]
)
def test_rows_are_the_whole_runs_at_each_stride(tmp_path, length, stride):
    TOKENS.tofile(tmp_path / "a.bin")
    table = sw.open_tokens(tmp_path / "a.bin", length, dtype=np.uint16, stride=stride)
    expected = sliding_window_view(TOKENS, length)[:: stride or length]
    assert (len(table), table.column_names) == (len(expected), ["input_ids"])
    np.testing.assert_array_equal(runs_of(pickle.loads(pickle.dumps(table))), expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
@pytest.mark.parametrize(
    ("name", "pack"),
    [("a.bin", llm_c_of), ("a.npy", npy_of), ("a.npy", lambda a: npy_of(a.reshape(20, 50)))],
)
def test_a_header_tells_the_dtype(tmp_path, name, pack, dtype):
    tokens = TOKENS.astype(dtype)
    (tmp_path / name).write_bytes(pack(tokens))
    for given in [None, dtype]:
        found = runs_of(sw.open_tokens(tmp_path / name, 30, dtype=given))
        np.testing.assert_array_equal(found, tokens[:990].reshape(-1, 30), strict=True)
    with pytest.raises(ValueError, match=f"holds {dtype}, and not int64"):
        sw.open_tokens(tmp_path / name, 30, dtype="int64")


def test_the_contents_tell_a_header_and_not_the_name(tmp_path):
    TOKENS.tofile(tmp_path / "bare.npy")
    assert runs_of(sw.open_tokens(tmp_path, 500, dtype="uint16"))[1, -1] == TOKENS[-1]


def test_no_run_crosses_files_and_only_token_files_are_taken(tmp_path):
    for number, tokens in enumerate([[0, 1, 2], [3], [], [4, 5, 6, 7]]):
        np.array(tokens, "int32").tofile(tmp_path / f"{number}.bin")
    (tmp_path / "meta.pkl").write_bytes(bytes(8))
    for source in ["", "*", "{0..3}.bin"]:
        table = sw.open_tokens(tmp_path / source, 2, dtype="int32")
        assert runs_of(table).tolist() == [[0, 1], [4, 5], [6, 7]]


def test_files_of_other_names_are_taken_if_nothing_else_is_there(tmp_path):
    for number in range(2):
        np.full(2, number, "uint16").tofile(tmp_path / f"{number}.ds")
    (tmp_path / "0.ds.metadata").write_bytes(bytes(4))
    assert runs_of(sw.open_tokens(tmp_path / "*.ds", 2, dtype="uint16")).tolist() == [
        [0, 0],
        [1, 1],
    ]
    with pytest.raises(FileNotFoundError, match="a glob of one extension"):
        sw.open_tokens(tmp_path, 2, dtype="uint16")


def test_a_folder_of_two_splits_needs_split(tmp_path):
    for number, name in enumerate(["web_val_000000.bin", "web_train_000001.bin"]):
        (tmp_path / name).write_bytes(llm_c_of(np.full(2, number, "uint16")))
    with pytest.raises(ValueError, match="split"):
        sw.open_tokens(tmp_path, 2)
    assert runs_of(sw.open_tokens(tmp_path, 2, split="train")).tolist() == [[1, 1]]


def test_the_bin_of_a_megatron_dataset_has_the_dtype_of_its_index(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS, dtype="int32")
    assert runs_of(sw.open_tokens(tmp_path, 4)).tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    with pytest.raises(ValueError, match="holds int32, and not uint16"):
        sw.open_tokens(tmp_path, 4, dtype="uint16")


@pytest.mark.parametrize(
    ("name", "data", "dtype", "cause"),
    [
        ("a.bin", TOKENS.tobytes(), None, "pass dtype"),
        ("a.bin", TOKENS.tobytes()[:-1], "uint16", "no whole number of uint16"),
        ("a.bin", llm_c_of(TOKENS)[:-2], "uint16", "counts 1000 tokens"),
        ("a.bin", llm_c_of(TOKENS)[:8], "uint16", "truncated"),
        ("a.bin", b"version https://git-lfs.github.com/spec/v1", "uint16", "git lfs pull"),
        ("a.bin.gz", gzip.compress(TOKENS.tobytes()), "uint8", "decompress"),
        ("a.npy", npy_of(TOKENS)[:-2], None, "truncated"),
        ("a.npy", npy_of(TOKENS) * 2, None, "follow its array"),
        ("a.npy", npy_of(TOKENS / 2), None, "tokens are integers"),
        ("a.npy", npy_of(TOKENS.astype(">u2")), None, "big-endian"),
        ("a.npy", npy_of(TOKENS.reshape(2, -1).T), None, "Fortran"),
        ("a.npy", npy_of(np.array([{}])), None, "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_would_be_misread_raises(tmp_path, name, data, dtype, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        sw.open_tokens(tmp_path / name, 4, dtype=dtype)


@pytest.mark.parametrize(
    "options", [{"length": 0}, {"length": -1}, {"stride": 0}, {"dtype": "float32"}], ids=str
)
def test_wrong_options_raise(tmp_path, options):
    TOKENS.tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"length|stride|integers"):
        sw.open_tokens(tmp_path, **{"length": 4, "dtype": "uint16"} | options)
