"""A Loader's rows drawn from several tables."""

import collections
import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
from loader_tools import PADDED, ids, joined, ranks_of, rows_of, saved, tokens, write_shards

import stridewise as sw
from stridewise import Field

# The rows of the three sources.
WEB, CODE, TINY = range(200), range(200, 260), range(260, 266)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    return {
        "web": sw.open_table(write_shards(folder / "web", [120, 80], 10)),
        "code": rows_of(CODE),
        "tiny": sw.open_table(write_shards(folder / "tiny", [6], 2, first=260)),
    }


def source_of(row):
    return (row in CODE) + 2 * (row in TINY)


@pytest.mark.parametrize("ranks", [1, 3, 8])
@pytest.mark.parametrize("weights", [None, {"web": 100, "code": 30, "tiny": 3}])
def test_weighted_by_size_an_epoch_has_each_row_once(ranks, weights, sources):
    mix = sw.Mix(sources, weights=weights)
    loaders = ranks_of(mix, ranks, batch_size=7, shuffle=True, uneven="allow")
    promised, first = sum(map(len, loaders)), joined(ids(loader) for loader in loaders)
    assert sorted(joined(first)) == list(range(266)) and len(first) == promised
    assert first != joined(ids(loader) for loader in loaders)


@pytest.mark.parametrize("steps", [None, 40])
def test_weights_hold_and_a_share_is_used_up_before_it_repeats(steps, sources):
    mix = sw.Mix(sources, weights={"web": 0.5, "code": 0.3, "tiny": 0.2})
    shares = []
    for loader in ranks_of(mix, 2, batch_size=19, shuffle=True, shuffle_buffer=50, steps=steps):
        rows = joined(ids(loader))
        assert len(rows) == 19 * (steps or 7)
        for source, (weight, size) in enumerate([(0.5, 100), (0.3, 30), (0.2, 3)]):
            drawn = [row for row in rows if source_of(row) == source]
            assert len(drawn) == pytest.approx(weight * len(rows), abs=2)
            for start in range(0, len(drawn), size):
                assert max(collections.Counter(drawn[start : start + size]).values()) == 1
        shares += set(rows)
    assert len(shares) == len(set(shares))


def test_a_column_holds_the_source_and_only_used_columns_must_agree():
    narrow = pa.table({"id": pa.array([1, 2], pa.int16()), "note": ["a", "b"]})
    wide = pa.table({"note": [0.5], "id": [2**40]})
    mix = sw.Mix({"narrow": narrow, "wide": wide}, column="origin")
    batches = list(sw.Loader(mix, {"id": Field(), "origin": Field()}, batch_size=1))
    assert {batch[name].dtype for batch in batches for name in batch} == {np.dtype("int64")}
    pairs = {batch["id"].item(): batch["origin"].item() for batch in batches}
    assert pairs == {1: 0, 2: 0, 2**40: 1}
    with pytest.raises(TypeError, match='"note" holds text in source "narrow", but float64'):
        sw.Loader(mix, {"note": Field()}, batch_size=1)
    with pytest.raises(TypeError, match='"id" holds int16 .* but float32'):
        sw.Loader(sw.Mix({"a": narrow, "b": {"id": [0.5]}}), {"id": Field()}, batch_size=1)
    (batch,) = sw.Loader(
        sw.Mix({"a": {"x": [[]]}, "b": {"x": [[7]]}}), {"x": Field()}, batch_size=2
    )
    assert (batch["x"].dtype, batch["x"].sum()) == ("int64", 7)


def test_the_column_of_sources_may_be_the_only_field(sources):
    loader = sw.Loader(sw.Mix(sources, column="id2"), {"id2": Field()}, batch_size=266)
    assert np.bincount(next(iter(loader))["id2"]).tolist() == [200, 60, 6]


@pytest.mark.parametrize("batching", [{"batch_size": 5}, {"batch_size": 2, "pack_to": 40}])
def test_a_mix_with_a_mapped_source_resumes(batching, sources):
    mapped = sources | {"web": sources["web"].map(lambda piece: piece[::2])}
    mix = sw.Mix(mapped, weights={"web": 2, "code": 1, "tiny": 0.1})

    def make():
        return ranks_of(mix, 2, **batching, steps=50, shuffle=True, shuffle_buffer=30)[1]

    loader, whole, states = make(), [], []
    for batch in loader:
        whole.append(tokens([batch]))
        states.append(saved(loader))
    for done in range(1, 50, 6):
        resumed = make()
        resumed.load_state_dict(states[done - 1])
        assert [tokens([batch]) for batch in resumed] == whole[done:]


def test_after_a_reshard_each_source_finishes_its_own_sweep(sources):
    mix = sw.Mix(sources, weights={"web": 1, "code": 1, "tiny": 0})
    options = {"batch_size": 10, "shuffle": True, "shuffle_buffer": 30, "steps": 60}
    old, (new,) = ranks_of(mix, 2, **options), ranks_of(mix, 1, **options)
    rows = joined(joined(ids(itertools.islice(loader, 8)) for loader in old))
    new.load_state_dict(saved(old[1]), reshard=True)
    rows += joined(ids(pickle.loads(pickle.dumps(new))))
    assert sorted([row for row in rows if row in WEB][:200]) == list(WEB)
    assert sorted([row for row in rows if row in CODE][:120]) == sorted([*CODE, *CODE])


def test_an_error_names_the_source(sources):
    with pytest.raises(OverflowError, match='source "code".*row 56'):
        list(sw.Loader(sw.Mix({"code": rows_of(CODE)}), {"id": Field(dtype="uint8")}, batch_size=9))
    with pytest.raises(KeyError, match='source "b".*no column "x"'):
        sw.Loader(sw.Mix({"a": sources["web"], "b": {"id": [1]}}), PADDED, batch_size=1)
    mapped = sw.Mix(sources | {"web": sources["web"].map(lambda piece: piece)})
    with pytest.raises(ValueError, match='"web" is unknown.*after map.*weights and steps'):
        sw.Loader(mapped, PADDED, batch_size=1, steps=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sources": {}}, "at least one"),
        ({"weights": {"a": 1}}, 'lacks "b"'),
        ({"weights": {"a": 1, "b": 0, "c": 1}}, 'names "c"'),
        ({"weights": {"a": -1, "b": 0}}, "from 0 up"),
        ({"weights": {"a": 0, "b": 0}}, "above 0"),
        ({"weights": {"a": 1, "b": 1}}, '"b" is empty'),
        ({"column": "id"}, "already"),
    ],
)
def test_a_wrong_mix_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        sw.Mix(**{"sources": {"a": rows_of([1]), "b": rows_of([])}} | options)
