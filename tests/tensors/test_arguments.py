"""How `convert`, `take`, `collate` and `pack` read their arguments."""

import numpy as np
import pytest
import torch

import stridewise as sw

ROWS = [np.arange(n) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "indices",
    [[2, 0], (2, 0), range(2, -1, -2), [np.uint8(2), -3], np.array([2, 0], "uint16")]
    + [torch.tensor([2, 0]), np.array([0, 2])[::-1], np.array([2, 0], ">i8")],
)
def test_every_spelling_of_indices(indices):
    assert sw.take([10, 11, 12], indices).tolist() == [12, 10]
    for rows in (ROWS, tuple(ROWS), sw.Column(ROWS)):
        assert sw.collate(rows, indices).values.tolist() == [[0, 1, 2], [0, 0, 0]]


@pytest.mark.parametrize("indices", [1, [], [[0, 2], [1, 1]]])
def test_take_puts_the_axes_of_the_indices_in_place(indices):
    x = np.arange(24).reshape(2, 3, 4)
    expected = np.take(x, np.array(indices, int), axis=1)
    out = np.empty(expected.shape, "float32")
    assert np.array_equal(sw.take(x, indices, axis=-2).numpy(), expected)
    sw.take(x, indices, axis=1, out=out)
    assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    "constant", [(1, 2), np.array([1, 2], "uint8"), torch.tensor([1.0, 2.0]), sw.asarray([1, 2])]
)
def test_every_spelling_of_a_constant(constant):
    assert sw.convert([[4, 4]], mean=constant, scale=np.float16(2)).tolist() == [[7, 6]]


@pytest.mark.parametrize("empty", [np.empty, torch.empty, lambda shape: sw.zeros(shape, "int8")])
def test_the_result_is_a_tensor_over_out(empty):
    for shape, call, expected in [
        ((2,), lambda out: sw.convert([1, 2], out=out), [1, 2]),
        ((1,), lambda out: sw.take([1, 2], [1], out=out), [2]),
        ((2, 2), lambda out: sw.collate(ROWS[:2], out=out).values, [[0, 0], [0, 1]]),
        ((3,), lambda out: sw.pack(ROWS[:2], out=out).values, [0, 0, 1]),
    ]:
        out = empty(shape)
        result = call(out)
        assert isinstance(result, sw.Tensor) and out.tolist() == expected
        assert np.shares_memory(result.numpy(), np.from_dlpack(out))


def test_rows_of_pythons_numbers_share_one_dtype():
    assert str(sw.collate([[1], [], [2**53 + 1]]).values.dtype) == "int64"
    assert sw.collate([[1], [2.5]]).values.tolist() == [[1], [2.5]]
    assert str(sw.collate([np.ones((1, 1), "int8"), [[], []]]).values.dtype) == "int8"
    assert sw.collate([[1], []], pad_value=2**63 - 1).values.tolist() == [[1], [2**63 - 1]]


def test_a_batch_from_a_list_reads_only_the_chosen_rows_but_numbers_them_as_the_list_does():
    assert sw.collate(["unread", [1, 2]], [1]).values.tolist() == [[1, 2]]
    assert sw.collate([np.ones((2, 4)), []], [1]).values.shape == (1, 0, 4)
    with pytest.raises(ValueError, match="row 2: the row is null"):
        sw.collate([[1], [2], None], [2, 0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sw.take([1], [1]), IndexError, "index 1 .* length 1"),
        (lambda: sw.take([1], [2**70]), IndexError, "out of range"),
        (lambda: sw.take([1], np.array([2**63], "uint64")), IndexError, "out of range"),
        (lambda: sw.take([1], [True]), TypeError, "bool mask"),
        (lambda: sw.take([1], [0.0]), TypeError, "indices: .*float32"),
        (lambda: sw.take([1], [0], axis=1), ValueError, "axis 1"),
        (lambda: sw.collate(ROWS, [3]), IndexError, "index 3 .* length 3"),
        (lambda: sw.collate(ROWS, [[0]]), ValueError, "indices must be flat"),
        (lambda: sw.collate([[1], "a"]), TypeError, "row 1: .*str"),
        (lambda: sw.collate([[1], [[1], [2, 3]]]), ValueError, "row 1: .*jagged"),
        (lambda: sw.collate(ROWS, padding=1), TypeError, "unexpected .*'padding'"),
        (lambda: sw.collate(ROWS, pad_side="top"), ValueError, "pad_side: .*top"),
        (lambda: sw.collate(ROWS, pad_to=-1), ValueError, "pad_to: .*-1"),
        (lambda: sw.collate(ROWS, pad_to=[1.5]), TypeError, "pad_to: .*float"),
        (lambda: sw.collate(ROWS, pad_value="0"), TypeError, "pad_value: .*'0'"),
        (lambda: sw.collate(ROWS, pad_value=10**30), OverflowError, "pad_value"),
        (lambda: sw.convert([1], mean=[[1]]), ValueError, r"mean: .*\[1, 1\]"),
        (lambda: sw.convert([1], std="1"), TypeError, "std: .*str"),
        (lambda: sw.convert([1], out=[0]), ValueError, "out .*no memory"),
        (lambda: sw.convert([1], out=b"0"), ValueError, "out .*read-only"),
        (lambda: sw.convert([1], out=np.zeros(1, ">i4")), ValueError, "out .*big-endian"),
        (lambda: sw.convert([1, 2], out=torch.zeros(1).expand(2)), ValueError, "out: .*itself"),
        (lambda: sw.set_num_threads(0), ValueError, "thread count"),
        (lambda: sw.set_pool_limit(-1), ValueError, "negative"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("setting", ["num_threads", "pool_limit"])
def test_settings_are_read_back(setting):
    get, put = getattr(sw, f"get_{setting}"), getattr(sw, f"set_{setting}")
    before = get()
    put(3)
    found = get()
    put(before)
    assert found == 3
