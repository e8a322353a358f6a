"""The Loader over a LazyTable: each row once, on any ranks, and the same batches after a resume."""

import collections
import itertools
import pickle
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from loader_tools import (
    PACKED,
    PADDED,
    contents,
    ids,
    joined,
    length_of,
    random_sizes,
    ranks_of,
    rows_of,
    saved,
    tokens,
    tokens_of,
    write_shards,
)

import stridewise as sw
from stridewise import Field

COUNTED = [{"batch_size": 8}, {"batch_size": 8, "bucket_by": "x", "bucket_pool": 30}]
UNCOUNTED = [
    {"max_tokens": 90},
    {"max_tokens": 90, "bucket_by": "x", "bucket_pool": 30},
    {"batch_size": 3, "pack_to": 32},
    {"batch_size": 3, "pack_to": 16, "packing": "wrapped"},
]
ROWS = 300


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("stream") / "rows", [90, 0, 7, 103, 100], 10)


@pytest.fixture
def table(folder):
    return sw.open_table(folder)


def odd_rows(piece):
    piece = pa.table(piece.select(["id"]))
    return rows_of(piece.filter(pc.equal(pc.bit_wise_and(piece["id"], 1), 1))["id"].to_pylist())


@pytest.mark.parametrize("seed", range(25))
def test_counts_are_those_of_a_table_and_each_row_comes_once(seed, tmp_path):
    rng = np.random.default_rng(seed)
    sizes, suffix = random_sizes(rng), rng.choice(["parquet", "arrow"])
    folder = write_shards(tmp_path / "rows", sizes, int(rng.integers(1, 30)), suffix=suffix)
    lazy, whole, rows = sw.open_table(folder), sw.read_table(folder), sum(sizes)
    for uneven, drop_last in itertools.product(["allow", "drop", "repeat"], [False, True]):
        ranks, size = int(rng.integers(1, 6)), int(rng.integers(1, 12))
        options = {"batch_size": size, "uneven": uneven, "drop_last": drop_last}
        options |= {"shuffle": bool(rng.integers(2)), "shuffle_buffer": int(rng.integers(1, 50))}
        options |= [{}, {"bucket_by": "x", "bucket_pool": 9}][rng.integers(2)]
        expected = [ids(loader) for loader in ranks_of(whole, ranks, **options)]
        loaders = ranks_of(lazy, ranks, **options)
        promised, found = [len(loader) for loader in loaders], [ids(loader) for loader in loaders]
        assert promised == list(map(len, found)) == list(map(len, expected))
        seen = joined(joined(found))
        # Over a table, sorting can move the short batch away from those that are dropped.
        slack = size if uneven == "drop" and "bucket_by" in options else 1
        assert 0 <= len(set(seen)) - len(set(joined(joined(expected)))) < slack
        assert set(seen) <= set(range(rows))
        if uneven != "repeat":
            assert len(seen) == len(set(seen))
        elif rows >= ranks * size:
            assert sum(len(set(joined(rank))) for rank in found) == len(set(seen))


@pytest.mark.parametrize("batching", [COUNTED[0], UNCOUNTED[0], *UNCOUNTED[2:]])
def test_without_shuffle_one_rank_gives_the_batches_of_a_table(batching, folder, table):
    (lazy,) = ranks_of(table, 1, **batching, shuffle_buffer=45)
    (whole,) = ranks_of(sw.read_table(folder), 1, **batching)
    assert contents(lazy) == contents(whole)


def test_without_shuffle_each_pool_is_sorted_and_a_short_last_one_joins_its_neighbour(table):
    (loader,) = ranks_of(table, 1, **COUNTED[1], shuffle_buffer=45)
    borders = [*range(0, ROWS - 32, 32), ROWS]
    pools = [sorted(range(*ends), key=length_of) for ends in itertools.pairwise(borders)]
    assert joined(ids(loader)) == joined(pools)


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("batching", COUNTED + UNCOUNTED)
def test_the_order_depends_on_the_epoch_but_not_on_threads(batching, is_mapped, table, threads):
    table = table.map(odd_rows) if is_mapped else table
    options = batching | {"shuffle": True, "shuffle_buffer": 40, "uneven": "allow"}
    plain, ahead = (ranks_of(table, 3, **options, prefetch=prefetch) for prefetch in (0, 3))
    first = [list(loader) for loader in plain]
    assert list(map(contents, first)) == list(map(contents, ahead))
    assert sorted(tokens(joined(first))) == tokens_of(range(is_mapped, ROWS, 1 + is_mapped))
    assert contents(first[0]) != contents(plain[0])


def test_a_buffer_holds_rows_of_at_least_sixteen_parts(tmp_path):
    table = sw.open_table(write_shards(tmp_path / "rows", [1000] * 4, 100))
    order = joined(ids(sw.Loader(table, PADDED, batch_size=50, shuffle=True, shuffle_buffer=200)))
    parts = np.reshape(order, (20, 200)) // 100
    assert min(len(set(window)) for window in parts) >= 16
    assert set(parts[0]) != set(range(16)) and (np.diff(order) == 1).mean() < 0.02


def test_the_rows_that_drop_last_leaves_out_change_with_the_epoch(tmp_path):
    table = sw.open_table(write_shards(tmp_path / "rows", [23], 100))
    loader = sw.Loader(table, PADDED, batch_size=10, shuffle=True, drop_last=True)
    assert {row for _ in range(6) for row in joined(ids(loader))} == set(range(23))


@pytest.mark.parametrize("batching", COUNTED + UNCOUNTED)
def test_under_steps_a_rank_goes_through_its_own_share_again(batching, table):
    shares = []
    for loader in ranks_of(table, 3, **batching, shuffle=True, shuffle_buffer=40, steps=70):
        batches = list(loader)
        assert len(batches) == len(loader) == 70
        counts = collections.Counter(tokens(batches))
        assert max(counts.values()) - min(counts.values()) <= 1 < max(counts.values())
        shares += counts
    assert sorted(shares) == tokens_of(range(ROWS))


@pytest.mark.parametrize("packing", [{}, {"pack_to": 8, "packing": "wrapped"}])
def test_under_steps_a_share_with_nothing_in_it_raises(packing, table):
    nothing = pa.table({"id": [0], "x": pa.array([[]], pa.list_(pa.int64()))})
    table = table.map(lambda piece: nothing if packing else nothing.slice(0, 0))
    with pytest.raises(ValueError, match="lane 0 of 1 is empty"):
        list(ranks_of(table, 1, batch_size=2, steps=5, **packing)[0])


@pytest.mark.parametrize("steps", [None, 45])
@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("batching", COUNTED + UNCOUNTED)
def test_resuming_gives_the_batches_of_an_unbroken_run(batching, is_mapped, steps, table):
    table = table.map(odd_rows) if is_mapped else table
    is_counted = batching in COUNTED and not is_mapped

    def ranks():
        options = {"shuffle": True, "shuffle_buffer": 40, "steps": steps}
        return ranks_of(table, 3, **batching, **options, uneven="repeat" if is_counted else "allow")

    other, _, own = ranks()
    others, whole, states = [saved(other) for _ in other], [], [saved(own)]
    for batch in own:
        whole += contents([batch])
        states.append(saved(own))
    for done in [*range(0, len(whole), 4), len(whole) - 1, len(whole)]:
        resumed = ranks()[2]
        resumed.load_state_dict(states[done])
        assert resumed.state_dict() == states[done] and contents(resumed) == whole[done:]
        assert resumed.epoch == 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        resumed.load_state_dict(others[2])
    assert contents(resumed) == whole[3:]
    assert any("replays" in str(warning.message) for warning in caught) != is_counted


def test_resuming_reads_again_only_the_parts_that_were_open(tmp_path):
    read = []

    def noting(piece):
        read.append(len(piece))
        return piece

    table = sw.open_table(write_shards(tmp_path / "rows", [1000] * 4, 10)).map(noting)
    options = {"batch_size": 10, "shuffle": True, "shuffle_buffer": 200, "prefetch": 0}
    loader, resumed = (sw.Loader(table, PADDED, **options) for _ in range(2))
    batches = iter(loader)
    list(itertools.islice(batches, 305))
    resumed.load_state_dict(saved(loader))
    read.clear()
    assert ids(itertools.islice(resumed, 1)) == ids([next(batches)])
    assert sum(read) <= 200 + 2 * 16 * 10


def test_a_share_that_fits_the_buffer_is_read_once_in_a_pass(table):
    read = []
    noted = table.map(lambda piece: read.append(len(piece)) or piece)
    rows = joined(ids(sw.Loader(noted, PADDED, batch_size=100, shuffle=True, steps=9)))
    assert sum(read) == ROWS and rows[:ROWS] != rows[ROWS : 2 * ROWS]
    assert collections.Counter(rows) == dict.fromkeys(range(ROWS), 3)


def test_a_state_survives_a_move_of_the_files_but_not_other_files(folder, table, tmp_path):
    def loader_of(source):
        return sw.Loader(sw.open_table(source), PADDED, batch_size=8, shuffle=True)

    loader = loader_of(folder)
    batches = iter(loader)
    next(batches)
    moved = loader_of(shutil.copytree(folder, tmp_path / "moved"))
    moved.load_state_dict(saved(loader))
    assert str(folder) not in str(saved(loader))
    other = loader_of(write_shards(tmp_path / "other", [90, 0, 7, 103, 100], 10, first=23))
    with pytest.raises(ValueError, match="another table|saved with"):
        other.load_state_dict(saved(loader))
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(moved) == ids(batches)


def test_a_function_that_gives_other_rows_after_a_resume_is_noticed(table):
    loader = sw.Loader(table.map(odd_rows), PADDED, batch_size=8, shuffle=True)
    next(iter(loader))
    resumed = sw.Loader(table.map(lambda piece: piece), PADDED, batch_size=8, shuffle=True)
    resumed.load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="must give the same each time"):
        next(iter(resumed))


def test_a_count_that_depends_on_the_data_needs_steps(table):
    for source, batching in [(table.map(odd_rows), COUNTED[0]), *((table, b) for b in UNCOUNTED)]:
        (loader,) = ranks_of(source, 1, **batching)
        with pytest.raises(TypeError, match="give steps"):
            len(loader)
        assert loader
        with pytest.raises(ValueError, match='give steps, or uneven="allow"'):
            ranks_of(source, 2, **batching)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"indices": [ROWS]}, IndexError, "indices: index 300"),
        ({"fields": {"y": Field()}}, KeyError, 'no column "y"'),
        ({"bucket_by": "y"}, KeyError, "bucket_by"),
        ({"pack_to": 40}, ValueError, "packed=True"),
    ],
)
def test_what_the_schema_shows_to_be_wrong_is_refused_at_once(options, error, words, table):
    with pytest.raises(error, match=words):
        sw.Loader(table, **{"fields": PADDED, "batch_size": 2} | options)


@pytest.mark.parametrize(
    ("fields", "options", "words"),
    [
        ({"id": Field(dtype="int8")}, {}, "part-3.parquet.*row 31"),
        (PACKED, {"pack_to": 22}, "part-0.parquet.*row 13.*pack_to=22"),
    ],
)
def test_an_error_names_the_file_and_its_row(fields, options, words, table):
    with pytest.raises((OverflowError, ValueError), match=words):
        list(sw.Loader(table, fields, batch_size=7, shuffle_buffer=20, **options))


@pytest.mark.parametrize("prefetch", [0, 4])
def test_a_failure_comes_in_its_turn_and_the_state_goes_on_from_there(prefetch, table):
    broken = {200}

    def checking(piece):
        if broken & set(pa.table(piece.select(["id"]))["id"].to_pylist()):
            raise ZeroDivisionError("a user's fault")
        return piece

    loader = sw.Loader(table.map(checking), PADDED, batch_size=8, prefetch=prefetch)
    batches = iter(loader)
    assert joined(ids(itertools.islice(batches, 25))) == list(range(200))
    with pytest.raises(ZeroDivisionError, match="part-4.parquet") as caught:
        next(batches)
    assert "checking" in [entry.name for entry in caught.traceback]
    broken.clear()
    loader.load_state_dict(saved(loader))
    assert joined(ids(loader)) == list(range(200, ROWS))


def test_random_steps_draw_the_same_from_a_table_and_from_its_files(folder, table):
    fields = {"id": Field(), "x": Field(source=sw.col("x").random_crop(3), pad_value=-1, pad_to=3)}

    def crops(source, **options):
        batches = list(sw.Loader(source, fields, batch_size=7, **options))
        return dict(zip(joined(ids(batches)), joined(contents(batches)), strict=True))

    assert crops(table, shuffle=True, shuffle_buffer=30) == crops(sw.read_table(folder))
    assert crops(table) != crops(table, seed=1)
