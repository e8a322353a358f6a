"""The disk cache: what it spares, what it never serves, and the room that it takes."""

import fcntl
import os
import pickle
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_tools import run
from fsspec.implementations.dirfs import DirFileSystem
from storage_tools import file_reply

import stridewise as sw

ROWS, WIDTH = 2000, 256


def write_shard(path, seed, rows=ROWS):
    """Random rows, in a file whose size does not depend on the seed."""
    values = np.random.default_rng(seed).integers(0, 2**31, (rows, WIDTH), "int32")
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), WIDTH)
    path.parent.mkdir(exist_ok=True)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": lists}), path, row_group_size=rows // 4, **options)
    return values


def loader_of(source, **options):
    return sw.Loader(sw.open_table(source, **options), {"x": sw.Field()}, batch_size=100)


def epoch(source, **options):
    return np.concatenate([batch["x"] for batch in loader_of(source, **options)])


def entries(cache):
    return sorted(cache.glob("stridewise-*/*/*"))


def bytes_on_disk(cache):
    return sum(entry.stat().st_blocks * 512 for entry in entries(cache))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def shard(web):
    return f"{web.url}/a.parquet", write_shard(web.folder / "a.parquet", 0)


def test_a_shuffled_epoch_from_a_bucket_is_fetched_once(bucket, relay, tmp_path, cache):
    values = [write_shard(tmp_path / "data" / f"{seed}.parquet", seed) for seed in range(4)]
    url = bucket.put_folder("data", tmp_path / "data")
    table = sw.open_table(url, storage_options=relay.options, cache=cache)
    loader = sw.Loader(table, {"x": sw.Field()}, batch_size=64, shuffle=True, shuffle_buffer=900)
    expected = np.sort(np.concatenate(values), axis=0)
    fetched = []
    for _ in range(2):
        relay.reset_counts()
        found = np.concatenate([batch["x"] for batch in loader])
        np.testing.assert_array_equal(np.sort(found, axis=0), expected)
        fetched.append(relay.sent)
    assert fetched[0] > 0.9 * expected.nbytes and fetched[1] < 0.01 * expected.nbytes


def test_every_route_shares_it(web, shard, cache, tmp_path):
    url, values = shard
    table = sw.open_table(url, cache=cache)
    np.testing.assert_array_equal(sw.read_table(url, cache=cache)["x"], values)
    web.reset_counts()
    np.testing.assert_array_equal(epoch(url, storage_options={"cache": cache}), values)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(table))[:]["x"], values)
    assert sum(map(len, sw.scan_table(url, cache=cache))) == ROWS
    run("convert", url, tmp_path / "copy.arrow", "--cache", cache)
    np.testing.assert_array_equal(sw.read_table(tmp_path / "copy.arrow")["x"], values)
    assert web.sent == 0


def test_the_report_tells_fetched_bytes_from_cached_ones(shard, cache):
    url, values = shard
    reports = []
    for loader in (loader_of(url, cache=cache), loader_of(url, cache=cache)):
        list(loader)
        reports.append(loader.report())
    first, second = (report.to_dict() for report in reports)
    assert first["bytes_fetched"] > 0.9 * values.nbytes
    assert second["bytes_fetched"] == 0 and second["bytes_cached"] > 0.9 * values.nbytes
    assert "MB from the cache" in str(reports[1])


def test_a_file_of_several_entries_is_served_around_what_is_missing(web, cache):
    values = np.random.default_rng(0).integers(0, 256, (40, 1_000_003), "uint8")
    np.save(web.folder / "a.npy", values)
    options = {"storage_options": {"cache": cache}}
    np.testing.assert_array_equal(sw.load(f"{web.url}/a.npy", **options)["array"], values)
    assert len(entries(cache)) == 3
    entries(cache)[1].unlink()
    web.reset_counts()
    np.testing.assert_array_equal(sw.load(f"{web.url}/a.npy", **options)["array"], values)
    assert web.sent == 16 << 20


@pytest.mark.parametrize("has_etags", [True, False])
def test_a_file_that_is_replaced_at_once_is_never_served(web, cache, has_etags):
    web.has_etags = has_etags
    for seed in range(4):
        values = write_shard(web.folder / "a.parquet", seed, rows=200)
        np.testing.assert_array_equal(epoch(f"{web.url}/a.parquet", cache=cache), values)
    assert len(entries(cache)) == has_etags


def test_a_time_of_change_serves_as_a_version_once_it_is_past(web, shard, cache):
    web.has_etags = False
    os.utime(web.folder / "a.parquet", (10**9, 10**9))
    epoch(shard[0], cache=cache)
    web.reset_counts()
    np.testing.assert_array_equal(epoch(shard[0], cache=cache), shard[1])
    assert web.sent == 0


def test_a_file_without_any_version_is_not_kept(web, shard, cache):
    data = (web.folder / "a.parquet").read_bytes()
    web.answer = lambda handler, _: file_reply(handler, data, has_etag=False)
    np.testing.assert_array_equal(epoch(shard[0], cache=cache), shard[1])
    assert entries(cache) == []


def test_file_systems_with_the_same_names_sizes_and_times_stay_apart(tmp_path, cache):
    for seed in (0, 1, 0, 1):
        values = write_shard(tmp_path / str(seed) / "a.parquet", seed, rows=200)
        os.utime(tmp_path / str(seed) / "a.parquet", (10**9, 10**9))
        system = DirFileSystem(str(tmp_path / str(seed)), fsspec.filesystem("file"))
        np.testing.assert_array_equal(epoch("a.parquet", filesystem=system, cache=cache), values)
    assert len(entries(cache)) == 2


def flip(entry, at):
    data = bytearray(entry.read_bytes())
    data[at] ^= 1
    entry.write_bytes(data)


def swap_pages(entry):
    """Each page keeps its own record, so only its place is wrong."""
    data = np.fromfile(entry, "uint8")
    for start, size in ((0, 16), (16 << 10, 16 << 10)):
        pair = data[start + size : start + 3 * size]
        pair[:] = np.roll(pair, size)
    data.tofile(entry)


DAMAGE = {
    "a page": lambda entry: flip(entry, 1_000_000),
    "a tag": lambda entry: flip(entry, 16 * 20 + 1),
    "a checksum": lambda entry: flip(entry, 16 * 20 + 9),
    "the order": swap_pages,
    "cut short": lambda entry: os.truncate(entry, 700_000),
    "emptied": lambda entry: os.truncate(entry, 0),
    "the count": lambda entry: (entry.unlink(), (entry.parents[1] / "usage").write_text("x" * 16)),
    "all removed": lambda entry: shutil.rmtree(entry.parents[2]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_fetched_again_and_mended(web, shard, cache, damage):
    url, values = shard
    epoch(url, cache=cache)
    DAMAGE[damage](*entries(cache))
    for is_fetched in (True, False):
        web.reset_counts()
        np.testing.assert_array_equal(epoch(url, cache=cache), values)
        assert (web.sent > 0) == is_fetched


def test_a_full_cache_keeps_what_it_has(web, cache):
    values = np.concatenate([write_shard(web.folder / f"{n}.parquet", n) for n in range(4)])
    urls, limit = [f"{web.url}/{n}.parquet" for n in range(4)], values.nbytes // 2
    for _ in range(3):
        web.reset_counts()
        np.testing.assert_array_equal(epoch(urls, cache=cache, cache_bytes=limit), values)
        assert bytes_on_disk(cache) <= limit
    assert web.sent < 0.7 * values.nbytes


def test_a_later_job_evicts_the_entries_of_other_data_alone(web, cache, run_python):
    values = write_shard(web.folder / "old" / "a.parquet", 0)
    write_shard(web.folder / "new" / "a.parquet", 1)
    cache.mkdir()
    (cache / "notes.txt").write_text("mine")
    limit = int(1.2 * values.nbytes)
    for name in ("old", "new", "new"):
        web.reset_counts()
        url = f"{web.url}/{name}/a.parquet"
        run_python(f"sw.read_table({url!r}, cache={str(cache)!r}, cache_bytes={limit})")
        assert bytes_on_disk(cache) <= limit
    assert web.sent == 0 and (cache / "notes.txt").read_text() == "mine"


def test_a_lock_that_is_never_released_stops_no_reader(shard, cache):
    url, values = shard
    sw.open_table(url, cache=cache)
    with next(cache.glob("*/writers")).open() as writers:
        fcntl.flock(writers, fcntl.LOCK_EX)
        np.testing.assert_array_equal(epoch(url, cache=cache), values)
    assert bytes_on_disk(cache) < values.nbytes / 2


def test_other_users_cannot_read_it_and_names_show_nothing(shard, cache):
    epoch(f"{shard[0]}?token=hush", cache=cache)
    paths = list(cache.rglob("*"))
    assert entries(cache) and not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in paths)
    assert not any(b"hush" in path.read_bytes() for path in paths if path.is_file())


def test_local_files_are_not_copied(tmp_path, cache):
    values = write_shard(tmp_path / "a.parquet", 0, rows=200)
    np.testing.assert_array_equal(epoch(tmp_path / "a.parquet", cache=cache), values)
    assert not cache.exists()


def test_options_that_cannot_work_are_refused(web, shard):
    for options, message in [
        ({"cache_bytes": 1}, "cache_bytes needs cache"),
        ({"cache": "s3://bucket/cache"}, "local disk"),
        ({"cache": "~/cache"}, "only a shell expands"),
        ({"cache": "c", "cache_bytes": -1}, "negative"),
        ({"storage_options": {"cache": "c", "cache_bytes": "1GB"}}, "number of bytes"),
    ]:
        with pytest.raises(ValueError, match=message):
            sw.open_table(shard[0], **options)
    with pytest.raises(OSError, match="cache .*a.parquet"):
        sw.open_table(shard[0], cache=web.folder / "a.parquet")


def test_eight_processes_stay_right_whatever_befalls_their_cache(bucket, cache):
    cache.mkdir()
    script = Path(__file__).with_name("cache_upsets.py")
    # A mount of their own gives them a small disk to fill.
    command = ["unshare", "--mount", sys.executable, script, bucket.name, cache]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
