"""Lanes: one sequence of batches on any number of ranks, also after a state is loaded."""

import collections
import itertools
import json

import numpy as np
import pytest
from loader_tools import (
    COUNTED_KINDS,
    KINDS,
    PACKED,
    PADDED,
    STREAMS,
    as_source,
    contents,
    ids,
    in_turn,
    joined,
    linked,
    lists_of,
    ranks_of,
    resumed,
    rows_of,
    saved,
    stored,
    tokens,
    tokens_of,
)

import stridewise as sw
from stridewise import Field

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = 240
SHUFFLED = {"shuffle": True, "shuffle_buffer": 30}
BATCHINGS = {
    "rows": {"batch_size": 5},
    "buckets": {"batch_size": 5, "bucket_by": "x"},
    "budget": {"max_tokens": 90},
    "best fit": {"batch_size": 2, "pack_to": 32},
    "wrapped": {"batch_size": 2, "pack_to": 32, "packing": "wrapped"},
}
every_batching = pytest.mark.parametrize("batching", BATCHINGS.values(), ids=BATCHINGS)


def over(kinds):
    return pytest.mark.parametrize("source", kinds, indirect=True)


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lanes") / "rows"
    return as_source(request.param, rows_of(range(ROWS)), folder)


@every_batching
def test_any_number_of_ranks_gives_one_sequence_across_passes(batching, source):
    def sequence(ranks):
        loaders = ranks_of(source, ranks, **batching, **SHUFFLED, lanes=4, steps=30 // ranks)
        return contents(joined(in_turn(loaders) for _ in range(3)))

    alone = sequence(1)
    assert len(alone) == 90
    assert sequence(2) == sequence(3) == sequence(6) == alone


@every_batching
def test_an_epoch_has_one_sequence_until_a_lane_runs_out_and_each_row_once(batching, source):
    options = batching | SHUFFLED | {"lanes": 4, "uneven": "allow"}
    one, two, three = (in_turn(ranks_of(source, ranks, **options)) for ranks in (1, 2, 3))
    assert contents(one[:24]) == contents(two[:24]) == contents(three[:24])
    for batches in (one, two, three):
        assert sorted(tokens(batches)) == tokens_of(range(ROWS))


@over(["lazy", "mix"])
def test_small_pools_are_the_same_on_any_ranks_until_the_last_step(source):
    options = {"batch_size": 4, "lanes": 4, "shuffle": True, "bucket_by": "x", "bucket_pool": 12}
    alone, many = (ids(in_turn(ranks_of(source, ranks, **options))) for ranks in (1, 8))
    assert (len(alone), len(many)) == (60, 64) and alone[:56] == many[:56]


@over(STREAMS)
def test_by_default_each_rank_has_a_lane(source):
    options = SHUFFLED | {"batch_size": 5}
    (alone,) = ranks_of(source, 1, **options, lanes=3, steps=30)
    assert ids(in_turn(ranks_of(source, 3, **options, steps=10))) == ids(alone)


@over(["table"])
@every_batching
def test_a_table_has_one_order_whatever_its_lanes(batching, source):
    first, second = (ranks_of(source, 1, **batching, shuffle=True, lanes=n)[0] for n in (1, 7))
    assert contents(first) == contents(second)


@over(STREAMS)
@pytest.mark.parametrize("seed", [0, 1])
def test_lanes_take_turns_and_keep_equal_shares_from_epoch_to_epoch(seed, source):
    (loader,) = ranks_of(source, 1, **SHUFFLED, batch_size=5, lanes=4, seed=seed)
    first, second = ids(loader), ids(loader)
    shares = [sorted(joined(first[lane::4])) for lane in range(4)]
    assert shares == [sorted(joined(second[lane::4])) for lane in range(4)]
    assert [len(share) for share in shares] == [60] * 4 and first != second


@over(["lazy"])
def test_the_seed_deals_the_parts(source):
    def share(seed):
        return set(joined(ids(ranks_of(source, 4, **SHUFFLED, batch_size=5, seed=seed)[0])))

    assert share(0) != share(1)


@pytest.mark.parametrize("lanes", [2, 4, 12])
def test_a_rank_reads_only_its_own_share(lanes, tmp_path):
    read = set()

    def noting(piece):
        read.update(np.asarray(piece["id"]).tolist())
        return piece

    table = stored(rows_of(range(ROWS)), tmp_path / "rows").map(noting)
    loader = ranks_of(table, 2, **SHUFFLED, batch_size=5, lanes=lanes, steps=24)[1]
    read.clear()
    given = set(joined(ids(loader) + ids(loader)))
    assert read == given and len(given) == ROWS // 2


@every_batching
@pytest.mark.parametrize(("before", "after"), [(4, 2), (1, 4), (3, 2)])
def test_a_state_loads_on_other_ranks_and_brings_its_lanes(before, after, batching, source):
    options = batching | SHUFFLED | {"steps": 50}
    whole = contents(ranks_of(source, 1, **options, lanes=4)[0])
    old = ranks_of(source, before, **options, lanes=4)
    head = in_turn(old, 5)
    new = resumed(ranks_of(source, after, **options), old)
    assert contents(head + in_turn(new, 7)) == whole[: 5 * before + 7 * after]


@over(COUNTED_KINDS)
def test_where_the_count_is_known_one_state_moves_an_epoch_to_other_ranks(source):
    options = SHUFFLED | {"batch_size": 5}
    old, new = ranks_of(source, 4, **options), ranks_of(source, 2, **options)
    head = in_turn(old, 3)
    for loader in new:
        loader.load_state_dict(saved(old[2]))
        assert len(loader) == 3 + 18
    unbroken = ranks_of(source, 4, **options)
    assert ids(head + in_turn(new)) == ids(in_turn(unbroken))
    assert ids(in_turn(new)) == ids(in_turn(unbroken))


@over(["lazy"])
def test_ranks_that_would_read_over_twice_their_share_are_warned(source):
    options = SHUFFLED | {"batch_size": 5, "steps": 9}
    old = ranks_of(source, 4, **options)
    in_turn(old, 2)
    resumed(ranks_of(source, 8, **options), old)
    resumed(ranks_of(source, 3, **options), old, reshard=True)
    with pytest.warns(UserWarning, match="4 lanes.*3 times.*reshard=True"):
        resumed(ranks_of(source, 3, **options), old)


@pytest.mark.parametrize("reshard", [False, True])
@pytest.mark.parametrize("steps", [12, 40])
def test_a_run_is_resumed_with_other_steps(steps, reshard, source):
    def make(steps):
        return ranks_of(source, 1, **SHUFFLED, batch_size=5, steps=steps)

    short = make(20)
    head = in_turn(short, 10)
    assert ids(head + in_turn(resumed(make(steps), short, reshard=reshard))) == ids(make(steps)[0])


@every_batching
def test_a_reshard_that_changes_neither_lanes_nor_batches_keeps_the_sequence(batching, source):
    options = batching | SHUFFLED | {"lanes": 4, "steps": 30}
    old = ranks_of(source, 4, **options)
    head = in_turn(old, 3)
    rest = in_turn(resumed(ranks_of(source, 2, **options), old, reshard=True), 9)
    assert contents(head + rest) == contents(ranks_of(source, 1, **options)[0])


@over(["table"])
def test_a_table_keeps_its_order_of_rows_when_the_batches_change(source):
    old = ranks_of(source, 2, batch_size=4, shuffle=True)
    head = in_turn(old, 6)
    new = ranks_of(source, 4, batch_size=3, shuffle=True)
    with pytest.raises(ValueError, match="batch_size=4, not 3.*reshard=True"):
        resumed(new, old)
    rows = joined(ids(head + in_turn(resumed(new, old, reshard=True))))
    assert rows == joined(ids(ranks_of(source, 1, batch_size=8, shuffle=True)[0]))


@over(STREAMS)
def test_a_reshard_divides_the_rest_into_the_new_lanes(source):
    options = SHUFFLED | {"uneven": "allow"}
    old = ranks_of(source, 4, **options, batch_size=5)
    head = ids(in_turn(old, 3))

    def rest(ranks):
        new = ranks_of(source, ranks, **options, batch_size=3, lanes=6)
        return ids(in_turn(resumed(new, old, reshard=True)))

    assert sorted(joined(head + rest(2))) == list(range(ROWS))
    assert rest(2)[:30] == rest(3)[:30]


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    """About 8 GiB of rows of 4 KiB, and 8 bytes of `id` in each."""
    rows = {"id": np.arange(2048), "wide": lists_of([1024] * 2048, "int32")}
    return linked(rows, tmp_path_factory.mktemp("huge") / "rows", 1024)


@pytest.mark.parametrize(("lanes", "mib"), [(1, 512), (8, 512), (16, 256), (128, 64)])
def test_the_default_buffers_share_4_gib_within_bounds(lanes, mib, huge):
    loader = sw.Loader(
        huge, {"wide": Field()}, batch_size=2, shuffle=True, rank=0, world_size=lanes
    )
    (buffer,) = loader.state_dict()["buffers"]
    # Up to half of the room goes to the readers that fill it.
    assert 0.5 < buffer["rows"] * 4096 / (mib * 2**20) <= 1


def test_a_rank_whose_default_buffers_would_pass_4_gib_raises(huge):
    def make(column="wide", **options):
        return sw.Loader(huge, {column: Field()}, batch_size=2, shuffle=True, **options)

    many = make(rank=0, world_size=128)
    many.skip(1)
    for too_large in [lambda: make(lanes=128), lambda: make().load_state_dict(saved(many))]:
        with pytest.raises(ValueError, match="reshard=True.*shuffle_buffer"):
            too_large()
    make(lanes=64)
    make("id", lanes=128)
    make(lanes=128, shuffle_buffer=100)
    make().load_state_dict(saved(many), reshard=True)
    make(shuffle_buffer=100).load_state_dict(saved(many))


@pytest.mark.parametrize("kind", ["lazy", "mix"])
def test_a_lane_without_rows_under_steps_is_refused_on_every_rank(kind, tmp_path):
    source = as_source(kind, rows_of(range(6)), tmp_path / "rows")
    for rank in range(8):
        with pytest.raises(ValueError, match="empty"):
            sw.Loader(source, PADDED, batch_size=2, steps=3, rank=rank, world_size=8)


@pytest.mark.parametrize("kind", STREAMS)
def test_lanes_without_rows_end_an_epoch_at_once(kind, tmp_path):
    source = as_source(kind, rows_of(range(6)), tmp_path / "rows")
    assert sorted(joined(ids(sw.Loader(source, PADDED, batch_size=2, lanes=8)))) == list(range(6))


@pytest.mark.parametrize(
    "batching", [{"max_tokens": 8}, BATCHINGS["wrapped"], BATCHINGS["best fit"]]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_lane_of_empty_rows_raises_and_does_not_spin(kind, batching, tmp_path):
    source = as_source(kind, {"id": range(12), "x": lists_of([0] * 12)}, tmp_path / "rows")
    with pytest.raises(ValueError, match="empty"):
        list(ranks_of(source, 2, **batching, steps=5)[0])


def test_a_state_does_not_grow_with_the_ranks_or_with_reshards(tmp_path):
    lengths = np.random.default_rng(0).integers(1, 16, 200)
    table = linked({"id": range(200), "x": lists_of(lengths)}, tmp_path / "rows", 40)

    def sizes(counts):
        old = None
        for ranks in counts:
            new = ranks_of(table, ranks, pack_to=64, batch_size=1, shuffle=True, steps=99)
            old = resumed(new, old, reshard=True) if old else new
            in_turn(old, 1)
            yield len(json.dumps(saved(old[0])))

    _, few, *_, last = sizes([4, 3, 4, 3, 4, 3])
    _, many = sizes([40, 39])
    assert many < 3 * few and last < 3 * few


def test_a_table_is_resharded_again_and_again_among_hundreds_of_ranks():
    table = sw.Table({"id": np.arange(20_000)})
    options = {"batch_size": 2, "shuffle": True, "steps": 10_000, "rank": 0}
    whole = ids(itertools.islice(sw.Loader(table, {"id": Field()}, **options), 10_000))
    state, slots = None, 0
    for ranks in [512, 511, 512]:
        loader = sw.Loader(table, {"id": Field()}, world_size=ranks, **options)
        if state:
            loader.load_state_dict(state, reshard=True)
        assert ids(itertools.islice(loader, 6)) == whole[slots::ranks][:6]
        state, slots = saved(loader), slots + 6 * ranks
    assert len(json.dumps(state)) < 2000


def test_streaming_ranks_have_batches_of_like_length_at_each_step(tmp_path):
    lengths = np.random.default_rng(0).integers(10, 500, 4096)
    table = stored({"id": range(4096), "x": lists_of(lengths)}, tmp_path / "rows", 1, 4096)
    loaders = ranks_of(table, 4, batch_size=16, shuffle=True, bucket_by="x", bucket_pool=1024)
    widths = np.array([[batch["x"].shape[1] for batch in loader] for loader in loaders])
    assert widths.max(axis=0).sum() / widths.mean(axis=0).sum() < 1.15


@pytest.mark.parametrize("batching", [{"batch_size": 3}, {"batch_size": 2, "pack_to": 32}])
def test_random_steps_draw_the_same_on_any_ranks(batching, source):
    flipped = Field(source=sw.col("x").random_flip(0), packed=True, pad_value=-1)

    def sequence(ranks):
        options = batching | SHUFFLED | {"lanes": 2, "steps": 120 // ranks, "world_size": ranks}
        loaders = [
            sw.Loader(source, PACKED | {"x": flipped}, rank=n, **options) for n in range(ranks)
        ]
        return tokens(in_turn(loaders))

    alone = sequence(1)
    falls = collections.Counter(after - before for before, after in itertools.pairwise(alone))
    assert sequence(3) == alone and 0.5 < falls[-1] / falls[1] < 2
