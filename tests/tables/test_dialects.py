"""Arrow's dialects in memory, against the libraries that speak them."""

import io
import itertools
import json
import pickle

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from column_tools import DIALECTS, FOREIGN, NATIVE, assert_rows, flat_lists, rows_of, structs, typed
from ray.data.extensions import ArrowTensorArray

import stridewise as sw

FIXED, VARIABLE = "arrow.fixed_shape_tensor", "arrow.variable_shape_tensor"
RAGGED = [(2, 3), None, (1, 5), (4, 1), (3, 3)]
EQUAL = [(2, 3), None, (2, 3), (2, 3), (2, 3)]


def read(table):
    return sw.Table(table)["x"]


def fixed_lists(values, size):
    return pa.FixedSizeListArray.from_arrays(pa.array(values), size)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("dtype", NATIVE + FOREIGN)
@pytest.mark.parametrize(
    "shapes", [RAGGED, EQUAL, [(), None, (), ()], [(2, 0)] * 3, [None] * 2, []]
)
def test_every_dtype_survives_every_dialect(dialect, dtype, shapes):
    rows = rows_of(shapes, dtype)
    for start in range(3):
        exported = sw.Column(rows, dtype=dtype)[start:].to_arrow(dialect)
        exported.validate(full=True)
        assert_rows(sw.Column(exported), rows[start:])
        assert_rows(sw.Column(exported[1:]), rows[start + 1 :])
        assert str(sw.Column(exported).dtype) == dtype


def test_pyarrow_reads_the_canonical_types():
    stack = np.arange(24, dtype="int16").reshape(4, 2, 3)
    for source in [stack, list(stack)]:
        (fixed,) = pa.chunked_array(sw.Column(source)).chunks
        assert fixed.type == pa.fixed_shape_tensor(pa.int16(), (2, 3))
        np.testing.assert_array_equal(fixed.to_numpy_ndarray(), stack)
    ragged = sw.Column([stack[0], None, stack[1].T])
    assert pa.table({"x": ragged})["x"] == ragged.to_arrow()
    assert ragged.to_arrow().type.extension_name == VARIABLE
    assert ragged[:1].to_arrow().type == ragged.take([0]).to_arrow().type == ragged.to_arrow().type
    assert ragged.to_arrow().to_pylist() == [
        {"data": [0, 1, 2, 3, 4, 5], "shape": [2, 3]},
        None,
        {"data": [6, 9, 7, 10, 8, 11], "shape": [3, 2]},
    ]
    assert sw.Column([2**53 + 1, None]).to_arrow().equals(pa.chunked_array([[2**53 + 1, None]]))


def test_numbuf_is_dims_and_data():
    exported = sw.Column([np.int8(7), np.int8([[1, 2]])]).to_arrow("numbuf")
    assert exported.type == pa.struct({"dims": pa.list_(pa.int64()), "data": pa.list_(pa.int8())})
    assert exported.to_pylist() == [{"dims": [], "data": [7]}, {"dims": [1, 2], "data": [1, 2]}]


@pytest.mark.parametrize("shapes", [[(2, 3)] * 3, [(2, 3), (1, 5), (4, 1)]])
@pytest.mark.parametrize("dtype", ["int16", "bool"])
def test_ray_reads_what_we_write_and_we_what_it_does(shapes, dtype):
    rows = rows_of(shapes, dtype)
    theirs = ArrowTensorArray.from_numpy(rows)
    assert_rows(sw.Column(theirs), rows)
    (ours,) = sw.Column(rows).to_arrow("ray").chunks
    assert ours.type == theirs.type
    for found, row in zip(ours.to_numpy(zero_copy_only=False), rows, strict=True):
        np.testing.assert_array_equal(found, row, strict=True)


def test_polars_reads_lists_and_we_read_its():
    rows = rows_of(RAGGED, "int32")
    series = pl.from_arrow(sw.Column(rows).to_arrow("list"))
    assert series.to_list() == [None if row is None else row.tolist() for row in rows]
    assert_rows(sw.Column(series), rows)
    stack = np.arange(48).reshape(4, 2, 3, 2)
    assert_rows(sw.Column(pl.Series(stack)[1:]), stack[1:])
    # Polars widens the canonical type's offsets, which pyarrow then refuses.
    assert_rows(read(pl.DataFrame(sw.Table({"x": rows}))), rows)


@pytest.mark.parametrize("dtype", FOREIGN)
@pytest.mark.parametrize("shapes", [RAGGED, [(4, 5)] * 3, [()] * 3])
def test_dtypes_that_arrow_lacks_survive_other_libraries(dtype, shapes):
    rows = rows_of(shapes, dtype)
    table = pa.table(sw.Table({"x": rows}))
    assert table.field("x").metadata[b"ARROW:extension:name"] == b"stridewise.tensor"
    assert "fixed_size_binary" in str(table["x"].type)
    assert_rows(read(pl.DataFrame(table)), rows)
    present = [row for row in rows if row is not None]
    column = pickle.loads(pickle.dumps(sw.Column(present).to_arrow()))
    pq.write_table(pa.table({"x": column}), file := io.BytesIO())
    assert_rows(read(pq.read_table(file)), present)


def test_values_are_shared_both_ways():
    stack = np.zeros((10, 3, 4), "uint8")
    nested = pa.array(stack.ravel())
    for count, size in [(30, 4), (10, 3)]:
        nested = pa.ListArray.from_arrays(np.arange(count + 1, dtype="int32") * size, nested)
    for array in [nested, pa.FixedShapeTensorArray.from_numpy_ndarray(stack)]:
        column = sw.Column(array[3:5])
        assert column[1].numpy().ctypes.data == stack[4].ctypes.data
        for dialect in DIALECTS:
            assert (
                sw.Column(column.to_arrow(dialect))[1].numpy().ctypes.data == stack[4].ctypes.data
            )


def test_offsets_of_parents_children_and_validity_add_up():
    values = pa.array(np.arange(125, dtype="float32"))[5:]
    nulls = pa.array([row == 4 for row in range(10)])
    array = pa.FixedSizeListArray.from_arrays(values, 12, mask=nulls)
    expected = list(np.arange(5, 125, dtype="float32").reshape(10, 3, 4))
    expected[4] = None
    assert_rows(read(typed(array, FIXED, {"shape": [3, 4]})[3:6]), expected[3:6])
    outer = pa.StructArray.from_arrays([array[1:]], ["x"])[2:5]
    assert_rows(read(outer), [None if row is None else row.ravel() for row in expected[3:6]])


def test_misaligned_values_cross_both_ways():
    values = np.frombuffer(bytes(2) + np.float64([1, 2, 3]).tobytes(), "float64", offset=2)
    assert_rows(sw.Column(pa.array(values)), values)
    exported = sw.Column(values).to_arrow().chunk(0)
    assert exported.to_pylist() == [1, 2, 3] and exported.buffers()[1].address % 8 == 0


@pytest.mark.parametrize("key", ["permutation", "permutations"])
@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_permutations_mean_numpys_transpose(key, axes):
    stack = np.arange(48).reshape(2, 2, 3, 4)
    ragged = rows_of([(2, 3, 4), (1, 5, 2)], "int8")
    metadata = {key: axes, "dim_names": None, "future": 1}
    for table, stored in [
        (typed(fixed_lists(stack.ravel(), 24), FIXED, metadata | {"shape": [2, 3, 4]}), stack),
        (typed(flat_lists(list(stack)), FIXED, metadata | {"shape": [2, 3, 4]}), stack),
        (typed(structs(ragged, pa.list_(pa.int32(), 3)), VARIABLE, metadata), ragged),
    ]:
        expected = [row.transpose(axes) for row in stored]
        assert_rows(read(table), expected)
        assert_rows(sw.Column(read(table).to_arrow()), expected)


def daft(datatype):
    return "daft.super_extension", {"datatype": datatype, "daft_version": "0.7"}


@pytest.mark.parametrize(
    "extension",
    [(VARIABLE, ""), daft({"Tensor": "Int8"}), ("daft.super_extension", {"Tensor": "Int8"})],
)
@pytest.mark.parametrize("shape_type", [pa.large_list(pa.uint64()), pa.list_(pa.int16(), 2)])
def test_structs_of_data_and_shape(extension, shape_type):
    rows = rows_of(RAGGED, "int8")
    array = structs(rows, shape_type, pa.large_list)
    assert_rows(read(typed(array, *extension)), rows)
    assert_rows(sw.Column(array), rows)


def test_dafts_fixed_types_and_images():
    values = np.arange(48, dtype="uint8")
    for datatype, shape in [
        ({"FixedShapeTensor": ["UInt8", [6, 4]]}, (6, 4)),
        ({"Embedding": ["UInt8", 24]}, (24,)),
        ({"FixedShapeImage": ["RGB", 2, 4]}, (2, 4, 3)),
    ]:
        assert_rows(
            read(typed(fixed_lists(values, 24), *daft(datatype))), values.reshape(2, *shape)
        )
    rows = rows_of([(2, 3, 1), (1, 2, 4)], "uint8")
    height, width, channel = np.uint32([row.shape for row in rows]).T
    children = [flat_lists(rows), channel.astype("uint16"), height, width, np.uint8([1, 4])]
    images = pa.StructArray.from_arrays(children, ["data", "channel", "height", "width", "mode"])
    assert_rows(read(typed(images, *daft({"Image": None}))), rows)
    assert sw.Table(typed(images, *daft({"SparseTensor": ["UInt8", False]}))).tensor_names == []


def test_hugging_face_arrays_keep_the_extents_of_empty_rows():
    rows = [np.zeros((0, 3), "int32"), np.zeros((0, 3), "int32")]
    features = datasets.Features(x=datasets.Array2D((None, 3), "int32"))
    assert_rows(read(datasets.Dataset.from_dict({"x": rows}, features)), rows)


def test_an_empty_list_takes_the_extents_that_other_rows_agree_on():
    kind = pa.list_(pa.list_(pa.int64()))
    chunks = pa.chunked_array([[[]], [[[1, 2]], None, [[3, 4], [5, 6]]]], kind)
    assert sw.Column(chunks)[0].shape == (0, 2)
    assert sw.Column(pa.array([[], [[1, 2]], [[3]]], kind))[0].shape == (0, 0)
    assert_rows(sw.Column(pa.array([[], None])), [np.float32([]), None])


@pytest.mark.parametrize(("other", "shape"), [([[5, 6]], (0, 2)), ([[5]], (0, 0))])
def test_an_empty_list_among_even_rows_still_heeds_the_other_chunks(other, shape):
    column = sw.Column(pa.chunked_array([[[[1, 2]], [], None, [[3, 4]]], [other, []]]))
    assert [column[row].shape for row in (0, 1, 5)] == [(1, 2), shape, shape]
    assert column[2] is None


def test_nulls_that_take_no_memory_cost_none():
    endless = pa.Array.from_buffers(pa.null(), 2**40, [None])
    assert sw.Column(endless)[-1] is None
    with pytest.raises(ValueError, match="row 0: null element"):
        sw.Column(pa.LargeListArray.from_arrays([0, 2**40], endless))


def test_empty_rows_do_not_make_an_export_copy():
    lists = pa.array([[[1, 2]], [], [[3, 4]]])
    shared = sw.Column(sw.Column(lists).to_arrow())[2].numpy()
    assert np.shares_memory(shared, lists.values.values.to_numpy())


def test_list_views_and_byte_booleans():
    views = pa.ListViewArray.from_arrays([2, 0], [2, 3], pa.array([1, 2, 3, 4]))
    assert_rows(sw.Column(views), [[3, 4], [1, 2, 3]])
    assert sw.Column(views).to_arrow("list").to_pylist() == [[3, 4], [1, 2, 3]]
    assert_rows(sw.Column(pa.Bool8Array.from_numpy(np.array([True, False]))), [True, False])


def shaped(data, shape, metadata="{}", kind=None):
    kind = pa.struct({"data": pa.list_(pa.int8()), "shape": kind or pa.list_(pa.int32(), 2)})
    rows = [{"data": [1], "shape": [1, 1]}, {"data": data, "shape": shape}]
    return typed(pa.array(rows, kind), VARIABLE, metadata)


ARRAY_2D = "datasets.features.features.Array2DExtensionType"
BROKEN = [
    (shaped([1, 2, 3], [2, 2]), r"row 1: shape differs .* \[2, 2\] needs 4 values, found 3"),
    (shaped([], [65536, 65536]), "row 1: shape differs from data length"),
    (shaped([], [2**32, 2**32], kind=pa.list_(pa.int64())), "row 1: shape differs"),
    (shaped([1], [-1, -1]), "row 1: negative dimension -1"),
    (shaped([1], [1, None]), "row 1: null dimension"),
    (shaped([1], None), "row 1: null dimension"),
    (shaped(None, [1, 1]), "row 1: null element"),
    (shaped([1, None], [1, 2]), "row 1: null element in a tensor"),
    (shaped([1], [1] * 33, kind=pa.list_(pa.int32())), "row 1: rank 33"),
    (shaped([1, 2], [1, 2], {"uniform_shape": [None, 1]}), "row 1: shape differs"),
    (shaped([1], [1, 1], {"permutation": [0, 0]}), "invalid permutation"),
    (shaped([1], [1, 1], {"permutation": [0]}), "invalid permutation"),
    (shaped([1], [1, 1], {"permutation": [-1, 0]}), "invalid permutation"),
    (shaped([1], [1, 1], "{"), "JSON"),
    (typed(fixed_lists([1, 2], 2), FIXED, {"shape": [3]}), "shape differs"),
    (typed(fixed_lists([1, 2], 2), FIXED, {"shape": [-1, -2]}), "negative dimension"),
    (typed(fixed_lists([1, 2], 2), FIXED, {}), "no shape"),
    (typed(fixed_lists([1, 2, 3, None], 2), FIXED, {"shape": [2]}), "row 1: null element"),
    (typed(pa.array([1]), FIXED, {"shape": [1]}), "expected a list"),
    (typed(pa.array([[1]]), VARIABLE, {}), "expected a struct"),
    (typed(pa.array([[1, 2], [3]]), "ray.data.arrow_tensor", [2]), "row 1: shape differs"),
    (typed(pa.array([[[1]], [[1, 2]]]), ARRAY_2D, [[None, 1], "int64"]), "row 1: shape differs"),
    (typed(pa.array([b"abc"]), "stridewise.tensor", {"dtype": "bfloat16"}), "3 bytes"),
    (pa.table({"x": [[[1]], [[1, 2], [3]]]}), "row 1: row is not rectangular"),
    (pa.table({"x": [[[1]], [[1], None]]}), "row 1: null element"),
    (pa.table({"x": [[], [None]]}), "row 1: null element"),
    (pa.table({"x": pa.chunked_array([[[1]], [[1, None]]])}), "row 1: null element"),
]


@pytest.mark.parametrize(("table", "cause"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_column_is_refused_by_name_and_spares_the_others(table, cause):
    table = sw.Table(table.append_column("fine", [np.arange(len(table))]))
    for view in [table, pickle.loads(pickle.dumps(table))]:
        with pytest.raises(ValueError, match=f'column "x": .*{cause}'):
            view["x"]
        assert_rows(view["fine"], np.arange(len(table)))


def test_offsets_outside_the_values_are_refused():
    offsets = np.int32([0, 1, 2])
    children = [pa.array([1, 2])]
    lists = pa.Array.from_buffers(
        pa.list_(pa.int64()), 2, [None, pa.py_buffer(offsets)], children=children
    )
    offsets[1] = 1000
    with pytest.raises(ValueError, match="row 0.*1000"):
        sw.Column(lists)
    offsets[:] = [0, 1, 1000]
    with pytest.raises(ValueError, match="1000"):
        sw.Column(lists)


def test_pickled_metadata_is_never_executed(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for protocol in [0, 5]:
        with pytest.raises(ValueError):
            read(typed(pa.array([[1]]), "ray.data.arrow_tensor", pickle.dumps(Trap(), protocol)))
    assert not (tmp_path / "ran").exists()


def test_a_failing_or_spent_stream_is_an_error():
    def batches():
        yield pa.record_batch({"x": [1]})
        raise RuntimeError("the source broke")

    with pytest.raises(ValueError, match="the source broke"):
        sw.Table(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches()))

    class Once:
        capsule = sw.Column([1]).__arrow_c_stream__()

        def __arrow_c_stream__(self, requested_schema=None):
            return self.capsule

    assert_rows(sw.Column(Once()), [1])
    with pytest.raises(ValueError, match="released"):
        sw.Column(Once())


def test_imports_and_unused_exports_release_their_memory():
    before = pa.total_allocated_bytes()
    column = sw.Column(pa.array([[1, 2]] * 1000))
    capsule, row = column.__arrow_c_stream__(), column[3]
    del column, capsule
    assert pa.total_allocated_bytes() > before and row.numpy().tolist() == [1, 2]
    del row
    assert pa.total_allocated_bytes() <= before


def test_metadata_holds_only_what_the_specification_names():
    for rows, expected in [([[1, 2]], {"shape": [2]}), ([[1], [1, 2]], {})]:
        ours = pl.DataFrame(sw.Table({"x": rows})).schema["x"]
        assert json.loads(ours.ext_metadata()) == expected
    with pytest.raises(ValueError, match="numbuf"):
        sw.Column([1]).to_arrow("daft")
