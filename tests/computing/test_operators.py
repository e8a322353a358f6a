"""Operators and mathematical functions against NumPy 2."""

import copy
import decimal
import operator
import pickle

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from compute_tools import assert_same, by_row, on_columns, through_loaders

import stridewise as sw
from stridewise import Field, col

INTEGERS = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_"]
A, B = col("a"), col("b")


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def numbers(rng, dtype, count):
    """Small values, and the ends of the dtype's range."""
    if dtype == "bool":
        return rng.random(count) < 0.5
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, low + 1, high - 1, high, high // 2 + 1, *range(max(low, -7), 8)]
    else:
        info = np.finfo(dtype)
        pool = [np.nan, np.inf, -np.inf, 0.0, -0.0, info.max, info.smallest_subnormal, 0.1, -3, 7]
        pool += list(rng.normal(0, 100, 10))
    return np.array(pool, dtype)[rng.integers(0, len(pool), count)]


def is_exact(name, left, right, result):
    """Where NumPy's integer is the true one: it neither wrapped nor was divided by zero."""
    if result.dtype.kind not in "iu":
        return np.ones(len(result), bool)
    sides = [np.broadcast_to(side, result.shape).tolist() for side in (left, right)]
    function, divides = getattr(operator, name), name in ["floordiv", "mod"]
    triples = zip(*sides, result.tolist(), strict=True)
    return np.array([not (divides and b == 0) and function(a, b) == c for a, b, c in triples])


def made(expression, **columns):
    return sw.Collator({"y": Field(source=expression)})(columns)["y"]


def check(name, left, right, expression):
    """`expression`, over columns of those sides that are arrays, is what NumPy makes of them."""
    columns = {key: side for key, side in [("a", left), ("b", right)] if np.ndim(side)}
    try:
        expected = getattr(operator, name)(left, right)
    except (TypeError, OverflowError) as error:
        with pytest.raises(OverflowError if isinstance(error, OverflowError) else TypeError):
            made(expression, **columns)
        return
    exact = is_exact(name, left, right, expected)
    if exact.any():
        found = made(expression, **{key: side[exact] for key, side in columns.items()})
        np.testing.assert_array_equal(
            found, expected[exact], f"{expression} {columns}", strict=True
        )
        zeros = expected[exact] == 0
        assert (np.signbit(found[zeros]) == np.signbit(expected[exact][zeros])).all()
    for row in np.flatnonzero(~exact)[:3]:
        with pytest.raises((OverflowError, ValueError), match="overflows|has no value"):
            made(expression, **{key: side[[row]] for key, side in columns.items()})


@pytest.mark.parametrize("name", COMPARISONS + ARITHMETIC)
def test_columns_of_any_two_dtypes_combine_as_in_numpy(name):
    rng = np.random.default_rng(0)
    for left in DTYPES:
        for right in DTYPES:
            sides = numbers(rng, left, 300), numbers(rng, right, 300)
            check(name, *sides, getattr(operator, name)(A, B))


@pytest.mark.parametrize("name", COMPARISONS + ARITHMETIC)
def test_constants_on_either_side_combine_as_in_numpy(name):
    rng, function = np.random.default_rng(1), getattr(operator, name)
    plain = [True, 0, 3, -2, 300, 2**40, 2**63, -(2**70), 0.1, -2.5, 1e300, float("nan")]
    typed = [np.int8(-3), np.uint64(5), np.int64(-1), np.float32(0.1), np.float64(0.1), np.True_]
    for dtype in DTYPES:
        values = numbers(rng, dtype, 300)
        for constant in plain + typed:
            # NumPy refuses these beside booleans, where we compare them exactly.
            is_huge = type(constant) is int and abs(constant) >= 2**63
            if is_huge and dtype == "bool" and name in COMPARISONS:
                continue
            check(name, values, constant, function(A, constant))
            check(name, constant, values, function(constant, B))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["negative", "invert", "abs", "sqrt", "log", "log1p"])
def test_functions_of_one_column_are_numpys(name, dtype):
    values = numbers(np.random.default_rng(2), dtype, 200)
    step = {"negative": -A, "invert": ~A}.get(name) if name in ["negative", "invert"] else None
    expression = getattr(A, name)() if step is None else step
    try:
        expected = getattr(np, name)(values)
    except TypeError:
        with pytest.raises(TypeError):
            made(expression, a=values)
        return
    exact = np.ones(len(values), bool)
    if name in ["negative", "abs"] and dtype in INTEGERS:
        exact = expected.astype(object) == getattr(np, name)(values.astype(object))
    found = made(expression, a=values[exact])
    assert_same([found], [expected[exact]], expression, ulps=2 if "log" in name else 0)
    for row in np.flatnonzero(~exact)[:3]:
        with pytest.raises(OverflowError):
            made(expression, a=values[[row]])


@pytest.mark.parametrize("name", ["log", "log1p"])
def test_logarithms_are_within_one_unit_of_the_last_place(name):
    rng = np.random.default_rng(3)
    near_one = rng.uniform(0.5, 2, 400) - (name == "log1p")
    values = np.concatenate([2.0 ** rng.uniform(-1074, 1023, 300), near_one, np.arange(2.0, 200)])
    if name == "log1p":
        values = np.concatenate([values, -(2.0 ** rng.uniform(-60, 0, 200))])
    found = made(getattr(A, name)(), a=values)
    for value, result in zip(values.tolist(), found.tolist(), strict=True):
        with decimal.localcontext(prec=2000):
            argument = decimal.Decimal(value) + (name == "log1p")
        error = abs(decimal.Decimal(result) - argument.ln())
        assert error < decimal.Decimal(abs(np.spacing(result))), value


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_clip_is_numpys(dtype):
    rng = np.random.default_rng(4)
    values, others = numbers(rng, dtype, 100), numbers(rng, "int16", 100)
    for low, high in [(1, 5), (None, 3), (2, None), (0.5, 4), (-1000, 2**64), (np.int16(1), 6)]:
        expected = np.clip(values, low, high)
        np.testing.assert_array_equal(made(A.clip(low, high), a=values), expected, strict=True)
    found = made(A.clip("b", 5), a=values, b=others)
    np.testing.assert_array_equal(found, np.clip(values, others, 5), strict=True)


def test_bfloat16_rounds_after_each_step_as_in_ml_dtypes():
    a, b = np.random.default_rng(5).normal(size=(2, 100)).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(made((A * B + A) / B, a=a, b=b), (a * b + a) / b, strict=True)


def random_table(rng, count):
    def column(make, type):
        return pa.array([None if rng.random() < 0.1 else make(row) for row in range(count)], type)

    lengths = rng.integers(0, 5, count)
    return pa.table(
        {
            "n": column(lambda _: int(rng.integers(1, 9)), pa.uint8()),
            "x": column(lambda _: rng.normal(), pa.float32()),
            "flag": column(lambda _: bool(rng.random() < 0.5), pa.bool_()),
            "ids": column(lambda row: rng.integers(1, 99, lengths[row]), pa.list_(pa.int32())),
            "ws": column(lambda row: rng.random(lengths[row]), pa.list_(pa.float64())),
            "xyz": pa.FixedSizeListArray.from_arrays(rng.integers(-9, 9, 3 * count, "int16"), 3),
        }
    )


GRID = np.array([[1], [2]], "int8")
# Each takes expressions or NumPy's arrays, and names its columns by its parameters.
FORMULAS = [
    lambda n, x: (n - 1) * x + 100 // n,
    lambda n, flag, x: ~flag & (n % 2 == 0) | (x > 0.25),
    lambda ids, n: -(ids // n) % 7 - 1,
    lambda ids, ws: abs(ids * ws - 20) >= ids / 2,
    lambda xyz, n: xyz / n - [0.5, 1, 2],
    lambda xyz, x: GRID * xyz + x,
    lambda ids: ids * GRID,
]


@pytest.mark.parametrize("seed", range(len(FORMULAS)))
def test_rows_broadcast_and_nulls_pass_by_every_route(seed, tmp_path):
    rng, formula = np.random.default_rng(seed), FORMULAS[seed]
    table = random_table(rng, 300)
    names = formula.__code__.co_varnames
    dtypes = [getattr(t := table[name].type, "value_type", t).to_pandas_dtype() for name in names]
    expected = [
        None if None in row else formula(*map(np.array, row, dtypes))
        for row in zip(*(table[name].to_pylist() for name in names), strict=True)
    ]
    expression = formula(*map(col, names))
    routes = [on_columns(table, expression), by_row(table, expression)]
    for found in [*routes, *through_loaders(table, expression, tmp_path, rng)]:
        assert_same(found, expected, expression)


def test_a_null_row_cannot_overflow_or_divide_by_zero():
    some, none = pa.array([None, 4, None], pa.uint8()), pa.nulls(3, pa.uint8())
    assert made((8 // A - 1).fill_null(9), a=some).tolist() == [9, 1, 9]
    assert made((8 // A - 1).fill_null(9), a=none).tolist() == [9, 9, 9]


def test_null_elements_and_jagged_lists_stay_so():
    table = pa.table(
        {"a": [[1, None, 3], [None], []], "b": [[2, 2, None], [0], []], "n": [2, 3, 4]}
    )
    found = on_columns(table, (col("n") * (12 // A) + B).fill_null(-1))
    assert [row.tolist() for row in found] == [[26, -1, -1], [-1], []]
    jagged = pa.table({"a": [[[1], [2, 3]]], "n": [10]})
    for expression in [(col("n") * A).pad_jagged(), col("n") * A.pad_jagged()]:
        batch = sw.Collator({"y": Field(source=expression, mask="m", mask_axes=(0, 1))})(jagged)
        assert batch["y"].tolist() == [[[10, 0], [20, 30]]]
        assert batch["m"].tolist() == [[[True, False], [True, True]]]


def test_a_row_that_spans_many_packs_is_computed_only_where_it_is_read():
    ids = np.arange(1, 3001, dtype="uint16")
    table = sw.Table({"a": [ids], "n": np.array([3], "uint16")})
    expression = sw.concat_list([60_000 // (A + col("n")) - 1, A % (A + 1)])
    fields = {"y": Field(source=expression, packed=True)}
    loader = sw.Loader(table, fields, batch_size=2, pack_to=100, packing="wrapped")
    found = np.concatenate([batch["y"].ravel() for batch in loader])
    assert found.tolist() == [*(60_000 // (ids + 3) - 1), *ids]


def test_an_error_names_the_file_the_row_and_the_step_and_its_advice_works(tmp_path):
    values = np.ones(100, "uint8")
    values[57] = 200
    sw.write_table({"a": values}, tmp_path / "counts.parquet")

    def run(expression):
        source = sw.open_table(tmp_path / "counts.parquet")
        loader = sw.Loader(source, {"y": Field(source=expression)}, batch_size=16, shuffle=True)
        return max(batch["y"].max() for batch in loader)

    message = (
        r'counts.parquet: row 57: operator \+: 200 \+ 100 overflows uint8; add .cast\("int64"\)'
    )
    with pytest.raises(OverflowError, match=message):
        run(A + 100)
    assert run(A.cast("int64") + 100) == 300
    with pytest.raises(ValueError, match=r"row 57: operator //: 5 // 0 has no value"):
        run(5 // (200 - A))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        (col("text") + 1, TypeError, "text, not numbers"),
        (col("text") == 1, TypeError, "text, and cannot be compared with numbers"),
        (col("byte") == "1", TypeError, "numbers, and cannot be compared with text"),
        (col("text") == b"1", TypeError, "text, and cannot be compared with bytes"),
        (col("byte") + 256, OverflowError, "256 does not fit uint8"),
        (col("real") & col("real"), TypeError, "parentheses"),
        (col("pair") + [1, 2, 3], ValueError, r"shapes \[2\] and \[3\]"),
        (col("when") > 0, TypeError, "int64"),
        (col("real").hash(10), TypeError, "text or integers"),
        (col("real").len(), TypeError, "no length"),
        (col("byte").is_in(["a"]), TypeError, "cannot be compared"),
        (col("text").lookup([1]), TypeError, "cannot be compared"),
        (sw.stack(["byte", "pair"]), ValueError, "no shape in common"),
        (sw.stack(["byte", "text"]), TypeError, "item 1: the rows are text"),
    ],
    ids=str,
)
def test_what_the_types_show_is_refused_when_the_loader_is_made(expression, error, message):
    columns = {"text": ["a"], "byte": pa.array([1], pa.uint8()), "real": [0.5]}
    columns["pair"] = pa.array([[1, 2]], pa.list_(pa.int64(), 2))
    columns["when"] = pa.array([0], pa.timestamp("s"))
    with pytest.raises(error, match=f'field "y".*{message}'):
        sw.Loader(pa.table(columns), {"y": Field(source=expression)}, batch_size=1)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: bool(A), TypeError, "equals"),
        (lambda: 0 < A < 1, TypeError, "parentheses"),
        (lambda: A in [1, 2], TypeError, "is_in"),
        (lambda: A == None, TypeError, "is_null"),
        (lambda: A == ["x", "y"], TypeError, "is_in"),
        (lambda: A - "b", TypeError, r"col\(name\)"),
        (lambda: A.clip(), ValueError, "bound"),
        (lambda: A.clip(2, 1), ValueError, "above"),
        (lambda: A.hash(0), ValueError, "buckets"),
        (lambda: A.is_in("abc"), TypeError, "list of values"),
        (lambda: A.is_in([1, "a"]), TypeError, "all text"),
        (lambda: A.is_in([None]), TypeError, "fill_null"),
        (lambda: A.lookup({"a", "b"}), TypeError, "sorted"),
        (lambda: A.lookup({"a": 5}), TypeError, "mapping"),
        (lambda: sw.stack([]), ValueError, "no items"),
        (lambda: sw.stack("a"), TypeError, "list of items"),
    ],
)
def test_misuse_is_refused_at_once(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


WRITTEN = [
    "col('a') + 1",
    "col('a') + 1.0",
    "col('a') + True",
    "1 + col('a')",
    "(2 - col('a')) // (col('b') % -3)",
    "((col('a') >= 0.5) & (~col('b'))) | (col('c') != 'it\\'s')",
    "(-col('a')).abs().log().log1p().sqrt()",
    "col('a') == b'\\x00\\'b'",
    "col('a') / np.array([[0.5, 2.0]], 'float32')",
    "np.array(3, 'int8') * col('a')",
    "(col('a') < 1).clip(None, 'b').clip(0, None)",
    "col('a').is_in(['x', 'y']).is_null()",
    "col('a').lookup([1, 2.5], default=-1).hash(10, seed=3).len()",
    "stack(['a', col('b') * 2])",
]


@pytest.mark.parametrize("text", WRITTEN)
def test_operators_print_compare_and_pickle_as_written(text):
    def make(text):
        return eval(text, {"col": col, "stack": sw.stack, "np": np})

    expression = make(text)
    for other in [make(text), pickle.loads(pickle.dumps(expression)), copy.deepcopy(expression)]:
        assert other.equals(expression) and hash(other) == hash(expression)
        assert repr(other) == text.replace("None, 'b'", "None, col('b')")
    assert [make(other).equals(expression) for other in WRITTEN].count(True) == 1


def test_fields_compare_by_value():
    def field(source=A + 1, mean=(1.0, 2.0), pad=float("nan")):
        return Field(source=source, mean=np.array(mean), pad_value=pad, dtype="float32")

    assert field() == field(A + 1) == pickle.loads(pickle.dumps(field()))
    assert len({field(), field()}) == 1
    for other in [field(A + 2), field("a"), field(mean=(1.0, 3.0)), field(pad=0), Field(), None]:
        assert field() != other


def test_an_array_is_copied_when_it_is_given():
    scale = np.array([1, 2])
    expression = A * scale
    scale[:] = 0
    assert made(expression, a=[3]).tolist() == [[3, 6]]


def test_a_test_for_nulls_decides_beside_a_null_as_in_pyarrow():
    table = pa.table({"a": [1, 5, None, None, 5], "b": [None, 2, 2, None, None]})
    a, b = sw.col("a"), sw.col("b")
    is_null, is_large = pc.is_null(table["a"]), pc.greater(table["b"], 1)
    cases = [
        (a.is_null() | (b > 1), pc.or_kleene(is_null, is_large)),
        ((b > 1) & ~a.is_null(), pc.and_kleene(is_large, pc.invert(is_null))),
        (a.is_null() | b.is_null() | (a < b), pa.array([True, False, True, True, True])),
        ((a > 1) | (b > 1), pc.or_(pc.greater(table["a"], 1), is_large)),
    ]
    for condition, expected in cases:
        for route in [on_columns, by_row]:
            assert_same(route(table, condition), expected.to_pylist(), condition)
        assert len(sw.Table(table).filter(condition)) == pc.sum(expected).as_py()


@pytest.mark.parametrize("shape", [(), (5,), (4, 3)])
def test_selections_of_small_rows_are_numpys_by_every_route(shape, tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 3, (2, 300, *shape), "uint8")
    nulls = [set(rng.choice(300, 30)) for _ in "ab"]
    kind = pa.uint8()
    for extent in reversed(shape):
        kind = pa.list_(kind, extent)
    # Parquet holds no null in the place of a list of one size.
    nulls = nulls if shape == () else [set(), set()]
    table = pa.table(
        {
            name: pa.array([None if n in null else x.tolist() for n, x in enumerate(rows)], kind)
            for name, rows, null in zip("ab", [a, b], nulls, strict=True)
        }
    )
    cases = [
        (A.where(B, -1), np.where(b, a.astype("int16"), -1), nulls[0] | nulls[1]),
        (A.full_like(7), np.full_like(a, 7), nulls[0]),
    ]
    for part in [slice(1, -1), slice(-2, None), slice(3, 2)] if shape else []:
        cases.append((A.slice(part.start, part.stop), a[:, part], nulls[0]))
    for expression, rows, null in cases:
        expected = [None if n in null else row for n, row in enumerate(rows)]
        routes = [on_columns(table, expression), by_row(table, expression)]
        for found in [*routes, *through_loaders(table, expression, tmp_path, rng)]:
            assert_same(found, expected, expression)
