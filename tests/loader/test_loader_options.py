"""The Loader over a Table: steps, packs, pools, and bounds on two things at once."""

import collections
import itertools
import pickle

import numpy as np
import pytest
from loader_tools import (
    PACKED,
    PADDED,
    contents,
    ids,
    in_turn,
    joined,
    length_of,
    ranks_of,
    rows_of,
    saved,
    tokens,
    tokens_of,
)

import stridewise as sw
from stridewise import Field

ROWS = 203
TABLE = sw.Table(rows_of(range(ROWS)))
LENGTHS = np.array([length_of(row) for row in range(ROWS)])
BATCHINGS = [
    {"batch_size": 8},
    {"batch_size": 8, "bucket_by": "x", "bucket_pool": 40},
    {"max_tokens": 90, "bucket_by": "x", "bucket_pool": 50},
    {"max_tokens": 90, "batch_size": 5},
    {"batch_size": 3, "pack_to": 32},
    {"batch_size": 3, "pack_to": 16, "packing": "wrapped"},
]


def naive_best_fit(lengths, room):
    packs = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        used = [sum(lengths[other] for other in pack) for pack in packs]
        fitting = [n for n in range(len(packs)) if used[n] + lengths[row] <= room]
        if fitting:
            packs[max(fitting, key=used.__getitem__)].append(row)
        else:
            packs.append([row])
    return packs


def test_best_fit_packs_are_those_of_a_plain_loop():
    packs = joined(contents(sw.Loader(TABLE, PACKED, batch_size=4, pack_to=40)))
    expected = [tokens_of(pack) for pack in naive_best_fit(LENGTHS, 40)]
    assert packs == [pack + [-1] * (40 - len(pack)) for pack in expected]


def test_wrapped_packs_are_the_rows_end_to_end():
    loader = sw.Loader(TABLE, PACKED, batch_size=4, pack_to=10, packing="wrapped")
    expected = tokens_of(range(ROWS))
    assert joined(joined(contents(loader))) == expected + [-1] * (-len(expected) % 10)


@pytest.mark.parametrize("packing", ["best_fit", "wrapped"])
def test_pack_mates_change_with_the_epoch_and_len_does_not(packing):
    loader = sw.Loader(TABLE, PACKED, batch_size=2, pack_to=40, packing=packing, shuffle=True)
    promised, first, second = len(loader), list(loader), list(loader)
    assert len(first) == len(second) == promised
    assert sorted(tokens(first)) == sorted(tokens(second)) == tokens_of(range(ROWS))
    assert sorted(joined(contents(first))) != sorted(joined(contents(second)))


@pytest.mark.parametrize("packing", ["best_fit", "wrapped"])
def test_empty_rows_make_no_pack_of_their_own(packing):
    table = {"id": [0, 1, 2, 3], "x": [[], [1, 2], [3, 4], []]}
    batches = list(sw.Loader(table, PACKED, batch_size=1, pack_to=2, packing=packing))
    assert contents(batches) == [[[1, 2]], [[3, 4]]] and sorted(joined(ids(batches))) == table["id"]


def test_drop_last_leaves_out_the_packs_that_fill_no_batch():
    whole = contents(sw.Loader(TABLE, PACKED, batch_size=7, pack_to=40))
    loader = sw.Loader(TABLE, PACKED, batch_size=7, pack_to=40, drop_last=True)
    assert len(whole[-1]) < 7 and len(loader) == len(whole) - 1 and contents(loader) == whole[:-1]


def test_both_bounds_hold():
    batches = ids(sw.Loader(TABLE, PADDED, batch_size=5, max_tokens=90))
    assert joined(batches) == list(range(ROWS))
    for batch, following in itertools.pairwise(batches):
        assert len(batch) <= 5 and len(batch) * LENGTHS[batch].max() <= 90
        assert len(batch) == 5 or (len(batch) + 1) * LENGTHS[batch + following[:1]].max() > 90


def test_a_pool_is_sorted_apart_from_the_others():
    order = joined(ids(sw.Loader(TABLE, PADDED, batch_size=8, bucket_by="x", bucket_pool=40)))
    pools = [range(start, min(start + 40, ROWS)) for start in range(0, ROWS, 40)]
    assert order == joined(sorted(pool, key=length_of) for pool in pools)


@pytest.mark.parametrize("batching", [{"batch_size": 4}, {"max_tokens": 60}])
def test_with_pools_the_ranks_of_a_step_have_neighbouring_lengths(batching):
    loaders = ranks_of(TABLE, 3, **batching, bucket_by="x", bucket_pool=60, shuffle=True)
    first, second = ([ids(loader) for loader in loaders] for _ in range(2))
    assert set(joined(joined(first))) == set(range(ROWS))
    assert sorted(map(sorted, joined(first))) != sorted(map(sorted, joined(second)))
    longest = np.array([[LENGTHS[batch].max() for batch in rank] for rank in first])
    assert np.ptp(longest, axis=0).max() <= 3 < np.ptp(longest[0])


@pytest.mark.parametrize("fields", [{}, {"seconds": Field(mean=5.0, std=2.0)}])
def test_a_budget_bounds_a_column_of_numbers(fields):
    seconds = np.random.default_rng(0).uniform(0.5, 9, ROWS)
    table = {"id": np.arange(ROWS), "seconds": seconds}
    batches = ids(sw.Loader(table, {"id": Field()} | fields, bucket_by="seconds", max_tokens=30))
    assert joined(batches) == np.argsort(seconds).tolist()
    for batch, following in itertools.pairwise(batches):
        assert len(batch) * seconds[batch].max() <= 30 < (len(batch) + 1) * seconds[following[0]]


def test_a_number_that_cannot_be_ordered_names_its_row():
    table = {"id": [0, 1, 2], "seconds": [1.0, float("nan"), 2.0]}
    with pytest.raises(ValueError, match="seconds: row 1: NaN"):
        sw.Loader(table, {"id": Field()}, bucket_by="seconds", batch_size=2)


@pytest.mark.parametrize("batching", BATCHINGS)
def test_under_steps_the_ranks_go_through_the_table_again_together(batching):
    batches = in_turn(ranks_of(TABLE, 3, **batching, shuffle=True, steps=130))
    assert len(batches) == 3 * 130
    everything, given = tokens_of(range(ROWS)), tokens(batches)
    counts = collections.Counter(given)
    assert sorted(counts) == everything and max(counts.values()) - min(counts.values()) <= 1
    assert given[: len(everything)] != given[len(everything) : 2 * len(everything)]


def test_under_steps_batches_stay_whole():
    loader = sw.Loader({"id": np.arange(5)}, {"id": Field()}, batch_size=7, steps=3)
    assert ids(loader) == (np.arange(21) % 5).reshape(3, 7).tolist()


def test_under_steps_a_table_serves_more_ranks_than_it_has_batches():
    loader = sw.Loader(TABLE, PADDED, batch_size=200, steps=2, rank=2, world_size=3)
    assert ids(loader) == (np.arange(1200) % ROWS).reshape(6, 200)[2::3].tolist()


def test_under_steps_an_empty_table_raises():
    with pytest.raises(ValueError, match="empty"):
        sw.Loader(TABLE, PADDED, batch_size=2, steps=2, indices=[])


@pytest.mark.parametrize("steps", [None, 60])
@pytest.mark.parametrize("batching", BATCHINGS)
def test_resuming_gives_the_rest_on_any_rank(batching, steps):
    def ranks():
        return ranks_of(TABLE, 2, **batching, steps=steps, shuffle=True)

    first, second = ranks()
    states, whole = [saved(first) for _ in first], contents(second)
    for done in range(1, len(whole) + 1, 5):
        resumed = ranks()[1]
        resumed.load_state_dict(states[done - 1])
        assert contents(pickle.loads(pickle.dumps(resumed))) == contents(resumed) == whole[done:]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"pack_to": 10}, ValueError, 'field "x": row 2: .*15.*pack_to=10.*truncate_to'),
        ({"pack_to": 40, "max_tokens": 80}, ValueError, "max_tokens does not go with pack_to"),
        ({"pack_to": 40, "bucket_by": "x"}, ValueError, "bucket_by does not go with pack_to"),
        ({"pack_to": 40, "packing": "tight"}, ValueError, "tight"),
        ({"pack_to": 40, "batch_size": None}, ValueError, "needs batch_size"),
        ({"pack_to": 40, "fields": PADDED}, ValueError, "packed=True"),
        ({"pack_to": 40, "fields": {"id": Field()}}, ValueError, "packed=True"),
        ({"packing": "wrapped"}, ValueError, "needs pack_to"),
        ({"bucket_pool": 9}, ValueError, "needs bucket_by"),
        ({"steps": 0}, ValueError, "steps must be 1 or more"),
        ({"table": "in.parquet"}, TypeError, "open_table.*read_table"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        sw.Loader(**{"table": TABLE, "fields": PACKED, "batch_size": 2} | options)


def test_the_repr_shows_the_options_that_were_chosen():
    options = {"batch_size": 2, "shuffle": True, "rank": 1, "world_size": 2, "indices": [0, 0]}
    loader = sw.Loader({"id": [5, 6, 7]}, {"id": Field()}, **options)
    assert repr(loader) == (
        "<Loader: ['id'] of 3 rows, epoch 0; "
        "batch_size=2, shuffle=True, rank=1, world_size=2, indices=<2 rows>>"
    )


@pytest.mark.parametrize("state", ["state.json", {}, {"model": {}}, None])
def test_what_is_no_state_is_refused_with_the_remedy(state):
    loader = sw.Loader({"id": [5]}, {"id": Field()}, batch_size=1)
    with pytest.raises(ValueError, match=r"give what state_dict\(\) gave"):
        loader.load_state_dict(state)


def test_a_loader_shows_no_count_of_rows_that_are_not_counted(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"id": 1}\n' * 900)
    loader = sw.Loader(sw.open_table(tmp_path / "t.jsonl"), {"id": sw.Field()}, batch_size=2)
    assert repr(loader).startswith("<Loader: ['id'] of uncounted rows")
