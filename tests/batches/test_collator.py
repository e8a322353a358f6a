"""Field and Collator."""

import pickle
from collections import UserDict

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import stridewise as sw
from stridewise import Field

EXAMPLES = [
    {"ids": [1, 2, 3], "label": 7, "text": "é", "objects": {"bbox": [[0.0, 1, 2, 3]]}, "spare": 0},
    {"ids": [4], "label": 8, "text": None, "objects": {"bbox": []}, "spare": 0},
]
COLUMNS = {name: [example[name] for example in EXAMPLES] for name in EXAMPLES[0]}
FIELDS = {
    "ids": Field(dtype="int32", pad_side="left", mask=("mask", "mask2"), lengths="lengths"),
    "labels": Field(source="ids", pad_value=-100, truncate_to=2),
    "label": Field(),
    "text": Field(),
    "boxes": Field(source="objects.bbox", dtype="float32", shape=(None, 4), as_list=True),
}


def described(value):
    if isinstance(value, list):
        return [described(item) for item in value]
    if hasattr(value, "dtype"):
        return str(value.dtype).removeprefix("torch."), tuple(value.shape), value.tolist()
    return value


def assert_batch(batch, **expected):
    assert list(batch) == list(expected)
    assert described(list(batch.values())) == described(list(expected.values()))


def assert_examples(batch):
    mask = np.array([[1, 1, 1], [0, 0, 1]], bool)
    assert_batch(
        batch,
        ids=np.array([[1, 2, 3], [0, 0, 4]], "int32"),
        mask=mask,
        mask2=mask,
        lengths=np.array([3, 1]),
        labels=np.array([[1, 2], [4, -100]]),
        label=np.array([7, 8]),
        text=["é", None],
        boxes=[np.array([[0, 1, 2, 3]], "float32"), np.zeros((0, 4), "float32")],
    )


@pytest.mark.parametrize(
    "examples",
    [
        lambda: EXAMPLES,
        lambda: tuple(UserDict({**row, "ids": torch.tensor(row["ids"])}) for row in EXAMPLES),
        lambda: COLUMNS,
        lambda: {**COLUMNS, "ids": sw.Column(COLUMNS["ids"]), "label": np.array([7, 8])},
        lambda: {**COLUMNS, "objects": {"bbox": [[[0, 1, 2, 3]], []]}},
        lambda: {**COLUMNS, "objects": [[{"bbox": [0, 1, 2, 3]}], []]},
        lambda: {name: pa.array(values) for name, values in COLUMNS.items()},
        lambda: pa.table(COLUMNS),
        lambda: sw.Table(pa.table(COLUMNS)),
        lambda: pd.DataFrame(COLUMNS),
        lambda: datasets.Dataset.from_list(EXAMPLES[::-1]).select([1, 0]),
    ],
)
def test_every_form_of_input_gives_the_same_batch(examples):
    assert_examples(sw.Collator(FIELDS)(examples()))


@pytest.mark.parametrize(
    ("format", "kind"), [("numpy", np.ndarray), ("torch", torch.Tensor), ("dlpack", sw.Tensor)]
)
def test_formats_survive_a_pickle(format, kind):
    batch = pickle.loads(pickle.dumps(sw.Collator(FIELDS, format=format)))(EXAMPLES)
    assert_examples(batch)
    assert isinstance(batch["ids"], kind) and isinstance(batch["boxes"][0], kind)


def test_a_packed_field_gives_its_extra_outputs():
    extras = {"offsets": "offsets", "positions": "at", "max_length": "most", "lengths": "lengths"}
    field = Field(packed=True, batch_axis=True, first_value=-100, **extras)
    assert_batch(
        sw.Collator({"x": field})({"x": [[1, 2, 3], [4], [], [5, 6]]}),
        x=np.array([[-100, 2, 3, -100, -100, 6]]),
        offsets=np.array([0, 3, 4, 4, 6], "int32"),
        at=np.array([[0, 1, 2, 0, 0, 1]]),
        most=3,
        lengths=np.array([3, 1, 0, 2]),
    )


def test_images_are_normalised_with_a_pixel_mask():
    images = [np.full((1, 2, 2), 10, "uint8"), np.full((2, 1, 2), 20, "uint8")]
    mean = [2.0, 4.0]
    masked = {"mask": "mask", "mask_axes": (0, 1), "mask_dtype": torch.int64, "shapes": "shapes"}
    field = Field(permute=(2, 0, 1), mean=mean, std=2, **masked)
    mean[0] = 99
    pixels = [[[[4, 4], [0, 0]], [[3, 3], [0, 0]]], [[[9, 0], [9, 0]], [[8, 0], [8, 0]]]]
    assert_batch(
        sw.Collator({"x": field})([{"x": image} for image in images]),
        x=np.array(pixels, "float32"),
        mask=np.array([[[1, 1], [0, 0]], [[1, 0], [1, 0]]]),
        shapes=np.array([[1, 2, 2], [2, 1, 2]]),
    )


def test_shape_gives_an_all_empty_batch_its_form():
    collator = sw.Collator({"x": Field(shape=(None, 4), dtype="float32")})
    assert collator([{"x": []}, {"x": []}])["x"].shape == (2, 0, 4)
    assert collator([])["x"].shape == (0, 0, 4)


def test_a_workspace_holds_the_outputs():
    with sw.Workspace(0) as workspace:
        assert_examples(sw.Collator(FIELDS)(EXAMPLES))
    assert workspace.spilled > 0


def collate(field, examples):
    return sw.Collator({"x": field})(examples)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: sw.Collator({"x": Field(packed=True, mask="m")}), ValueError, "mask.* padded"),
        (lambda: Field(offsets="o"), ValueError, "offsets.* packed"),
        (lambda: Field(packed=True, as_list=True), ValueError, "both"),
        (lambda: Field(batch_axis=True), ValueError, "batch_axis"),
        (lambda: Field(mask_dtype="int64"), ValueError, "need a mask"),
        (lambda: Field(mask=True), TypeError, "mask: "),
        (lambda: Field(out=None), TypeError, "unexpected .*'out'"),
        (lambda: sw.Collator({}), ValueError, "no fields"),
        (lambda: sw.Collator({"x": {}}), TypeError, "Field, but found dict"),
        (lambda: sw.Collator({"x": Field(mask="y"), "y": Field()}), ValueError, 'named "y"'),
        (lambda: sw.Collator(FIELDS, format="jax"), ValueError, "jax"),
        (lambda: collate(Field(), [{"x": 1}, {"y": 1}]), KeyError, 'row 1: no column "x"'),
        (lambda: collate(Field(), pa.table({"y": [1]})), KeyError, 'no column "x"'),
        (lambda: collate(Field(), [(1, 2)]), TypeError, "expected a dict"),
        (lambda: collate(Field(), {"x": ["a", 1]}), TypeError, 'field "x": row 1'),
        (lambda: collate(Field(), [{"x": [1]}, {"x": None}]), ValueError, 'field "x": row 1'),
        (lambda: collate(Field(mask="m"), {"x": ["a"]}), TypeError, "rows are text"),
        (lambda: collate(Field(shape=(None, 4)), {"x": [[[1]]]}), ValueError, r"\[any, 4\]"),
        (lambda: collate(Field(first_value=0), {"x": [[1]]}), ValueError, "first_value"),
        (lambda: sw.Collator(FIELDS)({**COLUMNS, "label": [1]}), ValueError, "1 rows, but .* 2"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
