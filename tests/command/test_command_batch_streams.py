"""`stridewise batch` on inputs that it streams, as `--shuffle-buffer` has it do with small ones."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import assert_equal, refusal, run, run_json, save_folder, write_arrow
from PIL import Image
from safetensors.numpy import load_file

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

STREAM = ["--shuffle", "--shuffle-buffer", 16]
ROWS = [np.full(1 + n % 5, n) for n in range(60)]
EITHER_WAY = pytest.mark.parametrize("order", [[], STREAM], ids=["table", "stream"])


def batches():
    return [load_file(path) for path in sorted(Path("out").iterdir())]


def write_shards(extension=".parquet"):
    os.mkdir("in")
    for shard in range(3):
        rows = ROWS[20 * shard :][:20]
        table = pa.table({"x": rows, "audio": [{"wave": row} for row in rows]})
        pq.write_table(table, f"in/part-{shard}{extension}", row_group_size=7)


def write_bundles():
    os.mkdir("in")
    for number, row in enumerate(ROWS):
        np.savez(f"in/{number}.npz", x=row, label=number)


@EITHER_WAY
@pytest.mark.parametrize(
    ("write", "name", "options"),
    [
        (write_shards, "x", []),
        (write_shards, "audio.wave", ["--only", "audio.wave", "--bucket-by", "audio.wave"]),
        (lambda: write_shards(""), "x", ["--format", "parquet"]),
        (lambda: save_folder("in", ROWS), "array", ["--max-tokens", 20]),
        (write_bundles, "x", []),
    ],
    ids=["shards", "a struct's child", "no extension", "npy", "npz"],
)
def test_each_row_comes_once_under_its_own_number(write, name, options, order):
    write()
    report = run_json("batch", "in", "out", "-b", 8, *options, *order)
    assert (report["rows"], report["batches"]) == (60, len(batches()))
    assert sorted(np.concatenate([batch["row_index"] for batch in batches()])) == list(range(60))
    for batch in batches():
        for row, mask, number in zip(
            batch[name], batch[f"{name}_mask"], batch["row_index"], strict=True
        ):
            assert_equal(row[mask], ROWS[number])


def test_the_order_is_that_of_a_loader_over_the_same_stream():
    write_shards()
    run("batch", "in", "out", "-b", 8, "--seed", 3, *STREAM)
    options = {"batch_size": 8, "shuffle": True, "seed": 3, "shuffle_buffer": 16}
    loader = sw.Loader(sw.open_table("in"), {"x": sw.Field()}, **options)
    for ours, theirs in zip(batches(), loader, strict=True):
        assert_equal(ours["x"], theirs["x"])


def test_a_column_that_is_even_in_each_buffer_is_still_bounded():
    long = [[1] * (30 + n // 32) for n in range(64)]
    pq.write_table(pa.table({"short": [[1] * (1 + n % 2) for n in range(64)], "long": long}), "t")
    run("batch", "t", "out", "--max-tokens", 80, "--shuffle", "--shuffle-buffer", 1)
    assert [len(batch["long"]) for batch in batches()] == [2] * 32


@EITHER_WAY
def test_the_height_of_an_image_is_no_count_of_tokens(order):
    Image.new("RGB", (4, 50)).save("tall.png")
    write_arrow(
        "in.arrow", {"image": [Path("tall.png").read_bytes()] * 4, "ids": [[1], [2, 3]] * 2}
    )
    run("batch", "in.arrow", "out", "--decode", "--max-tokens", 8, *order)
    assert [batch["image"].shape for batch in batches()] == [(4, 50, 4, 3)]


def test_a_folder_of_images_keeps_each_with_its_label():
    for number in range(6):
        os.makedirs(f"pets/{number // 3}", exist_ok=True)
        Image.new("L", (2, 2), number).save(f"pets/{number // 3}/{number}.png")
    run("batch", "pets", "out", *STREAM)
    [batch] = batches()
    assert batch["image"][:, 0, 0, 0].tolist() == batch["row_index"].tolist()
    assert_equal(batch["label"], batch["row_index"] // 3)
    Path("pets/1/4.png").write_bytes(Path("pets/1/4.png").read_bytes()[:45])
    message = refusal("batch", "pets", "out", *STREAM)
    assert "pets/1/4.png" in message and "--allow-broken" in message


@EITHER_WAY
def test_an_error_names_the_file_and_the_flag(order):
    rows = [np.ones(2), np.ones(9), np.ones(3)]
    save_folder("clips", rows)
    os.mkdir("shards")
    for number, row in enumerate(rows):
        pq.write_table(pa.table({"array": [row]}), f"shards/clip{number}.parquet")
    for source in ("clips", "shards"):
        message = refusal("batch", source, "out", "--max-tokens", 8, *order)
        for fact in (f"{source}/clip1.", "row ", 'column "array"', "--max-tokens 8"):
            assert fact in message


@EITHER_WAY
def test_too_few_rows_for_a_batch_give_none(order):
    write_arrow("few.arrow", {"x": [[1], [2, 3]]})
    write_arrow("none.arrow", {"x": pa.array([], pa.list_(pa.int8()))})
    for source in ("few.arrow", "none.arrow"):
        assert run_json("batch", source, "out", "--drop-last", *order)["batches"] == 0


def test_samples_of_several_dtypes_are_scaled_before_they_are_cast():
    save_folder("clips", [np.array([30_000], "i2"), np.array([100_000], "i4")])
    run("batch", "clips", "out", "--scale", "1/1000", "--dtype", "float16")
    assert_equal(batches()[0]["array"], np.array([[30], [100]], "f2"))
