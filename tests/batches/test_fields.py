"""The length axis, documents, small rows and bytes through a Field."""

import pydoc

import numpy as np
import pyarrow as pa
import pytest
from engine_tools import pick, random_view

import stridewise as sw
from stridewise import Field


@pytest.mark.parametrize("seed", range(3))
def test_the_length_axis_is_the_first_axis_of_the_turned_rows(seed, threads):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        axis, count = pick(rng, [1, 2, -1, -2]), pick(rng, [1, 5, 20])
        rows = [random_view(rng, (3, *rng.integers(1, 9, 2)), "int32") for _ in range(count)]
        options = {
            "truncate_to": pick(rng, [None, 4, 8]),
            "pad_to": pick(rng, [None, 3]),
            "multiple_of": pick(rng, [None, 2]),
            "pad_side": pick(rng, ["left", "right"]),
            "truncate_side": pick(rng, ["left", "right"]),
        }
        turned = sw.collate([np.moveaxis(row, axis, 0) for row in rows], **options)
        expected = np.moveaxis(turned.values.numpy(), 1, axis % 3 + 1)
        found = sw.collate(rows, length_axis=axis, **options)
        field = Field(length_axis=axis, mask="mask", lengths="n", **options)
        batch = sw.Collator({"x": field})({"x": rows})
        for values, mask, lengths in [(found.values, found.mask(), found.lengths), batch.values()]:
            assert np.array_equal(values, expected)
            assert np.array_equal(mask, turned.mask()) and np.array_equal(lengths, turned.lengths)


def test_budgets_and_packing_follow_the_length_axis():
    rows = [np.full((2, n), n) for n in [5, 1, 4, 2, 9]]
    field = Field(length_axis=1, truncate_to=6)
    loader = sw.Loader({"x": rows}, {"x": field}, max_tokens=10, bucket_by="x")
    assert [batch["x"].shape for batch in loader] == [(2, 2, 2), (2, 2, 5), (1, 2, 6)]
    batch = sw.Collator({"x": Field(length_axis=1, packed=True, offsets="at")})({"x": rows})
    assert np.array_equal(batch["x"], np.hstack(rows))
    assert batch["at"].tolist() == [0, 5, 6, 10, 12, 21]
    assert np.array_equal(sw.pack(rows, length_axis=1).values, np.hstack(rows))
    with pytest.raises((ValueError, IndexError), match="length_axis"):
        sw.collate(rows, length_axis=2)


def test_documents_divide_rows_into_sequences():
    examples = [{"x": [1, 2, 3, 4, 5], "docs": [2, 3]}, {"x": [6, 7], "docs": [1, 1]}]
    extras = {"positions": "at", "segments": "in", "offsets": "from", "lengths": "n"}

    def run(examples, **options):
        field = Field(packed=True, documents="docs", first_value=-1, **extras, **options)
        return {name: out.tolist() for name, out in sw.Collator({"x": field})(examples).items()}

    assert run(examples) == {
        "x": [-1, 2, -1, 4, 5, -1, -1],
        "at": [0, 1, 0, 1, 2, 0, 0],
        "in": [1, 1, 2, 2, 2, 3, 4],
        "from": [0, 2, 5, 6, 7],
        "n": [2, 3, 1, 1],
    }
    assert run(examples, truncate_to=2)["n"] == [2, 1, 1]
    assert run(examples, truncate_to=4, truncate_side="left")["x"] == [-1, -1, 4, 5, -1, -1]
    for lengths, words in [([1, 2], "add up to 3, but the row has 2"), ([3, -1], "cannot be -1")]:
        with pytest.raises(ValueError, match=f"row 1: documents: .*{words}"):
            run([examples[0], {"x": [6, 7], "docs": lengths}])


@pytest.mark.parametrize("count", [17, 3000, 40_000])
def test_many_small_fields_agree_with_numpy(count, threads):
    rng = np.random.default_rng(count)
    dtypes = ["bool", "uint8", "int16", "int32", "float32", "int64", "complex128"]
    columns = {dtype: rng.integers(0, 99, 999).astype(dtype) for dtype in dtypes}
    columns["stepped"], columns["vector"] = np.arange(1998)[::-2], rng.random((999, 3))
    lists = [rng.integers(0, 99, n, "int32") for n in rng.integers(0, 11, 999)]
    table = sw.Table(columns | {"lists": lists})
    fields = {name: Field() for name in columns} | {
        "cast": Field(source="int32", dtype="float64", scale=0.5),
        "end": Field(source="vector", truncate_to=2, truncate_side="left", dtype="float32"),
        "lists": Field(packed=True, truncate_to=7, truncate_side="left", dtype="int64"),
    }
    order = rng.integers(0, 999, count)
    expected = {name: values[order] for name, values in columns.items()} | {
        "cast": columns["int32"][order] * 0.5,
        "end": columns["vector"][order, 1:].astype("float32"),
        "lists": np.concatenate([lists[at][-7:] for at in order]).astype("int64"),
    }
    in_parts = sw.Table.concat([table[:400], table[400:]])
    (loaded,) = sw.Loader(in_parts, fields, batch_size=count, indices=order)
    for batch in [loaded, sw.Collator(fields)(table.take(order))]:
        assert list(batch) == list(expected)
        for name, values in expected.items():
            np.testing.assert_array_equal(batch[name], values, name, strict=True)


def test_a_mask_of_no_axes_tells_the_null_rows():
    field = Field(nulls="pad", mask="known", mask_axes=())
    for values in [[1, None, 3], [[], None, [3]]]:
        assert sw.Collator({"x": field})({"x": values})["known"].tolist() == [True, False, True]


@pytest.mark.parametrize("name", ["blob", "image.bytes"])
def test_a_binary_column_is_a_list_of_bytes(name):
    blobs = [b"\xff\xd8\x00", None, b""]
    table = pa.table({"blob": blobs, "image": [{"bytes": blob, "path": "a"} for blob in blobs]})
    fields = {name: Field()}
    for source in [table, table.to_pylist(), table.to_pydict()]:
        assert sw.Collator(fields)(source) == {name: blobs}
    assert list(sw.Loader(table, fields, batch_size=2, indices=[2, 0])) == [{name: blobs[::-2]}]


@pytest.mark.parametrize("name", ["blob", "image"])
def test_files_that_are_read_as_numbers_are_pointed_to_a_decoder(name):
    table = pa.table({"blob": [b"a"], "image": [{"bytes": b"a", "path": "a"}]})
    with pytest.raises(TypeError, match="decode_image"):
        sw.Collator({name: Field(scale=1 / 255)})(table)


def test_listed_bytes_are_numbers_to_a_field_that_asks_for_numbers():
    batch = sw.Collator({"x": Field(dtype="int64")})([{"x": b"ab"}, {"x": b"c"}])
    assert batch["x"].tolist() == [[97, 98], [99, 0]]


def test_children_of_listed_dicts_are_matched_by_name():
    examples = [{"size": {"width": 640, "height": 480}}, {"size": {"height": 600, "width": 800}}]
    both = sw.concat_list(["size.width", "size.height"])
    collator = sw.Collator({"size.width": Field(), "both": Field(source=both)})
    for source in [examples, {"size": [example["size"] for example in examples]}]:
        batch = collator(source)
        assert batch["size.width"].tolist() == [640, 800]
        assert batch["both"].tolist() == [[640, 480], [800, 600]]


def test_the_help_of_field_names_every_option():
    options = [*sw.collate.__text_signature__.split("*, ")[1].split(", "), "segments", "documents"]
    names = {option.split("=")[0].strip() for option in options} - {"out"}
    assert [name for name in names if name not in pydoc.render_doc(sw.Field)] == []


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_shape_agree_with_numpy_however_they_are_stored_and_picked(seed, threads):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape, dtype = pick(rng, [(), (), (1,), (5,), (4, 3)]), pick(rng, ["uint8", "int64"])
        values = pick(rng, [np.copy, np.asarray])(random_view(rng, (700, *shape), dtype))
        cuts = sorted(rng.integers(0, 700, pick(rng, [0, 1, 4, 30])))
        table = sw.Table.concat([sw.Table({"x": part}) for part in np.split(values, cuts)])
        for _ in range(rng.integers(3)):
            picked = rng.integers(0, len(values), 700)
            table, values = table.take(picked)[50:], values[picked][50:]
        run = np.arange(30, 630)
        nearly_a_run = np.concatenate([run[:99], run[[100, 99]], run[101:]])
        order = pick(rng, [run, nearly_a_run, run[::-1], rng.integers(0, len(values), 600)])
        options, expected = {"dtype": pick(rng, [dtype, "float64"])}, values[order]
        match pick(rng, ["whole", "left", "right", "packed", "padded", "turned"]) if shape else "":
            case "left" | "right" as side:
                options |= {"truncate_to": 2, "truncate_side": side}
                expected = expected[:, -2:] if side == "left" else expected[:, :2]
            case "packed":
                options["packed"], expected = True, np.concatenate(expected)
            case "padded":
                options["pad_to"] = shape[0] + 1
                expected = np.concatenate([expected, np.zeros_like(expected[:, :1])], axis=1)
            case "turned" if len(shape) == 2:
                options["permute"], expected = (1, 0), expected.swapaxes(1, 2)
        fields = {"x": Field(**options)}
        (loaded,) = sw.Loader(table, fields, batch_size=600, indices=order)
        for batch in [loaded, sw.Collator(fields)(table.take(order))]:
            np.testing.assert_array_equal(
                batch["x"], expected.astype(options["dtype"]), strict=True
            )


def test_a_null_among_many_scalars_is_named_or_padded():
    numbers = pa.array(range(100), mask=np.arange(100) == 70)
    table = sw.Table.concat([pa.table({"x": numbers[start : start + 40]}) for start in [5, 45]])[3:]
    with pytest.raises(ValueError, match="row 62: the row is null"):
        sw.Collator({"x": Field()})(table)
    filled = Field(source=sw.col("x").fill_null(-1))
    batch = sw.Collator({"x": Field(nulls="pad", pad_value=-1), "filled": filled})(table)
    assert batch["x"].tolist() == batch["filled"].tolist() == [*range(8, 70), -1, *range(71, 85)]


@pytest.mark.parametrize("option", ["truncate_to", "pad_to", "multiple_of"])
@pytest.mark.parametrize("flag", [True, False, np.True_, (True,)], ids=repr)
def test_true_is_no_length(option, flag):
    for call in [Field, lambda **options: sw.collate([[1, 2]], **options)]:
        with pytest.raises(TypeError, match=option):
            call(**{option: flag})


@pytest.mark.parametrize(
    "options", [{"dtype": "int64"}, {"truncate_to": 1}, {"scale": 2}, {"shape": (2,)}], ids=str
)
def test_an_option_that_text_cannot_heed_raises(options):
    table, fields = sw.Table({"x": ["ab"]}), {"x": Field(**options)}
    for work in [
        sw.Collator(fields),
        lambda table: next(iter(sw.Loader(table, fields, batch_size=1))),
    ]:
        with pytest.raises(TypeError, match=f'field "x": {next(iter(options))}.* rows are text'):
            work(table)
