"""Tables as people have them: odd columns, unlike shards, splits, and more than fits in memory."""

import datetime
import decimal
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import (
    VOWELS,
    assert_equal,
    peak_anonymous_bytes,
    ragged_rows,
    read_arrow,
    refusal,
    run,
    run_json,
    write_arrow,
)
from safetensors.numpy import load_file, save_file

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def write_shards(*shards):
    os.mkdir("shards")
    for number, columns in enumerate(shards):
        pq.write_table(pa.table(columns), f"shards/part-{number}.parquet")


@pytest.fixture
def late_odd_rows():
    """Two columns that are tensors until the second and the third shard."""
    columns = {
        "id": [[7], [8, 9], [10]],
        "polygons": [[[0.5, 1], [2, 3]], [[4.0], [5, 6]], [[7.0]]],
        "gaps": [[1], [2], [3, None]],
    }
    write_shards(*({name: rows[n : n + 1] for name, rows in columns.items()} for n in range(3)))
    return columns


@pytest.mark.parametrize("dialect", ["list", "keep", "arrow"])
def test_convert_carries_lists_that_are_no_tensors_in_a_late_row(late_odd_rows, dialect):
    command = ["convert", "shards", "out.arrow", "--dialect", dialect, "--dtype", "float32"]
    assert '--keep "polygons"' in refusal(*command)
    run(*command, "--keep", "polygons")
    found = read_arrow("out.arrow").to_pydict()
    assert [found[name] == late_odd_rows[name] for name in ("polygons", "gaps")] == [True, True]
    assert sorted(os.listdir()) == ["out.arrow", "shards"]
    run("diff", "shards", "out.arrow")


def test_only_work_on_such_a_column_itself_is_refused(late_odd_rows):
    ids, polygons, gaps = run_json("info", "shards")["columns"]
    assert (ids["dtype"], polygons["dtype"], gaps["dtype"]) == ("int64", None, None)
    assert "part-1.parquet" in polygons["not_tensors"] and "null" in gaps["not_tensors"]
    assert [column["name"] for column in run_json("stats", "shards")["columns"]] == ["id"]
    for command in (["batch", "shards", "out"], ["convert", "shards", "out.npz"]):
        assert '--skip "gaps"' in refusal(*command)
        run(*command, "--skip", "gaps,polygons")
    assert [row["gaps"] for row in run_json("head", "shards")["head"]] == late_odd_rows["gaps"]
    assert 'column "id"' in run("show", "shards", "out.png").stdout
    assert np.load("out.npz").files == ["id.0", "id.1", "id.2"]
    for command in (["stats", "shards"], ["batch", "shards", "out"]):
        assert "not rectangular" in refusal(*command, "--only", "id,polygons")


def test_diff_finds_a_difference_in_a_jagged_column():
    write_arrow("a.arrow", {"x": [[[1], [2, 3]], [[4]]]})
    write_arrow("b.arrow", {"x": [[[1], [2, 3]], [[5]]]})
    assert "row 1: [[4]] against [[5]]" in run("diff", "a.arrow", "b.arrow", status=1).stdout


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_a_shard_of_empty_lists_joins_the_others_in_every_subcommand(order):
    shards = [[[], []], [[[1, 2, 3]]]][::order]
    write_shards(*({"x": rows} for rows in shards))
    [column] = run_json("info", "shards")["columns"]
    assert (column["dtype"], column["shape"]) == ("int64", [None, 3])
    assert run_json("stats", "shards")["columns"][0]["mean"] == 2
    run("convert", "shards", "out.arrow", "--dialect", "list")
    assert read_arrow("out.arrow")["x"].to_pylist() == shards[0] + shards[1]
    run("batch", "shards", "out")
    assert load_file("out/batch-00000.safetensors")["x_lengths"].tolist() == [0, 0, 1][::order]


def test_shards_need_agree_only_in_the_chosen_columns():
    write_shards({"x": [1], "note": ["a"]}, {"x": [2], "other": [0.5]})
    assert run_json("head", "shards", "--only", "x")["head"] == [{"x": 1}, {"x": 2}]


def test_batch_names_the_shard_of_a_row_that_it_refuses():
    write_shards({"x": [[1], [2]]}, {"x": [[3], [300]]}, {"x": [[4]]})
    assert "row 3 (in shards/part-1.parquet)" in refusal("batch", "shards", "out", "--dtype=uint8")


def test_split_and_hive_pick_files_and_add_columns():
    for split, year in [("train", 2023), ("train", 2024), ("test", 2025)]:
        os.makedirs(f"set/year={year}")
        pq.write_table(pa.table({"x": [year - 2000]}), f"set/year={year}/{split}-00000.parquet")
    rows = run_json("head", "set", "--split", "train", "--hive")["head"]
    assert rows == [{"x": 23, "year": 2023}, {"x": 24, "year": 2024}]
    assert "--split" in refusal("convert", "set", "all.arrow")
    np.save("x.npy", [1])
    assert "for tables" in refusal("info", "x.npy", "--split", "train")


def test_info_and_stats_describe_the_children_of_structs():
    audio = [{"array": [0.5, 1.5], "rate": 8, "tag": "a"}, {"array": [4.0], "rate": 8, "tag": "b"}]
    objects = [[{"box": [1, 2, 3, 4]}], []]
    write_arrow("in.arrow", {"audio": audio, "objects": objects})
    columns = run_json("info", "in.arrow")["columns"]
    children = {c["name"]: c.get("max_shape") for column in columns for c in column["children"]}
    assert children == {
        "audio.array": [2],
        "audio.rate": [],
        "audio.tag": None,
        "objects.box": [1, 4],
    }
    means = {column["name"]: column["mean"] for column in run_json("stats", "in.arrow")["columns"]}
    assert means == {"audio.array": 2, "audio.rate": 8, "objects.box": 2.5}


def test_head_gives_the_first_rows_whole_as_json_and_cut_as_text():
    table = read_arrow(VOWELS)
    found = run_json("head", VOWELS, "-n", 3)
    assert found["rows"] == 640 and len(found["head"]) == 3
    for row, features in zip(found["head"], ragged_rows(table["features"][:3]), strict=True):
        assert row["features"] == features.tolist() and row["split"] == "train"
    lines = run("head", VOWELS).stdout.splitlines()
    assert len(lines) == 13 and "... [20, 12]" in lines[3] and max(map(len, lines)) < 120
    assert run_json("head", VOWELS, "-n", 0)["head"] == []


def test_head_spells_other_types():
    moment = datetime.datetime(2024, 5, 6, 7, 8, 9, tzinfo=datetime.UTC)
    columns = {
        "when": ([moment], "2024-05-06T07:08:09"),
        "day": ([moment.date()], "2024-05-06"),
        "price": ([decimal.Decimal("1.50")], "1.50"),
        "flag": ([True], True),
        "blob": ([b"abc"], "<3 B>"),
        "kind": (pa.array(["cat"]).dictionary_encode(), "cat"),
        "item": ([{"tags": ["a", None], "n": 0.5}], {"tags": ["a", None], "n": 0.5}),
        "nothing": ([None], None),
    }
    write_arrow("in.arrow", {name: stored for name, (stored, _) in columns.items()})
    [row] = run_json("head", "in.arrow")["head"]
    assert row == {name: shown for name, (_, shown) in columns.items()}


def test_head_takes_arrays_for_rows_and_lists_a_checkpoint():
    np.save("x.npy", np.arange(12).reshape(6, 2))
    assert run_json("head", "x.npy", "-n", 2)["head"] == [{"array": [0, 1]}, {"array": [2, 3]}]
    save_file({"weight": np.eye(2), "bias": np.ones(3)}, "model.safetensors")
    assert "[[1, 0], [0, 1]]" in run("head", "model.safetensors").stdout


def write_long_rows(path, count):
    """Row n has 20,000 + n % 7 times the value n, in int64: 160 kB."""
    schema = pa.schema({"x": pa.list_(pa.int64())})
    create = pq.ParquetWriter if path.endswith("parquet") else pa.ipc.new_file
    with create(path, schema) as writer:
        for start in range(0, count, 100):
            rows = [np.full(20_000 + n % 7, n) for n in range(start, start + 100)]
            writer.write_table(pa.table({"x": rows}, schema))


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("in.parquet", {"batch_size": 48}),
        ("in.parquet", {"batch_size": 48, "shuffle": True, "seed": 5, "drop_last": True}),
        ("in.arrow", {"max_tokens": 500, "bucket_by": "x", "shuffle": True}),
    ],
)
def test_a_table_too_large_to_hold_is_batched_in_a_loaders_order(path, options):
    write_long_rows(path, 500)
    flags = [f"--{k.replace('_', '-')}={v}".removesuffix("=True") for k, v in options.items()]
    run("batch", path, "out", *flags, "--truncate-to", 9)
    model = {"x": [np.full(9, n) for n in range(500)]}
    loader = sw.Loader(model, {"x": sw.Field()}, **options)
    for file, expected in zip(sorted(Path("out").iterdir()), loader, strict=True):
        batch = load_file(file)
        assert_equal(batch["x"], expected["x"])
        assert_equal(batch["row_index"], expected["x"][:, 0])
    message = refusal("batch", path, "out", *flags, "--truncate-to", 9, "--dtype", "uint8")
    assert re.search(r'column "x": row (\d+): .*\b\1 does not fit', message)


@pytest.mark.large
@pytest.mark.parametrize("order", [[], ["--shuffle"]])
def test_batch_takes_a_fraction_of_a_tables_memory(order):
    write_long_rows("in.parquet", 12_000)
    assert peak_anonymous_bytes("batch", "in.parquet", "out", "--truncate-to=8", *order) < 400 << 20
    assert len(os.listdir("out")) == 375
