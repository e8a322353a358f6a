"""Reductions."""

from collections.abc import Iterator

import cv2
import jax.numpy as jnp
import numpy as np
import torch

import stridewise as sw

from .harness import Array, Call, Workload, equals
from .peers import xla


def reduction(name: str, x: Array, axis: int) -> Workload:
    tensor = torch.from_numpy(x)
    in_torch = getattr(torch, "amax" if name == "max" else name)
    options = {"correction": 0} if name == "var" else {}
    shape = ",".join(map(str, x.shape))
    return Workload(
        f"{x.dtype} ({shape}), {name} of axis {axis}",
        lambda: getattr(sw, name)(x, axis),
        {
            "NumPy": lambda: getattr(np, name)(x, axis),
            "torch": lambda: in_torch(tensor, axis, **options),
            "XLA": xla(lambda array: getattr(jnp, name)(array, axis), x),
        },
        equals(getattr(np, name)(x.astype(np.float64), axis), rtol=1e-4),
        lead_target=1,
    )


def channel_deviations() -> Workload:
    x = np.random.default_rng(1).integers(0, 256, (64, 224, 224, 3), np.uint8)
    peers: dict[str, Call] = {
        "NumPy": lambda: x.std((0, 1, 2)),
        "OpenCV": lambda: cv2.meanStdDev(x.reshape(-1, 224, 3))[1].ravel(),
    }
    return Workload(
        "uint8 (64,224,224,3), std per channel",
        lambda: sw.std(x, (0, 1, 2)),
        peers,
        equals(x.std((0, 1, 2)), rtol=1e-6),
        lead_target=1,
    )


def workloads() -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    square = rng.random((4096, 4096), np.float32)
    for name, axis in [("sum", 0), ("sum", 1), ("var", 0), ("argmax", 0)]:
        yield reduction(name, square, axis)
    yield reduction("max", rng.random((2_000_000, 8), np.float32), 1)
    yield channel_deviations()


def short_axis() -> Workload:
    """Three channels should cost little more than one flat run."""
    x = np.random.default_rng(2).random((1000, 1000, 3))
    return Workload(
        "float64 (1000,1000,3), mean of axes (0,1)",
        lambda: sw.mean(x, (0, 1)),
        {"our flat sum": lambda: sw.sum(x)},
        lambda result: equals(x.mean((0, 1)) if result.ndim else x.sum(), rtol=1e-9)(result),
        lead_target=0.5,
    )
