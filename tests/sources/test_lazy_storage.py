"""What open_table and open_files fetch, from S3 and through fsspec."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

SHARDS, GROUPS, GROUP_ROWS, ROW_BYTES = 3, 4, 64, 4096
GROUP_BYTES = GROUP_ROWS * ROW_BYTES
ROWS = SHARDS * GROUPS * GROUP_ROWS
NOISE = np.random.default_rng(0).integers(0, 256, (ROWS, ROW_BYTES), dtype="uint8")
FILES = {f"{name}/{n} +%é.bin": f"{name}{n}".encode() for name in ("cat", "dog") for n in (2, 10)}


def shard(number):
    rows = range(number * ROWS // SHARDS, (number + 1) * ROWS // SHARDS)
    table = pa.table({"row": rows, "noise": [NOISE[row].tobytes() for row in rows]})
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=GROUP_ROWS, write_statistics=False)
    return file.getvalue()


@pytest.fixture
def table(bucket, relay):
    for number in range(SHARDS):
        bucket.put(f"shards/part-{number}.parquet", shard(number))
    return sw.open_table(f"{bucket.url}/shards", storage_options=relay.options)


@pytest.fixture
def files(bucket, relay):
    for path, contents in {**FILES, ".hidden": b"", "cat/": b""}.items():
        bucket.put(f"pets/{path}", contents)
    return sw.open_files(f"{bucket.url}/pets", storage_options=relay.options)


def answer_once_all_have_asked(relay, count):
    """Holds back every reply until `count` requests are under way together."""
    relay.reset_counts()
    relay.rule = lambda request: "stall" if len(relay.requests) < count else relay.release()


def test_opening_fetches_only_footers(table, relay):
    assert (len(table), table.column_names) == (ROWS, ["row", "noise"])
    assert relay.sent < SHARDS * GROUP_BYTES / 2


@pytest.mark.timeout(20)
def test_a_folder_is_listed_once_and_while_it_is_asked_for_as_a_file(table, bucket, relay):
    answer_once_all_have_asked(relay, 2)
    assert len(sw.open_table(f"{bucket.url}/shards", storage_options=relay.options)) == ROWS
    assert sum("list-type" in request.path for request in set(relay.requests)) == 1


def test_a_file_wins_over_a_folder_of_its_name(table, bucket, relay):
    bucket.put("shards", shard(1))
    found = sw.open_table(f"{bucket.url}/shards", storage_options=relay.options)
    assert len(found) == ROWS // SHARDS


def test_rows_come_from_only_their_parts_and_columns(table, relay):
    relay.reset_counts()
    assert table.take([300, 5, 301])["noise"] == [NOISE[row].tobytes() for row in (300, 5, 301)]
    assert relay.sent < 2.2 * GROUP_BYTES
    relay.reset_counts()
    assert np.asarray(table.select(["row"])[:]["row"]).tolist() == list(range(ROWS))
    assert relay.sent < GROUP_BYTES / 4


def test_a_loop_over_the_rows_fetches_each_part_once(table, relay):
    relay.reset_counts()
    assert [row["row"] for row in table] == list(range(ROWS))
    assert relay.sent < 1.1 * NOISE.nbytes


@pytest.mark.timeout(20)
def test_the_fetches_of_a_take_overlap(table, relay):
    rows = list(range(0, ROWS, GROUP_ROWS))
    answer_once_all_have_asked(relay, len(rows))
    assert np.asarray(table.take(rows)["row"]).tolist() == rows


@pytest.mark.timeout(20)
def test_the_fetches_of_files_overlap(files, relay):
    answer_once_all_have_asked(relay, len(FILES))
    assert files[:]["bytes"] == list(FILES.values())


def test_files_are_only_listed_until_their_bytes_are_used(files, relay):
    rows = files.select(["path", "label"])[:]
    assert (rows["path"], np.asarray(rows["label"]).tolist()) == (list(FILES), [0, 0, 1, 1])
    assert not [request for request in relay.requests if ".bin" in request.path]


def test_a_replaced_object_raises_also_after_unpickling(table, files, bucket):
    pickles = [pickle.dumps(table), pickle.dumps(files)]
    bucket.put("shards/part-0.parquet", shard(1))
    bucket.put(f"pets/{next(iter(FILES))}", b"cow2")
    for opened, pickled in zip([table, files], pickles, strict=True):
        with pytest.raises(OSError, match=f"{bucket.url}.*changed"):
            opened[0]
        with pytest.raises(OSError, match=f"{bucket.url}.*changed"):
            pickle.loads(pickled)[0]


def test_a_pickle_holds_the_options_that_were_passed_and_no_others(table, bucket, relay):
    pickled = pickle.dumps(table)
    assert relay.url.encode() in pickled
    assert b"made-up" not in pickled

    options = {**relay.options, "key": "made-up-id", "secret": "made-up-secret"}
    with_secret = sw.open_table(f"{bucket.url}/shards", storage_options=options)
    options["secret"] = "changed afterwards"
    assert "made-up" not in repr(with_secret)
    relay.reset_counts()
    assert pickle.loads(ForkingPickler.dumps(with_secret))[-1]["row"] == ROWS - 1
    assert relay.sent > GROUP_BYTES


@pytest.mark.parametrize("by_url", [True, False])
def test_both_kinds_open_and_pickle_through_fsspec(tmp_path, by_url):
    memory, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    memory.pipe({f"{root}/pets/{path}": contents for path, contents in FILES.items()})
    memory.pipe({f"{root}/shards/{number}.parquet": shard(number) for number in range(SHARDS)})
    source, options = (f"memory://{root}", {}) if by_url else (root, {"filesystem": memory})

    table = pickle.loads(pickle.dumps(sw.open_table(f"{source}/shards", **options)))
    files = pickle.loads(pickle.dumps(sw.open_files(f"{source}/pets", **options)))
    assert table[700] == {"row": 700, "noise": NOISE[700].tobytes()}
    assert (files.classes, files[:]["bytes"]) == (["cat", "dog"], list(FILES.values()))
    memory.rm(root, recursive=True)
