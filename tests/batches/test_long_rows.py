"""Rows that span many packs, of which each batch works out only its own fragments."""

import numpy as np
import pytest

import stridewise as sw
from stridewise import Field, col

IDS = np.arange(1, 104, dtype=np.int32)
KEEP = IDS % 3 > 0
LABELS = np.where(KEEP, IDS, -100)
MASKED = col("ids").where("keep", -100)


@pytest.mark.parametrize("how", [{"packing": "wrapped"}, {"too_long": "split"}], ids=str)
@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (MASKED, {}, LABELS),
        (MASKED.cast("int8").cast("float32"), {"scale": 2}, 2 * LABELS),
        (MASKED.slice(5, -3), {}, LABELS[5:-3]),
        (MASKED.center_crop(61).random_flip(axis=0, p=1), {}, LABELS[21:82][::-1]),
        (MASKED, {"truncate_to": 70, "truncate_side": "left"}, LABELS[-70:]),
        (sw.concat_list([7, "n", MASKED, [8, 9], MASKED]), {}, np.r_[7, 5, LABELS, 8, 9, LABELS]),
        (
            sw.concat_list(["ids", 7]).where(sw.concat_list([1, "keep"]), -1),
            {},
            np.where(np.r_[True, KEEP], np.r_[IDS, 7], -1),
        ),
    ],
    ids=["where", "casts", "slice", "crop and flip", "truncated", "joined", "joined first"],
)
def test_the_fragments_make_up_the_row(source, options, expected, how):
    table = {"ids": [IDS, IDS], "keep": [KEEP, KEEP], "n": [5, 5]}
    field = Field(source=source, packed=True, mask="mask", **options)
    batches = sw.Loader(table, {"x": field}, pack_to=8, batch_size=3, **how)
    found = np.concatenate([np.asarray(b["x"])[np.asarray(b["mask"])] for b in batches])
    if "packing" in how:
        np.testing.assert_array_equal(found, np.tile(expected, 2))
    assert sorted(found) == sorted(np.tile(expected, 2))


@pytest.mark.parametrize("steps", [lambda x: x, lambda x: sw.concat_list([1, x.slice(1), 2])])
def test_a_batch_does_not_work_out_the_rest_of_its_row(steps):
    """The last token fits no int8, which only a cast of the whole row would find."""
    table = {"ids": [np.r_[np.ones(999, int), 300]]}
    field = Field(source=steps(col("ids").cast("int8")), packed=True)
    loader = sw.Loader(table, {"x": field}, pack_to=10, batch_size=2, packing="wrapped")
    good = 0
    with pytest.raises(OverflowError, match="row 0"):
        for _ in loader:
            good += 1
    assert good == 49


def test_wrapped_labels_are_padded_with_the_label_that_they_ignore():
    table = {"ids": [[1, 2, 3]], "keep": [[0, 1, 1]]}
    fields = {"labels": Field(source=MASKED, packed=True)}
    [batch] = sw.Loader(table, fields, pack_to=4, batch_size=1, packing="wrapped")
    assert batch["labels"].tolist() == [[-100, 2, 3, -100]]
