"""Padding that a model would take for labels, and packs whose documents would see each other."""

import copy
import copyreg
import pickle

import pytest

import stridewise as sw
from stridewise import Field, col

TABLE = {"ids": [[5, 6, 7], [8]], "keep": [[0, 1, 1], [1]]}


@pytest.fixture(params=["table", "lazy", "mapped", "mix"])
def source(request, tmp_path):
    sw.write_table(TABLE, tmp_path / "rows.parquet")
    lazy = sw.open_table(tmp_path / "rows.parquet")
    mapped, mix = lazy.map(lambda piece: piece), sw.Mix({"only": TABLE})
    return {"table": TABLE, "lazy": lazy, "mapped": mapped, "mix": mix}[request.param]


def batch_of(table, fields, **options):
    (batch,) = sw.Loader(table, fields, batch_size=2, **options)
    return {name: values.tolist() for name, values in batch.items()}


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("labels", "ids"),
        ("y", col("ids").where("keep", -100)),
        ("y", sw.concat_list([col("keep").full_like(-100), "ids"]).slice(1)),
        ("y", sw.concat_list([-100, "ids"])),
        ("y", col("ids").fill_null(-100).cast("int32")),
    ],
    ids=str,
)
def test_labels_that_need_padding_need_a_pad_value(source, name, rows):
    for make in [
        lambda: batch_of(source, {name: Field(source=rows)}),
        lambda: batch_of(source, {name: Field(source=rows, packed=True)}, pack_to=16),
        lambda: sw.Collator({name: Field(source=rows)})(TABLE),
    ]:
        with pytest.raises(ValueError, match=f'field "{name}".*pad_value=-100'):
            make()
    assert batch_of(source, {name: Field(source=rows, pad_value=-100)})[name][1][-1] == -100


def test_a_null_label_does_not_become_class_zero():
    collator = sw.Collator({"labels": Field(nulls="pad")})
    assert collator({"labels": [1, 2]})["labels"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="pad_value"):
        collator({"labels": [1, None]})


@pytest.mark.parametrize(
    "options", [{"pad_value": 0}, {"mask": "m"}, {"lengths": "n"}, {"dtype": "float32"}], ids=str
)
def test_labels_may_be_padded_with_zeros_that_are_meant_or_told_apart(options):
    batch = batch_of(TABLE, {"labels": Field(source="ids", **options)})
    assert batch["labels"] == [[5, 6, 7], [8, 0, 0]]


def test_labels_that_need_no_padding_need_no_pad_value():
    assert batch_of(TABLE, {"labels": Field(source="ids", truncate_to=1)})["labels"] == [[5], [8]]
    packed = {"labels": Field(source="ids", packed=True)}
    assert batch_of(TABLE, packed, pack_to=4)["labels"] == [[5, 6, 7, 8]]


def test_a_position_of_minus_100_makes_no_labels():
    assert batch_of(TABLE, {"x": Field(source=col("ids").slice(-100))})["x"][1] == [8, 0, 0]


def test_packs_are_padded_with_the_first_value(source):
    field = Field(source="ids", packed=True, first_value=-100)
    for same in [field, copy.deepcopy(field), pickle.loads(pickle.dumps(field))]:
        assert batch_of(source, {"y": same}, pack_to=6)["y"] == [[-100, 6, 7, -100, -100, -100]]


def test_a_field_that_was_pickled_without_a_version_keeps_its_meaning():
    def stored(**keywords):
        # All that a pickle of 0.1 or 0.2 does.
        return pickle.loads(pickle.dumps(copyreg.__newobj_ex__(Field, (), keywords)))

    packed = {"y": stored(source="ids", packed=True, first_value=-100)}
    assert batch_of(TABLE, packed, pack_to=6)["y"] == [[-100, 6, 7, -100, 0, 0]]
    assert batch_of(TABLE, {"labels": stored(source="ids")})["labels"] == [[5, 6, 7], [8, 0, 0]]
    assert batch_of(TABLE, {"ids": stored(truncate_to=True)})["ids"] == [[5], [8]]


def test_an_attention_mask_beside_the_positions_of_packed_documents_raises(source):
    one = {"ids": Field(packed=True, positions="position_ids", mask="attention_mask")}
    two = {
        "ids": Field(packed=True, positions="position_ids"),
        "attention_mask": Field(source="keep", packed=True),
    }
    for fields in (one, two):
        with pytest.raises(ValueError, match="leave attention_mask out"):
            sw.Loader(source, fields, batch_size=1, pack_to=6)
    with pytest.raises(ValueError, match="leave attention_mask out"):
        sw.Collator(two | {"ids": Field(packed=True, batch_axis=True, positions="position_ids")})
    renamed = {"ids": Field(packed=True, positions="position_ids", mask="real")}
    assert batch_of(source, renamed, pack_to=5)["real"] == [[True] * 4 + [False]]
