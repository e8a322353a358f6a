"""The main job: rows to batches."""

from collections.abc import Iterator
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import torch
from ray.data.extensions import ArrowVariableShapedTensorArray
from torch.nn.utils.rnn import pad_sequence

import stridewise as sw

from .harness import Array, Workload, equals
from .peers import pad, pad_from_offsets, ragged, tensor_struct

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def images() -> Workload:
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 256, (224, 224, 3), np.uint8) for _ in range(64)]
    scale, shift = (1 / (255 * STD))[:, None, None], (MEAN / STD)[:, None, None]
    compiled = jax.jit(lambda x: jnp.transpose(x, (0, 3, 1, 2)) * scale - shift)
    params = cv2.dnn.Image2BlobParams()
    params.mean, params.scalefactor = (255 * MEAN).tolist(), scale.ravel().tolist()

    def with_numpy() -> Array:
        batch = np.empty((len(rows), 3, 224, 224), np.float32)
        for slot, row in zip(batch, rows, strict=True):
            slot[...] = row.transpose(2, 0, 1)
            slot *= scale
            slot -= shift
        return batch

    def with_torch() -> torch.Tensor:
        planes = torch.from_numpy(np.stack(rows)).permute(0, 3, 1, 2).contiguous()
        return planes.float().mul_(torch.from_numpy(scale)).sub_(torch.from_numpy(shift))

    return Workload(
        "64 uint8 images (224,224,3) to normalised float32 NCHW",
        lambda: sw.collate(rows, scale=1 / 255, mean=MEAN, std=STD, permute=(2, 0, 1)).values,
        {
            "NumPy": with_numpy,
            "torch": with_torch,
            "XLA": lambda: compiled(np.stack(rows)).block_until_ready(),
            "OpenCV": lambda: cv2.dnn.blobFromImagesWithParams(rows, params),
        },
        equals(((np.stack(rows) / 255 - MEAN) / STD).transpose(0, 3, 1, 2), atol=1e-5),
        lead_target=6,
    )


def tokens() -> Workload:
    rows = ragged(1, 1024, range(16, 512), (), "int64")
    tensors = [torch.from_numpy(row) for row in rows]
    return Workload(
        "1,024 int64 rows of 16 to 511 tokens, padded",
        lambda: sw.collate(rows).values,
        {"NumPy": lambda: pad(rows), "torch": lambda: pad_sequence(tensors, batch_first=True)},
        equals(pad(rows)),
        lead_target=2,
    )


def speech() -> Workload:
    rows = ragged(2, 64, range(200, 1600), (80,), "float32")
    tensors = [torch.from_numpy(row) for row in rows]

    def with_numpy() -> Array:
        batch = np.zeros((len(rows), 80, max(map(len, rows))), np.float32)
        for slot, row in zip(batch, rows, strict=True):
            slot[:, : len(row)] = row.T
        return batch

    return Workload(
        "64 float32 (200 to 1599, 80) to padded (B,80,T)",
        lambda: sw.collate(rows, permute=(1, 0)).values,
        {
            "NumPy": with_numpy,
            "torch": lambda: pad_sequence(tensors, batch_first=True).mT.contiguous(),
        },
        equals(pad(rows).transpose(0, 2, 1)),
        lead_target=3,
    )


def column_workloads() -> Iterator[Workload]:
    rows = ragged(3, 100_000, range(1, 40), (4,), "float32")
    values, offsets = np.concatenate(rows), np.cumsum([0, *map(len, rows)])

    def holds_the_rows(result: Any) -> None:
        array = pa.chunked_array(result).chunk(0) if isinstance(result, sw.Column) else result
        storage = getattr(array, "storage", array)
        equals(values.ravel())(storage.field("data").flatten())
        np.testing.assert_equal(np.asarray(storage.field("shape").flatten())[::2], np.diff(offsets))

    yield Workload(
        "Column from 100,000 float32 (1 to 39, 4) arrays",
        lambda: sw.Column(rows),
        {
            "pyarrow": lambda: tensor_struct(rows),
            "Ray": lambda: ArrowVariableShapedTensorArray.from_numpy(rows),
        },
        holds_the_rows,
        lead_target=4,
    )

    column, ray_column = sw.Column(rows), ArrowVariableShapedTensorArray.from_numpy(rows)
    indices = np.random.default_rng(4).integers(0, len(rows), 256)
    yield Workload(
        "256 random rows of that column, padded",
        lambda: sw.collate(column, indices).values,
        {
            "NumPy": lambda: pad_from_offsets(values, offsets, indices),
            "Ray": lambda: pad(ray_column.take(indices).to_numpy(zero_copy_only=False)),
        },
        equals(pad([rows[i] for i in indices])),
        lead_target=10,
    )


def tiny_calls() -> Workload:
    rows = [row.copy() for row in np.random.default_rng(5).random((1000, 4, 4), np.float32)]
    return Workload(
        "1,000 transposed copies of float32 (4,4)",
        lambda: [sw.convert(row, permute=(1, 0)) for row in rows],
        {"NumPy": lambda: [np.ascontiguousarray(row.transpose(1, 0)) for row in rows]},
        equals(np.stack(rows).transpose(0, 2, 1)),
        lead_target=0.5,
    )


def stack() -> Workload:
    rows = [row.copy() for row in np.random.default_rng(6).integers(0, 99, (100_000, 7, 7, 3))]
    return Workload(
        "100,000 int64 (7,7,3) stacked",
        lambda: sw.collate(rows).values,
        {"NumPy": lambda: np.stack(rows)},
        equals(np.array(rows)),
        lead_target=1,
    )


def workloads() -> Iterator[Workload]:
    yield images()
    yield tokens()
    yield speech()
    yield from column_workloads()
    yield tiny_calls()
    yield stack()
