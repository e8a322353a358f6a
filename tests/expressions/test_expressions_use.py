"""Expressions as values, their random draws, users' functions, and mistakes."""

import copy
import multiprocessing
import pickle
import threading
import traceback

import numpy as np
import pyarrow as pa
import pytest

import stridewise as sw
from stridewise import Field, col, concat_list

WRITTEN = [
    "col('a.b')",
    "col('it\\'s').slice(1).slice(-3, -1).cast('float16')",
    "concat_list(['a', col('b').full_like(-100), 2, [0.5, 3]])",
    "col('a').where('mask', -100).fill_null(float('nan')).pad_jagged().pad_jagged(1)",
    "col('a').window([-1, 0], within='episode', edge=0).in_bounds()",
    "col('a').center_crop((2,)).random_crop(5, key=1).random_flip(axis=0, p=0.25, key=2)",
    "col('a').apply(divmod, with_columns=['b', col('c').slice(1)], random=True)",
]


def make(text):
    return eval(text, {"col": col, "concat_list": concat_list})


@pytest.mark.parametrize("text", WRITTEN)
def test_expressions_print_compare_and_pickle_as_written(text):
    expression = make(text)
    for other in [make(text), pickle.loads(pickle.dumps(expression)), copy.deepcopy(expression)]:
        assert other.equals(expression)
        assert (hash(other), repr(other)) == (hash(expression), text)
    assert [make(other).equals(expression) for other in WRITTEN].count(True) == 1
    assert repr(pickle.loads(pickle.dumps(Field(source=expression)))) == f"Field(source={text})"


def test_equality_is_by_value_and_by_the_identity_of_functions():
    first, second = (lambda row: row), (lambda row: row)
    assert col("a").apply(first).equals(col("a").apply(first))
    assert not col("a").apply(first).equals(col("a").apply(second))
    assert concat_list(["a"]).equals(concat_list([col("a")]))
    assert col("a").random_flip(None, p=0.5).equals(col("a").random_flip())
    assert not col("a").random_flip().equals(col("a").random_flip(key=1))
    assert not col("a").equals("a")


RAMPS = {"x": np.tile(np.arange(12), (600, 1))}


def starts(source, expression, **options):
    return sw.Collator({"y": Field(source=expression)})(source, **options)["y"][:, 0].tolist()


def test_a_random_crop_starts_anywhere_alike_and_a_flip_keeps_its_odds():
    batch = sw.Collator({"y": Field(source=col("x").random_crop(10))})(RAMPS, seed=0)["y"]
    assert (np.diff(batch) == 1).all()
    assert np.bincount(batch[:, 0]).tolist() == pytest.approx([200] * 3, abs=45)
    flips = starts(RAMPS, col("x").random_flip(0, p=0.2), seed=0)
    assert flips.count(11) == pytest.approx(120, abs=40) and set(flips) == {0, 11}
    assert starts(RAMPS, col("x").random_crop(99)) == [0] * 600


def test_an_image_and_its_mask_stay_aligned_and_a_key_gives_another_view(threads):
    masks = [np.arange(n * 9).reshape(n, 9) for n in range(3, 43)]
    table = {"image": [np.dstack([mask] * 3) for mask in masks], "mask": masks}

    def view(source, key=0):
        return Field(source=source.random_crop((5, 4), key=key).random_flip(key=key))

    fields = {
        "a": view(col("image").cast("int32")),
        "b": view(col("mask")),
        "c": view(col("mask"), 1),
    }
    for batch in [sw.Collator(fields)(table), *sw.Loader(table, fields, batch_size=20)]:
        assert np.array_equal(batch["a"][..., 2], batch["b"])
        assert (batch["b"] != batch["c"]).any(axis=(1, 2)).mean() > 0.6


def test_two_steps_of_a_kind_draw_apart():
    twice = starts(RAMPS, col("x").random_flip(0).random_flip(0), seed=0)
    assert twice.count(11) == pytest.approx(300, abs=60)


def test_a_collator_draws_afresh_unless_it_is_given_a_seed():
    crop = col("x").random_crop(2)
    assert starts(RAMPS, crop) != starts(RAMPS, crop)
    assert starts(RAMPS, crop, seed=1) == starts(RAMPS, crop, seed=1) != starts(RAMPS, crop, seed=2)


def test_a_loaders_draws_follow_the_row_and_the_epoch_and_survive_a_resume(threads):
    table = {"x": np.tile(np.arange(999), (40, 1)), "id": np.arange(40)}
    fields = {"y": Field(source=col("x").random_crop(1)), "id": Field()}

    def loader(**options):
        return sw.Loader(table, fields, **{"batch_size": 8} | options)

    def drawn(batches):
        pairs = (zip(b["id"].tolist(), b["y"][:, 0].tolist(), strict=True) for b in batches)
        return sorted(pair for batch in pairs for pair in batch)

    twice = loader()
    first = drawn(twice)
    assert drawn(twice) != first == drawn(loader(shuffle=True, batch_size=3, prefetch=0))
    assert (
        drawn(
            [
                *loader(rank=0, world_size=2, batch_size=5),
                *loader(rank=1, world_size=2, batch_size=5),
            ]
        )
        == first
    )
    assert len(set(drawn(loader(indices=[7] * 8)))) > 5
    stopped, resumed = loader(shuffle=True), loader(shuffle=True)
    before = next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert drawn([before, *resumed]) == first


def report_starts(queue):
    queue.put(starts(RAMPS, col("x").random_crop(2)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_workers_draw_differently():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    report_starts(queue)
    workers = [context.Process(target=report_starts, args=[queue]) for _ in range(2)]
    drawn = [queue.get(timeout=60)]
    for worker in workers:
        worker.start()
        drawn.append(queue.get(timeout=60))
        worker.join()
    assert len(set(map(tuple, drawn))) == 3


def test_a_function_gets_arrays_numbers_bytes_and_text():
    files = [{"bytes": b"\0\xff", "path": "a.wav"}, {"bytes": None, "path": "b.wav"}]
    columns = {"x": [[1, 2], [3]], "n": [7, None], "text": ["é", ""], "blob": [b"", b"z"]}
    table, seen = pa.table(columns | {"file": files}), []

    def note(row, *others):
        assert not row.flags.writeable and row.flags.c_contiguous
        seen.append((row.tolist(), *others))
        return len(row)

    source = col("x").random_flip(0, p=1).apply(note, with_columns=["n", "text", "blob", "file"])
    for examples in [table, table.to_pylist()]:
        seen.clear()
        assert sw.Collator({"y": Field(source=source)})(examples)["y"].tolist() == [2, 1]
        assert seen == [([2, 1], 7, "é", b"", b"\0\xff"), ([3], None, "", b"z", "b.wav")]
        assert type(seen[0][1]) is int


def test_what_fields_share_is_made_once_a_row_on_the_callers_thread(threads):
    callers = []

    def double(row):
        callers.append(threading.get_ident())
        return row * 2

    fields = {
        "head": Field(source=col("x").apply(double).slice(0, 2)),
        "tail": Field(source=concat_list([col("x").apply(double).slice(-1), 5])),
    }
    batch = sw.Collator(fields)(RAMPS)
    assert callers == [threading.get_ident()] * 600
    assert (batch["head"] == [0, 2]).all() and (batch["tail"] == [22, 5]).all()


def test_a_function_may_reuse_its_result_and_vary_its_dtype():
    scratch = np.zeros(2, "uint8")

    def fill(number):
        scratch[:] = number
        return {3: np.int8([-1]), 4: None}.get(number, scratch)

    field = Field(source=col("n").apply(fill), nulls="pad")
    expected = np.int16([[1, 1], [200, 200], [-1, 0], [0, 0]])
    found = sw.Collator({"y": field})({"n": [1, 200, 3, 4]})["y"]
    np.testing.assert_array_equal(found, expected, strict=True)


def noise(row, rng):
    return rng.random(2)


def test_a_random_function_gets_a_generator_that_follows_the_seed():
    collator = sw.Collator({"y": Field(source=col("x").apply(noise, random=True))})
    first = collator(RAMPS, seed=3)["y"]
    assert np.array_equal(pickle.loads(pickle.dumps(collator))(RAMPS, seed=3)["y"], first)
    assert len(np.unique(first)) == 1200


def test_a_functions_exception_arrives_with_its_traceback_and_the_row():
    class Unreadable(Exception):
        pass

    def decode(number):
        if number == 70:
            raise Unreadable("no good")
        return number

    table, fields = {"n": np.arange(10) * 10}, {"y": Field(source=col("n").apply(decode))}
    loader = sw.Loader(table, fields, batch_size=3, shuffle=True)
    for work in [lambda: sw.Collator(fields)(table), lambda: list(loader)]:
        with pytest.raises(Unreadable) as raised:
            work()
        text = "".join(traceback.format_exception(raised.value))
        assert "in decode" in text and 'field "y"' in text and "row 7" in text


def nested(depth):
    expression = col("x")
    for _ in range(depth):
        expression = expression.slice(0)
    return expression


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: concat_list([1, 2]), ValueError, "must be a column"),
        (lambda: concat_list("ab"), TypeError, "list of items"),
        (lambda: concat_list(["a", None]), TypeError, "item 1.*None"),
        (lambda: col("x").where(1, 0), TypeError, "name or an expression"),
        (lambda: col("x").random_flip(p=2), ValueError, "probability"),
        (lambda: col("x").center_crop(0), ValueError, "at least 1"),
        (lambda: col("x").random_crop((2, -1)), ValueError, "negative"),
        (lambda: col("x").random_flip().window([0]), ValueError, "after the window"),
        (lambda: col("x").window([]), ValueError, "one offset"),
        (lambda: col("x").window([0], edge="wrap"), ValueError, "repeat"),
        (lambda: col("x").in_bounds(), ValueError, "window"),
        (lambda: col("x").apply(3), TypeError, "function"),
        (lambda: sw.Collator({"y": Field(source=col("x").window([0]))}), ValueError, "Loader"),
        (lambda: nested(100_000), ValueError, "at most 200 steps"),
        (lambda: Field(mask=True), TypeError, 'a name.*mask="attention_mask"'),
        (lambda: Field(max_length=512), TypeError, "truncate_to"),
        (lambda: Field(pad_to_multiple_of=8), TypeError, "did you mean 'multiple_of'"),
        (lambda: Field(pad_to="longest"), TypeError, "pad_to.*a length.*padded to the longest"),
        (lambda: Field(source=len), TypeError, r"col\(name\).apply"),
        (lambda: Field(source=["a", "b"]), TypeError, "concat_list"),
        (lambda: sw.Collator({"y": col("x")}), TypeError, r"found Expr.*Field\(source="),
        (lambda: starts([[1], [2]], "x"), TypeError, '"y": row 0: expected a dict.*not list'),
        (lambda: Field(documents="lengths"), ValueError, "packed"),
        (lambda: Field(segments="segments"), ValueError, "packed"),
    ],
)
def test_a_wrong_argument_raises_at_once(call, error, words):
    with pytest.raises(error, match=words):
        call()


TABLE = {
    "ids": [[1, 2], [3], [4, 300]],
    "mask": [[1, 0], [1], [1]],
    "n": np.array([1, 2, 300]),
    "big": np.zeros((3, 2), "uint64"),
    "three": np.zeros((3, 3), "float32"),
    "boxes": np.zeros((3, 2, 4), "float32"),
    "text": ["a", "b", "c"],
}


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        (col("ids").where("lost", 0), KeyError, 'no column "lost"'),
        (col("big").full_like(-100), OverflowError, "-100 does not fit uint64"),
        (concat_list(["ids", "three"]), TypeError, "int64 and of float32; cast"),
        (concat_list(["three", "boxes"]), ValueError, "axes"),
        (col("three").where("big", 0), ValueError, r"\[2\].*\[3\]"),
        (col("n").slice(1), ValueError, "scalars"),
        (col("text").cast("int64"), TypeError, "text, not numbers"),
        (col("ids").random_flip(), (ValueError, IndexError), "axis 1"),
        (col("ids").center_crop((2, 2)), ValueError, "2 axes"),
    ],
    ids=str,
)
def test_what_the_schema_shows_raises_when_the_loader_is_made(expression, error, words):
    with pytest.raises(error, match=f'field "y".*{words}'):
        sw.Loader(TABLE, {"y": Field(source=expression)}, batch_size=2)


@pytest.mark.parametrize(
    ("field", "error"),
    [
        (Field(source=col("ids").where("mask", 0)), ValueError),
        (Field(source=col("ids").cast("uint8")), OverflowError),
        (Field(source=col("n").cast("uint8")), OverflowError),
        (Field(source=concat_list(["n", 1]), dtype="uint8"), OverflowError),
        (Field(source=concat_list(["ids", 1]), dtype="uint8"), OverflowError),
        (Field(source="n", dtype="uint8"), OverflowError),
        (Field(source="ids", dtype="uint8", packed=True), OverflowError),
    ],
    ids=str,
)
def test_other_mistakes_name_the_row_of_the_table(field, error):
    loader = sw.Loader(TABLE, {"y": field}, batch_size=40, indices=[0] * 30 + [2])
    with pytest.raises(error, match=r'field "y": row 2\b'):
        list(loader)


def test_columns_of_differing_lengths_are_refused():
    with pytest.raises(ValueError, match='"b" has 1 rows, but column "a" has 2'):
        starts({"a": [[1], [2]], "b": [[3]]}, concat_list(["a", "b"]))
