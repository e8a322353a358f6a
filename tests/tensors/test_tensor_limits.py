"""Tensors at sizes and depths where a careless method would crawl or crash."""

import subprocess
import sys

import numpy as np
import pytest

import stridewise as sw


@pytest.mark.parametrize(
    ("shape", "axes", "step"),
    [
        ((2**15, 100), (1, 0), 1),  # Each row is smaller than a block.
        ((2**19 + 3, 5), (1, 0), -1),  # Each is larger.
        ((3, 700, 40, 30), (0, 3, 1, 2), 2),
    ],
)
def test_a_transposed_tensor_has_the_bytes_and_digest_of_its_copy(shape, axes, step):
    x = np.random.default_rng(0).integers(0, 256, shape, "uint8")[..., ::step].transpose(axes)
    assert sw.asarray(x).tobytes() == x.tobytes()
    assert sw.asarray(x).digest() == sw.asarray(x.copy()).digest()


def test_an_array_may_pass_to_and_from_other_libraries_without_end():
    script = """
import numpy as np, stridewise as sw, weakref
for there in [np.asarray, memoryview, np.from_dlpack]:
    first = np.arange(4)
    x, alive = sw.asarray(first), weakref.ref(first)
    for _ in range(50_000):
        x = sw.asarray(there(x))
    assert x.tolist() == [0, 1, 2, 3]
    del first, x
    assert alive() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("std", "words"),
    [
        ([1, 2, 0], "found 0.0 for channel 2; .* replace it with 1$"),
        ([1, 1e-60, 1], "found 1e-60 for channel 1; .* replace it with 1$"),
        (0, "found 0.0; .* replace it with 1$"),
        ([np.nan, 1, 1], "found NaN for channel 0$"),
    ],
)
def test_a_refused_std_names_its_channel_and_a_remedy(std, words):
    with pytest.raises(ValueError, match=words):
        sw.convert(np.ones((2, 3), "float32"), std=std)
