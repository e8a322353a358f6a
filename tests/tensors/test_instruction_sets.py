"""Every level of kernels gives the same bits, and `STRIDEWISE_SIMD` chooses among them."""

import os
import platform
import subprocess
import sys

import pytest

LEVELS = ["avx2", "avx512"] if platform.machine() == "x86_64" else ["neon"]

# Random bytes hold NaNs, infinities and subnormals. The length leaves every vector loop a tail.
DIGESTS = """
import numpy as np, stridewise as sw

FLOATS = ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
rng = np.random.default_rng(0)
noise = rng.integers(0, 256, 8 * 1001, np.uint8)
ordinary = rng.normal(0, 50, (90, 333))
for dtype in FLOATS + INTEGERS:
    x = noise.view(sw.zeros((), dtype).dtype)
    for to in ["bool", *FLOATS, *INTEGERS]:
        print(dtype, to, sw.convert(x, dtype=to, saturate=True).digest())
    for to in FLOATS:
        print(dtype, to, sw.convert(x, dtype=to).digest())
    x = sw.convert(ordinary, dtype=dtype, saturate=True)
    print(dtype, sw.convert(x, scale=0.3, mean=np.arange(333) / 7, std=1.7).digest())
    for reduce in (sw.sum, sw.var, sw.max, sw.argmin):
        print(dtype, reduce.__name__, [reduce(x, axis).digest() for axis in (None, 0, 1)])
"""


def run(script, level):
    settings = os.environ | {"STRIDEWISE_SIMD": level}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=settings, check=True, capture_output=True, text=True)


@pytest.fixture(scope="module")
def portable_digests():
    return run(DIGESTS, "portable").stdout.splitlines()


@pytest.mark.parametrize("level", LEVELS)
def test_each_level_gives_the_portable_kernels_bits(level, portable_digests):
    found = run(DIGESTS, level)
    assert found.stdout.splitlines() == portable_digests
    assert "STRIDEWISE_SIMD" not in found.stderr


def test_an_unknown_level_warns_and_lists_the_known_ones():
    found = run("import stridewise as sw; print(sw.convert([1], dtype='float32').tolist())", "sse")
    assert found.stdout == "[1.0]\n"
    assert f'STRIDEWISE_SIMD="sse" is ignored: it can be portable, {LEVELS[0]}' in found.stderr
