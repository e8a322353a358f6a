"""Tar shards and token files in a Loader, on several ranks, from a disk and from a bucket."""

import gzip
import itertools
import os
import pickle

import numpy as np
import pytest
import zstandard
from loader_tools import in_turn, joined, resumed
from shard_tools import llm_c_of, megatron_of, noise_of, numbered_tar, tar_of

import stridewise as sw

SAMPLES, SAMPLE_BYTES = 400, 20_000
PLACES = ["disk", pytest.param("bucket", marks=pytest.mark.s3)]
PACKERS = {
    "tar": bytes,
    "tar.gz": lambda data: gzip.compress(data, 0),
    "tar.zst": zstandard.compress,
}


@pytest.fixture(params=PLACES)
def store(request, tmp_path):
    """Stores files by their names, and gives the folder."""

    def put(files):
        if request.param == "disk":
            for name, data in files.items():
                (tmp_path / name).write_bytes(data)
            return str(tmp_path)
        bucket = request.getfixturevalue("bucket")
        for name, data in files.items():
            bucket.put(f"data/{name}", data)
        return f"{bucket.url}/data"

    return put


@pytest.fixture(scope="module")
def shard():
    return numbered_tar(range(SAMPLES), SAMPLE_BYTES)


def ranks_of(table, names, world_size, **options):
    fields = {name: sw.Field() for name in names}
    options |= {"world_size": world_size}
    return [sw.Loader(table, fields, rank=rank, **options) for rank in range(world_size)]


def values(batches, name):
    return [batch[name].tolist() for batch in batches]


@pytest.mark.parametrize("extension", PACKERS)
def test_one_shard_serves_many_ranks_evenly(store, shard, extension):
    table = sw.open_table(store({f"a.{extension}": PACKERS[extension](shard)}))
    loaders = ranks_of(table, ["cls", "bin"], 4, batch_size=10, shuffle=True, uneven="allow")
    shares = []
    for loader in loaders:
        rows = joined(zip(b["cls"].tolist(), b["bin"], strict=True) for b in loader)
        assert all(data == noise_of(number, SAMPLE_BYTES) for number, data in rows)
        shares.append([number for number, _ in rows])
    assert sorted(joined(shares)) == list(range(SAMPLES))
    assert max(map(len, shares)) - min(map(len, shares)) <= 6


@pytest.mark.parametrize("extension", ["tar", "tar.zst"])
def test_tar_shards_resume_on_other_ranks(store, shard, extension):
    pack = PACKERS[extension]
    files = {"0": shard, "1": numbered_tar(range(SAMPLES, SAMPLES + 50), 100)}
    folder = store({f"{name}.{extension}": pack(data) for name, data in files.items()})
    table = sw.open_table(f"{folder}/{{0..1}}.{extension}")
    options = {"batch_size": 8, "shuffle": True, "shuffle_buffer": 40, "steps": 100, "lanes": 4}
    expected = values(in_turn(ranks_of(table, ["cls"], 1, **options), 80), "cls")
    first = ranks_of(table, ["cls"], 4, **options)
    before = in_turn(first, 7)
    later = resumed(ranks_of(pickle.loads(pickle.dumps(table)), ["cls"], 2, **options), first)
    assert values(before + in_turn(later, 26), "cls") == expected


def test_members_that_are_archives_are_never_taken_for_samples(store):
    # Cut before its end marker, an inner archive runs straight on into the outer one's next header.
    inner = numbered_tar(range(9000, 9100), 4000)[: 100 * 5632]
    members = [[(f"{n}.bin", inner), (f"{n}.cls", b"%d" % n)] for n in range(16)]
    table = sw.open_table(store({"a.tar": tar_of(joined(members))}))
    for _ in range(2):
        loaders = ranks_of(table, ["cls"], 7, batch_size=1, uneven="allow")
        assert sorted(joined(values(in_turn(loaders[::-1]), "cls"))) == list(range(16))


def test_a_cache_serves_tar_and_tokens_to_a_second_reader(bucket, relay, shard, tmp_path):
    index, data = megatron_of(np.ones((4000, 1, 500)))
    for name, contents in {"a.tar": shard, "b.idx": index, "b.bin": data}.items():
        bucket.put(name, contents)
    options = {"storage_options": relay.options, "cache": tmp_path}
    for _ in range(2):
        relay.reset_counts()
        for table, name, rows in [
            (sw.open_table(f"{bucket.url}/a.tar", **options), "cls", SAMPLES),
            (sw.open_table(f"{bucket.url}/b", **options), "input_ids", 4000),
            (sw.open_tokens(f"{bucket.url}/b.bin", 1000, **options), "input_ids", 2000),
        ]:
            [loader] = ranks_of(table, [name], 1, batch_size=100, shuffle=True)
            assert sum(len(batch[name]) for batch in loader) == rows
    assert relay.sent < 0.01 * len(data)


def test_a_megatron_dataset_is_read_from_the_web(web):
    for name, data in zip(["a b.idx", "a b.bin"], megatron_of([[[1, 2]], [[3]]]), strict=True):
        (web.folder / name).write_bytes(data)
    assert sw.open_table(f"{web.url}/a%20b.idx?download=1")[1]["input_ids"].tolist() == [3]


def test_a_range_of_shards_is_read_from_the_web(web):
    for number in range(3):
        (web.folder / f"a b-{number:02}.tar").write_bytes(numbered_tar([number], 10))
    table = sw.read_table(f"{web.url}/a%20b-{{01..02}}.tar?download=1")
    assert np.asarray(table["cls"]).tolist() == [1, 2]


@pytest.fixture(params=["megatron", "flat", "overlapping"])
def open_tokens(request, store):
    """Opens 12,288 rows of 6 MiB, whose first tokens count them."""
    rows = np.arange(12_288, dtype="uint32")[:, None] + np.zeros(128, "uint32")
    if request.param == "megatron":
        index, data = megatron_of(rows[:, None], dtype="int32")
        folder = store({"a.idx": index, "a.bin": data})
        return lambda: sw.open_table(f"{folder}/a")
    folder = store({"a.bin": llm_c_of(np.append(rows, rows[0, 0]))})
    return lambda: sw.open_tokens(folder, 128 + (request.param == "overlapping"), stride=128)


def firsts(batches):
    return [batch["input_ids"][:, 0].tolist() for batch in batches]


def test_token_files_shuffle_share_and_resume(open_tokens):
    options = {"batch_size": 64, "shuffle": True, "shuffle_buffer": 1024, "lanes": 2}
    expected = firsts(in_turn(ranks_of(open_tokens(), ["input_ids"], 1, **options)))
    assert sorted(joined(expected)) == list(range(12_288))
    # A buffer is a sixth of a lane's share, and a batch has rows from all over that.
    assert np.mean([len({row // 768 for row in batch}) for batch in expected]) > 6

    first = ranks_of(open_tokens(), ["input_ids"], 2, **options)
    before = in_turn(first, 30)
    table = pickle.loads(pickle.dumps(open_tokens()))
    later = resumed(ranks_of(table, ["input_ids"], 1, **options), first)
    assert firsts(before + in_turn(later)) == expected


def test_a_state_knows_the_stride(tmp_path):
    np.arange(101, dtype="uint16").tofile(tmp_path / "a.bin")
    tables = [sw.open_tokens(tmp_path, 10, dtype="uint16", stride=stride) for stride in (46, 47)]
    first, other = (ranks_of(table, ["input_ids"], 1, batch_size=1) for table in tables)
    in_turn(first, 1)
    with pytest.raises(ValueError, match="other"):
        resumed(other, first)


def test_a_rank_fetches_only_its_share_of_the_tokens(bucket, relay):
    bucket.put("a.bin", bytes(16 << 20))
    options = {"dtype": "uint16", "storage_options": relay.options}
    table = sw.open_tokens(f"{bucket.url}/a.bin", 1024, **options)
    [loader, *_] = ranks_of(table, ["input_ids"], 8, batch_size=64, shuffle=True)
    assert len(list(loader)) == 16
    assert relay.sent < 1.05 * (2 << 20)


@pytest.mark.parametrize(("name", "column"), [("a.bin", "input_ids"), ("a.tar", "bin")])
def test_a_loader_raises_if_its_mapped_file_is_rewritten(tmp_path, shard, name, column):
    index, data = megatron_of(np.ones((4000, 1, 100)))
    (tmp_path / "a.idx").write_bytes(index)
    (tmp_path / name).write_bytes(data if name == "a.bin" else shard)
    [loader] = ranks_of(sw.open_table(tmp_path / name), [column], 1, batch_size=4)
    batches = iter(loader)
    next(batches)
    os.truncate(tmp_path / name, 0)
    with pytest.raises(OSError, match=f"{name}.*changed"):
        list(itertools.islice(batches, 500))
