"""Local files: odd names, limits on the process, forks, and what earlier runs have left."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")
LATIN_1 = os.fsdecode(b"caf\xe9")


def numbers(table):
    return pa.table(table)["n"].to_pylist()


def shard(path, *values):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        pq.write_table(pa.table({"n": values}), file)


def test_names_that_are_not_utf8_are_matched_and_read():
    shard(f"{LATIN_1}/{LATIN_1}-1.parquet", 1)
    shard(f"{LATIN_1}/other-2.parquet", 2)
    for source in [LATIN_1, "*/*.parquet", "**/*", f"{LATIN_1}/*"]:
        assert numbers(sw.read_table(source)) == [1, 2]
    assert numbers(sw.read_table(f"{LATIN_1}/{LATIN_1}-?.parquet")) == [1]


def test_an_index_whose_name_is_not_utf8_finds_its_shards():
    sw.save(f"{LATIN_1}.safetensors.index.json", {"w": np.arange(3)})
    assert sw.load(".")["w"].numpy().tolist() == [0, 1, 2]


def test_a_glob_follows_links_but_not_in_circles():
    shard("elsewhere/1.parquet", 1)
    shard("root/2.parquet", 2)
    os.symlink("../elsewhere", "root/link")
    os.symlink("..", "elsewhere/up")
    assert numbers(sw.read_table("root/link/*.parquet")) == [1]
    os.unlink("elsewhere/up")
    os.symlink(".", "root/again")
    assert numbers(sw.read_table("root/**/*.parquet")) == [2, 1]


def test_a_shard_that_is_a_dangling_link_is_not_passed_over():
    shard("0.parquet", 0)
    os.symlink("gone", "1.parquet")
    with pytest.raises(FileNotFoundError, match="1.parquet"):
        sw.read_table(".")


def test_a_file_url_is_a_local_path(tmp_path):
    shard("a b/0.parquet", 7)
    assert numbers(sw.read_table((tmp_path / "a b").as_uri())) == [7]


def test_an_open_file_is_refused_with_a_remedy():
    np.save("a.npy", [1])
    with open("a.npy", "rb") as file, pytest.raises(TypeError, match="path.*BufferedReader"):
        sw.load(file)


def test_an_absent_folder_and_a_tilde_are_explained():
    with pytest.raises(FileNotFoundError, match="absent/a.parquet.*make its folder"):
        sw.write_table({"n": [1]}, "absent/a.parquet")
    for use in [sw.load, sw.read_table, lambda path: sw.write_table({"n": [1]}, path)]:
        with pytest.raises(FileNotFoundError, match="only a shell expands ~"):
            use("~/a.parquet")


def test_mapped_files_do_not_use_up_a_limit_on_data(run_python):
    for number in range(8):
        np.lib.format.open_memmap(f"{number}.npy", "w+", "uint8", (2**26 + 1,))[-1] = number
    script = """
        import psutil, resource
        limit = psutil.Process().memory_info().data + 2**27
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        arrays = [sw.load(f"{number}.npy")["array"].numpy() for number in range(8)]
        room = np.empty(2**26, "uint8")
        print(*[array[-1] for array in arrays])
    """
    assert run_python(script) == "0 1 2 3 4 5 6 7"


def test_small_files_take_no_mapping():
    np.save("small.npy", [1, 2])
    tensor = sw.load("small.npy")["array"]
    with open("/proc/self/maps") as mappings:
        assert "small.npy" not in mappings.read()
    assert tensor.readonly and tensor.numpy().tolist() == [1, 2]


def test_more_shards_are_written_than_files_can_be_open(run_python):
    np.savez("in.npz", **{f"t{n}": np.full(4, n) for n in range(200)})
    run_python("""
        import os, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        line = "-m stridewise convert in.npz out.safetensors.index.json --shard-size 32B"
        os.dup2(1, 2)
        os.execv(sys.executable, [sys.executable, *line.split()])
    """)
    with open("out.safetensors.index.json") as file:
        last = json.load(file)["weight_map"]["t199"]
    assert safetensors.numpy.load_file(last)["t199"].tolist() == [199] * 4


@pytest.mark.parametrize("name", ["out.arrow", "out.parquet"])
def test_a_forked_child_leaves_its_parents_draft_alone(run_python, name):
    run_python(f"""
        import os, sys
        writer = sw.TableWriter({name!r})
        writer.write({{"n": [1, 2]}})
        if os.fork() == 0:
            sys.exit()
        os.wait()
        writer.write({{"n": [3]}})
        writer.close()
    """)
    read = pq.read_table if name.endswith("parquet") else lambda p: pa.ipc.open_file(p).read_all()
    assert numbers(read(name)) == [1, 2, 3]


WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"


def test_a_newer_file_that_the_index_does_not_name_is_pointed_out():
    sw.save(INDEX, {"w": np.zeros(2)})
    os.utime(INDEX, (0, 0))
    sw.save("tuned.safetensors", {"w": np.ones(2)})
    with pytest.warns(UserWarning, match="tuned.safetensors"):
        assert sw.load(".")["w"].numpy().tolist() == [0, 0]


def bytes_read_cold(path, work):
    """What the disk gives for `work`, once `path` has left the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = psutil.Process().io_counters().read_bytes
    work()
    return psutil.Process().io_counters().read_bytes - before


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("kind", ["fixed", "ragged", "bytes", "text"])
def test_a_shuffled_pass_over_a_cold_file_reads_little_more_than_its_rows(kind, prefetch):
    count, row_bytes, steps, batch_size = 4096, 16 << 10, 8, 32
    values = np.random.default_rng(0).integers(0, 128, (count, row_bytes), "uint8")
    rows = {
        "fixed": lambda: values,
        "ragged": lambda: [row[: row_bytes - number % 2] for number, row in enumerate(values)],
        "bytes": lambda: pa.array([row.tobytes() for row in values]),
        "text": lambda: pa.array([row.tobytes().decode() for row in values]),
    }[kind]()
    options = {"batch_size": batch_size, "steps": steps, "shuffle": True, "prefetch": prefetch}

    # The usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        path = Path(folder, "rows.arrow")
        sw.write_table({"id": np.arange(count), "x": rows}, path)
        if not bytes_read_cold(path, path.read_bytes):
            pytest.skip("the system does not count reads from this folder")
        loader = sw.Loader(sw.read_table(path), {"id": sw.Field(), "x": sw.Field()}, **options)
        batches = []
        assert bytes_read_cold(path, lambda: batches.extend(loader)) < (
            2 * steps * batch_size * row_bytes
        )
    assert len(batches) == steps
    for batch in batches:
        for number, row in zip(batch["id"], batch["x"], strict=True):
            found = row.encode() if kind == "text" else bytes(row)
            assert found[:-1] == values[number, :-1].tobytes()
