"""Every subcommand on URLs, with a real S3 server and a plain web server on loopback."""

import io
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import VOWELS, assert_equal, drawn_on_a_terminal, refusal, run, run_json

pytestmark = pytest.mark.usefixtures("in_empty_folder")

NOISE = np.random.default_rng(0).random((4096, 512), np.float32)


def write_noise(path):
    """8 MiB that do not compress, in 16 row groups."""
    columns = {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(NOISE), "n": np.arange(len(NOISE))}
    pq.write_table(pa.table(columns), path, row_group_size=256, use_dictionary=False)


def test_every_subcommand_reads_and_writes_a_bucket(bucket):
    shards = f"{bucket.url}/my set/é+%"
    run("convert", VOWELS, shards + "/part-{:05}.parquet", "--shard-size", "200kB")
    assert len(bucket.keys()) > 2
    run("diff", shards, VOWELS)
    assert run_json("head", shards) == run_json("head", VOWELS)
    remote, local = (run_json("stats", source)["columns"][0] for source in (shards, VOWELS))
    # Figures that are merged from other pieces differ in their last bits.
    assert remote == local | {key: pytest.approx(local[key], rel=1e-12) for key in ("mean", "std")}
    assert run_json("info", shards, "--all-rows")["columns"] == run_json("info", VOWELS)["columns"]
    run("show", shards, f"{bucket.url}/sheet.png")
    run("show", VOWELS, "sheet.png")
    assert bucket.get("sheet.png") == Path("sheet.png").read_bytes()
    assert "an input" in refusal("convert", shards, f"{shards}/part-00001.parquet")


def test_arrays_go_to_a_folder_in_a_bucket_and_come_back(bucket):
    np.savez("in.npz", **{f"clip{n}": np.full(n + 1, n) for n in range(20)})
    run("convert", "in.npz", f"{bucket.url}/clips/")
    assert_equal(np.load(io.BytesIO(bucket.get("clips/clip7.npy"))), np.full(8, 7))
    run("diff", "in.npz", f"{bucket.url}/clips/*.npy")
    run("batch", f"{bucket.url}/clips", "out", "--format", "npz")
    assert np.load("out/batch-00000.npz")["array_lengths"].tolist() == list(range(1, 21))


def test_batches_in_a_bucket_replace_an_earlier_run_unless_they_fail(bucket):
    def contents():
        return {key: bucket.get(key) for key in bucket.keys()}  # noqa: SIM118

    out = f"{bucket.url}/out"
    run("batch", VOWELS, out)
    bucket.put("out/batch-20240101.npz", b"mine")
    options = ["-b", 300, "--shuffle"]
    assert run_json("batch", VOWELS, out, *options)["bytes"] > 0
    run("batch", VOWELS, "out", *options)
    expected = {str(path): path.read_bytes() for path in Path("out").iterdir()}
    assert contents() == {**expected, "out/batch-20240101.npz": b"mine"}
    before = contents()
    pq.write_table(pa.table({"x": [[n * 7] for n in range(40)]}), "late.parquet")
    assert "row 37" in refusal("batch", "late.parquet", out, "-b", 1, "--dtype", "uint8")
    assert contents() == before and not bucket.unfinished_uploads()


def test_storage_options_reach_the_store_and_are_never_repeated(bucket, relay):
    url = bucket.put("vowels.arrow", VOWELS)
    run("info", url, "--storage-option", f"endpoint_url={relay.url}")
    assert relay.requests
    for option in ("secret=hush", "sekret=hush", "hush"):
        assert "hush" not in refusal("info", url, "--storage-option", option)


def test_a_signed_query_is_never_printed(web):
    write_noise(web.folder / "t.parquet")
    url = f"{web.url}/t.parquet?signature=hush"
    printed = [run("info", url).stdout, run("info", url, "--json").stdout, run("head", url).stdout]
    printed += [run("diff", url, VOWELS, status=1).stdout, refusal("convert", VOWELS, url)]
    printed.append(refusal("stats", f"{web.url}/absent.parquet?signature=hush"))
    assert all(web.url in text and "hush" not in text for text in printed)


def test_info_and_head_fetch_little(web):
    write_noise(web.folder / "t.parquet")
    np.save(web.folder / "x.npy", NOISE)
    info = run_json("info", f"{web.url}/t.parquet")
    assert (info["rows"], info["all_rows_read"]) == (4096, False)
    assert [(c["dtype"], c["shape"]) for c in info["columns"]] == [
        ("float32", [512]),
        ("int64", []),
    ]
    assert run_json("info", f"{web.url}/x.npy")["tensors"][0]["shape"] == [4096, 512]
    assert web.sent < NOISE.nbytes / 20
    assert run_json("head", f"{web.url}/t.parquet", "-n", 2)["head"][1]["x"] == NOISE[1].tolist()
    assert web.sent < NOISE.nbytes / 5


def test_the_progress_bar_shows_the_bytes_fetched(web):
    write_noise(web.folder / "t.parquet")
    assert b"B fetched" in drawn_on_a_terminal("stats", f"{web.url}/t.parquet")


def test_ctrl_c_ends_a_stalled_fetch(web):
    def heed():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    write_noise(web.folder / "t.parquet")
    web.rule = lambda request: "stall"
    command = ["stridewise", "convert", f"{web.url}/t.parquet", "out.arrow"]
    with subprocess.Popen(command, preexec_fn=heed) as process:  # noqa: PLW1509
        while not web.requests and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=10) == 130
    assert "out.arrow" not in os.listdir()


def test_other_schemes_go_through_fsspec():
    run("diff", f"local://{VOWELS}", VOWELS)
