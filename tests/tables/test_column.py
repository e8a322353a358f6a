"""Columns made from Python's objects."""

import concurrent.futures
import copy
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from column_tools import DIALECTS, FOREIGN, NATIVE, assert_rows, rows_of

import stridewise as sw

RAGGED = [(2, 3), None, (0, 3), (4, 1), (1, 5)]


@pytest.mark.parametrize("dtype", NATIVE + FOREIGN)
def test_a_list_keeps_shapes_bits_and_nulls(dtype):
    rows = rows_of(RAGGED, dtype)
    column = sw.Column(rows)
    assert str(column.dtype) == dtype
    assert_rows(column, rows)
    assert column.shapes.numpy().tolist() == [[2, 3], [0, 0], [0, 3], [4, 1], [1, 5]]


def test_a_list_is_copied_whatever_its_rows_strides():
    base = np.arange(24, dtype="int32").reshape(4, 6)
    rows = [base.T, base[::-1, ::2], np.broadcast_to(base[0], (2, 6)), base.astype(">i4")]
    expected = [row.astype("int32") for row in rows] + [base.copy()]
    column = sw.Column([*rows, torch.from_numpy(base)])
    base[:] = 0
    assert_rows(column, expected)


def test_many_rows_are_copied_in_parallel():
    rows = rows_of([(n % 97, 16) for n in range(2000)])
    assert_rows(sw.Column(rows), rows)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::-2, :, ::-1], lambda a: a.T])
def test_one_array_is_viewed_with_a_row_per_first_index(view):
    array = view(np.arange(60.0).reshape(5, 3, 4))
    column = sw.Column(array)
    assert_rows(column, list(array))
    assert np.shares_memory(column[1].numpy(), array)
    assert_rows(sw.Column(column[1:].to_arrow()), list(array[1:]))


def test_other_iterables_are_rows():
    rows = rows_of([(2,), (3,)])
    boxed = np.empty(2, object)
    boxed[:] = rows
    for source in [boxed, tuple(rows), iter(rows)]:
        assert_rows(sw.Column(source), rows)
    assert_rows(sw.Column(range(3)), np.arange(3))


@pytest.mark.parametrize("source", ["abc", {"x": [1]}, None, ["a"], np.array(["a"]), object()])
def test_what_holds_no_numbers_is_refused(source):
    with pytest.raises(TypeError):
        sw.Column(source)


def test_a_scalar_has_no_rows():
    with pytest.raises(ValueError, match="first axis"):
        sw.Column(np.float32(1))


def test_mixed_dtypes_need_a_dtype():
    rows = [np.int32([1]), None, np.float64([2.5, 300])]
    with pytest.raises(TypeError, match="row 2.*float64.*int32"):
        sw.Column(rows)
    assert_rows(sw.Column(rows, dtype="float16"), [np.float16([1]), None, np.float16([2.5, 300])])
    with pytest.raises(OverflowError, match="row 2"):
        sw.Column(rows, dtype="int8")


def test_one_array_is_cast_and_taken_from_as_a_whole():
    array = np.arange(300).reshape(10, 30)[::-1]
    assert_rows(sw.Column(array, dtype="float32").take([-1, 2]), array.astype("float32")[[-1, 2]])
    with pytest.raises(OverflowError, match="row 8"):
        sw.Column(array[::-1], dtype="uint8")


def test_a_cast_ignores_what_lies_under_null_rows():
    values = pa.array([1.0, np.nan, 3.0])
    array = pa.FixedSizeListArray.from_arrays(values, 1, mask=pa.array([False, True, False]))
    assert_rows(sw.Column(array, dtype="int8"), [np.int8([1]), None, np.int8([3])])


def test_a_bare_list_follows_the_other_rows():
    box = np.ones((2, 4), "int16")
    assert_rows(sw.Column([[], box, None]), [np.ones((0, 4), "int16"), box, None])
    assert_rows(sw.Column([[], []]), [np.float32([])] * 2)


def test_mixed_ranks_are_held_but_have_no_shapes():
    rows = rows_of([None, (2,), (3,), (), (1, 2, 3), None])
    column = sw.Column(rows)
    assert_rows(column, rows)
    assert_rows(sw.Column(column.to_arrow("numbuf")), rows)
    assert column[:3].shapes.shape == (3, 1)
    for use in [lambda: column.shapes, *(lambda d=d: column.to_arrow(d) for d in DIALECTS[:3])]:
        with pytest.raises(ValueError, match="row 3.*rank"):
            use()


def test_slices_and_indices_follow_python():
    rows = rows_of([(n,) for n in range(7)])
    column = sw.Column.concat([rows[:2], [], rows[2:3], rows[3:]])
    for start in [None, -9, -2, 0, 2, 3, 7, 9]:
        for stop in [None, -9, -1, 0, 2, 5, 9]:
            for step in [None, 2, -1]:
                assert_rows(column[start:stop:step], rows[start:stop:step])
    assert_rows([column[-1], column[np.int8(2)]], [rows[-1], rows[2]])
    assert_rows(column.take([6, -7, 2, 2]), [rows[i] for i in [6, -7, 2, 2]])
    for index in [7, -8, 2**70]:
        with pytest.raises(IndexError, match=str(index)):
            column[index]
    with pytest.raises(IndexError, match="7"):
        column.take([0, 7])


def test_concat_needs_one_dtype():
    with pytest.raises(TypeError, match="int8.*int16"):
        sw.Column.concat([np.int8([1]), np.int16([1])])


def test_take_from_many_chunks_holds_only_its_rows():
    parts = [np.random.default_rng(n).random((20, 1300), "float32") for n in range(50)]
    indices = np.random.default_rng(0).integers(0, 1000, 20)
    taken = sw.Column.concat(parts).take(indices)
    assert_rows(taken, np.concatenate(parts)[indices])
    assert taken.to_arrow().get_total_buffer_size() == 20 * 1300 * 4


def test_a_failed_append_changes_nothing():
    builder = sw.ColumnBuilder("uint8")
    builder.append([[1, 2]])
    for bad, error in [([[1, 256]], OverflowError), ([[1], []], ValueError), ("a", TypeError)]:
        with pytest.raises(error, match="row 1"):
            builder.append(bad)
    for row in [None, [], np.float64([[3, 4], [5, 6]]).T]:
        builder.append(row)
    expected = [np.uint8([[1, 2]]), None, np.zeros((0, 2), "uint8"), np.uint8([[3, 5], [4, 6]])]
    column = builder.finish()
    builder.append(9)
    assert_rows(builder.finish(), [np.uint8(9)])
    assert_rows(column, expected)


def test_the_builder_allocates_from_a_workspace_and_outlives_it():
    rows, workspace, columns = rows_of([(n, 3) for n in range(50)]), sw.Workspace(0), []
    for spills in [True, False, False]:
        with workspace:
            builder = sw.ColumnBuilder("float32")
            for row in rows:
                builder.append(row)
            columns.append(builder.finish())
        assert (workspace.spilled > 0) == spills
    for column in columns:
        assert_rows(column, rows)


def test_chunk_joins_and_cuts():
    rows = rows_of([(3, 2), (0, 2), (7, 2), (1, 2)])
    joined = np.concatenate(rows)
    for source in [rows, sw.Column(rows), sw.Column.concat([rows[:1], rows[1:]])]:
        assert_rows(sw.chunk(source, 4), [joined[:4], joined[4:8]])
        assert_rows(sw.chunk(source, 4, remainder="keep"), np.split(joined, [4, 8]))
    assert len(sw.chunk(rows, 12)) == len(sw.chunk([], 3)) == 0


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_chunk_views_one_mapped_file_unless_it_may_be_written_to(tmp_path, mode):
    np.arange(100, dtype="uint16").tofile(tmp_path / "train.bin")
    tokens = np.memmap(tmp_path / "train.bin", "uint16", mode)
    blocks = np.asarray(sw.chunk([tokens], 8))
    np.testing.assert_array_equal(blocks, tokens[:96].reshape(12, 8))
    assert np.shares_memory(blocks, tokens) == (mode == "r")
    assert_rows(sw.chunk([tokens[::-3]], 17), [tokens[::-3][:17], tokens[::-3][17:]])


@pytest.mark.parametrize(
    ("rows", "length", "message"),
    [
        ([[1], None], 1, "row 1.*null"),
        ([[[1]], [[1, 2]]], 1, r"row 1.*\[1, 2\]"),
        ([1, 2], 1, "row 0.*first axis"),
        ([[1]], 0, "length"),
        ([[1]], -1, "length"),
    ],
)
def test_chunk_names_what_it_cannot_join(rows, length, message):
    with pytest.raises(ValueError, match=message):
        sw.chunk(rows, length)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("shapes", [RAGGED, [(2, 2)] * 3, [(2,), (), None], [None] * 2, []])
def test_pickles_keep_rows_and_type(protocol, shapes):
    rows = rows_of(shapes, "bfloat16")
    column = sw.Column.concat([sw.Column(rows, dtype="bfloat16")] * 2)
    restored = pickle.loads(pickle.dumps(column, protocol))
    assert_rows(restored, rows * 2)
    assert repr(restored) == repr(copy.deepcopy(column)) == repr(column)


def test_a_pickle_holds_its_own_rows_out_of_band():
    for source in [np.zeros((4096, 256), "float32"), rows_of([(256,), (255,)] * 2048)]:
        row = sw.Column(source)[10:11]
        assert 1024 < len(pickle.dumps(row, 4)) < 1400
        buffers = []
        restored = pickle.loads(
            payload := pickle.dumps(row, 5, buffer_callback=buffers.append), buffers=buffers
        )
        assert len(payload) < 300
        assert np.shares_memory(restored[0].numpy(), row[0].numpy())


def words(*values):
    return np.array(values, "<u8").tobytes()


def test_the_first_pickle_form_stays_readable():
    chunk = (words(2, 1, 1, 1, 2**64 - 1, 1, 1, 2), bytes([1, 2, 3, 4]))
    column = sw.Column._unpickle(1, ("uint8", [1, 1], [chunk]))
    assert_rows(column, [np.uint8([1]), np.uint8([2]), None, np.uint8([3, 4])])
    with pytest.raises(ValueError, match="newer"):
        sw.Column._unpickle(2, None)


@pytest.mark.parametrize("shapes", [words(1), words(1, 1), words(5, 1, 1), words(1, 2, 1, 1)])
def test_a_damaged_pickle_is_refused(shapes):
    with pytest.raises(ValueError, match="do not match"):
        sw.Column._unpickle(1, ("uint8", [1, 1], [(shapes, bytes(4))]))


def test_threads_share_a_column():
    rows = rows_of([(n % 9, 40) for n in range(500)])
    column = sw.Column(rows)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for n, taken in enumerate(pool.map(lambda n: column.take(range(n, 500, 7)), range(32))):
            assert_rows(taken, rows[n::7])


@pytest.mark.large
def test_a_column_past_32_bit_offsets_keeps_its_marks():
    rows = [np.zeros(2**30 + n, "uint8") for n in range(3)]
    for n, row in enumerate(rows):
        row[-1] = n + 1

    def marks(column):
        return [(row.shape[0] - 2**30, row.numpy()[-1]) for row in column]

    column = sw.Column(rows)
    for dialect in DIALECTS:
        exported = column.to_arrow(dialect)
        exported.validate()
        assert marks(sw.Column(exported)) == [(0, 1), (1, 2), (2, 3)]
    assert marks(sw.Column.concat([column[2:], column]).take([0, 1])) == [(2, 3), (0, 1)]


def test_rows_past_32_bit_offsets_are_split_or_refused():
    untouched = sw.zeros((3, 2**30), "uint8")
    assert [len(chunk) for chunk in sw.Column(untouched).to_arrow().chunks] == [1, 1, 1]
    giant = sw.Column(untouched.reshape((1, -1)))
    assert sw.Column(giant.to_arrow("ray"))[0].shape == (3 * 2**30,)
    with pytest.raises(OverflowError, match="row 0.*ray"):
        giant.to_arrow()
