"""The masks of rows whose inner lists `pad_jagged` has padded."""

import numpy as np
import pyarrow as pa
import pytest

import stridewise as sw
from stridewise import Field, col

# No real element is 0, so the values tell what the mask must be.
ROWS = [[[5, 6, 7], [8]], [[1], [], [2, 3]], [[4, 4], [9, 9]], None]
PADDED = col("x").pad_jagged()


@pytest.mark.parametrize(
    "rows",
    [
        PADDED,
        PADDED.cast("float32").slice(1),
        col("x").slice(0, 2).pad_jagged().pad_jagged(),
        PADDED.random_crop((2, 2)).random_flip(),
        sw.concat_list([PADDED, PADDED.slice(1)]),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{}, {"pad_side": "left", "pad_to": (5, 4)}, {"truncate_to": (2, 2)}], ids=str
)
def test_the_mask_is_true_on_just_the_real_elements(rows, options):
    field = Field(source=rows, mask="mask", mask_axes=(0, 1), nulls="pad", **options)
    for table in [pa.table({"x": ROWS}), {"x": ROWS}]:
        for seed in range(4):
            batch = sw.Collator({"x": field})(table, seed=seed)
            assert batch["mask"].tolist() == (batch["x"] != 0).tolist()


def test_a_real_element_that_equals_the_padding_is_real(tmp_path):
    sw.write_table(pa.table({"x": [[[0, 0], [0]]]}), tmp_path / "rows.parquet")
    fields = {"x": Field(source=PADDED, mask="mask", mask_axes=(1, 0), mask_dtype="int64")}
    (batch,) = sw.Loader(sw.open_table(tmp_path), fields, batch_size=1)
    assert (batch["mask"].tolist(), batch["mask"].dtype) == ([[[1, 1], [1, 0]]], np.int64)


def test_a_mask_of_the_outer_axes_counts_empty_lists():
    table = pa.table({"x": [[[[1, 2], []], [[3]]]]})
    for axes, expected in [((0,), [True, True]), ((0, 1), [[True, True], [True, False]])]:
        batch = sw.Collator({"x": Field(source=PADDED, mask="mask", mask_axes=axes)})(table)
        assert batch["mask"].tolist() == [expected]


def test_full_like_keeps_the_lengths_of_jagged_lists():
    ones = Field(source=col("x").full_like(1).pad_jagged())
    batch = sw.Collator({"x": ones})(pa.table({"x": [[[7], [8, 9]]]}))
    assert batch["x"].tolist() == [[[1, 0], [1, 1]]]
