"""A Mix's weights: by tokens, on a schedule, and changed when a run is resumed."""

import collections

import numpy as np
import pytest
from loader_tools import (
    PADDED,
    as_source,
    ids,
    in_turn,
    joined,
    linked,
    lists_of,
    ranks_of,
    resumed,
    stored,
)

import stridewise as sw
from stridewise import Field, col

# Each source has the ids from its thousand on, and rows of its own length.
LENGTHS = {"short": 2, "long": 10, "third": 5}
SIZE = 300
SHUFFLED = {"shuffle": True, "shuffle_buffer": 60}


@pytest.fixture(scope="module", params=["table", "lazy", "mapped"])
def sources(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")

    def source(number, name):
        rows = {"id": np.arange(SIZE) + 1000 * number, "x": lists_of([LENGTHS[name]] * SIZE)}
        return as_source(request.param, rows, folder / name)

    return {name: source(number, name) for number, name in enumerate(LENGTHS)}


def mix_of(sources, weights, **options):
    names = weights if isinstance(weights, dict) else weights[0][1]
    return sw.Mix({name: sources[name] for name in names}, weights=weights, **options)


def counts(rows):
    return np.bincount(np.array(rows, int) // 1000, minlength=3).tolist()


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_source_goes_on_from_epoch_to_epoch(shuffle):
    sources = {"large": {"id": np.arange(90)}, "small": {"id": np.arange(90, 100)}}
    mix = sw.Mix(sources, weights={"large": 1, "small": 1})
    loader = sw.Loader(mix, {"id": Field()}, batch_size=10, shuffle=shuffle)
    epochs = [ids(loader) for _ in range(9)]
    assert set(joined(joined(epochs[:2]))) == set(range(100))
    given = collections.Counter(joined(joined(epochs)))
    assert given == {row: 5 if row < 90 else 45 for row in range(100)}
    loader.set_epoch(4)
    assert ids(loader) == epochs[4]


@pytest.mark.parametrize(
    "by", ["x", col("x").slice(0, 99), col("x").apply(np.copy)], ids=["column", "view", "computed"]
)
def test_weights_by_a_column_are_shares_of_its_lengths(by, sources):
    mix = mix_of(sources, {"short": 1, "long": 3}, by=by)
    for loader in ranks_of(mix, 2, **SHUFFLED, batch_size=8, steps=20):
        short, long, _ = counts(joined(ids(loader)))
        assert (short, long) == pytest.approx((100, 60), abs=3)


@pytest.mark.parametrize("batching", [{"batch_size": 8}, {"batch_size": 2, "pack_to": 16}])
@pytest.mark.parametrize("by", [None, "x"])
def test_a_schedule_gives_one_sequence_on_any_ranks_and_after_a_resume(by, batching, sources):
    schedule = [(0, {"short": 3, "long": 1}), (200, {"short": 1, "long": 2})]
    options = SHUFFLED | batching | {"lanes": 4, "steps": 60}
    mix = mix_of(sources, schedule, by=by)
    old = ranks_of(mix, 4, **options)
    batches = in_turn(old, 3)
    batches += in_turn(resumed(ranks_of(mix, 2, **options), old), 24)
    assert ids(batches) == ids(ranks_of(mix, 1, **options)[0])


@pytest.mark.parametrize(("by", "start"), [(None, 120), ("x", 240)])
def test_each_lane_changes_weights_at_its_part_of_the_count(by, start, sources):
    schedule = [(0, {"short": 1, "long": 0}), (start, {"short": 0, "long": 1})]
    for loader in ranks_of(mix_of(sources, schedule, by=by), 3, **SHUFFLED, batch_size=5, steps=7):
        rows = joined(ids(loader) + ids(loader))
        assert [row // 1000 for row in rows] == [0] * 40 + [1] * 30


@pytest.mark.parametrize("reshard", [False, True])
@pytest.mark.parametrize("ranks", [2, 1])
@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"short": 1, "long": 4}, [40, 160, 0]),
        ({"third": 2, "short": 1, "long": 1}, [50, 50, 100]),
    ],
    ids=["weights", "sources"],
)
def test_with_other_weights_or_more_sources_each_goes_on(
    weights, expected, ranks, reshard, sources
):
    options = SHUFFLED | {"batch_size": 10, "steps": 40}
    old = ranks_of(mix_of(sources, {"short": 4, "long": 1}), 2, **options)
    head = joined(ids(in_turn(old, 10)))
    new = resumed(ranks_of(mix_of(sources, weights), ranks, **options), old, reshard=reshard)
    rest = joined(ids(in_turn(new, 20 // ranks)))
    assert counts(rest) == pytest.approx(expected, abs=2)
    assert len(set(head + rest)) == 400
    assert [loader.state_dict()["position"] for loader in new] == [10 + 20 // ranks] * ranks


def test_a_source_of_the_state_must_stay_in_its_order_but_may_lose_its_weight(sources):
    def make(weights):
        return ranks_of(mix_of(sources, weights), 1, batch_size=10, steps=9)

    old = make({"short": 1, "long": 1})
    in_turn(old, 2)
    with pytest.raises(ValueError, match='"long".*weight of 0'):
        resumed(make({"short": 1}), old)
    with pytest.raises(ValueError, match="keep them in that order"):
        resumed(make({"long": 1, "short": 1}), old)
    rest = in_turn(resumed(make({"short": 1, "long": 0}), old))
    assert joined(ids(rest)) == list(range(10, 80))


def test_a_batch_may_hold_one_source(sources):
    mix = mix_of(sources, {"short": 3, "long": 1}, column="origin")
    batches = ids(sw.Loader(mix, PADDED, **SHUFFLED, batch_size=10, steps=60, group_by="origin"))
    assert {max(counts(batch)) for batch in batches} == {10}
    assert counts(joined(batches))[0] == pytest.approx(450, abs=50)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([], "schedule"),
        ([(5, {"a": 1})], "0"),
        ([(0, {"a": 1}), (9, {"a": 1}), (9, {"a": 1})], "schedule"),
        ([(0, {"a": 1}), (9, {"b": 1})], '"[ab]"'),
    ],
)
def test_a_wrong_schedule_is_refused(weights, words):
    with pytest.raises(ValueError, match=words):
        sw.Mix({"a": {"id": [1]}}, weights=weights)


def test_a_source_with_fewer_rows_than_lanes_is_refused_on_every_rank():
    sources = {"web": {"id": np.arange(1000)}, "rare": {"id": np.arange(6)}}
    mix = sw.Mix(sources, weights={"web": 1, "rare": 1e-4})
    for rank in range(8):
        with pytest.raises(ValueError, match='"rare".*6 rows.*8 lanes'):
            sw.Loader(mix, {"id": Field()}, batch_size=32, steps=9, rank=rank, world_size=8)


@pytest.mark.parametrize("size", [{"batch_size": 32}, {"max_tokens": 1600}])
def test_a_small_source_does_not_spoil_the_buckets(size, tmp_path):
    lengths = np.random.default_rng(0).lognormal(3.4, 0.8, 10_000).astype(int).clip(1, 200)
    web = linked({"x": lists_of(lengths)}, tmp_path / "web", 64)
    mix = sw.Mix(
        {"web": web, "small": {"x": lists_of(lengths[:250])}}, weights={"web": 9, "small": 1}
    )
    options = {"shuffle": True, "steps": 100, "rank": 3, "world_size": 64, "bucket_by": "x"}
    batches = [batch["x"] for batch in sw.Loader(mix, {"x": Field()}, **size, **options)]
    assert sum(batch.sum() for batch in batches) / sum(batch.size for batch in batches) > 0.85


def test_large_files_beside_it_leave_a_source_shuffled(tmp_path):
    web = stored({"id": np.arange(16_000)}, tmp_path / "web", 1, 1000)
    (tmp_path / "large").mkdir()
    with open(tmp_path / "large/0.gz", "wb") as file:
        file.truncate(64 << 20)
    large = sw.open_files(tmp_path / "large").map(lambda piece: {"id": np.full(1000, -1)})
    mix = sw.Mix({"web": web, "large": large}, weights={"web": 1, "large": 1})
    rows = joined(ids(sw.Loader(mix, {"id": Field()}, batch_size=100, steps=4, shuffle=True)))
    assert len({row % 1000 // 100 for row in rows if row >= 0}) == 10
