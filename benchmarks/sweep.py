"""Seeded random conversions, in search of cliffs."""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np

import stridewise as sw

from .harness import Array, Result, Workload, equals

COUNT = 240
SMALLEST, LARGEST = 1 << 10, 256 << 20
# Below this a call's fixed cost counts for as much as its work.
JUDGED_FROM = 64 << 10
# From there up, each workload has these targets.
LEAST_LEAD, WORST_COPY = 0.95, 5
# The target for the median lead of the smaller ones.
SMALL_CALLS_LEAD = 1.5
CASTS = {
    "uint8": ["float32", "int64", "float16"],
    "int16": ["float32", "int32", "uint8"],
    "float16": ["float32"],
    "int32": ["int64", "float32"],
    "float32": ["float16", "float64", "int32"],
    "int64": ["int32", "float64"],
    "float64": ["float32"],
}


def _shape(rng: np.random.Generator, elements: float) -> list[int]:
    """Extents of about that product. Some are tiny, and some powers of two."""
    rank = int(rng.integers(2, 7))
    shape = []
    for left in range(rank, 1, -1):
        extent = max(2, round(elements ** (rng.uniform(0.4, 1.6) / left)))
        odds = rng.random()
        if odds < 0.25:
            extent = int(rng.integers(2, 8))
        elif odds < 0.5:
            extent = 1 << (extent.bit_length() - 1)
        shape.append(extent)
        elements /= extent
    return [int(n) for n in rng.permutation([*shape, max(1, int(elements))])]


def _source(rng: np.random.Generator, shape: list[int], dtype: str) -> tuple[Array, str]:
    """A dense array, or a view with one axis stepped, reversed or cut short."""
    axis, kind = int(rng.integers(len(shape))), rng.choice(["dense"] * 3 + ["::2", "::-1", "1:-2"])
    whole, index = list(shape), [slice(None)] * len(shape)
    if kind == "::2":
        whole[axis], index[axis] = 2 * shape[axis], slice(None, None, 2)
    elif kind == "::-1":
        index[axis] = slice(None, None, -1)
    elif kind == "1:-2":
        whole[axis], index[axis] = shape[axis] + 3, slice(1, -2)
    x = np.resize(rng.integers(0, 256, 65_537).astype(dtype), whole)[tuple(index)]
    return x, "" if kind == "dense" else f" [{kind}] on axis {axis}"


def workload(seed: int) -> Workload:
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(list(CASTS)))
    to = str(rng.choice(CASTS[dtype])) if rng.random() < 0.35 else dtype
    nbytes = SMALLEST * (LARGEST / SMALLEST) ** (seed % COUNT / (COUNT - 1))
    shape = _shape(rng, nbytes / max(np.dtype(dtype).itemsize, np.dtype(to).itemsize))
    x, view = _source(rng, shape, dtype)
    axes = tuple(rng.permutation(x.ndim).tolist())
    expected = x.transpose(axes).astype(to, order="C")
    out = np.empty_like(expected)
    is_judged = max(x.nbytes, out.nbytes) >= JUDGED_FROM
    return Workload(
        f"{dtype} {x.shape}{view} to axes {axes}" + (f" as {to}" if to != dtype else ""),
        lambda: sw.convert(x, permute=axes, dtype=to),
        {"NumPy": lambda: x.transpose(axes).astype(to, order="C")},
        equals(expected),
        lead_target=LEAST_LEAD if is_judged else None,
        into=lambda: sw.convert(x, permute=axes, out=out),
        traffic=x.nbytes + out.nbytes,
        copy_target=WORST_COPY if is_judged else None,
    )


def workloads() -> Iterator[Workload]:
    return map(workload, range(COUNT))


def summary(results: Sequence[Result]) -> Iterator[str]:
    yield "| Workloads | Count | Slower than NumPy | Median lead | Least lead | Median copy | Worst copy |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    judged = [result for result in results if result.lead_target]
    small = [result for result in results if not result.lead_target]
    for name, part in [("Under 64 KB", small), ("64 KB to 256 MB", judged)]:
        leads, copies = [r.lead for r in part], [r.copy or 0 for r in part]
        figures = [statistics.median(leads), min(leads), statistics.median(copies), max(copies)]
        counts = f"{len(part)} | {sum(lead < 1 for lead in leads)}"
        yield f"| {name} | {counts} | {' | '.join(f'{figure:.2f}' for figure in figures)} |"
    yield ""
    yield f"Under 64 KB the target is a median lead of {SMALL_CALLS_LEAD}. From there up it is a lead of"
    yield f"{LEAST_LEAD} and a copy of {WORST_COPY}, which {sum(not r.met for r in judged)} miss."
    yield f"The least lead is on `{min(judged, key=lambda r: r.lead).name}`,"
    yield f"and the worst copy on `{max(judged, key=lambda r: r.copy or 0).name}`."
