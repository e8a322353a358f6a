"""Which rows a stream gives: its shuffle, the files that map divides, indices and windows."""

import collections
import itertools
import json

import numpy as np
import pytest
from loader_tools import COUNTED_KINDS, as_source, ids, in_turn, joined, saved, stored

import stridewise as sw
from stridewise import Field, col

ID = {"id": Field()}


def test_short_passes_come_to_the_ends_of_the_parts(tmp_path):
    table = stored({"id": np.arange(8000)}, tmp_path / "rows", 16, 500)
    loader = sw.Loader(table, ID, batch_size=100, shuffle=True, shuffle_buffer=200, steps=8)
    assert sorted(joined(joined(ids(loader) for _ in range(10)))) == list(range(8000))


def test_the_pieces_of_a_part_that_is_cheap_to_enter_come_in_any_order(tmp_path):
    rows = {"id": np.arange(4096), "wide": np.zeros((4096, 4096), "int32")}
    sw.write_table(rows, tmp_path / "rows.arrow")
    options = {"batch_size": 64, "shuffle": True, "shuffle_buffer": 64}
    loader = sw.Loader(sw.open_table(tmp_path), ID | {"wide": Field()}, **options)
    firsts = [set(ids(itertools.islice(loader, 2))[0]) for _ in range(4)]
    assert len(set.union(*firsts)) > 64 and all(max(rows) > 2048 for rows in firsts)


@pytest.mark.parametrize("files", [1, 8])
def test_epochs_over_few_parts_have_unrelated_orders(files, tmp_path):
    table = stored({"id": np.arange(8000)}, tmp_path / "rows", files, 8000)
    loader = sw.Loader(table, ID, batch_size=100, shuffle=True, shuffle_buffer=200)
    places = [np.argsort(joined(ids(loader))) for _ in range(6)]
    assert np.corrcoef(places)[0, 1:].mean() < 0.5


def json_lines(folder, sizes, opened=None):
    """Files of so many numbered lines, all of one width, which `map` parses."""
    numbers = itertools.count()
    for file, size in enumerate(sizes):
        lines = (f"{number:6}\n" for number in itertools.islice(numbers, size))
        (folder / f"{file}.jsonl").write_text("".join(lines))

    def parse(piece):
        if opened is not None:
            opened.extend(piece["path"])
        return {"id": [json.loads(line) for line in piece["bytes"][0].splitlines()]}

    return sw.open_files(folder).map(parse)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("sizes", [[200], [100] * 2, [40] * 5])
def test_ranks_divide_mapped_files_equally_however_few(sizes, shuffle, tmp_path):
    table = json_lines(tmp_path, sizes)
    for end in [{"steps": 5}, {"uneven": "allow"}]:
        options = end | {"batch_size": 10, "shuffle": shuffle, "world_size": 4}
        shares = [joined(ids(sw.Loader(table, ID, rank=rank, **options))) for rank in range(4)]
        assert list(map(len, shares)) == [50] * 4 and sorted(joined(shares)) == list(range(200))


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_that_share_mapped_files_of_any_size_give_each_row_once(shuffle, tmp_path):
    table = json_lines(tmp_path, [150, 1, 0, 49])
    options = {"batch_size": 10, "shuffle": shuffle, "world_size": 7, "uneven": "allow"}
    batches = in_turn(sw.Loader(table, ID, rank=rank, **options) for rank in range(7))
    assert sorted(joined(ids(batches))) == list(range(200))


def test_the_buffer_counts_the_rows_that_map_makes(tmp_path):
    opened = []
    table = json_lines(tmp_path, [200] * 100, opened)
    next(iter(sw.Loader(table, ID, batch_size=8, shuffle=True, shuffle_buffer=200)))
    assert len(opened) <= 50


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", COUNTED_KINDS)
def test_indices_choose_rows_of_any_source_that_numbers_them(kind, shuffle, tmp_path):
    source = as_source(kind, {"id": np.arange(90)}, tmp_path / "rows")
    indices = [*range(80, 8, -3), 5, 5, -1]
    options = {"indices": indices, "batch_size": 4, "shuffle": shuffle, "shuffle_buffer": 10}

    def ranks(count):
        return [sw.Loader(source, ID, **options, rank=n, world_size=count) for n in range(count)]

    expected = [index % 90 for index in indices]
    assert collections.Counter(joined(ids(in_turn(ranks(2))))) == collections.Counter(expected)
    (whole,), (loader,), (later,) = (ranks(1) for _ in range(3))
    head = ids(itertools.islice(loader, 3))
    later.load_state_dict(saved(loader))
    assert len(whole) == 7 and head + ids(later) == ids(whole)
    if not shuffle and kind != "mix":
        assert joined(ids(whole)) == expected


@pytest.mark.parametrize("within", [None, "episode"])
@pytest.mark.parametrize("kind", COUNTED_KINDS)
def test_a_window_has_its_neighbours_across_parts_buffers_and_ranks(kind, within, tmp_path):
    episodes = np.repeat(range(6), [13, 1, 16, 30, 7, 23])
    source = as_source(kind, {"id": np.arange(90), "episode": episodes}, tmp_path / "rows")
    offsets = [-12, 0, 1, 25]
    window = col("id").window(offsets, within=within)
    fields = ID | {"window": Field(source=window), "real": Field(source=window.in_bounds())}
    options = {"batch_size": 4, "shuffle": True, "shuffle_buffer": 8, "world_size": 3}
    batches = in_turn(sw.Loader(source, fields, rank=rank, **options) for rank in range(3))
    assert sorted(joined(ids(batches))) == list(range(90))
    # A window ends with its source.
    runs = episodes if within else np.arange(90) >= (60 if kind == "mix" else 90)
    for batch in batches:
        for row, found, real in zip(batch["id"], batch["window"], batch["real"], strict=True):
            run, wanted = np.flatnonzero(runs == runs[row]), row + np.array(offsets)
            assert found.tolist() == wanted.clip(run[0], run[-1]).tolist()
            assert real.tolist() == np.isin(wanted, run).tolist()


def test_an_episode_that_comes_back_in_a_file_raises(tmp_path):
    table = stored({"id": range(6), "episode": [0, 1] * 3}, tmp_path / "rows", 1)
    fields = {"pair": Field(source=col("id").window([0, 1], within="episode"))}
    with pytest.raises(ValueError, match="comes back after another"):
        list(sw.Loader(table, fields, batch_size=6))


def test_mapped_rows_have_no_numbers(tmp_path):
    source = as_source("mapped", {"id": np.arange(9)}, tmp_path / "rows")
    with pytest.raises(ValueError, match="map"):
        sw.Loader(source, ID, batch_size=2, indices=[1])
