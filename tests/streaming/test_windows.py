"""Windows over every kind of source and of row, against a plain loop."""

import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from loader_tools import ids, in_turn, resumed, saved, stored, unchanged
from PIL import Image

import stridewise as sw
from stridewise import Field, col

KINDS = ["table", "chunks", "picked", "lazy", "sliced", "filtered", "mapped", "jsonl", "mix"]


def naive_windows(values, episodes, offsets, edge):
    """For each row that is not dropped, its window and which of its offsets are real."""
    windows = {}
    for row in range(len(values)):
        own = np.flatnonzero(episodes == episodes[row])
        wanted = row + np.array(offsets)
        is_real = np.isin(wanted, own)
        window = values[wanted.clip(own[0], own[-1])]
        if not isinstance(edge, str):
            window[~is_real] = edge
        if edge != "drop" or is_real.all():
            windows[row] = (window.tolist(), is_real.tolist())
    return windows


def source_of(kind, table, folder):
    """The rows of `table`. Some kinds store others among them, which are then left out."""
    strays = table.set_column(0, "id", pa.array(np.full(len(table), -1)))
    both = pa.concat_tables([table[:40], strays[:70], table[40:41], strays[:3], table[41:]])
    match kind:
        case "table":
            return sw.Table(table)
        case "chunks":
            return sw.Table(pa.Table.from_batches(table.to_batches(max_chunksize=37)))
        case "picked":
            return sw.Table(both.combine_chunks()).filter(col("id") >= 0)
        case "sliced":
            return stored(pa.concat_tables([strays[:13], table, strays]), folder).slice(
                13, 13 + len(table)
            )
        case "filtered":
            return stored(both, folder).filter(col("id") >= 0)
        case "jsonl":
            folder.mkdir()
            for number, start in enumerate(range(0, len(table), 25)):
                lines = (json.dumps(row) + "\n" for row in table[start : start + 25].to_pylist())
                (folder / f"{number}.jsonl").write_text("".join(lines))
            return sw.open_table(folder)
        case "mix":
            return sw.Mix({"one": table[:70], "other": table[70:]})
    lazy = stored(table, folder)
    return lazy.map(unchanged) if kind == "mapped" else lazy


def random_offsets(rng):
    start = int(rng.integers(-20, 5))
    match rng.integers(3):
        case 0:
            return list(range(start, start + rng.integers(1, 30)))
        case 1:
            return list(range(start, start + 20, rng.integers(2, 7)))
    return rng.integers(-15, 15, rng.integers(1, 6)).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_windows_are_those_of_a_plain_loop_across_ranks_and_resumes(kind, tmp_path):
    rng = np.random.default_rng(KINDS.index(kind))
    episodes = np.repeat([5, 3, 9, 0, 1, 2], [50, 1, 19, 60, 2, 18])
    count = len(episodes)
    values = {
        "scalar": rng.integers(1, 99, count),
        "plain": rng.integers(1, 99, (count, 3)),
        "wide": rng.integers(1, 99, (count, 40)),
    }
    columns = {"id": np.arange(count), "episode": episodes, "name": [f"e{n}" for n in episodes]}
    table = pa.table(columns | {name: rows.tolist() for name, rows in values.items()})
    source = source_of(kind, table, tmp_path / "rows")
    for seed in range(30):
        name = rng.choice(list(values))
        offsets = random_offsets(rng)
        edge = ["repeat", "drop", -7][rng.integers(3)]
        within = [None, "episode", "name", col("episode") * 2][rng.integers(4)]
        expr, made = [
            (col(name), values[name]),
            (col(name), values[name]),
            (col(name) * 2 - 1, values[name] * 2 - 1),
        ][rng.integers(3)]
        window = expr.window(offsets, within=within, edge=edge)
        shift = int(rng.integers(2))
        fields = {
            "id": Field(),
            "window": Field(source=window + 1 if shift else window),
            "real": Field(source=window.in_bounds()),
        }
        runs = episodes if within is not None else (np.arange(count) >= 70) & (kind == "mix")
        expected = naive_windows(made, runs, offsets, edge)
        size = int(rng.integers(1, 4))
        options = {"batch_size": 8, "shuffle": bool(seed % 3), "seed": seed, "uneven": "allow"}
        options["shuffle_buffer"] = [5, 40, None][rng.integers(3)]

        def ranks(fields=fields, size=size, options=options):
            return [
                sw.Loader(source, fields, rank=n, world_size=size, **options) for n in range(size)
            ]

        batches = in_turn(ranks())
        found = [
            (row, ((window - shift).tolist(), real.tolist()))
            for batch in batches
            for row, window, real in zip(*batch.values(), strict=True)
        ]
        assert sorted(found) == sorted(expected.items()), (window, options)
        if seed % 5 == 0 and min(len(list(loader)) for loader in ranks()) > 2:
            first = ranks()
            again = in_turn(first, 2) + in_turn(resumed(ranks(), first))
            assert [batch["window"].tolist() for batch in again] == [
                batch["window"].tolist() for batch in batches
            ]


def windows_of(source, window, **options):
    [batch] = sw.Loader(source, {"x": Field(source=window)}, batch_size=1000, **options)
    return batch["x"].tolist() if isinstance(batch["x"], np.ndarray) else batch["x"]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_indices_choose_rows_and_a_window_drops_some_of_those(is_lazy, tmp_path):
    table = {"id": np.arange(40), "episode": np.arange(40) // 20}
    source = stored(table, tmp_path / "rows") if is_lazy else table
    pair = col("id").window([0, 1], within="episode", edge="drop")
    loader = sw.Loader(source, {"x": Field(source=pair)}, batch_size=2, indices=[39, 9, 19, 9, 20])
    assert len(loader) == 2
    assert [batch["x"].tolist() for batch in loader] == [[[9, 10], [9, 10]], [[20, 21]]]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_state_of_other_dropped_rows_is_refused(is_lazy, tmp_path):
    table = stored({"id": np.arange(40)}, tmp_path / "rows") if is_lazy else {"id": np.arange(40)}

    def loader(length):
        window = col("id").window(range(length), edge="drop")
        return sw.Loader(table, {"x": Field(source=window)}, batch_size=4, shuffle=True)

    with pytest.raises(ValueError, match="the state was saved"):
        loader(5).load_state_dict(saved(loader(3)))


def test_a_window_of_windows_reaches_as_far_as_both(tmp_path):
    table = stored({"id": np.arange(60)}, tmp_path / "rows")
    nested = col("id").window([0, 7]).window([-3, 9])
    expected = ((np.arange(60)[:, None] + [-3, 9]).clip(0, 59)[..., None] + [0, 7]).clip(0, 59)
    assert windows_of(table, nested, shuffle_buffer=4) == expected.tolist()


def test_offsets_of_any_size_end_with_the_table(tmp_path):
    table = stored({"id": np.arange(6)}, tmp_path / "rows")
    far = col("id").window([-(2**63), 2**63 - 1])
    for source in [table, table.collect(), table.filter(col("id") >= 0)]:
        assert windows_of(source, far, shuffle_buffer=2) == [[0, 5]] * 6


def test_nulls_among_long_runs_spoil_only_the_windows_that_hold_them():
    numbers = [None if row in (50, 51, 120) else row for row in range(200)]
    filled = np.array([-1 if number is None else number for number in numbers])
    expected = naive_windows(filled, np.zeros(200), range(-2, 3), "repeat")
    window = col("x").window(range(-2, 3)).fill_null(-1)
    assert windows_of(pa.table({"x": numbers}), window) == [row for row, _ in expected.values()]
    lists = pa.table({"x": [None if number is None else [number] * 2 for number in numbers]})
    is_null = windows_of(lists, col("x").window([1, 2]).is_null())
    assert np.flatnonzero(is_null).tolist() == [48, 49, 50, 51, 118, 119, 120]


def test_neighbours_of_other_shapes_raise_and_empty_ones_do_not():
    rows = {"x": [[1, 2]] * 40 + [[3]] * 40}
    with pytest.raises(ValueError, match=r"row 39.*\[2\].*offset 1.*\[1\]"):
        windows_of(rows, col("x").window([0, 1]))
    assert windows_of(rows, col("x").window([0, 1]), indices=[70]) == [[[3], [3]]]
    assert windows_of({"x": np.zeros((2, 0))}, col("x").window([0, 1])) == [[[], []]] * 2


def png(level):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (level,) * 3).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("as_struct", [False, True])
def test_frames_are_decoded_before_or_after_their_window(is_lazy, as_struct, tmp_path):
    files = [png(level) for level in (10, 20, 30)]
    table = pa.table(
        {"frame": [{"bytes": file, "path": "a"} if as_struct else file for file in files]}
    )
    source = stored(table, tmp_path / "rows") if is_lazy else table
    frame = col("frame")
    for clip in [frame.window([-1, 0]).decode_image(), frame.decode_image().window([-1, 0])]:
        levels = np.array(windows_of(source, clip))[:, :, 0, 0, 0]
        assert levels.tolist() == [[10, 10], [10, 20], [20, 30]]
    black = frame.decode_image().window([-1, 0], edge=0)
    assert np.array(windows_of(source, black))[0, :, 0, 0, 0].tolist() == [0, 10]
    with pytest.raises(TypeError, match="decode them"):
        windows_of(source, frame.window([-1, 0], edge=0).decode_image())


def test_windows_of_text_and_of_what_a_function_gives():
    table = {"word": ["a", "b", "c"], "n": [1, 2, 3]}
    assert windows_of(table, col("word").window([0, 1], edge="drop")) == [["a", "b"], ["b", "c"]]
    assert windows_of(table, col("n").apply(str).window([-1])) == [["1"], ["1"], ["2"]]
    assert windows_of(table, col("n").apply(np.negative).window([1], edge=0)) == [[-2], [-3], [0]]


@pytest.mark.parametrize("kind", ["lazy", "filtered", "indices"])
def test_an_episode_that_comes_back_far_on_in_a_file_raises(kind, tmp_path):
    episodes = np.r_[np.arange(190) // 10, [0] * 10]
    table = stored({"id": np.arange(200), "episode": episodes}, tmp_path / "rows", files=1)
    source = table.filter(col("id") != 4) if kind == "filtered" else table
    options = {"indices": [3]} if kind == "indices" else {"shuffle_buffer": 5}
    fields = {"x": Field(source=col("id").window([0, 1], within="episode"))}
    with pytest.raises(ValueError, match=r'"x".*0\.parquet: row 190 comes back'):
        next(iter(sw.Loader(source, fields, batch_size=2, **options)))


def test_each_file_may_number_its_episodes_anew(tmp_path):
    table = stored({"id": np.arange(12), "episode": [0, 0, 1, 1] * 3}, tmp_path / "rows")
    pairs = windows_of(table, col("id").window([0, 3], within="episode"), shuffle=True)
    assert sorted(pairs) == [[row, row | 1] for row in range(12)]


def test_a_window_is_a_column_of_a_table_but_not_of_a_lazy_one(tmp_path):
    lazy = stored({"id": np.arange(4), "episode": [0, 0, 1, 1]}, tmp_path / "rows")
    before = pickle.loads(pickle.dumps(col("id").window([-1], within="episode", edge="drop")))
    wider = lazy.collect().with_columns(before=before)
    assert pa.table(wider)["before"].to_pylist() == [None, [0], None, [2]]
    assert ids(
        sw.Loader(wider.filter(~col("before").is_null()), {"id": Field()}, batch_size=4)
    ) == [[1, 3]]
    with pytest.raises(ValueError, match=r"Field, or collect\(\)"):
        lazy.with_columns(before=before)


def test_windows_equal_numpys_whatever_the_type_of_list():
    values = np.random.default_rng(0).random((500, 7), "float32")
    fixed = pa.FixedSizeListArray.from_arrays(values.ravel(), 7)
    expected = np.lib.stride_tricks.sliding_window_view(values, 100, 0).transpose(0, 2, 1)
    for column in [
        fixed,
        fixed.cast(pa.list_(pa.float32())),
        fixed.cast(pa.large_list(pa.float32())),
    ]:
        window = col("x").window(range(100), edge="drop")
        [batch] = sw.Loader(pa.table({"x": column}), {"x": Field(source=window)}, batch_size=500)
        assert np.array_equal(batch["x"], expected)
