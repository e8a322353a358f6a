"""Rows whose items differ in shape: each is padded as a row of its own would be."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from row_tools import ROUTES, batches, plain

import stridewise as sw
from stridewise import Field, col


def codes(texts):
    return [None if text is None else np.array([*map(ord, text)], "int32") for text in texts]


IDS = col("texts").apply(codes)


def texts_of(seed, count=30):
    rng = random.Random(seed)

    def text():
        return None if rng.random() < 0.1 else "".join(rng.choices("abcdef", k=rng.randrange(6)))

    return [
        None if rng.random() < 0.1 else [text() for _ in range(rng.randrange(5))]
        for _ in range(count)
    ]


def naive(rows, limits, least, axis, side):
    """The values, the mask of the items and that of their elements, padded with -1."""

    def kept(items, on):
        limit = limits[on] or len(items)
        return items[-limit:] if on == axis and side == "left" else items[:limit]

    def start(items, on):
        return extents[on] - len(items) if on == axis and side == "left" else 0

    rows = [[item and kept(item, 1) for item in kept(row or [], 0)] for row in rows]
    lengths = [len(item or "") for row in rows for item in row]
    extents = [max(least[0] or 0, *map(len, rows)), max([least[1] or 0, *lengths])]
    values = np.full((len(rows), *extents), -1)
    has_item = np.zeros(values.shape[:2], bool)
    for number, row in enumerate(rows):
        for place, item in enumerate(row, start(row, 0)):
            has_item[number, place] = item is not None
            for at, letter in enumerate(item or "", start(item or "", 1)):
                values[number, place, at] = ord(letter)
    return values, has_item, values != -1


@pytest.mark.parametrize(
    ("limits", "least", "axis", "side"),
    list(
        itertools.product([(None, None), (2, 3)], [(None, None), (6, 7)], [0, 1], ["left", "right"])
    ),
)
def test_items_are_truncated_padded_and_masked_one_by_one(limits, least, axis, side):
    rows = texts_of(axis)
    options = {"truncate_to": limits, "pad_to": least, "length_axis": axis, "nulls": "pad"}
    options |= {"pad_side": side, "truncate_side": side, "pad_value": -1, "source": IDS}
    fields = {
        "ids": Field(mask="elements", mask_axes=(0, 1), shapes="shapes", lengths="n", **options),
        "again": Field(mask="items", mask_axes=(0,), dtype="float32", **options),
        "turned": Field(permute=(1, 0), mask="columns", mask_axes=(1,), **options),
    }
    batch = sw.Collator(fields)(pa.table({"texts": rows}))
    values, has_item, is_real = naive(rows, limits, least, axis, side)
    assert batch["ids"].dtype == np.int32 and batch["again"].dtype == np.float32
    for name, expected in [
        ("ids", values),
        ("again", values),
        ("turned", values.transpose(0, 2, 1)),
        ("elements", is_real),
        ("items", has_item),
        ("columns", is_real.any(axis=1)),
    ]:
        np.testing.assert_array_equal(batch[name], expected, err_msg=name)
    counts = [min(len(row or []), limits[0] or 9) for row in rows]
    shapes = np.stack([counts, is_real.sum(axis=2).max(axis=1)], axis=1)
    assert batch["shapes"].tolist() == shapes.tolist()
    assert batch["n"].tolist() == shapes[:, axis].tolist()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("source", [IDS, IDS.pad_jagged(-1)], ids=["field", "pad_jagged"])
def test_the_mask_is_true_on_real_elements_alone(source, route, tmp_path):
    rows = [["abc", "", None, "de"], *texts_of(7)[1:]]
    rows = [row if row and any(row) else ["f"] for row in rows]
    field = Field(source=source, mask="mask", mask_axes=(0, 1), pad_value=-1, nulls="pad")
    for batch in batches({"ids": field}, pa.table({"texts": rows}), route, tmp_path):
        values, _, is_real = naive(
            [rows[row] for row in batch["row"]], [None] * 2, [0, 0], 0, "right"
        )
        np.testing.assert_array_equal(batch["ids"], values)
        np.testing.assert_array_equal(batch["mask"], is_real)


def test_an_unpadded_field_gives_each_item_as_it_is():
    pictures = [[np.full((2, 3, 1), 2), None, np.full((1, 1, 1), 4)], [], [np.full((1, 2, 1), 6)]]
    source = col("row").apply(pictures.__getitem__)
    field = Field(
        source=source, as_list=True, nulls="pad", scale=0.5, permute=(0, 3, 1, 2), lengths="n"
    )
    batch = sw.Collator({"x": field})({"row": [0, 1, 2]})
    assert plain(batch["x"]) == [[[[[1] * 3] * 2], None, [[[2]]]], [], [[[[3, 3]]]]]
    assert batch["n"].tolist() == [3, 0, 1]


def test_padding_is_in_the_units_of_the_result():
    field = Field(source=IDS, mean=97, pad_value=-9)
    assert sw.Collator({"x": field})({"texts": [["ab", "c"]]})["x"].tolist() == [[[0, 1], [2, -9]]]


def test_lists_of_lists_have_an_axis_each():
    rows = [[[[1], [2, 3]], [], [[4]]], [[[5, 6], [7, 8]]]]
    field = Field(source=col("row").apply(rows.__getitem__), mask="mask", mask_axes=(0, 1, 2))
    batch = sw.Collator({"x": field})({"row": [0, 1]})
    nothing = [[0, 0], [0, 0]]
    expected = [[[[1, 0], [2, 3]], nothing, [[4, 0], [0, 0]]], [[[5, 6], [7, 8]], nothing, nothing]]
    assert batch["x"].tolist() == expected
    assert batch["mask"].tolist() == (np.array(expected) > 0).tolist()


def test_steps_act_on_each_item():
    fields = {
        "cast": Field(source=IDS.cast("uint8").slice(1)),
        "ones": Field(source=IDS.full_like(1)),
        "twice": Field(source=sw.concat_list([IDS, IDS]).slice(2, 4)),
        "filled": Field(source=col("texts").apply(lambda texts: [1, None]).fill_null(5)),
    }
    batch = sw.Collator(fields)({"texts": [["a", "bc", "d"]]})
    assert batch["cast"].tolist() == [[[98, 99], [100, 0]]] and batch["cast"].dtype == np.uint8
    assert batch["ones"].tolist() == [[[1, 0], [1, 1], [1, 0]]]
    assert batch["twice"].tolist() == [[[100], [97]]]
    assert batch["filled"].tolist() == [[1, 5]]


def test_the_remedies_that_errors_name_work():
    rows = {"texts": [["ab", None, "c"]]}
    with pytest.raises(ValueError, match='row 0: an item is null; nulls="pad"'):
        sw.Collator({"x": Field(source=IDS)})(rows)
    with pytest.raises(ValueError, match=r"row 0: .*\.pad_jagged\(\)"):
        sw.Collator({"x": Field(source=IDS, packed=True)})(rows)
    with pytest.raises(ValueError, match="pad_value=-100"):
        sw.Collator({"labels": Field(source=IDS, nulls="pad")})(rows)
    packed = sw.Collator({"x": Field(source=IDS.pad_jagged(), packed=True)})(rows)
    assert packed["x"].tolist() == [[97, 98], [0, 0], [99, 0]]


def test_a_budget_counts_the_length_axis_of_the_items():
    rows = {"texts": [["a", "bcd"], ["ab"], ["abc", "a"], ["a"]]}
    loader = sw.Loader(rows, {"x": Field(source=IDS, length_axis=1)}, max_tokens=6, bucket_by="x")
    assert sorted(batch["x"].shape for batch in loader) == [(2, 1, 2), (2, 2, 3)]
