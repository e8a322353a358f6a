"""Loader: order, batching, ranks, resuming and the background thread."""

import itertools
import json
import pickle
import time

import numpy as np
import psutil
import pytest
import torch

import stridewise as sw
from stridewise import Field

LENGTHS = np.random.default_rng(0).integers(1, 60, 203)
ROWS = [np.full(length, n) for n, length in enumerate(LENGTHS)]
TABLE = sw.Table({"id": np.arange(len(ROWS)), "x": ROWS, "name": [str(n) for n in range(203)]})
FIELDS = {"id": Field(), "x": Field(pad_value=-1), "name": Field()}
BATCHINGS = [
    {"batch_size": 16},
    {"batch_size": 16, "bucket_by": "x"},
    {"max_tokens": 400},
    {"max_tokens": 400, "bucket_by": "x"},
]


def loader_of(fields=FIELDS, **options):
    return sw.Loader(TABLE, fields, **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def joined(lists):
    return [item for items in lists for item in items]


def splitmix(state):
    while True:
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def documented_batches(rows, seed, epoch, size, lengths=None):
    """The order of a Table, as docs/loader.md describes it."""
    random = splitmix(next(splitmix(next(splitmix(seed)) ^ epoch)))

    def shuffled(items):
        for last in range(len(items) - 1, 0, -1):
            other = next(random) * (last + 1) >> 64
            items[last], items[other] = items[other], items[last]
        return items

    def cut(items, size):
        return [items[start : start + size] for start in range(0, len(items), size)]

    order = shuffled(list(range(rows)))
    if lengths is None:
        return cut(order, size)
    pools = [sorted(pool, key=lengths.__getitem__) for pool in cut(order, 100 * size)]
    return shuffled(cut(joined(pools), size))


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (0, 1), (1, 0), (2**64 - 1, 12)])
def test_the_order_is_the_documented_one(seed, epoch):
    assert next(splitmix(0)) == 0xE220A8397B1DCDAF
    for size, bucket_by, lengths in [(16, None, None), (2, "x", LENGTHS)]:
        loader = loader_of(batch_size=size, shuffle=True, seed=seed, bucket_by=bucket_by)
        loader.set_epoch(epoch)
        assert ids(loader) == documented_batches(len(ROWS), seed, epoch, size, lengths)


def test_a_state_of_the_first_release_resumes_to_the_same_batches():
    table = {"id": np.arange(12), "x": [[0] * (n * 5 % 7 + 1) for n in range(12)]}
    fields = {"id": Field(), "x": Field()}
    loader = sw.Loader(table, fields, max_tokens=12, bucket_by="x", shuffle=True, seed=7)
    state = """{
        "batch_size": null, "bucket_by": "x", "drop_last": false, "epoch": 2, "indices": null,
        "lengths": "c17b09fdf64dfcbd", "max_tokens": 12, "position": 1, "rows": 12, "seed": 7,
        "shuffle": true, "uneven": "repeat", "version": 1, "world_size": 1
    }"""
    loader.load_state_dict(json.loads(state))
    assert ids(loader) == [[4], [11], [0, 7, 10, 3], [5, 8], [6, 2, 9]]


@pytest.mark.parametrize("prefetch", [0, 1, 8])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batching", BATCHINGS)
def test_an_epoch_holds_every_row_once(batching, shuffle, prefetch):
    loader, orders = loader_of(**batching, shuffle=shuffle, prefetch=prefetch), []
    for epoch in range(2):
        assert loader.epoch == epoch
        promised, batches = len(loader), list(loader)
        assert len(batches) == promised
        for batch in batches:
            longest = LENGTHS[batch["id"]].max()
            padded = [
                np.pad(ROWS[n], (0, longest - LENGTHS[n]), constant_values=-1) for n in batch["id"]
            ]
            assert np.array_equal(batch["x"], padded) and batch["x"].flags.writeable
            assert batch["name"] == [str(n) for n in batch["id"]]
            assert batch["x"].size <= batching.get("max_tokens", np.inf)
        if "bucket_by" in batching:
            assert sum(batch["x"].size for batch in batches) < 1.15 * LENGTHS.sum()
        orders.append(joined(ids(batches)))
        assert sorted(orders[-1]) == list(range(len(ROWS)))
    assert (orders[0] != orders[1]) == shuffle


@pytest.mark.parametrize(
    ("field", "tokens"),
    [
        (Field(), lambda n: len(n) * max(n)),
        (Field(packed=True), sum),
        (Field(truncate_to=20), lambda n: len(n) * min(max(n), 20)),
        (Field(multiple_of=32), lambda n: len(n) * -(-max(n) // 32) * 32),
    ],
)
def test_a_budget_is_filled_as_far_as_it_goes(field, tokens):
    batches = ids(loader_of({"id": Field(), "x": field}, max_tokens=200))
    assert joined(batches) == list(range(len(ROWS)))
    for batch, following in itertools.pairwise(batches):
        assert tokens(LENGTHS[batch]) <= 200 < tokens(LENGTHS[batch + following[:1]])


def test_a_budget_bounds_each_field_whose_lengths_vary():
    table = {"fixed": np.zeros((len(ROWS), 999)), "a": ROWS, "b": ROWS[::-1]}
    batches = list(sw.Loader(table, dict.fromkeys(table, Field()), max_tokens=200))
    assert max(max(batch["a"].size, batch["b"].size) for batch in batches) <= 200


def test_indices_and_drop_last():
    assert ids(loader_of(batch_size=2, indices=[5, -1, 5])) == [[5, 202], [5]]
    assert ids(loader_of(batch_size=2, indices=[5, -1, 5], drop_last=True)) == [[5, 202]]
    assert ids(loader_of(batch_size=2, indices=[], rank=0, world_size=2)) == []
    loader = loader_of(batch_size=16, bucket_by="x", shuffle=True, drop_last=True)
    epochs = [ids(loader) for _ in range(8)]
    assert {len(batch) for epoch in epochs for batch in epoch} == {16} and len(loader) == 12
    assert {n for epoch in epochs for batch in epoch for n in batch} == set(range(len(ROWS)))


@pytest.mark.parametrize("world_size", [3, 50])
@pytest.mark.parametrize("uneven", ["repeat", "drop", "allow"])
@pytest.mark.parametrize("batching", BATCHINGS)
def test_batches_are_formed_and_then_dealt(batching, uneven, world_size, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    whole = ids(loader_of(**batching, shuffle=True))
    count = {
        "repeat": -(-len(whole) // world_size) * world_size,
        "drop": len(whole) // world_size * world_size,
        "allow": len(whole),
    }[uneven]
    dealt = list(itertools.islice(itertools.cycle(whole), count))
    for rank in range(world_size):
        loader = loader_of(
            **batching, shuffle=True, rank=rank, world_size=world_size, uneven=uneven
        )
        assert len(loader) == len(dealt[rank::world_size])
        assert ids(loader) == dealt[rank::world_size]


@pytest.mark.parametrize("batching", BATCHINGS)
def test_resuming_after_any_batch_gives_the_rest(batching):
    loader = loader_of(**batching, shuffle=True, prefetch=4)
    loader.set_epoch(3)
    states, epoch = [loader.state_dict()], []
    for batch in loader:
        epoch += ids([batch])
        states.append(json.loads(json.dumps(loader.state_dict())))
    following = ids(loader)
    for done, state in enumerate(states):
        resumed = loader_of(**batching, shuffle=True)
        resumed.load_state_dict(state)
        resumed.set_epoch(3)
        assert resumed.state_dict() == state and len(resumed) == len(epoch)
        assert ids(resumed) == epoch[done:] and ids(resumed) == following


def test_a_pass_that_gave_its_last_batch_has_finished_its_epoch():
    first, second, third = (documented_batches(len(ROWS), 0, epoch, 50) for epoch in range(3))
    loader = loader_of(batch_size=50, shuffle=True)
    assert ids(itertools.islice(loader, 1)) == first[:1]
    assert ids(itertools.islice(loader, len(loader))) == first
    assert ids(loader) == second
    stale = iter(loader)
    next(stale)
    loader.set_epoch(0)
    assert ids(stale) == third[1:] and ids(loader) == first


def test_a_pickle_keeps_the_options_and_the_position():
    options = {"indices": range(9, 99), "rank": 1, "world_size": 2, "format": "torch", "seed": 4}
    loader = loader_of(max_tokens=300, bucket_by="x", shuffle=True, **options)
    batches = iter(loader)
    next(batches)
    rest = list(pickle.loads(pickle.dumps(loader)))
    assert ids(rest) == ids(batches) and isinstance(rest[0]["x"], torch.Tensor)


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"seed": 1}, "seed"),
        ({"shuffle": True}, "shuffle"),
        ({"batch_size": 8}, "batch_size"),
        ({"bucket_by": None}, "bucket_by"),
        ({"drop_last": True}, "drop_last"),
        ({"indices": [1]}, "indices"),
        ({"fields": {"x": Field(truncate_to=5)}}, "lengths"),
    ],
)
def test_a_state_of_other_settings_is_refused(change, key):
    options = {"batch_size": 16, "bucket_by": "x"}
    with pytest.raises(ValueError, match=f"saved with {key}="):
        loader_of(**options | change).load_state_dict(loader_of(**options).state_dict())


@pytest.mark.parametrize("change", [{"rows": 5}, {"position": 14}, {"epoch": -1}, {"version": 99}])
def test_a_damaged_state_is_refused(change):
    loader = loader_of(batch_size=16)
    with pytest.raises(ValueError, match=next(iter(change))):
        loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ValueError, "batch_size or max_tokens"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": -1}, ValueError, "batch_size"),
        ({"max_tokens": 50}, ValueError, 'field "x": row 0: .*51 tokens.*max_tokens=50'),
        ({"max_tokens": 9, "fields": {"id": Field()}}, ValueError, "have an axis"),
        ({"batch_size": 1, "bucket_by": "y"}, KeyError, "bucket_by"),
        ({"batch_size": 1, "bucket_by": "name"}, TypeError, "strings"),
        ({"batch_size": 1, "rank": 2, "world_size": 2}, ValueError, "rank 2"),
        ({"batch_size": 1, "uneven": "pad"}, ValueError, "pad"),
        ({"batch_size": 1, "indices": [203]}, IndexError, "indices: index 203"),
        ({"batch_size": 1, "seed": -1}, ValueError, "seed"),
        ({"batch_size": 1, "prefetch": 10**9}, ValueError, "prefetch"),
        ({"batch_size": 1, "fields": {"y": Field()}}, KeyError, 'no column "y"'),
    ],
)
def test_bad_options_are_refused_at_once(options, error, words):
    with pytest.raises(error, match=words):
        loader_of(**options)


def test_an_error_in_the_background_comes_in_its_turn():
    loader = loader_of({"id": Field(dtype="int8")}, batch_size=64, prefetch=8)
    batches = iter(loader)
    assert ids(itertools.islice(batches, 2)) == np.arange(128).reshape(2, 64).tolist()
    with pytest.raises(OverflowError, match='field "id": row 128'):
        next(batches)
    assert list(batches) == [] and (loader.epoch, loader.state_dict()["position"]) == (0, 2)


def test_dropping_a_pass_ends_its_thread():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before, batches = threads(), iter(loader_of(batch_size=1))
    next(batches)
    (started,) = threads() - before
    del batches
    # The kernel lists a joined thread for a moment longer.
    while started in threads():
        time.sleep(0.01)


def test_pinning_warns_only_where_there_is_no_accelerator(recwarn):
    batch = next(iter(loader_of(batch_size=2, format="torch", pin_memory=True)))
    warned = any("no accelerator" in str(warning.message) for warning in recwarn)
    assert batch["id"].tolist() == [0, 1]
    assert batch["x"].is_pinned() == torch.accelerator.is_available() != warned


def test_a_mapped_table_is_read_only_where_it_is_batched(tmp_path, run_python):
    sw.write_table({"x": sw.zeros((2000, 2**14), "float32")}, tmp_path / "big.arrow")
    script = f"""
        import psutil
        def memory():
            info = psutil.Process().memory_info()
            return np.array([info.rss, info.rss - info.shared]) / 2**20
        # The library's own code counts too, once it has run.
        list(sw.Loader({{"x": [[1.0]]}}, {{"x": sw.Field()}}, batch_size=1, bucket_by="x"))
        start = memory()
        table = sw.read_table({str(tmp_path / "big.arrow")!r})
        batches = iter(sw.Loader(table, {{"x": sw.Field()}}, batch_size=4, bucket_by="x"))
        next(batches)
        first = memory() - start
        print(first[0] < 32, max((memory() - start)[1] for _ in batches) < 8)
    """
    assert run_python(script) == "True True"
