"""Each step of an expression against a plain NumPy loop, by every route to a batch."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from engine_tools import pick, random_view

import stridewise as sw
from stridewise import Field, col, concat_list


def padded(rows, value=0):
    shape = np.max([row.shape for row in rows], axis=0).astype(int)
    batch = np.full((len(rows), *shape), value, rows[0].dtype)
    for number, row in enumerate(rows):
        batch[(number, *map(slice, row.shape))] = row
    return batch


def as_dicts(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def routes(columns, fields):
    """The batch of all rows, from a table, a dict, a list of dicts, a view and a Loader."""
    table, collator = sw.Table(columns), sw.Collator(fields)
    everything = list(range(len(table)))
    yield collator(table)
    yield collator(columns)
    yield collator(as_dicts(columns))
    yield collator(table.__getitems__(everything))
    yield from sw.Loader(table, fields, batch_size=len(table))


def assert_rows(columns, expression, expected):
    fields = {"y": Field(source=expression, shapes="shapes")}
    for batch in routes(columns, fields):
        np.testing.assert_array_equal(batch["y"], padded(expected), str(expression), strict=True)
        assert batch["shapes"].tolist() == [list(row.shape) for row in expected]


def rows_of(source, expression, **options):
    found = sw.Collator({"y": Field(source=expression, as_list=True, nulls="pad")})
    return [None if row is None else row.tolist() for row in found(source, **options)["y"]]


def centre(row, size):
    starts = [round(max(n - most, 0) / 2) for n, most in zip(row.shape, size, strict=False)]
    return row[tuple(slice(at, at + most) for at, most in zip(starts, size, strict=True))]


def random_step(rng, expression, rows, others):
    """One more step, and what NumPy makes of `rows` with it."""
    start, stop = int(rng.integers(-6, 6)), pick(rng, [None, -1, 0, 3, 50])
    size = tuple(map(int, rng.integers(1, 7, rng.integers(1, rows[0].ndim + 1))))
    axis = int(rng.integers(-rows[0].ndim, rows[0].ndim))
    dtype = pick(rng, ["uint8", "int16", "int32", "float32", "float64"])
    match int(rng.integers(7)):
        case 0:
            return expression.slice(start, stop), [row[start:stop] for row in rows]
        case 1:
            return expression.cast(dtype), [row.astype(dtype) for row in rows]
        case 2:
            return expression.center_crop(size), [centre(row, size) for row in rows]
        case 3:
            return expression.random_flip(axis, p=1), [np.flip(row, axis) for row in rows]
        case 4:
            flipped = expression.random_flip(0, p=1).cast("uint8")
            kept = [np.where(row[::-1].astype("uint8"), row, row.dtype.type(7)) for row in rows]
            return expression.where(flipped, 7), kept
        case 5:
            joined = concat_list([expression.full_like(0), expression])
            return joined, [np.concatenate([np.zeros_like(row), row]) for row in rows]
    if rows[0].ndim > 1:
        return expression.apply(np.sqrt).cast("int16"), [np.sqrt(r).astype("int16") for r in rows]
    pairs = zip(rows, others, strict=True)
    joined = [np.concatenate([np.uint8([9]), row, other, np.uint8([1, 2])]) for row, other in pairs]
    return concat_list([9, expression, "other", [1, 2]]), joined


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_steps_agree_with_numpy(seed, threads):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        trailing, count = pick(rng, [(), (), (3,), (5, 2)]), pick(rng, [1, 3, 20])
        dtype = pick(rng, ["uint8", "int32", "float32"])
        rows = [random_view(rng, (n, *trailing), dtype) for n in rng.integers(1, 12, count)]
        others = [random_view(rng, (n,), "uint8") for n in rng.integers(0, 4, count)]
        columns, expression = {"x": rows, "other": others}, col("x")
        for _ in range(rng.integers(1, 5)):
            expression, rows = random_step(rng, expression, rows, others)
        assert_rows(columns, expression, rows)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_joined_row_is_truncated_converted_and_permuted_as_a_stored_one(side, axis, threads):
    rng = np.random.default_rng(0)
    first = [rng.integers(0, 99, (n, 6), "uint8") for n in rng.integers(0, 9, 30)]
    second = [rng.integers(-99, 99, (n, 6), "int16") for n in rng.integers(0, 9, 30)]
    whole = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    columns = {"first": first, "second": second, "whole": whole}
    sides = {"truncate_to": 5, "truncate_side": side, "pad_side": side, "length_axis": axis}
    for more in [{}, {"permute": (1, 0), "dtype": "float64"}, {"mean": np.arange(6.0), "std": 3}]:
        joined = Field(source=concat_list(["first", "second"]), **sides, **more)
        for batch in routes(columns, {"joined": joined, "whole": Field(**sides, **more)}):
            np.testing.assert_array_equal(batch["joined"], batch["whole"], strict=True)


@pytest.mark.parametrize("count", [3, 5000])
def test_scalar_columns_stand_side_by_side(count, threads):
    rng = np.random.default_rng(0)
    values, is_null = rng.integers(0, 999, (count, 13), "int32"), rng.random((count, 13)) < 0.2
    columns = {f"n{at}": pa.array(values[:, at], mask=is_null[:, at]) for at in range(13)}
    columns["pair"] = pa.FixedSizeListArray.from_arrays(values[:, :2].ravel(), 2)
    items = [col(f"n{at}").fill_null(-1).cast("float32") for at in range(13)]
    fields = {"dense": Field(source=concat_list([*items, 0.5, col("pair").cast("int16")]))}
    parts = [np.where(is_null, -1, values), np.full((count, 1), 0.5), values[:, :2]]
    expected, order = np.hstack(parts).astype("float32"), rng.permutation(count)
    table = sw.Table.concat([pa.table(columns)[:2], pa.table(columns)[2:]])
    (loaded,) = sw.Loader(table, fields, batch_size=count, indices=order)
    for batch in [loaded, sw.Collator(fields)(pa.table(columns).take(order).to_pylist())]:
        np.testing.assert_array_equal(batch["dense"], expected[order], strict=True)


def test_each_of_the_joined_scalars_may_have_a_mean_of_its_own():
    field = Field(source=concat_list(["a", "b"]), mean=[1, 10], std=[1, 2])
    for batch in routes({"a": [1, 2], "b": [10, 30]}, {"y": field}):
        assert batch["y"].tolist() == [[0, 0], [1, 10]]


@pytest.mark.parametrize(
    ("dtype", "number", "widened"),
    [
        ("uint16", 50256, "uint16"),
        ("uint16", -100, "int32"),
        ("uint8", 300, "int16"),
        ("uint32", -1, "int64"),
        ("int32", 2.0, "int32"),
        ("int16", 0.5, "float32"),
        ("int32", float("nan"), "float64"),
        ("bool", -100, "int8"),
        ("float32", 0.1, "float32"),
        ("float16", 50257, "float32"),
        ("float16", -1e9, "float32"),
    ],
)
def test_a_number_takes_the_dtype_of_the_column_which_widens_if_it_must(dtype, number, widened):
    columns, x = {"x": [np.ones(2, dtype)], "mask": [np.array([1, 0])]}, col("x")
    for expression, expected in [
        (concat_list([x, number]), [1, 1, number]),
        (x.full_like(number), [number, number]),
        (x.where("mask", number), [1, number]),
        (x.fill_null(number), [1, 1]),
        (x.pad_jagged(number), [1, 1]),
    ]:
        assert_rows(columns, expression, [np.array(expected, widened)])


@pytest.mark.parametrize(
    "pair",
    ["uint8 int8", "uint32 int16", "bool float16", "int16 float16", "int32 float32", "int8 int64"],
)
def test_joined_dtypes_widen_as_in_numpy(pair):
    first, second = (np.ones(2, dtype) for dtype in pair.split())
    expected = [np.concatenate([first, second])]
    assert_rows({"a": [first], "b": [second]}, concat_list(["a", "b"]), expected)


def test_empty_lists_have_no_say_in_the_dtype():
    field = Field(source=concat_list(["prompt", "answer", 2]))
    batch = sw.Collator({"y": field})([{"prompt": [2**60 + 1], "answer": []}])
    assert batch["y"].tolist() == [[2**60 + 1, 2]]


@pytest.mark.parametrize("seed", range(2))
def test_random_jagged_rows_are_mended_as_by_a_plain_loop(seed, threads):
    rng = np.random.default_rng(seed)

    def numbers():
        return [None if n > 79 else n for n in rng.integers(0, 99, rng.integers(5)).tolist()]

    rows = [[numbers() for _ in range(count)] for count in rng.integers(1, 5, 60)]
    expected = [
        padded([np.array([-1 if n is None else n for n in part], "int64") for part in row], -2)
        for row in rows
    ]
    fields = {"y": Field(source=col("x").fill_null(-1).pad_jagged(-2), as_list=True)}
    table = pa.table({"x": rows})
    for batch in [sw.Collator(fields)(table.to_pylist()), *sw.Loader(table, fields, batch_size=60)]:
        for found, row in zip(batch["y"], expected, strict=True):
            np.testing.assert_array_equal(found, row, strict=True)


def test_a_random_crop_is_the_box_of_numpy_that_starts_at_its_corner(threads):
    rng = np.random.default_rng(0)
    shapes = rng.integers(1, 9, (80, 3))
    rows = [np.arange(shape.prod()).reshape(shape) for shape in shapes]
    for size in [(3,), (4, 2), (1, 5, 3)]:
        fields = {"y": Field(source=col("x").random_crop(size), as_list=True)}
        for batch in routes({"x": rows}, fields):
            for found, row in zip(batch["y"], rows, strict=True):
                corner = np.unravel_index(found.flat[0], row.shape)
                box = [slice(at, at + most) for at, most in zip(corner, size, strict=False)]
                assert np.array_equal(found, row[tuple(box)])
                assert found.shape == row[tuple(map(slice, size))].shape


JAGGED = [[[1, None], [], [3, 4, 5]], None, [], [[6], None], [[7, 8], [9, 10]]]


@pytest.mark.parametrize("route", ["list", "large_list", "list_view", "dicts", "shuffled"])
def test_jagged_lists_and_null_elements_are_mended(route):
    kind = {"large_list": pa.large_list, "list_view": pa.list_view}.get(route, pa.list_)
    source = pa.table({"x": pa.array([[[0]], *JAGGED], kind(kind(pa.uint8())))})[1:]
    if route == "dicts":
        source = source.to_pylist()
    if route == "shuffled":
        source = sw.Table(source.take([4, 3, 2, 1, 0])).take([4, 3, 2, 1, 0])
    first = [[1, -1, 0], [0, 0, 0], [3, 4, 5]]
    expected = [first, None, [], [[6], [0]], JAGGED[4]]
    assert rows_of(source, col("x").fill_null(-1).pad_jagged()) == expected
    assert rows_of(source, col("x").pad_jagged().cast("int16").fill_null(-1)) == expected
    starts = [[[1, 9], [7, 7]], None, [], [[6], [7]], JAGGED[4]]
    assert rows_of(source, col("x").slice(0, 2).pad_jagged(7).fill_null(9)) == starts
    with pytest.raises(ValueError, match=r"row 0.*not rectangular.*pad_jagged"):
        rows_of(source, col("x").fill_null(0))
    with pytest.raises(ValueError, match=r"row 0.*null elements.*fill_null"):
        rows_of(source, col("x").pad_jagged())


def test_fill_null_replaces_scalars_and_elements_but_not_lists():
    table = pa.table(
        {
            "number": [1.5, None],
            "flags": [[True, None], None],
            "pairs": pa.array([[[1, 2], None], []], pa.list_(pa.list_(pa.int8(), 2))),
        }
    )
    for source in [table, table.to_pylist()]:
        assert rows_of(source, col("number").fill_null(0)) == [1.5, 0]
        assert rows_of(source, col("flags").fill_null(0)) == [[1, 0], None]
    assert rows_of(table, col("pairs").fill_null(5)) == [[[1, 2], [5, 5]], []]
    assert rows_of([{"x": None}], col("x").fill_null(3)) == [3]


@pytest.mark.parametrize(
    "kind", [pa.timestamp("ms", "UTC"), pa.timestamp("ns"), pa.duration("s"), pa.date32()], ids=str
)
def test_times_cast_to_their_own_unit(kind):
    times = pa.array([-5, None, 19_000], pa.int32() if kind == pa.date32() else pa.int64())
    lists = pa.ListArray.from_arrays([0, 1, 1, 3], times.cast(kind))
    table = pa.table({"t": times.cast(kind), "lists": lists})
    assert rows_of(table, col("t").cast("int64")) == [-5, None, 19_000]
    assert rows_of(table, col("lists").cast("int64").fill_null(0)) == [[-5], [], [0, 19_000]]
    with pytest.raises(TypeError, match=r'cast\("int64"\)'):
        rows_of(table, concat_list(["t", 1]))


def test_times_of_two_units_are_not_mixed():
    day = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    shards = [pa.table({"t": pa.array([day], pa.timestamp(unit))}) for unit in ["s", "ms"]]
    with pytest.raises(TypeError, match="cannot follow"):
        rows_of(sw.Table.concat(shards), col("t").cast("int64"))


@pytest.mark.parametrize("kind", [pa.decimal128(38, 7), pa.decimal256(60, 7)], ids=str)
def test_decimals_cast_to_the_nearest_floats(kind):
    numbers = [decimal.Decimal(text) for text in ["0.1", "-12.3456789", "123456789012345678.91"]]
    table = pa.table({"x": pa.array(numbers, kind)})
    assert rows_of(table, col("x").cast("float64")) == list(map(float, numbers))
    with pytest.raises(TypeError, match="floats"):
        rows_of(table, col("x").cast("int64"))


def naive_window(rows, episodes, at, offsets, edge):
    first = last = at
    while first > 0 and episodes[first - 1] == episodes[at]:
        first -= 1
    while last + 1 < len(rows) and episodes[last + 1] == episodes[at]:
        last += 1
    inside = [first <= at + offset <= last for offset in offsets]
    window = rows[np.clip(np.add(at, offsets), first, last)]
    if edge != "repeat":
        window[~np.array(inside)] = edge
    return window, inside


@pytest.mark.parametrize("shape", [(), (7,), (12, 12, 3)], ids=str)
@pytest.mark.parametrize("within", [None, "episode", "name", col("episode").cast("int8")], ids=str)
def test_windows_stack_the_neighbours_within_an_episode(shape, within, threads):
    rng = np.random.default_rng(0)
    episodes = np.repeat([0, 4, 1, 2, 3], [9, 1, 6, 2, 12])
    rows = rng.integers(0, 99, (30, *shape), "int16")
    table = {"x": rows, "episode": episodes, "name": [f"run {n}" for n in episodes]}
    for offsets, edge in [(range(8), "repeat"), ([3, -2, 0, -40, 3], -1), ([-3], "repeat")]:
        window = col("x").window(offsets, within=within, edge=edge)
        fields = {"y": Field(source=window), "real": Field(source=window.in_bounds())}
        picked = rng.integers(0, 30, 40)
        (batch,) = sw.Loader(table, fields, batch_size=40, indices=picked)
        runs = np.zeros(30) if within is None else episodes
        expected = [naive_window(rows, runs, at, list(offsets), edge) for at in picked]
        np.testing.assert_array_equal(batch["y"], np.stack([y for y, _ in expected]), strict=True)
        np.testing.assert_array_equal(
            batch["real"], np.array([r for _, r in expected]), strict=True
        )


@pytest.mark.parametrize("edge", ["repeat", 9])
def test_null_scalars_in_a_window_are_elements_to_be_filled(edge):
    numbers = [None, 1, 2, None, 4, 5, 6]
    table, window = pa.table({"x": numbers}), col("x").window([-1, 0, 1], edge=edge)
    filled = np.array([-5 if number is None else number for number in numbers])
    expected = [naive_window(filled, np.zeros(7), at, [-1, 0, 1], edge)[0] for at in range(7)]
    (batch,) = sw.Loader(table, {"y": Field(source=window.fill_null(-5))}, batch_size=7)
    assert np.array_equal(batch["y"], expected)
    packed = {"y": Field(source=window.fill_null(-5), packed=True)}
    (batch,) = sw.Loader(table, packed, batch_size=7, pack_to=3, packing="wrapped")
    assert np.array_equal(batch["y"], expected)
    with pytest.raises(ValueError, match=r"row 2.*null elements.*fill_null"):
        list(sw.Loader(table, {"y": Field(source=window)}, batch_size=2, indices=[5, 2]))


def test_lengths_come_from_stored_shapes():
    rng = np.random.default_rng(0)
    prompts, answers = ([np.ones(n, "int32") for n in rng.integers(1, 30, 99)] for _ in range(2))
    ids = concat_list(["prompt", col("answer").random_crop(20), 2]).slice(1)
    whole = [
        np.ones(len(p) + min(len(a), 20), "int32") for p, a in zip(prompts, answers, strict=True)
    ]
    table = {"prompt": prompts, "answer": answers, "whole": whole, "id": np.arange(99)}

    def batches(source):
        fields = {"ids": Field(source=source, truncate_to=40), "id": Field()}
        loader = sw.Loader(table, fields, max_tokens=200, bucket_by="ids", shuffle=True)
        return [(batch["id"].tolist(), batch["ids"].shape) for batch in loader]

    assert batches(ids) == batches("whole")
    with pytest.raises(ValueError, match="random step.*give steps"):
        batches(ids.apply(np.negative))


def test_a_null_input_makes_a_null_row():
    examples = [{"a": [1], "b": None}, {"a": None, "b": [1]}, {"a": [2], "b": [0]}]
    assert rows_of(examples, concat_list(["a", "b"])) == [None, None, [2, 0]]
    assert rows_of(examples, col("a").where("b", 5)) == [None, None, [5]]
    assert rows_of(examples, col("a").apply(np.negative).slice(0)) == [[-1], None, [-2]]
    with pytest.raises(ValueError, match=r'field "y": row 1: the row is null'):
        sw.Collator({"y": Field(source=col("a").slice(1))})(examples)


def test_a_batch_of_null_rows_keeps_the_dtype_and_the_shape():
    table = pa.table({"x": pa.array([None, None], pa.list_(pa.int8(), 4))})
    batch = sw.Collator({"y": Field(source=concat_list(["x", 300]), nulls="pad")})(table)
    np.testing.assert_array_equal(batch["y"], np.zeros((2, 5), "int16"), strict=True)
