"""Where a pass begins and ends: steps, set_epoch, skip, early ends, and the last step's rows."""

import collections
import itertools

import numpy as np
import pytest
from loader_tools import (
    COUNTED_KINDS,
    KINDS,
    PADDED,
    as_source,
    contents,
    ids,
    in_turn,
    joined,
    ranks_of,
    resumed,
    rows_of,
    saved,
    tokens,
    tokens_of,
)

import stridewise as sw
from stridewise import Field, col

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 100
BATCHINGS = {
    "rows": {"batch_size": 5},
    "buckets": {"batch_size": 5, "bucket_by": "x", "bucket_pool": 20},
    "budget": {"max_tokens": 90},
    "wrapped": {"batch_size": 2, "pack_to": 32, "packing": "wrapped"},
}
every_batching = pytest.mark.parametrize("batching", BATCHINGS.values(), ids=BATCHINGS)
shuffled_or_not = pytest.mark.parametrize("shuffle", [False, True])
counted = pytest.mark.parametrize("source", COUNTED_KINDS, indirect=True)


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("epochs") / "rows"
    return as_source(request.param, rows_of(range(ROWS)), folder)


@pytest.fixture
def make(source):
    def make(**options):
        size = {} if "max_tokens" in options else {"batch_size": 5}
        return ranks_of(source, 1, **size | {"shuffle": True, "shuffle_buffer": 30} | options)[0]

    return make


def first(loader, count):
    return list(itertools.islice(loader, count))


@shuffled_or_not
def test_short_passes_go_through_all_rows_before_any_comes_again(shuffle, make):
    loader = make(steps=2, shuffle=shuffle)
    sweeps = [joined(joined(ids(loader) for _ in range(10))) for _ in range(2)]
    assert sorted(sweeps[0]) == sorted(sweeps[1]) == list(range(ROWS))
    assert (sweeps[0] != sweeps[1]) == shuffle and loader.epoch == 20


@every_batching
def test_set_epoch_goes_to_where_an_unbroken_run_starts_that_pass(batching, make):
    whole = contents(make(**batching, steps=70, lanes=2))
    loader = make(**batching, steps=7, lanes=2)
    for epoch in [0, 1, 8, 3, 3, 0, 9]:
        loader.set_epoch(epoch)
        assert contents(loader) == whole[7 * epoch :][:7]


@every_batching
def test_under_steps_naming_the_current_epoch_changes_nothing(batching, make):
    loader = make(**batching, steps=9)
    head = first(loader, 4)
    loader.set_epoch(0)
    assert contents(head + list(loader)) == contents(make(**batching, steps=9))


@every_batching
@pytest.mark.parametrize("steps", [None, 30])
def test_skip_passes_over_batches_before_a_pass_and_within_one(steps, batching, source):
    def make():
        options = {"shuffle": True, "shuffle_buffer": 30, "lanes": 4, "uneven": "allow"}
        return ranks_of(source, 2, **batching, **options, steps=steps)[1]

    whole, loader = contents(make()), make()
    loader.skip(1)
    batches = iter(loader)
    assert contents(first(batches, 2)) == whole[1:3]
    loader.skip(0)
    loader.skip(2)
    restored = make()
    restored.load_state_dict(saved(loader))
    assert contents(batches) == contents(restored) == whole[5:]


def test_skipped_batches_are_not_made(source):
    made = []
    fields = {"id": Field(source=col("id").apply(lambda row: made.append(row) or row))}
    loader = sw.Loader(source, fields, batch_size=5, shuffle=True, prefetch=0)
    loader.skip(17)
    assert sorted(joined(ids(loader))) == sorted(made) and len(made) == 15


def test_skip_stops_at_the_end_of_an_epoch_but_not_of_a_pass_of_steps(make):
    loader, unbroken = make(), make()
    loader.skip(99)
    unbroken.set_epoch(1)
    assert ids(loader) == [] and ids(loader) == ids(unbroken)
    loader = make(steps=4)
    loader.skip(9)
    assert loader.epoch == 2 and ids(loader) == ids(make(steps=12))[9:]


def test_skip_after_a_break_goes_on_from_the_batches_that_were_given(make):
    loader = make()
    first(loader, 3)
    loader.skip(2)
    assert ids(loader) == ids(make())[5:]


@pytest.mark.parametrize("steps", [None, 12])
@shuffled_or_not
def test_a_first_pass_of_one_batch_is_a_peek(shuffle, steps, make):
    options = {"shuffle": shuffle, "steps": steps}
    whole, loader, restored = ids(make(**options)), make(**options), make(**options)
    next(iter(loader))
    assert loader.state_dict()["position"] == 1
    assert ids(first(loader, 6)) == whole[:6]
    restored.load_state_dict(saved(loader))
    next(iter(restored))
    assert ids(restored) == whole[6:]


def test_after_a_break_an_unshuffled_loader_starts_again(make):
    loader = make(shuffle=False)
    assert ids(first(loader, 3)) == ids(first(loader, 3)) == ids(make(shuffle=False))[:3]


def test_after_a_break_a_shuffled_loader_begins_a_new_epoch(make):
    loader, unbroken = make(), make()
    for _ in range(3):
        assert ids(first(loader, 3)) == ids(unbroken)[:3]
        assert loader.state_dict()["position"] == 3


def test_passes_of_one_batch_move_on_after_the_peek(make):
    loader = make()
    assert len({tuple(next(iter(loader))["id"]) for _ in range(6)}) == 5


def test_after_a_break_shuffled_ranks_need_set_epoch(source):
    loader, unbroken = (
        ranks_of(source, 2, batch_size=5, shuffle=True, uneven="allow")[0] for _ in range(2)
    )
    first(loader, 3)
    with pytest.raises(ValueError, match="set_epoch"):
        list(loader)
    loader.set_epoch(1)
    unbroken.set_epoch(1)
    assert ids(loader) == ids(unbroken)


@shuffled_or_not
def test_after_a_break_steps_and_a_loaded_position_go_on(shuffle, make):
    loader = make(shuffle=shuffle, steps=12)
    passes = first(loader, 3) + first(loader, 1) + list(loader)
    assert ids(passes) == ids(make(shuffle=shuffle, steps=12))
    loader, restored = make(shuffle=shuffle), make(shuffle=shuffle)
    passes = first(loader, 3)
    restored.load_state_dict(saved(loader))
    assert ids(passes + first(restored, 2) + list(restored)) == ids(make(shuffle=shuffle))


@pytest.mark.parametrize("prefetch", [0, 4])
@shuffled_or_not
def test_a_loop_that_goes_on_after_errors_gives_each_batch_once(shuffle, prefetch, source, make):
    faults = {3, 50, 51, 97}

    def flaky(row):
        if row in faults:
            faults.remove(row)
            raise OSError("the disk was away")
        return row

    options = {"batch_size": 5, "shuffle": shuffle, "shuffle_buffer": 30, "prefetch": prefetch}
    loader = sw.Loader(source, {"id": Field(source=col("id").apply(flaky))}, **options)
    given, errors = [], 0
    while loader.epoch == 0:
        try:
            given.extend(loader)
        except OSError:
            errors += 1
    assert ids(given) == ids(make(shuffle=shuffle)) and errors > 0


@pytest.mark.parametrize("source", ["table", "lazy", "mapped"], indirect=True)
def test_steps_may_be_given_or_taken_away_in_the_middle_of_a_sweep(make):
    for before, after in [({"steps": 7}, {}), ({}, {"steps": 20})]:
        loader, later = make(**before), make(**after)
        head = first(loader, 5)
        later.load_state_dict(saved(loader))
        assert sorted(joined(ids(head + list(later)))) == list(range(ROWS))


def test_skip_gets_past_a_batch_that_always_fails(source, make):
    fields = {"id": Field(source=col("id").apply(lambda row: row + 0 // (row - 12)))}
    loader, given = sw.Loader(source, fields, batch_size=5, shuffle_buffer=30), []
    with pytest.raises(ZeroDivisionError):
        given.extend(loader)
    loader.skip(1)
    assert ids(given + list(loader)) == [
        rows for rows in ids(make(shuffle=False)) if 12 not in rows
    ]


@counted
@shuffled_or_not
@pytest.mark.parametrize("bucketing", [{}, {"bucket_by": "x"}])
def test_the_last_rows_are_spread_so_that_counts_are_equal(bucketing, shuffle, source):
    for ranks, size, lanes in [(3, 16, None), (7, 4, None), (4, 99, None), (3, 7, 4), (6, 7, 2)]:
        loaders = ranks_of(
            source, ranks, **bucketing, batch_size=size, shuffle=shuffle, lanes=lanes
        )
        promised = [len(loader) for loader in loaders]
        given = [ids(loader) for loader in loaders]
        assert list(map(len, given)) == promised == promised[:1] * ranks
        assert sorted(joined(joined(given))) == list(range(ROWS))
        assert all(1 <= len(batch) <= size for batch in joined(given))


@pytest.mark.parametrize("source", ["table"], indirect=True)
@pytest.mark.parametrize("batching", [{"max_tokens": 90}, {"batch_size": 4, "pack_to": 32}])
def test_budgets_and_packs_of_a_table_are_spread_too(batching, source):
    for ranks in range(2, 8):
        given = [list(loader) for loader in ranks_of(source, ranks, **batching)]
        assert len(set(map(len, given))) == 1
        assert sorted(tokens(joined(given))) == tokens_of(range(ROWS))


@counted
def test_rows_that_cannot_be_spread_repeat_only_if_shuffled(source):
    with pytest.raises(ValueError, match='uneven="allow"'):
        ranks_of(source, 3, batch_size=1)
    given = [joined(ids(loader)) for loader in ranks_of(source, 3, batch_size=1, shuffle=True)]
    assert list(map(len, given)) == [34] * 3 and set(joined(given)) == set(range(ROWS))


@counted
@shuffled_or_not
def test_with_drop_last_the_odd_batches_are_dropped(shuffle, source):
    loaders = ranks_of(source, 3, batch_size=7, drop_last=True, shuffle=shuffle)
    given = [ids(loader) for loader in loaders]
    assert np.shape(given) == (3, 4, 7) and len(np.unique(given)) == 3 * 4 * 7


@counted
def test_a_loaded_state_keeps_its_rule_until_its_epoch_ends(source):
    options = {"batch_size": 16, "shuffle": True}
    old = ranks_of(source, 3, **options, uneven="repeat")
    head = in_turn(old, 2)
    new = resumed(ranks_of(source, 3, **options), old)
    assert ids(head + in_turn(new)) == ids(in_turn(ranks_of(source, 3, **options, uneven="repeat")))
    assert collections.Counter(joined(ids(in_turn(new)))) == dict.fromkeys(range(ROWS), 1)


@pytest.mark.parametrize("source", ["mapped"], indirect=True)
def test_lanes_of_a_count_that_depends_on_data_need_no_steps_on_one_rank(source):
    loader = sw.Loader(source, PADDED, batch_size=7, lanes=3)
    assert sorted(joined(ids(loader))) == list(range(ROWS))
