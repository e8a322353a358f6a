"""Uses of a Loader that would repeat or lose rows without a word."""

import itertools
import warnings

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


def test_a_state_of_other_values_warns_and_one_of_other_fields_does_not():
    state = shuffled(np.arange(40)).state_dict()
    table = {"id": np.arange(40), "more": np.ones(40)}
    fields = {"id": Field(dtype="float32"), "more": Field()}
    sw.Loader(table, fields, batch_size=4, shuffle=True).load_state_dict(state)
    with pytest.warns(UserWarning, match='another table.*column "id"'):
        shuffled(np.arange(40) + 1000).load_state_dict(state)


def test_a_peek_that_uses_up_a_restored_position_warns():
    loader, resumed = shuffled(), shuffled()
    ids(itertools.islice(loader, 6))
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    with pytest.warns(UserWarning, match="used up the position"):
        assert len(ids(resumed)) == 10


def test_an_epoch_that_starts_over_again_and_again_warns_once():
    loader = shuffled()
    with pytest.warns(UserWarning, match="starts over") as caught:
        firsts = [next(iter(loader))["id"].tolist() for _ in range(6)]
    assert len(caught) == 1
    assert firsts == [firsts[0]] * 6


def test_a_peek_or_a_break_with_set_epoch_does_not_warn():
    loader, firsts = shuffled(), []
    next(iter(loader))
    for epoch in range(4):
        loader.set_epoch(epoch)
        firsts += ids(itertools.islice(loader, 1))
    assert len(set(map(tuple, firsts))) == 4


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_one_worker_that_would_repeat_a_shuffle_warns(sets_epoch):
    loader = shuffled()

    class Warned(IterableDataset):
        def __iter__(self):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                iter(loader)
            yield " ".join(str(warning.message) for warning in caught)

    if sets_epoch:
        loader.set_epoch(0)
    (said,) = DataLoader(Warned(), None, num_workers=1, multiprocessing_context="fork")
    assert ("set_epoch" in said) != sets_epoch


def test_no_rank_in_a_process_group_warns_once(run_python):
    script = """
        import warnings
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        def loader(**options):
            return sw.Loader({"id": [1, 2]}, {"id": sw.Field()}, batch_size=1, **options)

        early = loader(shuffle=True)
        dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
        for make in (lambda: early, lambda: loader(shuffle=True), loader,
                     lambda: loader(shuffle=True, rank=0)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                made = make()
                list(made), list(made)
            print(sum("no rank" in str(warning.message) for warning in caught), end="")
        dist.destroy_process_group()
    """
    assert run_python(script) == "1100"
