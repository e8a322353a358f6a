"""Transposed copies and casts of one large tensor."""

from collections.abc import Iterator
from typing import Any

import cv2
import ml_dtypes
import numpy as np
import torch

import stridewise as sw

from .harness import Call, Workload, equals
from .peers import xla


def transposed(name: str, dtype: str, shape: tuple[int, ...], axes: tuple[int, ...]) -> Workload:
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(dtype)
    expected = np.ascontiguousarray(x.transpose(axes))
    out, tensor = np.empty_like(expected), torch.from_numpy(x)
    peers: dict[str, Call] = {
        "NumPy": lambda: np.ascontiguousarray(x.transpose(axes)),
        "torch": lambda: tensor.permute(axes).contiguous(),
        "XLA": xla(lambda array: array.transpose(axes), x),
    }
    if x.ndim == 2:
        peers["OpenCV"] = lambda: cv2.transpose(x)
    return Workload(
        f"{dtype} {name}",
        lambda: sw.convert(x, permute=axes),
        peers,
        equals(expected),
        lead_target=1.5,
        into=lambda: sw.convert(x, permute=axes, out=out),
        traffic=2 * x.nbytes,
        copy_target=1.5,
    )


def layouts() -> Iterator[Workload]:
    yield transposed("(4096,4096) transposed", "float32", (4096, 4096), (1, 0))
    yield transposed("(4001,3999) transposed", "float32", (4001, 3999), (1, 0))
    yield transposed("(8000,8000) transposed", "uint8", (8000, 8000), (1, 0))
    yield transposed("(256,224,224,3) to NCHW", "uint8", (256, 224, 224, 3), (0, 3, 1, 2))
    yield transposed("(192,224,224,4) to NCHW", "uint8", (192, 224, 224, 4), (0, 3, 1, 2))
    yield transposed("(32,64,56,56) to NHWC", "float32", (32, 64, 56, 56), (0, 2, 3, 1))
    yield transposed("(16,1024,16,64), axes (0,2,1,3)", "float16", (16, 1024, 16, 64), (0, 2, 1, 3))
    yield transposed("16^6, axes reversed", "float32", (16,) * 6, (5, 4, 3, 2, 1, 0))


def cast(dtype: Any) -> Workload:
    x = np.random.default_rng(1).standard_normal((4096, 4096), np.float32)
    name, out, tensor = np.dtype(dtype).name, np.empty(x.shape, dtype), torch.from_numpy(x)
    return Workload(
        f"float32 (4096,4096) to {name}",
        lambda: sw.convert(x, dtype=name),
        {
            "NumPy": lambda: x.astype(dtype),
            "torch": lambda: tensor.to(getattr(torch, name)),
            "XLA": xla(lambda array: array.astype(dtype), x),
        },
        equals(x.astype(dtype)),
        lead_target=1,
        into=lambda: sw.convert(x, out=out),
        traffic=x.nbytes + out.nbytes,
        copy_target=1.2,
    )


def casts() -> Iterator[Workload]:
    return map(cast, [ml_dtypes.bfloat16, np.float16, ml_dtypes.float8_e4m3fn])
