import engine_tools
import numpy as np
import pyarrow as pa
import pytest
import skimage.data
import torch
from engine_tools import DTYPES, assert_same_bits, pick, random_view

import stridewise as sw

pytestmark = pytest.mark.usefixtures("threads")


def truncated(row, limits, side):
    index = [slice(limit) for limit in limits]
    if side == "left" and limits[0] is not None:
        index[0] = slice(max(len(row) - limits[0], 0), None)
    return row[tuple(index)]


def naive_collate(
    rows,
    *,
    pad_value,
    pad_side,
    pad_to,
    multiple_of,
    truncate_to,
    truncate_side,
    permute,
    **options,
):
    """The values, the mask over all axes, and the shapes."""
    rows = [
        r
        if r is None
        else truncated(engine_tools.convert(r, **options), truncate_to, truncate_side)
        for r in rows
    ]
    shapes = np.array([[0] * len(permute) if row is None else row.shape for row in rows])
    extents = np.maximum(shapes.max(0), [n or 0 for n in pad_to])
    multiples = np.array([n or 1 for n in multiple_of])
    extents = -(-extents // multiples) * multiples
    values = np.full((len(rows), *extents), pad_value, rows[0].dtype)
    mask = np.zeros(values.shape, bool)
    for i, row in enumerate(rows):
        if row is not None:
            start = extents[0] - len(row) if pad_side == "left" else 0
            box = (i, slice(start, start + len(row)), *map(slice, row.shape[1:]))
            values[box], mask[box] = row, True
    return values.transpose(0, *np.add(permute, 1)), mask, shapes


def random_batch(rng):
    rank, dtype = int(rng.integers(1, 5)), pick(rng, DTYPES)
    longest = pick(rng, [3, round(4000 ** (1 / rank))])
    fixed = [int(rng.integers(1, 5)) if rng.random() < 0.3 else None for _ in range(rank)]
    shapes = [
        tuple(n or int(rng.integers(longest + 1)) for n in fixed) for _ in range(rng.integers(1, 7))
    ]
    rows = [random_view(rng, shape, dtype) for shape in shapes] + [None] * (rng.random() < 0.3)

    def per_axis(high):
        return [int(rng.integers(1, high + 1)) if rng.random() < 0.3 else None for _ in fixed]

    options = {
        "pad_value": pick(rng, [0, 1]),
        "pad_side": pick(rng, ["left", "right"]),
        "truncate_side": pick(rng, ["left", "right"]),
        "pad_to": per_axis(longest + 3),
        "truncate_to": per_axis(longest),
        "permute": tuple(rng.permutation(rank).tolist()),
    }
    options["multiple_of"] = [
        None if limit else n for n, limit in zip(per_axis(8), options["truncate_to"], strict=True)
    ]
    if dtype.kind != "c":
        options["dtype"] = pick(rng, [None, np.dtype("float16"), np.dtype("float64")])
        for axis in (axis for axis, n in enumerate(fixed) if n and rng.random() < 0.7):
            options |= {"mean": rng.random(fixed[axis]), "std": 3.0, "channel_axis": axis}
    return rows, options


@pytest.mark.parametrize("seed", range(10))
def test_collate_equals_a_naive_loop(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        rows, options = random_batch(rng)
        indices = np.append(0, rng.integers(-len(rows), len(rows), 4))
        values, mask, shapes = naive_collate([rows[i] for i in indices], **options)
        for source in (rows, sw.Column(rows)):
            batch = sw.collate(source, indices, nulls="pad", **options)
            assert_same_bits(batch.values, values)
            assert_same_bits(batch.shapes, shapes)
            assert_same_bits(batch.lengths, shapes[:, 0])
            assert_same_bits(batch.mask(axis=tuple(range(shapes.shape[1]))), mask)
        assert sw.collate_layout(rows, indices, nulls="pad", **options) == batch.values.layout
        out = random_view(rng, values.shape, values.dtype, broadcast=False)
        sw.collate(rows, indices, nulls="pad", out=out, **options)
        assert_same_bits(out, values)


@pytest.mark.parametrize("pad_side", ["left", "right"])
@pytest.mark.parametrize("permute", [(0, 1), (1, 0)])
@pytest.mark.parametrize("mean", [None, np.arange(80)])
def test_a_batch_large_enough_to_stream_leaves_nothing_stale(pad_side, permute, mean):
    rng = np.random.default_rng(0)
    rows = [rng.random((n, 80), np.float32) for n in rng.integers(0, 1500, 24)]
    none = [None, None]
    options = {
        "pad_value": -1.5,
        "pad_side": pad_side,
        "permute": permute,
        "mean": mean,
        "truncate_side": "right",
    }
    options |= {"pad_to": none, "multiple_of": none, "truncate_to": none}
    assert_same_bits(sw.collate(rows, **options).values, naive_collate(rows, **options)[0])


def test_each_item_lies_in_the_low_corner():
    batch = sw.collate([np.ones((2, 3), "f4"), np.full((1, 5), 2, "f4")], pad_value=-1)
    expected = [[[1, 1, 1, -1, -1], [1, 1, 1, -1, -1]], [[2] * 5, [-1] * 5]]
    assert_same_bits(batch.values, np.array(expected, "f4"))
    assert batch.mask(axis=(0, 1)).numpy().sum() == 11
    assert batch.mask().numpy().tolist() == [[True, True], [True, False]]
    assert batch.mask(axis=-1).numpy().tolist() == [[True] * 3 + [False] * 2, [True] * 5]


def test_the_sides_choose_what_is_kept_and_where_it_goes():
    rows, options = (
        pa.array([[1, 2, 3, 4], [5], []]),
        {"pad_to": 3, "truncate_to": 3, "pad_side": "left"},
    )
    assert sw.collate(rows, **options).values.numpy().tolist() == [[1, 2, 3], [0, 0, 5], [0, 0, 0]]
    assert sw.collate(rows, truncate_side="left", **options).values.numpy().tolist()[0] == [2, 3, 4]


def test_many_equal_rows_are_a_stack():
    rows = list(np.random.default_rng(0).integers(0, 99, (100_000, 7, 7, 3)))
    assert_same_bits(sw.collate(rows).values, np.stack(rows))


def test_scalars_and_empty_rows_keep_their_shapes():
    assert sw.collate([np.array(1.5)] * 3).values.numpy().tolist() == [1.5] * 3
    assert sw.collate([np.zeros(0, "f4")] * 3).values.shape == (3, 0)
    assert sw.collate([np.zeros((2, 0), "i1")]).values.shape == (1, 2, 0)
    assert sw.collate([[], np.ones((2, 4))]).values.shape == (2, 2, 4)
    assert sw.collate([np.ones((2, 4))], []).values.shape[0] == 0


@pytest.mark.parametrize("source", [list, sw.Column])
@pytest.mark.parametrize("inner", [(1,), (4,), (2, 3)])
@pytest.mark.parametrize("lengths", [range(9), [5]])
def test_many_rows_that_differ_only_in_length_are_cut_padded_and_packed(source, inner, lengths):
    rng = np.random.default_rng(0)
    rows = [rng.integers(1, 99, (rng.choice(lengths), *inner), "i2") for _ in range(300)]
    indices = rng.integers(0, len(rows), 280)
    kept = [rows[at][-4:].astype("f4") for at in indices]
    expected = np.full((len(kept), 4, *inner), -1, "f4")
    for slot, row in zip(expected, kept, strict=True):
        slot[4 - len(row) :] = row
    options = {"truncate_to": 4, "truncate_side": "left", "dtype": "float32"}
    padded = sw.collate(source(rows), indices, pad_side="left", pad_value=-1, **options)
    assert_same_bits(padded.values, expected)
    assert_same_bits(sw.pack(source(rows), indices, **options).values, np.concatenate(kept))


@pytest.mark.parametrize("odd_one", [np.ones((3, 1)), np.ones((3, 5)), np.ones((2, 3)).T, None])
def test_one_row_unlike_the_many_before_it_is_padded_as_it_is(odd_one):
    rows = [np.full((n % 4, 2), n, "f8") for n in range(40)] + [odd_one]
    expected = np.zeros((len(rows), 3, 5))
    for slot, row in zip(expected, rows, strict=True):
        if row is not None:
            slot[: row.shape[0], : row.shape[1]] = row
    found = sw.collate(rows, nulls="pad").values.numpy()
    assert_same_bits(found, expected[:, :, : max(2, 0 if odd_one is None else odd_one.shape[1])])


def test_many_rows_without_elements_are_all_padding():
    padded = sw.collate([np.zeros((3, 0))] * 40, pad_to=(3, 1), pad_value=7)
    assert_same_bits(padded.values, np.full((40, 3, 1), 7.0))


def test_a_fixed_shape_column_keeps_its_extents_when_no_row_shows_them():
    column = sw.Column(pa.array([[1, 2], None], pa.list_(pa.int32(), 2)))
    assert sw.collate(column, [1], nulls="pad", pad_value=-1).values.tolist() == [[-1, -1]]
    assert sw.collate(column, []).values.shape == (0, 2)


def test_mixed_dtypes_need_a_dtype():
    rows = [np.array([1, 2], "i1"), np.array([2.5], "f8")]
    with pytest.raises(TypeError, match="row 1.*float64.*int8"):
        sw.collate(rows)
    assert sw.collate(rows, dtype="float32").values.numpy().tolist() == [[1, 2], [2.5, 0]]


def test_a_batch_never_aliases_its_source_or_a_live_batch():
    row = np.arange(100_000.0)
    first = sw.collate([row]).values.numpy()
    second = sw.collate([row + 1]).values.numpy()
    assert first.flags.writeable and not np.shares_memory(first, row)
    assert_same_bits(first[0], row)
    assert_same_bits(second[0], row + 1)


def test_out_may_hold_the_rows():
    out = np.arange(12.0).reshape(3, 4)
    sw.collate([out[2], out[0, :2], out[1]], out=out)
    assert out.tolist() == [[8, 9, 10, 11], [0, 1, 0, 0], [4, 5, 6, 7]]


ROWS = [np.ones((5, 3), "u1"), np.ones((2, 3), "u1")]


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([*ROWS, None], {}, ValueError, "row 2.*null"),
        ([*ROWS, np.ones(3, "u1")], {}, ValueError, "row 2.*rank 1"),
        ([*ROWS, np.ones((1, 4), "u1")], {"mean": [0, 0, 0]}, ValueError, "row 2: mean has 3"),
        (ROWS, {"pad_value": -1}, OverflowError, "pad_value: -1 does not fit uint8"),
        (ROWS, {"pad_value": 0.5}, ValueError, "pad_value: 0.5"),
        (ROWS, {"pad_value": 1e9, "dtype": "float16"}, OverflowError, "does not fit float16"),
        (ROWS, {"truncate_to": 5, "multiple_of": 4}, ValueError, "to 8, past truncate_to=5"),
        (ROWS, {"multiple_of": 0}, ValueError, "multiple_of"),
        (ROWS, {"pad_to": [1, 2, 3]}, ValueError, "pad_to has 3 entries"),
        (ROWS, {"pad_to": 2**62}, OverflowError, "overflows"),
        (ROWS, {"pad_side": "top"}, ValueError, "top"),
        (ROWS, {"indices": [2]}, IndexError, "index 2"),
        (ROWS, {"out": np.zeros((2, 6, 3), "u1")}, ValueError, r"\[2, 6, 3\].*\[2, 5, 3\]"),
        ([[1], [2], [300]], {"dtype": "int8"}, OverflowError, "row 2.*300"),
    ],
)
def test_bad_batches_name_their_cause(rows, options, error, message):
    with pytest.raises(error, match=message):
        sw.collate(rows, **options)


def test_packing_gives_positions_and_offsets():
    packed = sw.pack([[1, 2, 3], [4], [5, 6]])
    assert packed.values.numpy().tolist() == [1, 2, 3, 4, 5, 6]
    assert_same_bits(packed.positions(), np.array([0, 1, 2, 0, 0, 1], np.int64))
    assert_same_bits(packed.offsets, np.array([0, 3, 4, 6], np.int32))
    assert packed.max_length == 3


@pytest.mark.parametrize("count", [5, 3000])
@pytest.mark.parametrize("permute", [(0, 1), (1, 0)])
def test_pack_equals_concatenate(count, permute):
    rng = np.random.default_rng(count)
    rows = [rng.integers(0, 256, (n, 24), np.uint8) for n in rng.integers(0, 90, count)]
    options = {"scale": 0.5, "mean": np.arange(24), "permute": permute}
    expected = engine_tools.convert(np.concatenate([row[-60:] for row in rows]), **options)
    for source in (rows, sw.Column(rows)):
        assert_same_bits(
            sw.pack(source, truncate_to=60, truncate_side="left", **options).values, expected
        )


def test_pack_refuses_what_it_cannot_join():
    with pytest.raises(ValueError, match=r"row 1: shape \[1, 2\]"):
        sw.pack([np.ones((2, 3)), np.ones((1, 2))])
    with pytest.raises(OverflowError, match="int32 offsets"):
        sw.pack([np.ones((2**30, 0))] * 2)


def test_photographs_go_through_an_arrow_file_to_a_torch_batch(tmp_path):
    photos = [
        skimage.data.astronaut(),
        skimage.data.chelsea(),
        skimage.data.coffee(),
        skimage.data.rocket(),
    ]
    path = tmp_path / "photos.arrow"
    sw.write_table(sw.Table({"image": photos}), path)
    stored = pa.ipc.open_file(path).read_all()["image"]
    assert stored.type.extension_name == "arrow.variable_shape_tensor"
    assert [row["shape"] for row in stored.to_pylist()] == [list(photo.shape) for photo in photos]

    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    column = sw.read_table(path)["image"]
    batch = sw.collate(
        column, scale=1 / 255, mean=mean, std=std, permute=(2, 0, 1), multiple_of=(32, 32, None)
    )
    values, mask = batch.values.torch(), batch.mask(axis=(0, 1)).torch()
    assert values.shape == (4, 3, 512, 640)
    for image, real, photo in zip(values, mask, photos, strict=True):
        height, width, _ = photo.shape
        expected = (torch.tensor(photo) / 255 - torch.tensor(mean)) / torch.tensor(std)
        torch.testing.assert_close(image[:, :height, :width], expected.permute(2, 0, 1))
        assert real[:height, :width].all() and real.sum() == height * width
        assert not image[:, ~real].any()
