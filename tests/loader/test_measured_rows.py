"""Batches that depend on their rows: groups, rows too long for a pack, and rows that are computed."""

import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest
from loader_tools import (
    COUNTED_KINDS,
    KINDS,
    PACKED,
    PADDED,
    STREAMS,
    STRIDE,
    as_source,
    contents,
    ids,
    in_turn,
    joined,
    length_of,
    lists_of,
    ranks_of,
    resumed,
    rows_of,
    saved,
    tokens,
    tokens_of,
)

import stridewise as sw
from stridewise import Field, col

ROWS = 150
SECONDS = np.random.default_rng(0).uniform(0.1, 2, ROWS)
SHUFFLED = {"shuffle": True, "shuffle_buffer": 40}
BY_LENGTH = {
    "buckets": {"batch_size": 5, "bucket_by": "x"},
    "budget": {"max_tokens": 90},
    "best fit": {"batch_size": 2, "pack_to": 32},
    "wrapped": {"batch_size": 2, "pack_to": 16, "packing": "wrapped"},
}
by_length = pytest.mark.parametrize("batching", BY_LENGTH.values(), ids=BY_LENGTH)


def group_of(row):
    return row * row % 7


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    table = rows_of(range(ROWS))
    groups = [group_of(row) for row in range(ROWS)]
    more = {"group": groups, "word": [f"group {n}" for n in groups], "seconds": SECONDS}
    for name, values in more.items():
        table = table.append_column(name, pa.array(values))
    return as_source(request.param, table, tmp_path_factory.mktemp("measured") / "rows")


def assert_resumes(make, every=3):
    """A new Loader goes on from each state with the batches that the first one gave."""
    loader = make()
    given = [(batch["x"].tolist(), saved(loader)) for batch in loader]
    for done in range(1, len(given), every):
        later = make()
        later.load_state_dict(given[done - 1][1])
        assert contents(later) == [batch for batch, _ in given[done:]]


def groups_in(batch):
    return {group_of(token // STRIDE) for token in tokens([batch])}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("key", ["group", "word", col("id").apply(group_of)], ids=str)
def test_every_batch_has_one_group_and_only_its_last_is_short(key, shuffle, source):
    options = {"batch_size": 4, "group_by": key, "shuffle": shuffle, "bucket_pool": 24}
    batches = ids(sw.Loader(source, PADDED, **options))
    assert sorted(joined(batches)) == list(range(ROWS))
    assert all(len(set(map(group_of, batch))) == 1 for batch in batches)
    sizes = collections.Counter(map(group_of, range(ROWS))).values()
    assert len(batches) == sum(-(-size // 4) for size in sizes)


@by_length
@pytest.mark.slow
def test_groups_go_with_buckets_budgets_and_packs(batching, source):
    def make():
        return ranks_of(source, 1, **batching, **SHUFFLED, group_by="group", bucket_pool=40)[0]

    batches = list(make())
    assert all(len(groups_in(batch)) == 1 for batch in batches)
    assert sorted(tokens(batches)) == tokens_of(range(ROWS))
    assert_resumes(make, every=9)


@pytest.mark.parametrize("drop_last", [False, True])
def test_under_steps_groups_give_one_sequence_on_any_ranks(drop_last, source):
    def sequence(ranks):
        options = {"batch_size": 4, "group_by": "word", "lanes": 2, "steps": 90 // ranks}
        return in_turn(ranks_of(source, ranks, **SHUFFLED, **options, drop_last=drop_last))

    batches = sequence(1)
    assert all(len(groups_in(batch)) == 1 for batch in batches)
    assert ids(sequence(3)) == ids(batches)
    if drop_last:
        assert np.shape(ids(batches)) == (90, 4)
    else:
        assert set(joined(ids(batches))) == set(range(ROWS))


def test_drop_last_leaves_out_the_short_batch_of_each_group(source):
    batches = ids(sw.Loader(source, PADDED, batch_size=8, group_by="group", drop_last=True))
    sizes = collections.Counter(map(group_of, range(ROWS))).values()
    assert np.shape(batches) == (sum(size // 8 for size in sizes), 8)


@pytest.mark.parametrize("source", ["table"], indirect=True)
@pytest.mark.parametrize("ranks", [3, 7])
def test_the_groups_of_a_table_are_counted_and_spread(ranks, source):
    loaders = ranks_of(source, ranks, batch_size=8, group_by="group", shuffle=True)
    promised, batches = [len(loader) for loader in loaders], in_turn(loaders)
    assert promised == [len(batches) / ranks] * ranks
    assert sorted(joined(ids(batches))) == list(range(ROWS))
    assert all(len(groups_in(batch)) == 1 for batch in batches)


def test_a_reshard_of_groups_gives_each_row_once(source):
    options = SHUFFLED | {"group_by": "group", "uneven": "allow", "bucket_pool": 24}
    old = ranks_of(source, 2, **options, batch_size=4)
    batches = in_turn(old, 6)
    batches += in_turn(resumed(ranks_of(source, 3, **options, batch_size=5), old, reshard=True))
    assert sorted(joined(ids(batches))) == list(range(ROWS))
    assert all(len(groups_in(batch)) == 1 for batch in batches)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_row_too_long_for_best_fit_is_split_into_packs_and_a_rest(shuffle, source):
    def make(**options):
        return sw.Loader(source, PACKED, batch_size=3, pack_to=9, shuffle=shuffle, **options)

    with pytest.raises(ValueError, match='pack_to=9.*too_long="split"'):
        list(make())
    packs = joined(contents(make(too_long="split")))
    runs = [
        list(run)
        for pack in packs
        for row, run in itertools.groupby(pack, lambda token: token // STRIDE)
        if row >= 0
    ]
    rows = [tokens_of([row]) for row in range(ROWS)]
    assert sorted(runs) == [row[start:][:9] for row in rows for start in range(0, len(row), 9)]
    assert_resumes(lambda: make(too_long="split"), every=20)


def test_a_reshard_gives_each_piece_of_a_split_row_once(source):
    options = SHUFFLED | {"pack_to": 9, "too_long": "split", "uneven": "allow"}
    old = ranks_of(source, 2, **options, batch_size=3)
    batches = in_turn(old, 11)
    batches += in_turn(resumed(ranks_of(source, 3, **options, batch_size=2), old, reshard=True))
    assert sorted(tokens(batches)) == tokens_of(range(ROWS))


def test_a_budget_may_be_a_fraction(source):
    batches = ids(sw.Loader(source, {"id": Field()}, bucket_by="seconds", max_tokens=4.5))
    assert joined(batches) == np.argsort(SECONDS).tolist()
    for batch, following in itertools.pairwise(batches):
        assert len(batch) * SECONDS[batch].max() <= 4.5 < (len(batch) + 1) * SECONDS[following[0]]


def computed(batching, made=None):
    """Fields whose `x` is worked out from `id`, and equals the stored one."""

    def row_of(row):
        if made is not None:
            made.append(row)
        return np.array(tokens_of([row]))

    x = col("id").apply(row_of)
    return {"id": Field(), "x": Field(source=x, packed="pack_to" in batching, pad_value=-1)}


@by_length
def test_computed_rows_are_batched_as_stored_ones_are(batching, source):
    (stored,) = ranks_of(source, 1, **batching)
    assert contents(sw.Loader(source, computed(batching), **batching)) == contents(stored)
    assert_resumes(lambda: sw.Loader(source, computed(batching), **batching, **SHUFFLED), every=25)


@by_length
@pytest.mark.parametrize("source", STREAMS, indirect=True)
def test_a_stream_makes_each_computed_row_once(batching, source):
    made = []
    batches = list(sw.Loader(source, computed(batching, made), **batching, **SHUFFLED))
    assert sorted(made) == list(range(ROWS)) and sorted(tokens(batches)) == tokens_of(range(ROWS))


@by_length
@pytest.mark.parametrize("source", ["table"], indirect=True)
def test_a_table_measures_computed_rows_once_and_its_len_is_exact(batching, source):
    made = []
    options = batching | {"shuffle": True, "rank": 1, "world_size": 3}
    loader = sw.Loader(source, computed(batching, made), **options)
    stored = ranks_of(source, 3, **batching, shuffle=True)[1]
    assert len(loader) == len(stored) and contents(loader) == contents(stored)
    made.clear()
    promised, batches = len(loader), list(loader)
    assert promised == len(batches) and set(made) <= set(joined(ids(batches)))


@pytest.mark.parametrize("batching", [BY_LENGTH["budget"], BY_LENGTH["wrapped"]])
@pytest.mark.parametrize("source", COUNTED_KINDS, indirect=True)
def test_a_length_that_depends_on_a_random_step_needs_steps(batching, source):
    def make(**options):
        x = col("x").apply(lambda row, rng: row[: rng.integers(1, len(row) + 1)], random=True)
        fields = {"x": Field(source=x, packed="pack_to" in batching, pad_value=-1)}
        return sw.Loader(source, fields, **batching, **SHUFFLED, **options)

    with pytest.raises(ValueError, match="random step.*give steps"):
        list(make())
    batches = list(make(steps=12))
    assert len(batches) == 12 and all(batch["x"].size <= 90 for batch in batches)
    assert_resumes(lambda: make(steps=12), every=6)


def test_wrapped_packs_are_shuffled_after_they_are_cut(source):
    options = {"batch_size": 4, "pack_to": 4, "packing": "wrapped"}
    packs = joined(contents(sw.Loader(source, PACKED, **options, **SHUFFLED)))
    assert sorted(token for token in joined(packs) if token >= 0) == tokens_of(range(ROWS))
    assert sum(after[0] == before[-1] + 1 for before, after in itertools.pairwise(packs)) < 20


@pytest.mark.parametrize("kind", KINDS)
def test_bucket_pool_sizes_the_pools_of_best_fit(kind, tmp_path):
    source = as_source(kind, {"id": range(9000), "x": lists_of([1] * 9000)}, tmp_path / "rows")
    fields = {"x": Field(packed=True)}
    loader = sw.Loader(source, fields, pack_to=4500, batch_size=1, bucket_pool=9000)
    assert [batch["x"].sum() for batch in loader] == [4500, 4500]


def test_a_small_pool_packs_only_its_own_rows_together(source):
    if isinstance(source, sw.Mix):
        source = sw.Mix({"only": rows_of(range(ROWS))})
    batches = sw.Loader(source, PACKED, pack_to=30, batch_size=1, bucket_pool=10)
    for batch in ids(batches):
        assert len({row // 10 for row in batch}) == 1 and sum(map(length_of, batch)) <= 30
