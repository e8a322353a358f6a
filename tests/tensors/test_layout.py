"""Layouts, shape info, sub-tensors and workspaces."""

import json
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import stridewise as sw

VECTORS = json.loads(
    (Path(__file__).parents[2] / "crates/core/tests/nd4j_vectors.json").read_text()
)


@pytest.mark.parametrize("case", VECTORS["shape_info"])
def test_dense_layouts_have_libnd4js_words(case):
    given = case["input"]
    layout = sw.Layout(given["shape"], given["dtype"], order=given["order"].upper())
    assert layout.shape_info() == case["shape_info"]
    assert sw.Layout.from_shape_info(np.array(case["shape_info"])) == layout


@pytest.mark.parametrize("case", VECTORS["tad"], ids=lambda case: case["id"])
def test_sub_tensors_match_libnd4js(case):
    given, expected = case["input"], case["derived"]
    layout = sw.Layout(given["shape"], given["dtype"], strides=given["strides"])
    along = layout.along(given["axes"], keepdims=given["keep_unities"])
    assert along.offsets.tolist() == expected["offsets"]
    assert list(along) == [sw.Layout.from_shape_info(expected["shape_info"])] * expected["count"]
    # A layout does not know its parent's order letter, which is the last word.
    assert along.layout.shape_info()[:-1] == expected["shape_info"][:-1]


@settings(derandomize=True, deadline=None)
@given(array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4), st.booleans(), st.data())
def test_sub_tensors_are_numpys_slices(shape, keepdims, data):
    x = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    x = x[(*(np.s_[:: data.draw(st.sampled_from([1, -1, 2]))] for _ in shape), ...)]
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))
    axes = [axis for axis in range(x.ndim) if data.draw(st.booleans())]
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    moved = x.transpose(*others, *axes) if x.ndim else x
    expected = [moved[(*at, ...)] for at in np.ndindex(moved.shape[: len(others)])]

    along = sw.asarray(x).along(axes, keepdims=keepdims)

    assert len(along) == len(expected)
    for part, offset, wanted in zip(along, along.offsets, expected, strict=True):
        wanted = np.expand_dims(wanted, others) if keepdims else wanted
        np.testing.assert_array_equal(part.numpy(), wanted, strict=True)
        assert part.layout == along.layout
        if wanted.size:
            assert part.numpy().ctypes.data == wanted.ctypes.data == x.ctypes.data + 8 * offset


def test_sub_tensors_index_like_a_sequence():
    rows = sw.asarray(np.arange(6).reshape(3, 2)).along(1)
    assert rows[-1].numpy().tolist() == [4, 5]
    with pytest.raises(IndexError, match="3"):
        rows[3]


def test_a_trillion_sub_tensors_cost_nothing():
    assert len(sw.Layout((10**6, 10**6, 2), "int8").along(2)) == 10**12


def test_every_spelling_of_the_axes_gives_one_key():
    layout = sw.Layout((2, 3, 4), np.float32)
    key = layout.along((-1, 0, 2)).key
    assert (key.layout, key.axes, key.keepdims) == (layout, (0, 2), False)
    others = [layout.along((0, 2), keepdims=True).key, layout.with_dtype("int8").along((0, 2)).key]
    assert len({key, layout.along([0, 2]).key, *others}) == 3
    assert layout.along(0).key < key < others[0]


def test_a_layout_is_a_value():
    layout = sw.Layout((2, 3, 4), "bfloat16", order="F")
    assert (layout.shape, layout.strides, str(layout.dtype)) == ((2, 3, 4), (1, 2, 6), "bfloat16")
    assert layout.contiguous("C").strides == (12, 4, 1)
    assert layout.select((2, 0)) == sw.Layout((4, 2), "bfloat16", strides=(6, 1))
    assert {layout: 1}[pickle.loads(pickle.dumps(layout))] == 1
    assert eval(repr(layout), {"Layout": sw.Layout}) == layout
    assert layout < layout.contiguous("C")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sw.Layout((2, -1), "int8"), ValueError, "negative"),
        (lambda: sw.Layout((2**40, 2**40), "int8"), OverflowError, "overflows"),
        (lambda: sw.Layout((1,) * 33, "int8"), ValueError, "rank 33"),
        (lambda: sw.Layout((2,), "int8", strides=(1, 1)), ValueError, "strides"),
        (lambda: sw.Layout((2,), "int8", order="K"), ValueError, "order"),
        (lambda: sw.Layout((2,), "int8").along(1), ValueError, "axis 1"),
        (lambda: sw.Layout((2,), "float8_e5m2").shape_info(), TypeError, "float8_e5m2"),
        (lambda: sw.Layout.from_shape_info([1, 3, 1, 1024, 1, 99]), ValueError, "quantised"),
        (lambda: sw.Workspace(-1), ValueError, "nbytes"),
        (lambda: sw.Workspace(2**62), MemoryError, "allocate"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


ONES = np.ones((2, 32), np.float32)


def test_a_workspace_spills_once_and_then_holds_the_cycle():
    workspace = sw.Workspace(128)
    for spilled in (1152, 0):
        with workspace:
            for _ in range(10):
                sw.sum(ONES, 0)
        assert (workspace.spilled, workspace.capacity) == (spilled, 1280)


def test_a_cycle_reuses_memory_only_when_nothing_refers_to_it():
    workspace = sw.Workspace(1024)
    addresses = []
    for _ in range(2):
        with workspace:
            addresses.append(sw.sum(ONES, 0).numpy().ctypes.data)
    assert addresses[0] == addresses[1] and addresses[0] % 64 == 0
    with workspace:
        kept = sw.sum(ONES, 0).numpy()
    with workspace:
        sw.sum(ONES * 7, 0)
    del workspace
    assert (kept == 2).all()


def test_only_the_innermost_block_of_this_thread_counts():
    outer, inner = sw.Workspace(0), sw.Workspace(0)
    with outer:
        with pytest.raises(KeyError), inner:
            sw.sum(ONES, 0)
            raise KeyError
        thread = threading.Thread(target=sw.sum, args=(ONES, 0))
        thread.start()
        thread.join()
        sw.sum(ONES)
    sw.sum(ONES, 0)
    assert (outer.spilled, inner.spilled) == (64, 128)
