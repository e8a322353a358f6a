"""Tensors to and from NumPy, torch, DLPack, buffers and pickles."""

import copy
import ctypes
import gc
import hashlib
import io
import pickle
import weakref

import numpy as np
import pytest
import torch
from column_tools import FOREIGN, NATIVE, rows_of

import stridewise as sw

NO_NUMPY_PROTOCOL = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return (1, 0)


class LegacyProducer(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


def fields_of(capsule):
    """The 80 bytes of a versioned capsule's struct, as ten words."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (ctypes.c_uint64 * 10).from_address(pointer(capsule, b"dltensor_versioned"))


def torch_bytes(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("shape", [(4, 5), (), (0, 3)])
@pytest.mark.parametrize("dtype", NATIVE + FOREIGN)
def test_dtype_shape_and_bits_survive_every_route(dtype, shape):
    (source,) = rows_of([shape], dtype)
    t = sw.asarray(source)
    arrays = [t.numpy(), np.asarray(t), np.array(t), t.__array__(copy=True)]
    tensors = [sw.convert(t), copy.deepcopy(t), sw.asarray(Producer(t))]
    tensors += [pickle.loads(pickle.dumps(t, protocol)) for protocol in (2, 4, 5)]
    if dtype not in NO_NUMPY_PROTOCOL:
        arrays += [np.from_dlpack(t), np.asarray(memoryview(t))]
        tensors += [sw.asarray(route(source)) for route in (Producer, LegacyProducer, memoryview)]
    for found in (t.torch(), torch.from_dlpack(t)):
        assert (found.dtype, found.shape) == (getattr(torch, dtype), shape)
        assert torch_bytes(found) == source.tobytes()
        tensors += [sw.asarray(found), sw.asarray(Producer(found))]
    for found in arrays + [tensor.numpy() for tensor in tensors]:
        assert (found.dtype, found.shape) == (source.dtype, shape)
        assert found.tobytes() == source.tobytes()
    assert sw.collate([t, source, t.torch()]).values.shape == (3, *shape)


def test_writes_show_through_every_route():
    source = np.zeros((3, 4))
    t = sw.asarray(source).permute((1, 0))
    routes = [t.numpy(), np.asarray(t), np.from_dlpack(t), t.torch(copy=False), memoryview(t)]
    routes += [sw.asarray(route).numpy() for route in (t.torch(), Producer(t), memoryview(t))]
    for value, route in enumerate(routes, 1):
        route[1, 2] = value
        assert source[2, 1] == value
    t.torch(copy=True)[1, 2] = np.from_dlpack(t, copy=True)[1, 2] = np.array(t)[1, 2] = -1
    assert source[2, 1] == len(routes)


def test_read_only_memory_stays_so():
    source = np.arange(3.0)
    source.flags.writeable = False
    t = sw.asarray(source, copy=False)
    assert t.readonly and sw.asarray(Producer(source)).readonly and memoryview(t).readonly
    for view in (t.numpy(), np.asarray(t), np.from_dlpack(t)):
        assert np.shares_memory(view, source) and not view.flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        t.numpy().flags.writeable = True
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(t)
    with pytest.raises(BufferError, match="read-only"):
        t.__dlpack__(copy=False)
    with pytest.raises(BufferError, match="read-only"):
        t.torch(copy=False)
    torch.from_dlpack(t.__dlpack__()).add_(1)
    t.torch().add_(1)
    assert source.tolist() == [0, 1, 2]


def test_torch_gets_a_copy_of_what_it_cannot_view():
    reversed_rows = sw.asarray(np.arange(12.0).reshape(3, 4))[:, ::-1]
    misaligned = sw.asarray(bytearray(b"\0" + np.arange(2.0).tobytes()))[1:].view("float64")
    assert np.from_dlpack(reversed_rows)[0].tolist() == [3, 2, 1, 0]
    assert reversed_rows.torch()[0].tolist() == [3, 2, 1, 0]
    assert misaligned.torch().tolist() == [0, 1]
    for tensor, why in [(reversed_rows, "negative strides"), (misaligned, "misaligned")]:
        with pytest.raises(BufferError, match=why):
            tensor.torch(copy=False)
    assert sw.asarray(np.ones((1, 2))[::-1]).torch(copy=False).tolist() == [[1, 1]]


def test_lazy_torch_views_keep_their_sign():
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    assert conjugate.imag.is_neg()
    for view, expected in [(conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])]:
        assert sw.asarray(view).tolist() == sw.collate([view]).values[0].tolist() == expected
        with pytest.raises(ValueError, match="lazily"):
            sw.asarray(view, copy=False)


@pytest.mark.parametrize(
    ("tensor", "error", "words"),
    [
        (torch.ones(2, requires_grad=True), BufferError, "detach"),
        (torch.ones(2, device="meta"), BufferError, "meta"),
        (torch.eye(2).to_sparse(), BufferError, "layout"),
        (torch.zeros(2, dtype=torch.float8_e4m3fnuz), TypeError, "float8_e4m3fnuz"),
    ],
)
def test_torch_tensors_that_are_refused(tensor, error, words):
    with pytest.raises(error, match=words):
        sw.asarray(tensor)


def test_device_memory_is_refused_before_it_is_exported():
    class OnDevice(Producer):
        def __dlpack_device__(self):
            return (2, 1)

    with pytest.raises(BufferError, match="CUDA device 1"):
        sw.asarray(OnDevice(None))
    with pytest.raises(BufferError, match=r"\(2, 0\)"):
        sw.zeros(1, "int8").__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        sw.zeros(1, "int8").__dlpack__(stream=1)


def test_the_exported_struct_has_dlpacks_layout():
    source = np.zeros((2, 3), "float32")
    for copied in (False, True):
        capsule = sw.asarray(source).__dlpack__(max_version=(1, 0), copy=copied)
        version, _, _, flags, data, device, form, shape, strides, offset = fields_of(capsule)
        assert (version & 0xFFFFFFFF, flags, device, offset) == (1, 2 * copied, 1, 0)
        assert form == 2 | 2 << 32 | 32 << 40 | 1 << 48
        assert (data == source.ctypes.data) != copied
        pairs = [list((ctypes.c_int64 * 2).from_address(at)) for at in (shape, strides)]
        assert pairs == [[2, 3], [3, 1]]


@pytest.mark.parametrize(
    ("word", "value", "error", "words"),
    [
        (0, 2, BufferError, "DLPack 2.0"),
        (4, 0, BufferError, "NULL"),
        (5, 10, BufferError, "ROCm"),
        (6, 33 | 2 << 32 | 64 << 40 | 1 << 48, ValueError, "rank 33"),
        (6, 2 | 2 << 32 | 64 << 40 | 4 << 48, TypeError, "4 lanes"),
        (7, 0, ValueError, "NULL"),
    ],
)
def test_a_bad_struct_is_refused_and_released(word, value, error, words):
    source = np.zeros((2, 3))
    capsule, alive = source.__dlpack__(max_version=(1, 0)), weakref.ref(source)
    del source
    fields_of(capsule)[word] = value
    with pytest.raises(error, match=words):
        sw.asarray(capsule)
    assert alive() is None


def test_null_strides_and_a_byte_offset_are_honoured():
    source = np.arange(8).reshape(4, 2)
    capsule = source[:3].__dlpack__(max_version=(1, 0))
    fields_of(capsule)[8:10] = 0, 16
    assert sw.asarray(capsule).tolist() == [[2, 3], [4, 5], [6, 7]]
    with pytest.raises(ValueError, match="used already"):
        sw.asarray(capsule)


@pytest.mark.parametrize("way_in", [np.asarray, Producer, LegacyProducer, memoryview])
@pytest.mark.parametrize(
    "way_out",
    [
        lambda t: t[1:],
        sw.Tensor.numpy,
        memoryview,
        np.from_dlpack,
        lambda t: t.__dlpack__(max_version=(1, 0)),
    ],
)
def test_memory_lives_exactly_as_long_as_its_last_export(way_in, way_out):
    source = np.arange(5)
    export, alive = way_out(sw.asarray(way_in(source))), weakref.ref(source)
    del source
    gc.collect(0)
    assert alive() is not None
    del export
    assert alive() is None


def test_a_buffer_is_locked_while_it_is_viewed():
    source = bytearray(4)
    t = sw.asarray(source)
    with pytest.raises(BufferError):
        source.clear()
    del t
    source.clear()


def test_buffer_requests_that_cannot_be_met():
    t = sw.asarray(np.arange(6, dtype="int16").reshape(2, 3))
    assert hashlib.sha256(t).digest() == hashlib.sha256(t.numpy()).digest()
    assert memoryview(t[:, ::-1]).tolist() == [[2, 1, 0], [5, 4, 3]]
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha256(t[:, ::-1])
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(t.view("bfloat16"))
    with pytest.raises(TypeError, match="format"):
        sw.asarray(memoryview(np.zeros(1, "i4,f4")))
    assert sw.asarray((ctypes.c_long * 2 * 1)((1, -2))).tolist() == [[1, -2]]


def test_a_pickle_holds_only_the_views_own_elements():
    whole = sw.zeros((2**18, 1024), "uint8")
    for view in (whole[7], whole[:1024, 7], sw.Column(whole)[7]):
        assert 1024 < len(pickle.dumps(view, 4)) < 1300
        buffers = []
        stream = pickle.dumps(view, 5, buffer_callback=buffers.append)
        assert len(stream) < 200 and [buffer.raw().nbytes for buffer in buffers] == [1024]
        restored = pickle.loads(stream, buffers=buffers)
        assert restored.readonly == view.readonly
        assert np.shares_memory(restored.numpy(), np.asarray(buffers[0]))


def test_a_pickle_takes_any_buffer_of_the_right_size():
    values = np.arange(3.0)
    stream = pickle.dumps(sw.asarray(values), 5, buffer_callback=lambda _: None)
    misaligned = memoryview(b"\0" + values.tobytes())[1:]
    assert pickle.loads(stream, buffers=[misaligned]).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="needs 24 bytes, found 23"):
        pickle.loads(stream, buffers=[misaligned[1:]])


def test_the_first_form_of_pickle_is_read():
    stream = (
        b"cbuiltins\ngetattr\n(cstridewise\nTensor\nV_unpickle\ntR"
        b"(I1\nVint16\n(I2\ntC\x04\x01\x00\xfe\xfftR."
    )
    assert pickle.loads(stream).tolist() == [1, -2]
    with pytest.raises(ValueError, match="version 2 needs a newer"):
        pickle.loads(stream.replace(b"(I1", b"(I2"))


def test_importing_leaves_the_optional_packages_alone(run_python):
    script = """
        import sys
        next(iter(sw.Loader({"x": [[1], [2, 3]]}, {"x": sw.Field()}, batch_size=2)))
        print({"torch", "pyarrow", "ray", "pandas", "ml_dtypes"} & sys.modules.keys())
        print(sw.zeros(1, "bfloat16").numpy().dtype)
    """
    assert run_python(script).split() == ["set()", "bfloat16"]
