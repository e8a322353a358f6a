"""What `apply` takes and gives besides arrays, and on how many threads."""

import threading
import time
import weakref

import numpy as np
import pyarrow as pa
import pytest
from row_tools import plain

import stridewise as sw
from stridewise import Field, col


def applied(function, rows, **options):
    return sw.Collator({"x": Field(source=col("x").apply(function), **options)})(rows)["x"]


@pytest.mark.parametrize(
    "rows",
    [
        [["a", "b"], ["c"]],
        [[b"a", b"b"], [b"c"]],
        [[{"a": 1}, {"a": 2}], [{"a": 3}]],
        [[[1], [2, 3]], [[4]]],
    ],
)
def test_it_is_given_any_list(rows):
    assert applied(len, pa.table({"x": rows})).tolist() == [2, 1]
    assert applied(len, {"x": rows}).tolist() == [2, 1]


def test_an_empty_list_takes_the_dtype_and_the_axes_of_the_other_rows():
    lengths = applied(lambda text: [len(word) for word in text.split()], {"x": ["a cat", ""]})
    assert lengths.tolist() == [[1, 3], [0, 0]] and lengths.dtype == np.int64
    boxes = applied(lambda count: [[1, 2]] * count, {"x": [0, 1]})
    assert boxes.tolist() == [[[0, 0]], [[1, 2]]]
    assert applied(str.split, {"x": ["", "a cat"]}) == [[], ["a", "cat"]]
    joined = sw.concat_list([col("x").apply(lambda count: [1] * count), 2])
    assert sw.Collator({"x": Field(source=joined)})({"x": [0, 1]})["x"].tolist() == [[2, 0], [1, 2]]


def test_dicts_keep_their_arrays_and_the_digits_of_their_numbers():
    (row,) = applied(lambda n: {"boxes": np.ones((n, 4), "float32"), "score": 0.1}, {"x": [2]})
    assert row["boxes"].dtype == np.float32 and row["boxes"].shape == (2, 4) and row["score"] == 0.1


def test_arrays_in_a_result_are_copied_and_those_in_an_argument_are_read_only():
    reused = np.zeros(1)

    def reuse(row):
        assert not row["ids"].flags.writeable
        reused[:] = row["ids"]
        return {"ids": reused}

    rows = [{"ids": [1]}, {"ids": [2]}]
    assert plain(applied(reuse, pa.table({"x": rows}))) == rows


def test_text_that_it_gives_is_a_row_for_the_next_step():
    source = col("x").apply(str.split).slice(1).sample().apply(str.upper).fill_null("none")
    assert sw.Collator({"x": Field(source=source)})({"x": ["a cat", "a"]})["x"] == ["CAT", "none"]


def test_mistakes_in_a_result_are_named():
    with pytest.raises(TypeError, match='"a": item 1: expected an array'):
        applied(lambda row: {"a": ["b", object()]}, {"x": [1]})
    with pytest.raises(TypeError, match="key must be a str, not 1"):
        applied(lambda row: {1: 2}, {"x": [1]})
    with pytest.raises(TypeError, match="dtype needs numbers, but the rows are lists of text"):
        applied(str.split, {"x": ["a"]}, dtype="int64")


class Counter:
    """Notes the most calls that ran at once."""

    def __init__(self):
        self.lock = threading.Lock()
        self.running = self.most = 0

    def call(self, row):
        with self.lock:
            self.running += 1
            self.most = max(self.most, self.running)
        time.sleep(0.002)
        with self.lock:
            self.running -= 1
        return row


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_bounds_the_calls_of_all_fields_and_callers(threads):
    counter = Counter()
    fields = {name: Field(source=col(name).apply(counter.call, threads=threads)) for name in "ab"}
    rows = {"a": list(range(8)), "b": list(range(8))}
    results = []

    def run():
        results.append([batch["b"].tolist() for batch in sw.Loader(rows, fields, batch_size=4)])

    callers = [threading.Thread(target=run) for _ in range(3)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert counter.most == threads
    assert results == [[[0, 1, 2, 3], [4, 5, 6, 7]]] * 3


def test_a_call_that_fails_gives_up_its_turn():
    collator = sw.Collator({"x": Field(source=col("x").apply(lambda n: 1 // n, threads=1))})
    with pytest.raises(ZeroDivisionError):
        collator({"x": [0]})
    assert collator({"x": [1]})["x"].tolist() == [1]


def test_no_threads_are_refused():
    with pytest.raises(ValueError, match="threads must be 1 or more"):
        col("x").apply(len, threads=0)


def test_a_threads_own_objects_last_for_the_pass_and_no_longer():
    class Decoder:
        pass

    own, made = threading.local(), []

    def decode(row):
        if not hasattr(own, "decoder"):
            own.decoder = Decoder()
            made.append(weakref.ref(own.decoder))
        return row

    loader = sw.Loader({"x": range(500)}, {"x": Field(source=col("x").apply(decode))}, batch_size=5)
    assert [row for batch in loader for row in batch["x"]] == [*range(500)]
    assert 1 <= len(made) <= sw.get_num_threads()
    assert [decoder() for decoder in made] == [None] * len(made)
