"""Text comparisons, hash, lookup, is_in, is_null, len and stack, against plain loops."""

import operator
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xxhash
from compute_tools import assert_same, by_row, on_columns, through_loaders

import stridewise as sw
from stridewise import Field, col

A, B = col("a"), col("b")
# XXH3 has a path for each of these lengths.
WORDS = [
    "",
    "a",
    "b",
    "ab",
    "é",
    "日本語",
    "😀",
    "\uffff",
    "a\0",
    *("x" * n for n in (8, 16, 99, 200, 999)),
]
KNOWN = ["ab", "", "日本語", "never", "ab"]
LAYOUTS = {
    "plain": lambda array: array,
    "large": lambda array: array.cast(pa.large_string()),
    "view": lambda array: array.cast(pa.string_view()),
    "dictionary": lambda array: array.dictionary_encode(),
    "null in dictionary": lambda array: array.dictionary_encode("encode"),
    "sliced": lambda array: pa.concat_arrays([pa.array(["z"] * 3), array])[3:],
    "chunks": lambda array: pa.chunked_array(
        [array[at : at + 37].dictionary_encode() for at in range(0, len(array), 37)]
    ),
}


def hashed(value, buckets, seed=0):
    data = value.encode() if isinstance(value, str) else value
    data = (data % 2**64).to_bytes(8, "little") if isinstance(data, int) else data
    return xxhash.xxh3_64_intdigest(data, seed) % buckets


def words(rng, count):
    return [None if rng.random() < 0.1 else WORDS[rng.integers(len(WORDS))] for _ in range(count)]


def unless_null(function):
    return lambda *row: None if None in row else function(*row)


STEPS = [
    (A.hash(1000), unless_null(lambda a: hashed(a, 1000))),
    (A.hash(2**63 - 1, seed=2**64 - 1), unless_null(lambda a: hashed(a, 2**63 - 1, 2**64 - 1))),
    (A.fill_null("?").hash(1 << 20), lambda a: hashed("?" if a is None else a, 1 << 20)),
    (A.lookup(KNOWN, default=-1), unless_null(lambda a: KNOWN.index(a) if a in KNOWN else -1)),
    (A.lookup(WORDS), unless_null(WORDS.index)),
    (A.is_in(KNOWN), unless_null(KNOWN.__contains__)),
    (A.is_in([]), unless_null(lambda a: False)),
    (A.len(), unless_null(len)),
    (A.is_null(), lambda a: a is None),
    (A == "é", unless_null(lambda a: a == "é")),
    ("b" > A, unless_null(lambda a: a < "b")),
    (sw.stack([A.hash(7), A.len()]), unless_null(lambda a: [hashed(a, 7), len(a)])),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_gives_the_same_however_it_is_stored(layout):
    rng = np.random.default_rng(0)
    texts = words(rng, 200)
    table = sw.Table(pa.table({"a": LAYOUTS[layout](pa.array(texts))}))
    picks = rng.integers(0, 200, 150).tolist()
    for expression, function in STEPS:
        expected = [function(text) for text in texts]
        assert_same(on_columns(table, expression), expected, expression)
        assert_same(on_columns(table[:3], expression), expected[:3], expression)
        picked = [expected[row] for row in picks]
        assert_same(on_columns(table.take(picks), expression), picked, expression)


@pytest.mark.parametrize("number", range(len(STEPS)))
def test_text_gives_the_same_by_every_route(number, tmp_path):
    rng, (expression, function) = np.random.default_rng(number), STEPS[number]
    texts = words(rng, 400)
    table, expected = pa.table({"a": texts}), [function(text) for text in texts]
    assert_same(by_row(table, expression), expected, expression)
    assert_same(on_columns([{"a": text} for text in texts], expression), expected, expression)
    for found in through_loaders(table, expression, tmp_path, rng):
        assert_same(found, expected, expression)


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_texts_and_bytes_compare_as_in_python(name):
    rng, function = np.random.default_rng(1), getattr(operator, name)
    left, right = words(rng, 300), words(rng, 300)
    expected = list(map(unless_null(function), left, right))
    table = pa.table({"a": left, "b": pa.array(right).dictionary_encode()})
    as_bytes = pa.table({"a": pa.array(left, pa.binary()), "b": pa.array(right, pa.binary())})
    for rows in [on_columns, by_row]:
        assert_same(rows(table, function(A, B)), expected, name)
        assert_same(rows(as_bytes, function(A, B)), expected, name)


def test_bytes_are_hashed_and_counted_as_they_are():
    values = [b"\xff\xfe", None, b"", "é".encode()]
    table = pa.table({"a": values})
    for rows in [on_columns, by_row]:
        assert rows(table, A.hash(99)) == list(map(unless_null(lambda a: hashed(a, 99)), values))
        assert rows(table, A.len()) == [2, None, 0, 2]
        assert rows(table, A.is_in([b""])) == [False, None, True, False]


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint16", "uint64"])
def test_an_integer_hashes_the_same_in_any_dtype(dtype):
    info = np.iinfo(dtype)
    values = [info.min, info.max, None, 0, 1, 100]
    expected = list(map(unless_null(lambda a: hashed(a, 10**9 + 7, 5)), values))
    table = pa.table({"a": pa.array(values, dtype)})
    for rows in [on_columns, by_row]:
        assert_same(rows(table, A.hash(10**9 + 7, seed=5)), expected, dtype)


def test_each_item_of_a_list_is_coded(tmp_path):
    rng = np.random.default_rng(2)
    lengths = [None if rng.random() < 0.1 else rng.integers(0, 4) for _ in range(200)]
    ids = [n if n is None else rng.integers(0, len(WORDS), n).tolist() for n in lengths]
    tags = [row and [WORDS[at] for at in row] for row in ids]
    table = pa.table({"a": tags, "b": ids})
    cases = [
        (A.hash(50), tags, lambda row: np.array([hashed(tag, 50) for tag in row], "int64")),
        (B.hash(50), ids, lambda row: np.array([hashed(id, 50) for id in row], "int64")),
        (A.lookup(WORDS), ids, lambda row: np.array(row, "int64")),
        (A == "a", ids, lambda row: np.array(row) == 1),
        (B.is_in([1, 3]), ids, lambda row: np.isin(row, [1, 3])),
        (A.len(), ids, len),
        (B.len(), ids, len),
        (B.slice(1).len(), ids, lambda row: len(row[1:])),
    ]
    for expression, rows, function in cases:
        expected = [None if row is None else function(row) for row in rows]
        for found in through_loaders(table, expression, tmp_path, rng):
            assert_same(found, expected, expression)


def test_numbers_are_found_where_they_compare_equal():
    floats = pa.table({"a": pa.array([0.1, -0.0, float("nan"), 2, None], pa.float32())})
    integers = pa.table({"a": pa.array([2**64 - 1, 2, 0, 7], pa.uint64())})
    for rows in [on_columns, by_row]:
        assert rows(floats, A.lookup([float("nan"), 0, 0.1, 2], default=9)) == [2, 1, 9, 3, None]
        assert rows(integers, A.lookup([-1, 2.0, 0.5, 2**64 - 1, 7], default=9)) == [3, 1, 9, 4]
    for values in [{7, 2}, range(2, 8, 5), np.array([2, 7]), pa.array([2, 7])]:
        assert on_columns(integers, A.is_in(values)) == [False, True, False, True]


def test_an_unknown_value_is_named_with_its_file_and_row(tmp_path):
    pq.write_table(pa.table({"a": ["cat"] * 40 + ["bird"] + ["dog"] * 9}), tmp_path / "x.parquet")
    fields = {"label": Field(source=A.lookup(["cat", "dog"]))}
    loader = sw.Loader(sw.open_table(tmp_path / "x.parquet"), fields, batch_size=10)
    batches = iter(loader)
    assert [next(batches)["label"].tolist() for _ in range(4)] == [[0] * 10] * 4
    with pytest.raises(
        ValueError, match="x.parquet: row 40: lookup: 'bird' is not among.*default="
    ):
        next(batches)


def test_a_dictionary_may_hold_unknown_values_that_no_row_has():
    table = pa.table({"a": pa.DictionaryArray.from_arrays([0, 2, 0, None], ["cat", "bird", "dog"])})
    assert on_columns(table, A.lookup(["dog", "cat"])) == [1, 0, 1, None]


def test_is_null_asks_about_the_row_whatever_it_holds():
    columns = {
        "number": [1.5, None, float("nan")],
        "list": [[None], None, []],
        "jagged": [[[1], [2, 3]], None, [[]]],
        "texts": [["a"], None, [None]],
        "struct": [{"x": 1}, None, {"x": None}],
        "time": pa.array([0, None, 1], pa.timestamp("s")),
        "nothing": pa.nulls(3),
    }
    table = pa.table(columns)
    for name in columns:
        assert on_columns(table, col(name).is_null()) == pc.is_null(table[name]).to_pylist(), name
    assert on_columns(table, col("jagged").len()) == [2, None, 1]


@pytest.mark.parametrize("shape", [(), (3,), (2, 40), (0,)])
def test_stack_is_numpys_along_the_last_axis(shape):
    rng = np.random.default_rng(3)
    for dtypes in ["? ?", "u1 i1", "i2 f2 ?", "i8 f4", "u8 i4", "f4 f4 f4", "i2"]:
        items = [rng.integers(0, 2, (150, *shape)).astype(dtype) for dtype in dtypes.split()]
        columns = {f"c{number}": item for number, item in enumerate(items)}
        for rows in [on_columns, by_row]:
            found = rows(sw.Table(columns), sw.stack(columns))
            assert_same(found, list(np.stack(items, -1)), dtypes)


def test_stack_takes_ragged_items_of_one_shape_and_keeps_the_mask_of_their_padding():
    table = pa.table({"a": [[1, 2], [], None, [3]], "b": [[4, 5], [], [6], [7, 8]]})
    found = on_columns(table[:3], sw.stack("ab"[at] for at in (0, 1)))
    assert_same(found, [[[1, 4], [2, 5]], np.zeros((0, 2), int), None], "stack")
    with pytest.raises(ValueError, match=r"row 3: stack: item 1 has shape \[2\]"):
        on_columns(table, sw.stack([A, B]))
    both = sw.stack([A.pad_jagged(), A.pad_jagged() * 2])
    field = Field(source=both, mask="mask", mask_axes=(0, 1, 2))
    mask = sw.Collator({"y": field})(pa.table({"a": [[[1], [2, 3]]]}))["mask"]
    assert mask.tolist() == [[[[True, True], [False, False]], [[True, True], [True, True]]]]


@pytest.mark.parametrize("count", [0, 1, 4, 5, 900])
def test_numbers_are_found_among_few_values_and_many(count):
    rng = np.random.default_rng(count)
    values, rows = (rng.integers(-9 - count, 9 + count, n) << 32 for n in [count, 500])
    places = [values.tolist().index(row) if row in values else -2 for row in rows]
    assert on_columns({"a": rows}, A.lookup(values, default=-2)) == places
    assert on_columns({"a": rows}, A.is_in(values)) == np.isin(rows, values).tolist()


def test_plus_joins_text_as_in_python():
    a, b = ["Größe", "", None, "x"], ["?", "b", "c", None]
    table = pa.table({"a": a, "b": b, "many": [["p", None], [], None, ["q"]], "n": range(4)})
    made = {"y": "<" + A + "\n" + col("b"), "z": "at " + col("many") + col("b")}
    assert all(pickle.loads(pickle.dumps(sum)).equals(sum) for sum in made.values())
    found = sw.Table(table).with_columns(**made)
    assert found["y"] == [
        None if None in pair else "<{}\n{}".format(*pair) for pair in zip(a, b, strict=True)
    ]
    assert found["z"] == [["at p?", None], [], None, None]
    assert on_columns(table, (A.apply(str.upper) + "!").len()) == [7, 1, None, 2]
    for mixed in [A + col("n"), col("n") + A, col("n") + "s", col("n").apply(abs) + "s"]:
        with pytest.raises(TypeError, match="joined only with text"):
            sw.Table(table).with_columns(y=mixed)


def test_a_null_row_is_filled_from_another_column_as_pyarrow_coalesces(tmp_path):
    rng = np.random.default_rng(0)
    a, b = (pa.array(rng.integers(99, size=300, dtype=t), mask=rng.random(300) < 0.4) for t in "Bi")
    table, filled = pa.table({"a": a, "b": b}), A.fill_null(col("b"))
    assert pickle.loads(pickle.dumps(filled)).equals(filled)
    expected = [None if n is None else np.int32(n) for n in pc.coalesce(a, b).to_pylist()]
    routes = [on_columns(table, filled), by_row(table, filled)]
    for found in [*routes, *through_loaders(table, filled, tmp_path, rng)]:
        assert_same(found, expected, filled)
    for rows in [[b"jpg", b"png"], ["x", "y"], [["x"], ["y", "z"]], [[1], [2, 3]]]:
        pair = pa.table({"a": [rows[0], None, None], "b": [rows[1], rows[1], None]})
        assert pa.table(sw.Table(pair).with_columns(a=filled).to_arrow("list"))[
            "a"
        ].to_pylist() == [*rows, None]
    with pytest.raises(TypeError, match="are text, but the others are numbers"):
        sw.Table({"a": ["x"], "b": [1]}).with_columns(a=filled)
