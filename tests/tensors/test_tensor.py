"""The Tensor class: its views, and Python's own numbers as its source."""

import array
import enum

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch
from column_tools import FOREIGN, NATIVE, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import stridewise as sw


def assert_same(tensor, expected):
    found = tensor.numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == tensor.tobytes() == expected.tobytes()


def test_attributes_count_strides_in_elements():
    t = sw.asarray(np.zeros((4, 6), "float32")[::2, ::-3])
    assert (t.shape, t.strides, t.ndim, t.size, t.nbytes) == ((2, 2), (12, -3), 2, 4, 16)
    assert (str(t.dtype), t.readonly, len(t)) == ("float32", False, 2)
    assert t.layout == sw.Layout((2, 2), "float32", strides=(12, -3))
    assert repr(t[0]) == "Tensor([0., 0.], shape=(2,), dtype=float32)"


@pytest.mark.parametrize("name", NATIVE + FOREIGN)
def test_every_spelling_of_a_dtype(name):
    scalar_type = getattr(ml_dtypes, name, None) or getattr(np, name)
    for spelling in (name, scalar_type, np.dtype(scalar_type), getattr(torch, name)):
        t = sw.zeros((2, 3), spelling)
        assert str(t.dtype) == name
        assert_same(t, np.zeros((2, 3), scalar_type))


@pytest.mark.parametrize(
    "dtype", ["f4", "", 4, np.dtype(">f4"), np.longdouble, str, ml_dtypes.int4, torch.qint8]
)
def test_unknown_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="dtype"):
        sw.zeros(1, dtype)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_basic_indexing_gives_numpys_view(data, shape):
    source = np.arange(int(np.prod(shape))).reshape(shape)
    key = data.draw(npst.basic_indices(shape, allow_newaxis=True))
    view = sw.asarray(source)[key]
    assert_same(view, np.asarray(source[key]))
    assert view.size == 0 or np.shares_memory(view.numpy(), source)


def test_views_share_memory_and_reshape_copies_only_if_it_must():
    source = np.arange(24, dtype="int32").reshape(2, 3, 4)
    t = sw.asarray(source)
    for view, expected in [
        (t.permute((2, 0, -2)), source.transpose(2, 0, 1)),
        (t.reshape((4, -1)), source.reshape(4, 6)),
        (t[:, :, ::2].reshape((6, 2)), source[:, :, ::2].reshape(6, 2)),
        (t.broadcast_to((5, 2, 3, 4)), np.broadcast_to(source, (5, 2, 3, 4))),
        (t.view("uint8"), source.view("uint8")),
        (t[-(10**30) : 10**30], source),
    ]:
        assert_same(view, expected)
        assert np.shares_memory(view.numpy(), source)
    assert_same(t.permute((2, 1, 0)).reshape(24), source.T.reshape(24))
    assert t.broadcast_to((5, 2, 3, 4)).readonly
    assert [row.tolist() for row in t] == source.tolist()


def test_one_element_converts_to_a_number():
    t = sw.asarray([[7]])
    assert (t.item(), int(t), float(t), bool(t), "abcdefgh"[t[0, 0]]) == (7, 7, 7.0, True, "h")
    assert float(sw.asarray(ml_dtypes.bfloat16(1.5))) == 1.5


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t[2], IndexError, "index 2 .* length 2"),
        (lambda t: t[10**30], IndexError, "out of range"),
        (lambda t: t[0, 0, 0], IndexError, "too many"),
        (lambda t: t[[0, 1]], IndexError, "use take"),
        (lambda t: t[True], IndexError, "bool"),
        (lambda t: t[::0], ValueError, "step"),
        (lambda t: t.permute((0, 0)), ValueError, "permutation"),
        (lambda t: t.reshape((4, -1)), ValueError, "6 elements"),
        (lambda t: t.broadcast_to((2, 4)), ValueError, "broadcast"),
        (lambda t: t.view("float64"), ValueError, "whole elements"),
        (lambda t: len(t[0, 0]), TypeError, "0-d"),
        (lambda t: list(t[0, 0]), TypeError, "0-d"),
        (bool, ValueError, "one element"),
        (lambda t: sw.zeros((2, -1), "int8"), ValueError, "negative"),
        (lambda t: sw.zeros((1,) * 33, "int8"), ValueError, "limit of 32"),
        (lambda t: sw.zeros((2**40, 2**40), "int8"), OverflowError, "overflows"),
        (lambda t: sw.zeros(2**60, "int8"), MemoryError, "allocate"),
        (lambda t: t.broadcast_to((2**55, 2, 3)).tobytes(), MemoryError, None),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(sw.zeros((2, 3), "float32"))


def test_digest_depends_on_dtype_shape_and_values_alone():
    source = np.arange(12, dtype="int32").reshape(3, 4)
    digest = sw.asarray(source).digest()
    assert len(digest) == 16
    assert sw.asarray(np.asfortranarray(source)).digest() == digest
    others = [source.view("uint32"), source.reshape(4, 3), source + (source == 11)]
    assert len({digest, *(sw.asarray(other).digest() for other in others)}) == 4


class Colour(enum.IntEnum):
    RED = 3


@pytest.mark.parametrize(
    ("obj", "dtype"),
    [
        (True, "bool"),
        (7, "int64"),
        (0.1, "float32"),
        (1 + 2j, "complex64"),
        ([], "float32"),
        ([[], []], "float32"),
        ([[True], [False]], "bool"),
        ([True, 2, Colour.RED], "int64"),
        (((2**63 - 1, -(2**63)), [2**53 + 1, 0]), "int64"),
        ([1, 2.5, 2**40], "float32"),
        (np.float64(0.1), "float64"),
        ([np.float64(0.1), np.float64(2)], "float64"),
        ([np.arange(2, dtype="uint8")] * 3, "uint8"),
    ],
)
def test_numbers_and_lists(obj, dtype):
    assert_same(sw.asarray(obj), np.array(obj, dtype))
    with pytest.raises(ValueError, match="copy=False"):
        sw.asarray(obj, copy=False)


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([0.1, 1e300], "float64"),
        ([1, 0.1], "float64"),
        ([2**64 - 1, 0], "uint64"),
        ([2**53 + 1, 1.0], "int64"),
        ([2**24 + 1, 0.5], "float32"),
        ([10**30], "float64"),
        ([1, 2.5], "complex128"),
    ],
)
def test_numbers_are_read_at_the_precision_asked_for(numbers, dtype):
    expected = np.array([np.array(number, dtype) for number in numbers])
    assert_same(sw.convert(numbers, dtype=dtype), expected)
    assert_same(sw.collate([numbers], dtype=dtype).values[0], expected)
    assert_same(sw.convert(numbers, out=np.empty(len(numbers), dtype)), expected)


def test_a_float_rounds_once_and_scaling_comes_before_the_cast():
    # Through float32 this would first land on the tie, and then go down to 1.
    assert sw.convert([1 + 2**-11 + 2**-40], dtype="float16").tolist() == [1 + 2**-10]
    assert sw.convert([1000, 0.5], dtype="uint8", scale=0.125).tolist() == [125, 0]
    assert sw.convert([300, -1], dtype="uint8", saturate=True).tolist() == [255, 0]


def endless_list():
    nested = []
    nested.append(nested)
    return nested


def endless_list_after_an_array():
    nested = [np.zeros(1)]
    nested.append(nested)
    return nested


@pytest.mark.parametrize(
    ("obj", "error", "words"),
    [
        ([2**63], OverflowError, "9223372036854775808 does not fit int64"),
        ([-(2**70)], OverflowError, "does not fit int64"),
        ([2**24 + 1, 0.5], ValueError, "16777217 .* rounded to float32"),
        ([[1, 2], [3]], ValueError, "jagged"),
        ([[1], 2], ValueError, "jagged"),
        ([1, [2]], ValueError, "jagged"),
        ([np.zeros(1), np.zeros(2)], ValueError, "jagged"),
        ([np.int8(1), np.int16(1)], TypeError, "int8 and int16"),
        ([1, None], TypeError, "NoneType"),
        (endless_list, ValueError, "nested deeper"),
        (endless_list_after_an_array, ValueError, "nested deeper"),
        (lambda: [[[0] * 10**5] * 10**5] * 10**5, MemoryError, "allocate"),
        ("text", TypeError, "str"),
        ({1: 2}, TypeError, "dict"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "masked array"),
        ([np.ma.array([1, 2], mask=[0, 1])], TypeError, "masked array"),
        (np.array([[1], None], object), TypeError, "objects"),
        (np.array(["a"]), TypeError, "strings"),
        (np.zeros(1, "datetime64[s]"), TypeError, "times"),
        (np.zeros(1, "i4,f4"), TypeError, "structured"),
        (np.zeros(1, ml_dtypes.float8_e4m3), TypeError, "float8_e4m3 "),
        (np.zeros((1,) * 33), ValueError, "limit of 32"),
    ],
)
def test_traps_are_refused_by_name(obj, error, words):
    with pytest.raises(error, match=words):
        sw.asarray(obj() if callable(obj) else obj)


def test_asarray_copies_when_asked_or_when_it_must():
    (source,) = rows_of([(3, 4)], "int16")
    assert np.shares_memory(sw.asarray(source, copy=False).numpy(), source)
    copy = sw.asarray(np.broadcast_to(source, (2, 3, 4)), copy=True)
    assert not copy.readonly and not np.shares_memory(copy.numpy(), source)

    records = np.array([(1, 1.5), (2, 2.5)], "u1,<f4")
    for odd, why in [
        (source.astype(">i2")[::-1], "big-endian"),
        (np.array([1 + 2j, 3j], ">c8"), "big-endian"),
        (records["f1"], "whole elements"),
    ]:
        for route in (odd, memoryview(odd)):
            assert_same(sw.asarray(route), odd.astype(odd.dtype.newbyteorder("=")))
            with pytest.raises(ValueError, match=why):
                sw.asarray(route, copy=False)


def test_other_holders_of_arrays():
    assert_same(sw.asarray(b"ab"), np.array([97, 98], "uint8"))
    assert_same(sw.asarray(array.array("q", [1, -2])), np.array([1, -2]))
    assert_same(sw.asarray(pd.Series([1.5, 2.5])), np.array([1.5, 2.5]))
    assert_same(sw.asarray(np.eye(2).view(np.recarray)), np.eye(2))
    misaligned = np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1)
    assert_same(sw.asarray(misaligned, copy=False), np.arange(3.0))
