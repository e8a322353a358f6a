"""Resuming on other ranks and batch sizes, many times in an epoch."""

import collections
import itertools

import numpy as np
import pytest
from loader_tools import (
    PADDED,
    contents,
    ids,
    joined,
    random_sizes,
    ranks_of,
    rows_of,
    saved,
    tokens,
    tokens_of,
    write_shards,
)

import stridewise as sw

KINDS = ["table", "lazy", "mapped", "mix", "mix in memory"]


def without_every_third(piece):
    rows = [int(row.numpy()) for row in piece["id"]]
    return rows_of(row for row in rows if row % 3)


def random_source(kind, rng, folder):
    """A source, and the rows that an epoch of it has."""
    sizes = random_sizes(rng)
    rows = sum(sizes)
    lazy = sw.open_table(write_shards(folder, sizes, int(rng.integers(1, 30))))
    if kind == "mapped":
        return lazy.map(without_every_third), [row for row in range(rows) if row % 3]
    if kind.startswith("mix"):
        first = lazy if kind == "mix" else rows_of(range(rows))
        return sw.Mix({"a": first, "b": rows_of(range(rows, rows + 37))}), range(rows + 37)
    return (lazy if kind == "lazy" else sw.read_table(folder)), range(rows)


def random_sizing(rng, fixed):
    """The options that may change in the middle of an epoch."""
    size, budget = (
        {"batch_size": int(rng.integers(1, 7))},
        {"max_tokens": int(rng.integers(23, 99))},
    )
    return size if "pack_to" in fixed else [size, size, budget, size | budget][rng.integers(4)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(30))
def test_a_chain_of_resumes_and_reshards_gives_each_token_once(seed, kind, tmp_path):
    rng = np.random.default_rng(seed)
    source, rows = random_source(kind, rng, tmp_path / "rows")
    fixed = [
        {},
        {"bucket_by": "x"},
        {"bucket_by": "x", "bucket_pool": 11},
        {"pack_to": 30},
        {"pack_to": 7, "packing": "wrapped"},
    ][seed % 5]
    fixed |= {
        "shuffle": seed % 3 > 0,
        "shuffle_buffer": int(rng.integers(1, 60)),
        "uneven": "allow",
    }
    given, states = [], None
    for steps in [*rng.integers(0, 4, 5), None]:
        if states is None or rng.random() < 0.7:
            ranks, sizing = int(rng.integers(1, 5)), random_sizing(rng, fixed)
        loaders = ranks_of(source, ranks, **fixed, **sizing)
        for loader in loaders:
            if states is not None:
                loader.load_state_dict(states, reshard=True)
            if loader.epoch == 0:
                given += tokens(itertools.islice(loader, steps))
        states = [saved(loader) for loader in loaders]
    assert sorted(given) == tokens_of(rows)
    again = ranks_of(source, ranks, **fixed, **sizing)
    for loader, fresh in zip(loaders, again, strict=True):
        fresh.set_epoch(1)
        assert contents(loader) == contents(fresh)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("reshard") / "rows", [150, 0, 90], 12)


@pytest.fixture(params=[sw.read_table, sw.open_table], ids=["table", "lazy"])
def table(request, folder):
    return request.param(folder)


@pytest.mark.parametrize("bucketing", [{}, {"bucket_by": "x", "bucket_pool": 20}])
def test_one_state_serves_where_the_count_is_known(bucketing, table):
    options = bucketing | {"shuffle": True, "shuffle_buffer": 30}
    given, state = [], None
    for ranks, size, steps in [(4, 5, 3), (2, 6, 5), (3, 4, None)]:
        loaders = ranks_of(table, ranks, **options, batch_size=size)
        for loader in loaders:
            if state is not None:
                loader.load_state_dict(state, reshard=True)
            promised = len(loader)
            given += joined(ids(itertools.islice(loader, steps)))
        state = saved(loaders[-1])
        # A stream's buckets add a rank's own place, which spares the others some reading.
        if isinstance(table, sw.Table) or not bucketing:
            assert all(saved(loader) == state for loader in loaders)
    assert sorted(given) == list(range(240)) and promised == 3 + 5 + 10


def test_a_resharded_run_resumes_to_the_same_batches(table):
    options = {"batch_size": 2, "pack_to": 9, "packing": "wrapped", "shuffle": True, "steps": 200}
    old, new, resumed = (ranks_of(table, ranks, **options) for ranks in (3, 2, 2))
    for loader in old:
        list(itertools.islice(loader, 20))
    for loader, other in zip(new, resumed, strict=True):
        loader.load_state_dict([saved(loader) for loader in old], reshard=True)
        batches = iter(loader)
        list(itertools.islice(batches, 30))
        other.load_state_dict(saved(loader))
        rest = contents(other)
        assert rest == contents(batches) and len(rest) == 150


@pytest.mark.parametrize("steps_done", [4, 16, 23])
def test_under_steps_the_open_sweep_is_finished_first(steps_done, table):
    options = {"batch_size": 5, "shuffle": True, "shuffle_buffer": 30, "steps": 70}
    old, new = ranks_of(table, 3, **options), ranks_of(table, 1, **options)[0]
    given = joined(joined(ids(itertools.islice(loader, steps_done)) for loader in old))
    new.load_state_dict(saved(old[0]), reshard=True)
    rest = ids(new)
    assert len(rest) == 70 - steps_done
    sweeps = len(given) // 240 + 1
    counts = collections.Counter((given + joined(rest))[: sweeps * 240])
    assert counts == dict.fromkeys(range(240), sweeps)


def test_what_resharding_cannot_do_is_refused(folder):
    table, options = sw.open_table(folder), {"max_tokens": 60, "uneven": "allow"}
    old, (new,) = ranks_of(table, 2, **options), ranks_of(table, 1, **options)
    for loader in old:
        next(iter(loader))
    first, second = map(saved, old)
    for reshard in [False, True]:
        with pytest.raises(ValueError, match="list of all 2"):
            new.load_state_dict(first, reshard=reshard)
    with pytest.raises(ValueError, match="lacks rank 1"):
        new.load_state_dict([first, first], reshard=True)
    with pytest.raises(ValueError, match="has 3 states"):
        new.load_state_dict([first, second, second], reshard=True)
    with pytest.raises(ValueError, match="not of one moment"):
        new.load_state_dict([first, second | {"epoch": 5}], reshard=True)
    with pytest.raises(ValueError, match="seed=0, not 1"):
        sw.Loader(table, PADDED, **options, seed=1).load_state_dict([first, second], reshard=True)


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    yield path


@pytest.mark.parametrize("batching", [{"pack_to": 30}, {"pack_to": 9, "packing": "wrapped"}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_state_is_refused_or_read_but_never_panics(batching, table):
    def loader_of(ranks):
        options = {"batch_size": 2, "shuffle": True, "steps": 9, "prefetch": 0}
        return ranks_of(table, ranks, **batching, **options)

    old, (middle,) = loader_of(2), loader_of(1)
    for loader in old:
        next(iter(loader))
    middle.load_state_dict(list(map(saved, old)), reshard=True)
    next(iter(middle))
    refused = 0
    for (*parents, last), wrong in itertools.product(
        [path for path in leaves(saved(middle)) if path], [None, 0, 2**64 - 1, "g"]
    ):
        state = part = saved(middle)
        for key in parents:
            part = part[key]
        # Such a batch_size is a possible one, though no machine could hold its batches.
        part[last] = 3 if last == "batch_size" and wrong == 2**64 - 1 else wrong
        loader = loader_of(2)[1] if wrong else loader_of(1)[0]
        try:
            loader.load_state_dict(state, reshard=True)
            next(iter(loader), None)
        except ValueError:
            refused += 1
    assert refused > 50


def test_a_state_that_has_lost_its_buffers_size_is_refused(tmp_path):
    sw.write_table(
        {"id": [[n] * (n % 7 + 1) for n in range(60)]}, tmp_path / "t.arrow", batch_bytes=256
    )
    table = sw.open_table(tmp_path / "t.arrow").map(lambda piece: piece[1:])

    def state_after(count, rank, world_size, earlier=None):
        options = {"batch_size": 2, "shuffle": True, "shuffle_buffer": 10, "uneven": "allow"}
        loader = sw.Loader(table, {"id": sw.Field()}, rank=rank, world_size=world_size, **options)
        if earlier:
            loader.load_state_dict(earlier, reshard=True)
        list(itertools.islice(loader, count))
        return loader.state_dict()

    state = state_after(2, 0, 3, [state_after(2, rank, 2) for rank in range(2)])
    del state["checksum"]
    with pytest.raises(ValueError, match="damaged"):
        state_after(None, 0, 1, state | {"buffers": [None]})
