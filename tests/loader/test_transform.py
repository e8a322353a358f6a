"""A Loader's `transform`."""

import functools
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import stridewise as sw

TABLE = sw.Table({"id": np.arange(24)})
FIELDS = {"id": sw.Field()}


def with_a_draw(batch, rng):
    return batch["id"].tolist(), int(rng.integers(2**62))


def drawing(table=TABLE, **options):
    return sw.Loader(table, FIELDS, batch_size=2, shuffle=True, transform=with_a_draw, **options)


@pytest.mark.parametrize(
    ("format", "kind"), [("numpy", np.ndarray), ("torch", torch.Tensor), ("dlpack", sw.Tensor)]
)
def test_it_gets_the_loaders_format_on_another_thread(format, kind):
    def describe(batch, rng):
        return type(batch["id"]), type(rng), threading.current_thread() is threading.main_thread()

    loader = sw.Loader(TABLE, FIELDS, batch_size=12, format=format, transform=describe)
    assert list(loader) == [(kind, np.random.Generator, False)] * 2


def test_it_may_change_the_batch_in_place_or_give_none():
    def zero_the_first(batch, rng):
        batch["id"][0] = 0
        return batch if batch["id"][1] == 1 else None

    first, second = sw.Loader(TABLE, FIELDS, batch_size=12, transform=zero_the_first)
    assert (first["id"].tolist(), second) == (list(range(12)), None)
    assert np.asarray(TABLE["id"]).tolist() == list(range(24))


@pytest.mark.parametrize("steps", [None, 12])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_its_draws_depend_only_on_the_batchs_place(tmp_path, is_lazy, steps):
    sw.write_table(TABLE, tmp_path / "rows.parquet")
    make = functools.partial(drawing, sw.open_table(tmp_path) if is_lazy else TABLE, lanes=2)
    unbroken = make(steps=steps)
    first, second = list(unbroken), list(unbroken)
    assert len({draw for _, draw in first + second}) == 24
    assert list(make(steps=steps, prefetch=0)) == first
    assert [draw for _, draw in make(steps=steps, seed=1)] != [draw for _, draw in first]
    for rank in range(2):
        assert list(make(steps=steps and 6, rank=rank, world_size=2)) == first[rank::2]

    stopped = make(steps=steps)
    stopped.skip(5)
    assert list(pickle.loads(pickle.dumps(stopped))) == first[5:]


def test_its_exception_comes_in_its_turn_and_the_next_pass_goes_on():
    faults = [KeyError("once")]

    def fail_once(batch, rng):
        if batch["id"][0] == 8 and faults:
            raise faults.pop()
        return int(batch["id"][0])

    loader = sw.Loader(TABLE, FIELDS, batch_size=4, transform=fail_once)
    batches = iter(loader)
    assert [next(batches), next(batches)] == [0, 4]
    with pytest.raises(KeyError, match="(?s)once.*transform"):
        next(batches)
    assert list(loader) == [8, 12, 16, 20]


def test_a_pass_outlives_the_name_of_its_loader():
    batches = iter(sw.Loader(TABLE, FIELDS, batch_size=1, transform=lambda batch, rng: 1))
    assert sum(batches) == 24


def test_what_it_makes_is_pinned_too(monkeypatch):
    pinned = set()
    plain_empty = torch.empty

    def pin_memory(tensor):
        copy = tensor.clone()
        pinned.add(copy.data_ptr())
        return copy

    monkeypatch.setattr(
        torch, "empty", lambda *size, pin_memory, **rest: plain_empty(*size, **rest)
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)

    def nest(batch, rng):
        return {"pair": (batch["id"] + 1, [torch.ones(2)]), "names": np.array(["a"])}

    (batch,) = sw.Loader(TABLE, FIELDS, batch_size=24, pin_memory=True, transform=nest)
    array, [tensor] = batch["pair"]
    assert {array.ctypes.data, tensor.data_ptr()} == pinned
    assert (array.tolist(), batch["names"].tolist()) == (list(range(1, 25)), ["a"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_with_the_same_batches():
    expected = list(drawing())
    batches = iter(drawing())
    next(batches)
    if (child := os.fork()) == 0:
        try:
            os._exit(list(batches) != expected[1:])
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], list(batches)) == (0, expected[1:])


@pytest.mark.slow
def test_ctrl_c_and_exit_do_not_wait_for_a_function_that_is_stuck():
    job = """
import os, signal, threading, stridewise as sw
def stuck(batch, rng):
    if batch["id"][0] == 0:
        os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
try:
    list(sw.Loader({"id": [0, 1]}, {"id": sw.Field()}, batch_size=1, transform=stuck))
except KeyboardInterrupt:
    print("stopped")
"""
    done = subprocess.run([sys.executable, "-c", job], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "stopped\n", "")


def test_it_must_be_a_function():
    with pytest.raises(TypeError, match="transform takes a function, not int"):
        sw.Loader(TABLE, FIELDS, batch_size=1, transform=3)
