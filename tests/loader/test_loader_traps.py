"""Uses of a Loader that would repeat or lose rows without a word."""

import itertools
import pickle

import numpy as np
import pytest
from loader_tools import ids
from torch.utils.data import DataLoader, IterableDataset

import stridewise as sw
from stridewise import Field

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def shuffled(values=range(40), **options):
    return sw.Loader({"id": values}, {"id": Field()}, shuffle=True, **{"batch_size": 4} | options)


def test_len_counts_the_pass_that_comes_next():
    rows = [np.zeros(n, "int8") for n in np.random.default_rng(0).integers(1, 60, 200)]
    loader = shuffled(rows, batch_size=None, max_tokens=200)
    counts = [len(list(loader)) for _ in range(6)]
    assert len(set(counts)) > 1
    loader.set_epoch(0)
    for count in counts:
        assert len(loader) == count
        assert {len(loader) for _ in itertools.islice(loader, count)} == {count}


def test_a_state_of_other_values_raises_and_one_of_other_fields_does_not():
    state = shuffled(np.arange(40)).state_dict()
    table = {"id": np.arange(40), "more": np.ones(40)}
    fields = {"id": Field(dtype="float32"), "more": Field()}
    sw.Loader(table, fields, batch_size=4, shuffle=True).load_state_dict(state)
    with pytest.raises(ValueError, match='another table.*column "id"'):
        shuffled(np.arange(40) + 1000).load_state_dict(state)


def test_set_epoch_decides_what_follows_a_peek_or_a_break():
    loader, firsts = shuffled(), []
    next(iter(loader))
    for epoch in range(4):
        loader.set_epoch(epoch)
        firsts += ids(itertools.islice(loader, 1))
    assert len(set(map(tuple, firsts))) == 4


@pytest.mark.parametrize("source", ["table", "lazy", "mix", "lazy mix"])
def test_a_state_of_the_same_rows_in_another_order_raises(source, tmp_path):
    def loader(name, values):
        table = {"id": values}
        if "lazy" in source:
            sw.write_table(table, tmp_path / name)
            table = sw.open_table(tmp_path / name)
        table = sw.Mix({"only": table}) if "mix" in source else table
        return sw.Loader(table, {"id": Field()}, batch_size=10)

    state = loader("first.parquet", np.arange(100)).state_dict()
    loader("same.parquet", np.arange(100)).load_state_dict(state)
    with pytest.raises(ValueError, match="another table"):
        loader("other.parquet", np.arange(100)[::-1]).load_state_dict(state)


class Batches(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def in_a_worker(loader, **options):
    outer = DataLoader(
        Batches(loader), None, num_workers=1, multiprocessing_context="fork", **options
    )
    return [ids(outer), ids(outer)]


def test_one_worker_that_would_repeat_a_shuffle_raises():
    for loader in [shuffled(), pickle.loads(pickle.dumps(shuffled()))]:
        with pytest.raises(RuntimeError, match="set_epoch"):
            in_a_worker(loader)


@pytest.mark.slow
def test_one_worker_may_be_persistent_or_be_told_the_epoch():
    alone, told = shuffled(), shuffled()
    epochs = [ids(alone), ids(alone)]
    assert in_a_worker(shuffled(), persistent_workers=True) == epochs
    told.set_epoch(0)
    assert in_a_worker(pickle.loads(pickle.dumps(told)))[0] == epochs[0]


def test_world_size_needs_rank():
    with pytest.raises(ValueError, match="world_size=4 needs rank"):
        shuffled(world_size=4)


@pytest.mark.parametrize("count", ["batch_size", "max_tokens", "steps", "pack_to"])
def test_true_is_no_count(count):
    with pytest.raises(TypeError, match="not True"):
        shuffled(**{count: True})


@pytest.mark.slow
def test_a_process_group_needs_rank_or_world_size(run_python):
    script = """
        import pickle, pytest
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        def loader(**options):
            return sw.Loader({"id": [1, 2]}, {"id": sw.Field()}, batch_size=1, **options)

        early = pickle.loads(pickle.dumps(loader()))
        dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
        for use in (lambda: iter(early), loader, lambda: loader(shuffle=True)):
            with pytest.raises(ValueError, match="no rank"):
                use()
        for share in ({"rank": 0}, {"world_size": 1}, {"rank": 1, "world_size": 2}):
            print(len(list(pickle.loads(pickle.dumps(loader(**share))))), end="")
        dist.destroy_process_group()
    """
    assert run_python(script) == "221"
