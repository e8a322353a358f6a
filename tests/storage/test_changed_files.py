"""Local files that are written again while they are in use."""

import errno
import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import stridewise as sw

ROWS = 100_000
IDS = {"id": sw.Field()}


def write(path, value, rows=ROWS):
    """Writes over the file in place, as pyarrow does, and gives it a time of its own."""
    table = pa.table({"id": np.full(rows, value)})
    if path.suffix == ".parquet":
        pq.write_table(table, path, compression="none", use_dictionary=False)
    else:
        pa.feather.write_feather(table, path, "uncompressed")
    os.utime(path, (value, value))
    return path


def values_until_refused(batches, path):
    values = set()
    with pytest.raises(OSError, match=f"{path.name}.*changed since") as raised:
        for batch in batches:
            values.update(np.unique(batch["id"]).tolist())
    assert raised.value.errno == errno.ESTALE
    return values


def in_a_process(code, folder):
    prelude = "import os, numpy as np, stridewise as sw\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=60, check=False
    )


SOURCES = {
    "table": sw.read_table,
    "view": lambda path: sw.Table.concat([sw.read_table(path)[5:].take(range(9000))] * 2),
    "column": lambda path: sw.Table({"id": sw.read_table(path)["id"]}),
    "through pyarrow": lambda path: sw.Table(pa.table(sw.read_table(path))),
    "lazy": sw.open_table,
    "mapped": lambda path: sw.open_table(path).map(lambda piece: piece),
    "mix": lambda path: sw.Mix({"a": sw.read_table(path), "b": sw.Table({"id": [1]})}),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("taken", [0, 2])
def test_a_loader_raises_and_gives_no_new_value(tmp_path, source, taken):
    path = write(tmp_path / "a.arrow", 1)
    batches = iter(sw.Loader(SOURCES[source](path), IDS, batch_size=1000))
    for _ in range(taken):
        next(batches)
    write(path, 2)
    assert values_until_refused(batches, path) == set()


def test_a_loader_is_not_made_over_a_file_that_has_changed(tmp_path):
    table = sw.read_table(write(tmp_path / "a.arrow", 1))
    write(tmp_path / "a.arrow", 2)
    with pytest.raises(OSError, match="a.arrow.*changed since"):
        sw.Loader(table, IDS, batch_size=10)


def test_a_parquet_shard_is_not_read_half_old_and_half_new(tmp_path):
    path = write(tmp_path / "a.parquet", 1, rows=1_000_000)
    options = {"batch_size": 1000, "shuffle": True, "shuffle_buffer": 10_000, "prefetch": 0}
    batches = iter(sw.Loader(sw.open_table(path), IDS, **options))
    next(batches)
    write(path, 2, rows=1_000_000)
    assert values_until_refused(batches, path) == set()


def test_one_of_many_shards_is_noticed_before_the_pass_ends(tmp_path):
    paths = [write(tmp_path / f"{number}.arrow", 1, rows=100) for number in range(300)]
    batches = iter(sw.Loader(sw.read_table(tmp_path), IDS, batch_size=10_000))
    next(batches)
    write(paths[290], 2, rows=100)
    assert 2 not in values_until_refused(batches, paths[290])


def test_a_mapped_tensor_of_a_bundle_is_watched_too(tmp_path):
    path = tmp_path / "a.safetensors"
    sw.save(path, {"id": np.ones(ROWS, int)})
    loader = sw.Loader({"id": sw.load(path)["id"]}, IDS, batch_size=1000)
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))
    os.utime(path, (2, 2))
    assert values_until_refused(loader, path) == set()


@pytest.mark.parametrize("change", ["replaced", "removed", "renamed", "chmod", "another file"])
def test_changes_that_leave_the_rows_alone_are_no_error(tmp_path, change):
    path, other = write(tmp_path / "a.arrow", 1), write(tmp_path / "b.arrow", 2)
    table = sw.Table({"id": sw.read_table(path)["id"], "unused": sw.read_table(other)["id"]})
    loader = sw.Loader(table, IDS, batch_size=1000)
    {
        "replaced": lambda: sw.write_table({"id": [3]}, path),
        "removed": path.unlink,
        "renamed": lambda: path.rename(tmp_path / "c.arrow"),
        "chmod": lambda: path.chmod(0o400),
        "another file": lambda: write(other, 3),
    }[change]()
    assert sum(batch["id"].sum() for batch in loader) == ROWS


@pytest.mark.parametrize(
    "source", ["read_table('a.arrow')", "open_table('a.arrow')", "open_table('a.parquet')"]
)
@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_file_that_is_cut_short_during_a_pass_kills_nobody(tmp_path, source, prefetch):
    for name in ["a.arrow", "a.parquet"]:
        write(tmp_path / name, 1, rows=1_000_000)
    code = f"""
        options = dict(batch_size=1000, prefetch={prefetch}, shuffle=True)
        loader = sw.Loader(sw.{source}, {{"id": sw.Field()}}, **options)
        batches = iter(loader)
        next(batches)
        os.truncate("a.arrow", 100), os.truncate("a.parquet", 100)
        try:
            next(batches)
        except OSError as error:
            print(error.errno)
        loader.state_dict()
    """
    done = in_a_process(code, tmp_path)
    assert (done.returncode, done.stdout.strip()) == (0, str(errno.ESTALE)), done.stderr


def test_a_state_that_is_saved_after_the_error_does_not_resume_on_the_new_rows(tmp_path):
    path = write(tmp_path / "a.arrow", 1)
    loader = sw.Loader(sw.read_table(path), IDS, batch_size=1000)
    batches = iter(loader)
    next(batches)
    write(path, 2)
    values_until_refused(batches, path)
    resumed = sw.Loader(sw.read_table(path), IDS, batch_size=1000)
    with pytest.raises(ValueError, match="another table"):
        resumed.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("fault", ["theirs[-1] + 0", "os.kill(os.getpid(), 7)"])
def test_a_bus_error_that_is_not_ours_is_not_swallowed(tmp_path, fault):
    write(tmp_path / "a.arrow", 1)
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        batches = iter(sw.Loader(sw.read_table("a.arrow"), {{"id": sw.Field()}}, batch_size=10))
        next(batches)
        theirs = np.memmap("theirs", "uint8", "w+", shape=1 << 20)
        os.truncate("theirs", 0)
        {fault.replace("7", str(int(signal.SIGBUS)))}
    """
    assert in_a_process(code, tmp_path).returncode == -signal.SIGBUS


@pytest.mark.parametrize("save", ["np.save", "np.savez"])
def test_a_small_array_can_be_saved_back_over_its_file(tmp_path, save):
    name, key = ("a.npy", "array") if save == "np.save" else ("a.npz", "arr_0")
    code = f"""
        {save}("{name}", np.arange(100_000))
        {save}("{name}", sw.load("{name}")["{key}"].numpy()[:50_000])
    """
    assert in_a_process(code, tmp_path).returncode == 0
    saved = np.load(tmp_path / name)
    assert np.array_equal(saved if save == "np.save" else saved[key], np.arange(50_000))


def test_a_small_npy_file_is_read_when_it_is_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(ROWS))
    bundle = sw.load(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.zeros(3))
    assert np.array_equal(bundle["array"], np.arange(ROWS))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_member_that_is_looked_up_after_a_change_raises(tmp_path, save):
    save(tmp_path / "a.npz", x=np.random.default_rng(0).random(ROWS))
    bundle = sw.load(tmp_path / "a.npz")
    save(tmp_path / "a.npz", x=np.zeros(3))
    with pytest.raises(OSError, match="a.npz.*changed since"):
        bundle["x"]


@pytest.mark.parametrize(("extra", "is_mapped"), [(0, False), (1, True)])
def test_only_arrays_over_64_mib_are_mapped(tmp_path, extra, is_mapped):
    stored = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "uint8", ((64 << 20) + extra,))
    loaded = sw.load(tmp_path / "a.npy")["array"].numpy()
    stored[-1] = 1
    assert loaded[-1] == is_mapped
