"""The streaming Loader over a real S3 server, plain HTTP and fsspec, all of which misbehave."""

import collections
import concurrent.futures
import itertools
import json
import os
import pickle
import signal
import threading
import traceback
from multiprocessing.reduction import ForkingPickler

import fsspec.implementations.local
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

SHARDS, SHARD_ROWS, ROW_BYTES = 8, 600, 1024
ROWS = SHARDS * SHARD_ROWS
FIELDS = {"id": sw.Field(), "x": sw.Field()}
OPTIONS = {"batch_size": 50, "shuffle": True, "seed": 3}
# Few requests fail twice, after which a retry waits for long.
FATES = [fate for fault in (503, "cut", "hang up", 429) for fate in (fault, *[None] * 5)]
SECRET = "hunter2"
VALUES = np.random.default_rng(0).integers(0, 2**63, (ROWS, ROW_BYTES // 8))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shards of six row groups. A column that no field uses takes half of their bytes."""
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(SHARDS):
        ids = np.arange(SHARD_ROWS) + shard * SHARD_ROWS
        table = pa.table({"id": ids, "x": list(VALUES[ids]), "unused": list(~VALUES[ids])})
        path = folder / f"part-{shard}.parquet"
        pq.write_table(table, path, row_group_size=100, use_dictionary=False)
    return folder


@pytest.fixture
def table(folder, bucket, relay):
    return sw.open_table(bucket.put_folder("rows", folder), storage_options=relay.options)


def ids(batches):
    """The rows of each batch, whose values must be those that were stored."""
    found = []
    for batch in batches:
        assert np.array_equal(batch["x"], VALUES[batch["id"]])
        found.append(batch["id"].tolist())
    return found


def from_disk(folder, **options):
    return ids(sw.Loader(sw.open_table(folder), FIELDS, **OPTIONS, **options))


def test_the_batches_are_those_from_disk_whatever_befalls_the_replies(folder, table, relay):
    relay.be_flaky(FATES)
    relay.delay = 0.005
    found = ids(sw.Loader(table, FIELDS, **OPTIONS, shuffle_buffer=1000))
    assert found == from_disk(folder, shuffle_buffer=1000)
    assert sorted(itertools.chain(*found)) == list(range(ROWS))


@pytest.mark.parametrize("has_ranges", [True, False], ids=["ranges", "no ranges"])
def test_a_flaky_web_server_gives_the_same_batches(folder, web, has_ranges):
    web.folder, web.has_ranges = folder, has_ranges
    web.be_flaky(FATES)
    table = sw.open_table([f"{web.url}/part-{shard}.parquet" for shard in range(SHARDS)])
    found = ids(sw.Loader(table, FIELDS, **OPTIONS, shuffle_buffer=1000))
    assert found == from_disk(folder, shuffle_buffer=1000)


class MoodyFiles(fsspec.implementations.local.LocalFileSystem):
    """Each read raises what `fault` gives for its path, if anything."""

    cachable = False

    def fault(self, path):
        return None

    def cat_file(self, path, **options):
        if fault := self.fault(path):
            raise fault
        return super().cat_file(path, **options)


def test_a_flaky_fsspec_file_system_gives_the_same_batches(folder):
    system, turns = MoodyFiles(), itertools.count()
    system.fault = lambda path: ConnectionResetError() if next(turns) % 5 == 0 else None
    table = sw.open_table(folder, filesystem=system)
    found = ids(sw.Loader(table, FIELDS, **OPTIONS, shuffle_buffer=1000))
    assert found == from_disk(folder, shuffle_buffer=1000)


def test_each_rank_fetches_little_more_than_its_share(table, relay):
    seen = []
    for rank in range(4):
        relay.reset_counts()
        seen += itertools.chain(*ids(sw.Loader(table, FIELDS, **OPTIONS, rank=rank, world_size=4)))
        assert relay.sent < 1.3 * ROWS * ROW_BYTES / 4
    assert sorted(seen) == list(range(ROWS))


@pytest.mark.parametrize("has_index", [True, False], ids=["page index", "no page index"])
def test_ranks_that_share_one_row_group_fetch_little_more_than_their_shares(
    bucket, relay, tmp_path, has_index
):
    path, rows = tmp_path / "one.parquet", pa.table({"id": np.arange(ROWS), "x": list(VALUES)})
    pages = {"data_page_size": 64 << 10, "write_page_index": has_index}
    pq.write_table(rows, path, use_dictionary=False, **pages)
    url, seen = bucket.put("one.parquet", path), []
    for rank in range(4):
        table = sw.open_table(url, storage_options=relay.options)
        relay.reset_counts()
        seen += itertools.chain(*ids(sw.Loader(table, FIELDS, **OPTIONS, rank=rank, world_size=4)))
        assert relay.sent < 1.3 * path.stat().st_size / 4
    assert sorted(seen) == list(range(ROWS))


def test_a_rank_that_reshards_buckets_fetches_little_more_than_its_share(table, relay):
    def make(rank, ranks):
        options = {"batch_size": 8, "bucket_by": "x", "shuffle": True, "prefetch": 0}
        return sw.Loader(table, FIELDS, rank=rank, world_size=ranks, **options)

    old = [make(rank, 16) for rank in range(16)]
    for loader in old:
        next(iter(loader))
    relay.reset_counts()
    new = make(0, 15)
    new.load_state_dict([loader.state_dict() for loader in old], reshard=True)
    assert len(ids(itertools.islice(new, 1))) == 1
    assert relay.sent < 4 * ROWS * ROW_BYTES / 16


def test_over_a_thousand_keys_with_odd_letters_each_come_once_and_no_folder_does(bucket, relay):
    stems = itertools.cycle(["a b", "c+d", "100%", "%20", "größe", "数据"])
    names = [f"{next(stems)}/{number} +%é.txt" for number in range(1010)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bucket.put(name, name.encode()), names))
    for marker in ["a b/", "empty/"]:
        bucket.put(marker, b"")
    names.append("nothing")
    bucket.put("nothing", b"")
    relay.be_flaky(["cut", None])
    files = sw.open_files(bucket.url, storage_options=relay.options)
    relay.rule = lambda request: None
    found = []
    for batch in sw.Loader(files, {"path": sw.Field(), "bytes": sw.Field()}, **OPTIONS):
        assert [data.decode() or "nothing" for data in batch["bytes"]] == batch["path"]
        found += batch["path"]
    assert sorted(found) == sorted(names)


def test_resuming_does_not_fetch_what_was_finished(folder, table, relay):
    first, second = (sw.Loader(table, FIELDS, **OPTIONS, shuffle_buffer=400) for _ in range(2))
    before = ids(itertools.islice(first, 90))
    state = first.state_dict()
    del first
    relay.reset_counts()
    second.load_state_dict(state)
    assert before + ids(second) == from_disk(folder, shuffle_buffer=400)
    assert relay.sent < 0.6 * ROWS * ROW_BYTES


def assert_fails_at_shard_5(table, kind, words, mend):
    """All earlier rows come first. `mend` gives a table that is whole, which the state resumes."""
    loader, before = sw.Loader(table, FIELDS, batch_size=50), []
    with pytest.raises(kind, match=words) as raised:
        for batch in loader:
            before += batch["id"].tolist()
    assert before == list(range(5 * SHARD_ROWS))
    told = "".join(traceback.format_exception(raised.value)) + repr(
        [loader, loader.state_dict(), pickle.dumps(loader)]
    )
    assert SECRET not in told and "made-up" not in told
    resumed = sw.Loader(mend() or table, FIELDS, batch_size=50)
    resumed.load_state_dict(loader.state_dict())
    assert before + list(itertools.chain(*ids(resumed))) == list(range(ROWS))


@pytest.mark.parametrize(("status", "kind"), [(403, PermissionError), (404, FileNotFoundError)])
def test_a_refusal_comes_in_its_turn_and_the_state_resumes(table, relay, status, kind):
    def mend():
        relay.rule = lambda request: None

    relay.rule = lambda request: status if "part-5" in request.path else None
    assert_fails_at_shard_5(table, kind, "s3://.*/rows/part-5.parquet", mend)


def test_a_replaced_shard_fails_in_its_turn_and_the_state_resumes(folder, table, bucket):
    def mend():
        bucket.put("rows/part-5.parquet", folder / "part-5.parquet")

    url = bucket.put("rows/part-5.parquet", folder / "part-3.parquet")
    assert_fails_at_shard_5(table, OSError, f"{url}.*changed since", mend)


def test_a_broken_part_fails_in_its_turn_and_the_state_resumes(folder, bucket):
    url, data = bucket.put_folder("rows", folder), (folder / "part-5.parquet").read_bytes()
    bucket.put("rows/part-5.parquet", data[:4] + b"\xff" * 64 + data[68:])
    words = f"{url}/part-5.parquet.*row group 0"
    assert_fails_at_shard_5(
        sw.open_table(url), sw.FormatError, words, lambda: sw.open_table(folder)
    )


def test_a_web_address_fails_in_its_turn_without_its_signature(folder, web):
    def mend():
        web.rule = lambda request: None

    web.folder = folder
    table = sw.open_table([f"{web.url}/part-{n}.parquet?sig={SECRET}" for n in range(SHARDS)])
    web.rule = lambda request: 403 if "part-5" in request.path else None
    assert_fails_at_shard_5(table, PermissionError, f"{web.url}/part-5.parquet", mend)


def test_fsspec_fails_in_its_turn_without_its_token(folder):
    system = MoodyFiles(token=SECRET)
    table = sw.open_table(folder, filesystem=system)
    system.fault = lambda path: PermissionError(f"{SECRET} expired") if "part-5" in path else None
    assert_fails_at_shard_5(
        table, PermissionError, "part-5.parquet", lambda: delattr(system, "fault")
    )


def test_a_shuffled_pass_that_fails_resumes_with_the_batches_of_an_unbroken_one(
    folder, table, relay
):
    loader, resumed = (sw.Loader(table, FIELDS, **OPTIONS, shuffle_buffer=400) for _ in range(2))
    turns, before = itertools.count(), []
    relay.rule = lambda request: 403 if next(turns) >= 32 else None
    with pytest.raises(PermissionError):
        for batch in loader:
            before += ids([batch])
    relay.rule = lambda request: None
    resumed.load_state_dict(loader.state_dict())
    assert before and before + ids(resumed) == from_disk(folder, shuffle_buffer=400)


def test_rows_that_have_come_are_given_while_later_ones_stall(table, relay):
    relay.rule = lambda request: "stall" if "part-5" in request.path else None
    loader = sw.Loader(table, FIELDS, batch_size=50, shuffle_buffer=SHARD_ROWS)
    found = ids(itertools.islice(loader, 5 * SHARD_ROWS // 50))
    assert list(itertools.chain(*found)) == list(range(5 * SHARD_ROWS))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_every_shard_of_a_window_asks_for_more_before_any_reply_has_come(web, suffix):
    """Otherwise the shards would wait for their second replies one after another."""
    names = [f"{shard}.{suffix}" for shard in range(SHARDS)]
    for name in names:
        sw.write_table(pa.table({"id": np.arange(ROWS), "x": list(VALUES)}), web.folder / name)
    table = sw.open_table([f"{web.url}/{name}" for name in names])
    loader = sw.Loader(table, {"x": sw.Field()}, **OPTIONS, shuffle_buffer=SHARDS * ROWS)
    all_asked = threading.Event()

    def stall(request):
        asked = collections.Counter(path for _, path, _ in set(web.requests))
        if all(asked[f"/{name}"] >= 2 for name in names):
            all_asked.set()
        return None if web.released.is_set() else "stall"

    web.reset_counts()
    web.rule = stall
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = pool.submit(next, iter(loader))
        has_asked = all_asked.wait(10)
        web.release()
        assert len(first.result()["x"]) == OPTIONS["batch_size"]
    assert has_asked


@pytest.mark.parametrize("prefetch", [0, 2])
def test_parts_are_read_in_turn_and_those_before_a_failure_are_finished(tmp_path, prefetch):
    for shard in range(3):
        rows = pa.table({"id": np.arange(ROWS) + shard * ROWS, "x": list(VALUES)})
        pq.write_table(rows, tmp_path / f"{shard}.parquet", use_dictionary=False)
    firsts, before = [], []

    def failing(piece):
        firsts.append(piece[0]["id"])
        if piece[0]["id"] == 2 * ROWS:
            raise LookupError("the third part")
        return piece

    table = sw.open_table(tmp_path).map(failing)
    with pytest.raises(LookupError, match="the third part"):
        for batch in sw.Loader(table, {"id": sw.Field()}, batch_size=ROWS, prefetch=prefetch):
            before += batch["id"].tolist()
    assert before == list(range(2 * ROWS))
    assert prefetch or firsts.index(2 * ROWS) < len(firsts) - 1


def test_ctrl_c_ends_a_stalled_pass_which_then_resumes(folder, table, relay):
    stalls = itertools.count()

    def stall(request):
        if next(stalls) == 0:
            os.kill(os.getpid(), signal.SIGINT)
        return "stall"

    loader, resumed = (sw.Loader(table, FIELDS, **OPTIONS) for _ in range(2))
    relay.reset_counts()
    relay.rule = stall
    with pytest.raises(KeyboardInterrupt):
        ids(loader)
    resumed.load_state_dict(loader.state_dict())
    del loader
    assert len(set(relay.requests)) == len(relay.requests), "it waited until they were retried"
    relay.rule = lambda request: None
    assert ids(resumed) == from_disk(folder)


def test_a_forked_child_goes_on_with_a_pass_and_so_does_its_parent(folder, bucket, run_python):
    script = f"""
        import json, os, sys
        table = sw.open_table({bucket.put_folder("rows", folder)!r})
        batches = iter(sw.Loader(table, {{"id": sw.Field()}}, shuffle_buffer=500, **{OPTIONS}))
        first = next(batches)
        status = os.wait()[1] if os.fork() else 0
        print(json.dumps([batch["id"].tolist() for batch in [first, *batches]]), flush=True)
        sys.exit(status)
    """
    found = [json.loads(line) for line in run_python(script).splitlines()]
    assert found == [from_disk(folder, shuffle_buffer=500)] * 2


def test_only_a_workers_pickle_holds_a_secret(folder, bucket):
    url, secret = bucket.put_folder("rows", folder), os.environ["AWS_SECRET_ACCESS_KEY"]
    assert secret.encode() not in pickle.dumps(sw.open_table(url))
    options = {"key": os.environ["AWS_ACCESS_KEY_ID"], "secret": secret}
    table = pickle.loads(ForkingPickler.dumps(sw.open_table(url, storage_options=options)))
    loader = sw.Loader(table, FIELDS, **OPTIONS)
    assert ids(loader) == from_disk(folder)
    assert secret not in repr([table, loader, loader.state_dict()])
