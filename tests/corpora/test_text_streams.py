"""A Loader over files of text, which do not say how many rows they have."""

import gzip
import itertools
import json
import random
import warnings

import pyarrow as pa
import pytest
from corpus_tools import json_lines, loaded_ids, write

import stridewise as sw

ID = {"id": sw.Field()}
COUNT = 24_000
NAMES = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.json", "a.csv", "a.csv.gz"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One table of several pieces, in each format."""
    folder = tmp_path_factory.mktemp("corpus")
    rng = random.Random(0)
    rows = [{"id": n, "text": f"{rng.randbytes(120).hex()}\n{n},x"} for n in range(COUNT)]
    lines = json_lines(rows)
    quoted = "id,text\n" + "".join(f'{row["id"]},"{row["text"]}"\n' for row in rows)
    for name in NAMES:
        write(
            folder / name,
            quoted if "csv" in name else lines if "jsonl" in name else json.dumps(rows),
        )
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_an_unshuffled_pass_gives_the_rows_in_order(folder, name):
    assert loaded_ids(sw.open_table(folder / name)) == list(range(COUNT))


@pytest.mark.parametrize("name", NAMES)
def test_one_file_serves_eight_ranks_evenly(folder, name):
    options = {"shuffle": True, "world_size": 8, "uneven": "allow"}
    shares = [loaded_ids(sw.open_table(folder / name), rank=rank, **options) for rank in range(8)]
    assert sorted(itertools.chain(*shares)) == list(range(COUNT))
    assert all(abs(len(share) * 8 / COUNT - 1) < 0.03 for share in shares)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv"])
def test_a_resumed_run_goes_on_exactly(folder, name):
    def make():
        options = {"batch_size": 400, "steps": 70, "shuffle": True, "shuffle_buffer": 5000}
        return sw.Loader(sw.open_table(folder / name), ID, **options)

    loader, resumed = make(), make()
    batches = iter(loader)
    for _ in range(43):
        next(batches)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = [batch["id"].tolist() for batch in batches]
    assert len(rest) == 27 and [batch["id"].tolist() for batch in resumed] == rest


def test_a_state_of_another_file_of_the_same_size_is_refused(tmp_path):
    one, other = (write(tmp_path / f"{n}.jsonl", [{"id": n}] * 9) for n in (1, 2))
    state = sw.Loader(sw.open_table(one), ID, batch_size=2).state_dict()
    with pytest.raises(ValueError, match="rows"):
        sw.Loader(sw.open_table(other), ID, batch_size=2).load_state_dict(state)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv"])
def test_a_bucket_gives_the_order_of_a_disk(folder, name, bucket):
    options = {
        "shuffle": True,
        "shuffle_buffer": 3000,
        "world_size": 2,
        "rank": 1,
        "uneven": "allow",
    }
    remote = sw.open_table(bucket.put(name, folder / name))
    assert loaded_ids(remote, **options) == loaded_ids(sw.open_table(folder / name), **options)


@pytest.mark.parametrize("name", NAMES)
def test_a_cache_serves_a_second_reader(folder, name, bucket, relay, tmp_path):
    url = bucket.put(name, folder / name)
    for _ in range(2):
        relay.reset_counts()
        table = sw.open_table(url, storage_options=relay.options, cache=tmp_path)
        assert sorted(loaded_ids(table, shuffle=True)) == list(range(COUNT))
    assert relay.sent < 0.01 * (folder / name).stat().st_size


@pytest.mark.parametrize("name", ["b.jsonl", "b.jsonl.gz", "b.csv"])
def test_a_broken_line_is_a_bad_row_that_every_rank_can_name(tmp_path, folder, name):
    is_csv = "csv" in name
    lines = (folder / ("a.csv" if is_csv else "a.jsonl")).read_bytes().splitlines(keepends=True)
    place = 2 * 23_000 + 1 if is_csv else 23_000
    lines.insert(place, b"7,a,b\n" if is_csv else b'{"id": 7, "text": "cut\n')
    table = sw.open_table(write(tmp_path / name, b"".join(lines)))
    options = {"world_size": 2, "uneven": "allow"}
    with pytest.raises(sw.FormatError, match=f"{name}: line {place + 1}: "):
        loaded_ids(table, rank=1, **options)
    with pytest.warns(match=f"{name}: line {place + 1}: "):
        shares = [loaded_ids(table, rank=rank, bad_rows="drop", **options) for rank in range(2)]
    assert shares[0] + shares[1] == list(range(COUNT))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"id": 1}\n{"id": "2"}\n', "line 2: .*does not fit"),
        ("a.jsonl", '{"id": 1}\n' + "junk\n" * 100, "line 2: .*100 bad rows on end"),
        ("a.csv", 'id,x\n1,a\n2,"stray\n3,b\n4,"c"\n', "line 3: text follows a closing quote"),
    ],
)
def test_what_is_more_than_a_broken_row_raises_even_if_those_are_dropped(
    tmp_path, name, text, cause
):
    table = sw.open_table(write(tmp_path / name, text), schema=pa.schema({"id": pa.int64()}))
    with warnings.catch_warnings(action="ignore"), pytest.raises(sw.FormatError, match=cause):
        loaded_ids(table, bad_rows="drop")


def test_an_error_of_a_later_step_names_the_line(tmp_path, folder):
    path = write(tmp_path / "a.jsonl", (folder / "a.jsonl").read_bytes() + b'{"text": ""}')
    with pytest.raises(ValueError, match=f"a.jsonl: line {COUNT + 1}"):
        loaded_ids(sw.open_table(path), world_size=2, rank=1, uneven="allow")


def test_a_loader_passes_over_new_keys_and_collect_refuses_them(tmp_path, folder):
    path = write(tmp_path / "a.jsonl", (folder / "a.jsonl").read_bytes() + b'{"id": 1, "new": 2}')
    assert len(loaded_ids(sw.open_table(path).select(["id", "text"]))) == COUNT + 1
    with pytest.raises(sw.FormatError, match='the key "new" is new'):
        sw.open_table(path).collect()


STREAM = """
import itertools, resource
{cap}
def make():
    fields = {{"id": sw.Field(), "text": sw.Field()}}
    return sw.Loader(sw.open_table({source!r}), fields, batch_size=256, shuffle=True, {options})
def memory(name):
    return int(open("/proc/self/status").read().partition(name + ":")[2].split()[0]) << 10
before = memory("VmHWM")
loader = make()
batches = (batch["id"].tolist() for batch in loader)
first = list(itertools.islice(batches, {count} // 256 * 3 // 4))
state = loader.state_dict()
rest = list(batches)
assert sorted(itertools.chain(*first, *rest)) == list(range({count}))
del loader, batches
resumed = make()
resumed.load_state_dict(state)
assert [batch["id"].tolist() for batch in resumed] == rest
del resumed
def share(rank):
    options = dict(batch_size=256, shuffle=True, world_size=8, rank=rank, uneven="allow")
    loader = sw.Loader(sw.open_table({source!r}), {{"id": sw.Field()}}, **options)
    return [number for batch in loader for number in batch["id"].tolist()]
shares = [share(rank) for rank in range(8)]
assert sorted(itertools.chain(*shares)) == list(range({count}))
assert all(abs(len(own) * 8 / {count} - 1) < 0.02 for own in shares)
print(memory("VmHWM") - before)
"""


def write_shard(path, count):
    """One gzip member of `count` lines of 4 KB each."""
    rng = random.Random(0)
    words = [rng.randbytes(rng.randrange(1, 5)).hex() for _ in range(300)]
    texts = [" ".join(rng.choices(words, k=900))[:4070].encode() for _ in range(100)]
    with gzip.open(path, "wb", compresslevel=1) as file:
        for number in range(count):
            file.write(b'{"id": %d, "text": "%s"}\n' % (number, texts[number % 100]))
    return str(path)


@pytest.mark.slow
def test_a_gzip_shard_streams_in_far_less_memory_than_its_text(tmp_path, run_python):
    source = write_shard(tmp_path / "a.json.gz", 30_000)
    cap = "sw.set_num_threads(2)"
    script = STREAM.format(cap=cap, source=source, count=30_000, options="shuffle_buffer=1000")
    assert int(run_python(script)) < 70 << 20


@pytest.mark.large
@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=pytest.mark.s3)])
def test_a_gzip_shard_of_a_gigabyte_streams_under_a_memory_cap(
    tmp_path, run_python, request, place
):
    source = write_shard(tmp_path / "a.json.gz", 250_000)
    if place == "bucket":
        source = request.getfixturevalue("bucket").put("a.json.gz", source)
    cap = "resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)"
    script = STREAM.format(cap=cap, source=source, count=250_000, options="")
    assert int(run_python(script, timeout=600)) < 1_500_000_000
