"""hf://, against a stand-in for the Hub, and what is asked of other libraries' file systems."""

import errno
import io
import pickle

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hub_tools import DATASET, hub  # noqa: F401
from storage_tools import WebServer, whole

import stridewise as sw

# ruff: noqa: F811


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def constant(value):
    """Files of one size, which are too large to be fetched whole with their footers."""
    return parquet({"id": [value] * 9000}, use_dictionary=False, compression="none")


def ids(table):
    return set(np.asarray(table[:]["id"]).tolist())


def first_only(wanted, fate):
    fates = [fate]
    return lambda request: fates.pop() if fates and wanted in request.path else None


def test_the_stand_in_is_understood_by_the_hubs_own_library(hub):
    hub.page = 1
    hub.commit({"a/b/c d.bin": b"0123456789", "a/e.bin": b"x"})
    system = fsspec.filesystem("hf")
    assert system.find(DATASET) == ["datasets/x/y/a/b/c d.bin", "datasets/x/y/a/e.bin"]
    assert system.cat_file(f"{DATASET}/a/b/c d.bin", 2, 5) == b"234"


@pytest.mark.parametrize("place", ["/data", "/*/*.parquet", "/data/a b.parquet", "@main/data"])
def test_an_open_table_and_its_pickle_stay_at_their_commit(hub, place):
    hub.commit({"data/a b.parquet": constant(1)})
    table = sw.open_table(DATASET + place)
    pickled = pickle.dumps(table)
    hub.commit({"data/a b.parquet": constant(2)})
    assert ids(table) == ids(pickle.loads(pickled)) == {1}
    assert ids(sw.open_table(DATASET + place)) == {2}


def test_files_and_bundles_stay_at_their_commit(hub, tmp_path):
    sw.save(tmp_path / "w.safetensors", {"w": np.ones(9000)})
    hub.commit({"w.safetensors": (tmp_path / "w.safetensors").read_bytes(), "cat/1.txt": b"old"})
    files, bundle = sw.open_files(f"{DATASET}/cat"), sw.load(f"{DATASET}/w.safetensors")
    hub.commit({"w.safetensors": None, "cat/1.txt": b"new"})
    assert (files[0]["bytes"], np.sum(bundle["w"].numpy())) == (b"old", 9000)


def test_a_file_system_that_is_given_is_pinned_anew_at_each_opening(hub):
    system = fsspec.filesystem("hf")
    hub.commit({"a.parquet": constant(1)})
    system.ls(DATASET)
    first = sw.open_table("datasets/x/y", filesystem=system)
    hub.commit({"a.parquet": constant(2)})
    assert (ids(first), ids(sw.open_table("datasets/x/y", filesystem=system))) == ({1}, {2})


@pytest.mark.parametrize("spelling", ["refs/convert/parquet", "refs%2Fconvert%2Fparquet"])
def test_a_revision_is_read_where_it_is_named(hub, spelling):
    old = hub.commit({"data/a.parquet": constant(1)})
    hub.commit({"data/a.parquet": constant(2)})
    hub.commit({"data/a.parquet": constant(3)}, branch="refs/convert/parquet")
    assert ids(sw.open_table(f"{DATASET}@{old}/data")) == {1}
    assert ids(sw.open_table(f"{DATASET}@{spelling}/data")) == {3}


def test_a_commit_that_was_squashed_away_raises(hub):
    commit = hub.commit({"a.parquet": constant(1)})
    table = sw.open_table(DATASET)
    hub.commit({})
    del hub.commits[commit]
    with pytest.raises(OSError, match="changed since"):
        table[0]


def test_a_pickle_that_knows_a_files_hash_and_no_commit_is_checked_by_it(hub):
    commit = hub.commit({"a.parquet": constant(1)})
    (entry,) = fsspec.filesystem("hf").ls(DATASET)
    restore, (version, (files, *rest)) = sw.open_table(DATASET).__reduce__()
    state = (files.replace(f"commit={commit}", f"blob_id={entry['blob_id']}"), *rest)
    assert state[0] != files and ids(restore(version, state)) == {1}
    hub.commit({"a.parquet": constant(2)})
    with pytest.raises(OSError, match="changed since"):
        restore(version, state)


def test_a_listing_of_many_pages_is_whole(hub):
    hub.page = 2
    hub.commit({f"data/{number}.parquet": parquet({"id": [number]}) for number in range(7)})
    assert ids(sw.open_table(DATASET)) == set(range(7))


def test_only_the_column_that_is_used_is_fetched(hub):
    noise = [np.random.default_rng(row).bytes(1000) for row in range(4000)]
    file = parquet({"id": np.arange(4000) % 9, "noise": noise}, row_group_size=200)
    hub.commit({"a.parquet": file})
    assert ids(sw.open_table(DATASET, columns=["id"])) == set(range(9))
    assert hub.sent < len(file) / 10


@pytest.mark.parametrize("fate", [429, 500, 503, "hang up", "cut"])
@pytest.mark.parametrize("request_", ["/api/datasets/x/y?", "/tree/", "/cdn/"])
def test_a_request_that_fails_is_made_again(hub, request_, fate):
    hub.commit({"a.parquet": constant(1)})
    hub.rule = first_only(request_, fate)
    assert ids(sw.open_table(f"{DATASET}/*.parquet")) == {1}
    assert sum(request_ in request.path for request in hub.requests) > 1


def test_retries_end_at_the_limit_that_is_given(hub):
    hub.commit({"a.parquet": constant(1)})
    limit = {"storage_options": {"max_retries": 2}}
    for options in [limit, limit | {"filesystem": fsspec.filesystem("hf")}]:
        hub.reset_counts()
        hub.rule = lambda request: 502 if "/resolve/" in request.path else None
        with pytest.raises(OSError, match="a.parquet.*502.*max_retries"):
            sw.load(f"{DATASET}/a.parquet", **options)
        assert sum("/resolve/" in request.path for request in hub.requests) == 3


@pytest.mark.parametrize("header", [("Retry-After", "900"), ("RateLimit", '"api";r=0;t=900')])
def test_the_wait_that_the_hub_asks_for_is_heeded(hub, header):
    hub.rule = lambda request: whole(429, b"", [header])
    with pytest.raises(OSError, match="900 s.*retry_seconds"):
        sw.open_table(DATASET)


@pytest.mark.parametrize("is_gated", [True, False])
@pytest.mark.parametrize("token", [None, "made-up-wrong"])
def test_a_refusal_is_a_permission_error_and_the_right_token_mends_it(
    hub, monkeypatch, is_gated, token
):
    hub.commit({"a.parquet": constant(1)})
    hub.token, hub.is_gated = "made-up-right", is_gated
    with pytest.raises(PermissionError, match="gated" if is_gated else "HF_TOKEN") as raised:
        sw.open_table(DATASET, storage_options={"token": token})
    assert "made-up" not in str(raised.value)
    assert ids(sw.open_table(DATASET, storage_options={"token": hub.token})) == {1}
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert ids(sw.open_table(DATASET)) == {1}


@pytest.mark.parametrize("place", ["z", "y@absent", "y/absent", "y/absent/a.parquet"])
def test_what_is_not_there_is_not_found(hub, place):
    hub.commit({"a.parquet": constant(1)})
    with pytest.raises(FileNotFoundError, match=f"hf://datasets/x/{place}"):
        sw.open_table(f"hf://datasets/x/{place}")


# Other libraries' file systems


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_file_system_of_pyarrow_is_read_from_the_first_byte(tmp_path, wrapped):
    from fsspec.implementations.arrow import ArrowFSWrapper

    system = pyarrow.fs.LocalFileSystem()
    options = {"filesystem": ArrowFSWrapper(system) if wrapped else system}
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/a.gz").write_bytes(b"abc")
    (tmp_path / "a.parquet").write_bytes(parquet({"id": [7]}))
    sw.save(tmp_path / "a.safetensors", {"w": np.ones(100_000)})
    assert sw.open_files(tmp_path / "cat", **options)[:]["bytes"] == [b"abc"]
    assert ids(sw.read_table(tmp_path / "a.parquet", **options)) == {7}
    assert sw.load(tmp_path / "a.safetensors", **options)["w"].numpy().sum() == 100_000


class Blocks(fsspec.AbstractFileSystem):
    """Has only what fsspec asks of a file system: listings, which it caches, and buffered files."""

    cachable = False

    def __init__(self, files):
        super().__init__()
        self.files, self.sent = files, 0

    def ls(self, path, detail=True, **_):
        entries = [
            {"name": name, "size": len(data), "type": "file", "etag": hash(data)}
            for name, data in self.files.items()
        ]
        return self.dircache.setdefault(path, entries)

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None)

    def _open(self, path, **options):
        class File(fsspec.spec.AbstractBufferedFile):
            def _fetch_range(self, start, end):
                self.fs.sent += len(data := self.fs.files[path][start:end])
                return data

        return File(self, path, **options)


def test_no_block_is_read_beyond_a_range_and_no_version_comes_from_a_cache():
    noise = [np.random.default_rng(row).bytes(1000) for row in range(1000)]
    system = Blocks({"d/a.parquet": parquet({"id": [1] * 1000, "noise": noise})})
    table = sw.open_table("d/a.parquet", filesystem=system)
    assert ids(table.select(["id"])) == {1} and system.sent < 100_000
    system.files["d/a.parquet"] = system.files["d/a.parquet"].replace(noise[5], noise[6])
    with pytest.raises(OSError) as raised:
        table[5]
    assert raised.value.errno == errno.ESTALE


@pytest.mark.parametrize("fault", [ConnectionResetError, PermissionError])
def test_a_subfolder_that_cannot_be_listed_is_not_passed_over(tmp_path, fault):
    faults = [fault()]

    class Moody(MemoryFileSystem):
        cachable = False

        def ls(self, path, **options):
            if path.endswith("dog") and faults:
                raise faults.pop()
            return super().ls(path, **options)

    system, root = Moody(), f"/{tmp_path.name}"
    system.pipe({f"{root}/cat/1": b"1", f"{root}/dog/2": b"2"})
    if fault is PermissionError:
        with pytest.raises(PermissionError):
            sw.open_files(root, filesystem=system)
    assert sw.open_files(root, filesystem=system)[:]["path"] == ["cat/1", "dog/2"]
    system.rm(root, recursive=True)


def test_statuses_of_fsspecs_own_http_client_are_understood(tmp_path):
    (tmp_path / "a.parquet").write_bytes(constant(1))
    system = fsspec.filesystem("http", skip_instance_cache=True)
    with WebServer(tmp_path) as server:
        table = sw.open_table(f"{server.url}/a.parquet", filesystem=system)
        server.rule = first_only("a.parquet", 503)
        assert ids(table) == {1}
        server.rule = lambda request: 403
        with pytest.raises(PermissionError):
            sw.open_table(f"{server.url}/a.parquet", filesystem=system)
