"""What every release wrote, with released/write.py, still opens and means the same."""

import json
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from engine_tools import DTYPES, assert_same_bits
from released import corpora, streams

import stridewise as sw

RELEASES = sorted(Path(__file__).parents[1].glob("released/[0-9]*"))
STREAMING = [folder for folder in RELEASES if not folder.name.startswith("0.1.")]
WITH_CORPORA = [folder for folder in STREAMING if not folder.name.startswith("0.2.")]
GRID = np.array([[0, 1, 2], [3, 4, 5]])
FLIPPED = np.array([[3, 4, 5], [0, 1, 2]])
# Worked out from the description of the order in docs/loader.md.
SECOND_EPOCH = {
    "rows": [[7, 1, 9], [8, 2, 5], [3, 4, 0], [6]],
    "tokens": [[2, 6], [7], [5, 1], [8, 4, 9], [3]],
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def check_column(column, rows, dtype):
    assert column.dtype == dtype
    for found, expected in zip(column, rows, strict=True):
        if expected is None:
            assert found is None
        else:
            assert_same_bits(found, np.asarray(expected).astype(dtype))


def ragged_rows():
    return [GRID, None, np.zeros((0, 3)), [[3, 4, 5]]]


def check_table(table):
    assert table["text"] == ["a", "größe", None, ""]
    check_column(table["scalar"], [0, 1, 2, 3], "int64")
    for dtype in ("bool", "int32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"):
        check_column(table[f"ragged_{dtype}"], ragged_rows(), dtype)
        check_column(table[f"fixed_{dtype}"], [GRID, FLIPPED, GRID, FLIPPED], dtype)


def check_grids(tensors, lacking=()):
    assert set(tensors) == {dtype.name for dtype in DTYPES} - set(lacking)
    for dtype, tensor in tensors.items():
        assert_same_bits(tensor, GRID.astype(dtype))


def ids(loader):
    return [batch["id"].tolist() for batch in loader]


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "0.1.0"


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
@pytest.mark.parametrize("dialect", ["arrow", "ray", "list", "numbuf"])
def test_tables(release, dialect, suffix):
    check_table(sw.read_table(release / f"{dialect}.{suffix}"))


@pytest.mark.parametrize("name", ["lz4.arrows", "zstd.arrow", "snappy.parquet"])
def test_compressed_tables(release, name):
    check_table(sw.read_table(release / name))


def test_bundles(release):
    assert_same_bits(sw.load(release / "grid.npy")["array"], GRID.astype("int16"))
    npz, safetensors = sw.load(release / "grids.npz"), sw.load(release / "grids.safetensors")
    check_grids(npz, lacking=["bfloat16", "float8_e4m3fn", "float8_e5m2"])
    check_grids(safetensors, lacking=["complex128"])
    assert npz.metadata == safetensors.metadata == {"step": "7"}


@pytest.mark.parametrize("protocol", [4, 5])
def test_pickles(release, protocol):
    found = pickle.loads((release / f"protocol{protocol}.pickle").read_bytes())
    check_grids(found["Tensor"])
    check_column(found["Column"], [GRID, None, [0, 1, 2]], "bfloat16")
    check_table(found["Table"])
    check_column(sw.Column(found["ChunkedArray"]), ragged_rows(), "bfloat16")
    assert found["Layout"] == sw.Layout((2, 3, 4), "bfloat16", strides=(1, 2, 6))
    assert ids(found["Loader"]) == SECOND_EPOCH["rows"][1:]

    expected = {"count": [2, 1], "nan_count": [0, 1], "mean": [2, 10], "std": [1, 0]}
    expected |= {"min": [1, 10], "max": [3, 10]}
    assert {name: getattr(found["Stats"], name).tolist() for name in expected} == expected

    for collator in (found["Collator"], sw.Collator({"y": found["Field"]}, format="dlpack")):
        batch = collator({"x": [[1, 2], [3]]})
        assert isinstance(batch["y"], sw.Tensor)
        assert_same_bits(batch["y"], np.array([[2, 4, -1], [6, -1, -1]], "float16"))
        assert batch["mask"].tolist() == [[True, True, False], [True, False, False]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rows", {"batch_size": 3}),
        ("tokens", {"max_tokens": 6, "bucket_by": "ids", "indices": range(1, 10)}),
    ],
)
def test_loader_states(release, name, options):
    lengths = [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]
    table = {"id": np.arange(10), "ids": [[n] * length for n, length in enumerate(lengths)]}
    fields = {"id": sw.Field(), "ids": sw.Field()}
    loader = sw.Loader(table, fields, shuffle=True, seed=5, **options)
    loader.load_state_dict(json.loads((release / "loader_states.json").read_text())[name])
    assert ids(loader) == SECOND_EPOCH[name][1:]


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_tables_state_gives_the_very_same_batches(release):
    table = {"id": np.arange(230), "ids": [[n] * (n * n % 11 + 1) for n in range(230)]}
    fields = {"id": sw.Field(), "ids": sw.Field(truncate_to=9)}
    for order in map(json.loads, (release / "orders.jsonl").read_text().splitlines()):
        loader = sw.Loader(table, fields, **order["options"])
        loader.load_state_dict(order["state"])
        assert ids(loader) == order["batches"][1:], order["options"]


def test_digests(release):
    found = {dtype.name: sw.asarray(GRID.astype(dtype)).digest().hex() for dtype in DTYPES}
    assert found == json.loads((release / "digests.json").read_text())


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("release", STREAMING, ids=lambda folder: folder.name)
def test_states_of_streams_and_packs_leave_the_same_rows(release):
    sources = streams.sources(release / "shards")
    for run in lines_of(release / "streams.jsonl"):
        source, options = sources[run["source"]], run["options"]
        for states, given in [(run["states"], 0), (run["resharded_states"], 1)]:
            moved = streams.loader(source, options | streams.RESHARDED)
            moved.load_state_dict(states, reshard=True)
            found, expected = streams.contents(moved), run["resharded"][given:]
            if "steps" in options:
                assert len(found) == len(expected), options
            elif run["source"] != "weighted":
                # Packs are cut elsewhere now, so a row may come in another count of stretches.
                gather = set if "packing" in options else Counter
                assert gather(rows_in(found)) == gather(rows_in(expected)), options


def rows_in(batches):
    return [token // 10 for batch in batches for token in batch]


@pytest.mark.parametrize("release", STREAMING, ids=lambda folder: folder.name)
def test_random_draws_of_a_table(release):
    recorded = {drawn["source"]: drawn for drawn in lines_of(release / "draws.jsonl")}
    for drawn in streams.draws(release / "shards"):
        assert drawn == recorded[drawn["source"]]


@pytest.mark.parametrize("release", STREAMING, ids=lambda folder: folder.name)
def test_pickles_of_lazy_tables_and_expressions(release):
    with streams.in_memory(release / "shards"):
        found = pickle.loads((release / "streams.pickle").read_bytes())
        for old, new in zip(found["Expr"], streams.expressions(), strict=True):
            assert old.equals(new)
        assert found["LazyTable"][7]["x"].tolist() == streams.tokens(7)
        assert found["files"][2]["bytes"] == (release / "shards/part-2.parquet").read_bytes()

        mixed = sw.Loader(
            found["Mix"], {"id": sw.Field(), "from": sw.Field()}, batch_size=4, steps=1
        )
        (batch,) = mixed
        assert sorted(zip(batch["from"], batch["id"], strict=True)) == [
            (0, 0),
            (0, 2),
            (0, 4),
            (1, 7),
        ]

        packs = np.concatenate([batch["x"].ravel() for batch in found["Loader"]])
        every = [token for row in range(streams.ROWS) for token in [*streams.tokens(row), 0]]
        assert packs[packs >= 0].tolist() == every[2 * 16 :]


@pytest.mark.parametrize("release", WITH_CORPORA, ids=lambda folder: folder.name)
def test_states_of_raw_corpora_leave_the_same_rows(release):
    folder = release / "corpora"
    sources = corpora.sources(folder)
    for run in lines_of(release / "corpora.jsonl"):
        batches = []
        for rank in range(2):
            options = run["options"] | {"rank": rank, "world_size": 2}
            resumed = corpora.loader(folder, sources[run["source"]], options)
            resumed.load_state_dict(run["states"])
            batches += resumed
        assert corpora.rows_in(batches) == run["rest"] != [], (run["source"], run["options"])


@pytest.mark.parametrize("release", WITH_CORPORA, ids=lambda folder: folder.name)
def test_random_draws_of_augmentations(release):
    assert [corpora.draws()] == lines_of(release / "augmentations.jsonl")


@pytest.mark.parametrize("release", WITH_CORPORA, ids=lambda folder: folder.name)
def test_pickles_of_raw_corpora_and_their_steps(release):
    with streams.in_memory(release / "corpora"):
        found = pickle.loads((release / "corpora.pickle").read_bytes())
        for old, new in zip(found["Expr"], corpora.expressions(release / "corpora"), strict=True):
            assert old.equals(new)

        rows = {name: table.collect()["cls"] for name, table in found["LazyTable"].items()}
        assert {name: np.ravel(column).tolist() for name, column in rows.items()} == {
            "gzip": [*range(40)],
            "filtered": [row for row in range(40, 80) if row % 3][2:],
            "csv": [*range(80, 120)],
            "tar": [*range(120, 160)] * 2,
            "tokens": [*range(0, 492, 8)],
        }
        (batch,) = sw.Loader(found["Mix"], {"cls": sw.Field()}, batch_size=6, steps=1)
        assert batch["cls"].tolist() == [0, 1, 2, 3, 80, 81]

        batches = list(found["Loader"])
        assert corpora.rows_in(batches) == [*range(4, 40)]
        assert batches[0]["ids"][0].tolist()[:3] == [corpora.WORDS.index(word) for word in "456"]

        assert found["withheld"].column_names == ["cls", "txt"]
        with pytest.raises(PermissionError, match="storage_options"):
            found["withheld"].collect()
