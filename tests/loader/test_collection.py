"""Python's cycle collector sees through whatever holds a user's function, and frees no other."""

import gc
import weakref

import numpy as np
import pytest

import stridewise as sw

FIELDS = {"id": sw.Field()}


@pytest.fixture
def table(tmp_path):
    sw.write_table({"id": np.arange(40)}, tmp_path / "rows.parquet")
    return sw.open_table(tmp_path)


def applied(function):
    return sw.col("id").apply(function)


def fields_of(function):
    return {"id": sw.Field(source=applied(function).cast("int64"))}


def begun(loader):
    batches = iter(loader)
    next(batches)
    return batches


def after_a_pass(loader):
    list(loader)
    return loader


HOLDERS = {
    "map": lambda table, fn: table.map(fn).select(["id"]),
    "apply": lambda table, fn: applied(fn),
    "later step": lambda table, fn: sw.concat_list([applied(fn), 1]).slice(1),
    "field": lambda table, fn: fields_of(fn),
    "collator": lambda table, fn: sw.Collator(fields_of(fn)),
    "mix": lambda table, fn: sw.Mix({"a": table.map(fn)}),
    "mix by": lambda table, fn: sw.Mix({"a": table}, weights={"a": 1}, by=applied(fn)),
    "mapped loader": lambda table, fn: sw.Loader(table.map(fn), FIELDS, batch_size=2),
    "loader's field": lambda table, fn: sw.Loader(table, fields_of(fn), batch_size=2),
    "group_by": lambda table, fn: sw.Loader(table, FIELDS, batch_size=2, group_by=applied(fn)),
    "transform": lambda table, fn: sw.Loader(table, FIELDS, batch_size=2, transform=fn),
    "pass": lambda table, fn: begun(sw.Loader(table, FIELDS, batch_size=2, transform=fn)),
    "steps": lambda table, fn: after_a_pass(
        sw.Loader(table.map(fn), FIELDS, batch_size=2, steps=2)
    ),
}


class Data:
    def same(self, rows, rng=None):
        return rows


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_object_that_holds_its_own_method_through_ours_is_freed(table, holder):
    data = Data()
    data.holder = HOLDERS[holder](table, data.same)
    alive = weakref.ref(data)
    del data
    # A call that is under way on a thread holds the object, and the batches ahead are few.
    while alive() is not None:
        gc.collect()


def test_a_function_stays_while_anything_can_call_it(table):
    def doubled():
        data = Data()
        data.double = lambda row: data.same(row * 2)
        data.expression = applied(data.double)
        return data.expression

    joined = sw.concat_list(doubled() for _ in range(2))
    others = (applied(lambda row: row + 1) for _ in range(1))
    total = joined.apply(lambda pair, next_id: pair.sum() + next_id, with_columns=others)
    mapped = table.map(lambda piece: piece).select(["id"])
    batches = iter(
        sw.Loader(
            sw.Mix({"a": mapped}, weights={"a": 1}),
            {"id": sw.Field(source=total)},
            batch_size=3,
            steps=1,
        )
    )
    del joined, total, mapped
    gc.collect()
    assert next(batches)["id"].tolist() == [1, 6, 11]
