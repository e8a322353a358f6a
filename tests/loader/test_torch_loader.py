"""stridewise.torch.DataLoader in one process. test_frameworks.py has it on two ranks."""

import pickle
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest
import torch

import stridewise as sw
from stridewise.torch import DataLoader, ElasticLoader

TABLE = sw.Table({"ids": [np.full(1 + row % 5, row) for row in range(20)], "row": np.arange(20)})
FIELDS = {"ids": sw.Field(), "row": sw.Field()}
OPTIONS = {"batch_size": 4, "shuffle": True, "seed": 3}


def rows(batches):
    return [batch["row"].tolist() for batch in batches]


def epoch_of_a_plain_loader(epoch, **share):
    loader = sw.Loader(TABLE, FIELDS, **OPTIONS, **share)
    loader.set_epoch(epoch)
    return rows(loader)


def state_after(epoch, steps):
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    loader.set_epoch(epoch)
    batches = iter(loader)
    for _ in range(steps):
        next(batches)
    return loader.state_dict()


@pytest.mark.parametrize("share", [{}, {"rank": 1, "world_size": 2}])
def test_its_epochs_are_those_of_a_loader(share):
    loader = DataLoader(TABLE, FIELDS, **OPTIONS, **share)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert isinstance(next(iter(loader))["ids"], torch.Tensor)
    expected = [epoch_of_a_plain_loader(epoch, **share) for epoch in range(2)]
    assert [rows(loader), rows(loader)] == expected
    assert (len(loader), len(loader.dataset), loader.epoch) == (len(expected[0]), 20, 2)


def test_an_epoch_set_after_the_iterator_was_made_still_counts():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    batches = iter(loader)
    loader.sampler.set_epoch(4)
    assert rows(batches) == epoch_of_a_plain_loader(4)


def test_a_framework_that_counts_epochs_from_zero_again_goes_on_from_the_state():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    loader.load_state_dict(state_after(epoch=3, steps=2))
    loader.sampler.set_epoch(0)
    assert rows(loader) == epoch_of_a_plain_loader(3)[2:]
    loader.sampler.set_epoch(1)
    assert rows(loader) == epoch_of_a_plain_loader(4)


def test_its_own_set_epoch_overrules_a_state():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    loader.load_state_dict(state_after(epoch=3, steps=2))
    loader.set_epoch(0)
    assert rows(loader) == epoch_of_a_plain_loader(0)


def test_a_state_can_be_resharded():
    unseen = sorted(chain(*epoch_of_a_plain_loader(1)[1:]))
    seen = []
    for rank in range(2):
        loader = DataLoader(TABLE, FIELDS, **OPTIONS, rank=rank, world_size=2)
        loader.load_state_dict(state_after(epoch=1, steps=1), reshard=True)
        loader.set_epoch(1)
        seen += chain(*rows(loader))
    assert sorted(seen) == unseen


def test_a_resharded_epoch_has_the_len_of_any_other():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS | {"batch_size": 2})
    loader.load_state_dict(state_after(epoch=1, steps=2), reshard=True)
    loader.sampler.set_epoch(1)
    assert len(loader) == 10
    rest = rows(rebuilt(loader, [[step] for step in range(4, 10)]))
    assert [*chain(*rest)] == [*chain(*epoch_of_a_plain_loader(1)[2:])]


def test_world_size_needs_rank_outside_a_process_group():
    with pytest.raises(ValueError, match="world_size=2 needs rank"):
        rows(DataLoader(TABLE, FIELDS, **OPTIONS, world_size=2))


@pytest.mark.parametrize("done", [1, 3])
def test_a_state_goes_on_with_the_same_batches_on_other_ranks(done):
    for rank in range(2):
        loader = DataLoader(TABLE, FIELDS, **OPTIONS, rank=rank, world_size=2)
        loader.load_state_dict(state_after(epoch=1, steps=done))
        loader.sampler.set_epoch(1)
        assert rows(loader) == epoch_of_a_plain_loader(1)[done + rank :: 2]
    assert repr(loader).startswith("<DataLoader for rank 1 of 2, over <Loader")


def test_the_state_of_another_batch_size_names_the_remedy_for_a_framework():
    halved = OPTIONS | {"batch_size": 2}
    with pytest.raises(ValueError, match="(?s)reshard=True.*ElasticLoader"):
        DataLoader(TABLE, FIELDS, **halved).load_state_dict(state_after(epoch=1, steps=1))
    loader = ElasticLoader(TABLE, FIELDS, **halved)
    loader.load_state_dict(state_after(epoch=1, steps=1))
    assert len(rows(loader)) == 8


def test_an_elastic_loader_needs_a_process_group_to_gather_the_states_of_several_ranks():
    with pytest.raises(ValueError, match="only 1 of the loader's 2 ranks"):
        ElasticLoader(TABLE, FIELDS, **OPTIONS, rank=0, world_size=2).state_dict()


def test_a_peek_after_loading_is_taken_back():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    loader.load_state_dict(state_after(epoch=3, steps=2))
    next(iter(loader))
    loader.sampler.set_epoch(3)
    assert rows(loader) == epoch_of_a_plain_loader(3)[2:]


def test_it_skips_and_transforms_as_a_loader_does():
    loader = DataLoader(
        TABLE, FIELDS, **OPTIONS, transform=lambda batch, rng: batch["row"].tolist()
    )
    loader.skip(2)
    assert list(loader) == epoch_of_a_plain_loader(0)[2:]


def test_rows_that_cannot_be_spread_are_not_repeated_in_a_plain_loop():
    loader = DataLoader(TABLE[:3], FIELDS, batch_size=1, rank=0, world_size=2)
    with pytest.raises(ValueError, match='cannot be spread.*uneven="allow"'):
        rows(loader)


def rebuilt(loader, steps):
    """A plain DataLoader of the loader's parts, as accelerate makes one."""
    return torch.utils.data.DataLoader(
        loader.dataset, batch_sampler=steps, collate_fn=loader.collate_fn
    )


def test_its_steps_cannot_be_divided_again():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    for steps in ([[0], [2]], [[2, 3]]):
        with pytest.raises(RuntimeError, match="cannot be batched, divided"):
            rows(rebuilt(loader, steps))


def test_skipping_to_another_step_than_the_loaded_one_raises():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    loader.load_state_dict(state_after(epoch=3, steps=2))
    with pytest.raises(ValueError, match="at step 2, but this pass skips to step 4"):
        rows(rebuilt(loader, [[4]]))
    assert rows(rebuilt(loader, [[2], [3], [4]])) == epoch_of_a_plain_loader(3)[2:]


def test_a_pickle_keeps_the_epoch_and_a_loaded_state():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    rows(loader)
    assert rows(pickle.loads(pickle.dumps(loader))) == epoch_of_a_plain_loader(1)
    loader.load_state_dict(state_after(epoch=3, steps=2))
    assert rows(pickle.loads(pickle.dumps(loader))) == epoch_of_a_plain_loader(3)[2:]


def test_it_takes_a_mix_and_a_stream_that_can_be_read_only_once():
    mix = sw.Mix({"low": TABLE[:8], "high": TABLE[8:]})
    stream = pa.table(TABLE).to_reader()
    for source in (mix, stream):
        assert sorted(chain(*rows(DataLoader(source, FIELDS, **OPTIONS)))) == list(range(20))


def test_a_pass_leaves_the_generator_of_torch_alone():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    before = torch.get_rng_state()
    rows(loader)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_count_that_is_unknown_or_varies_requires_steps(tmp_path):
    sw.write_table(TABLE, tmp_path / "rows.parquet")
    mapped = sw.open_table(tmp_path).map(lambda piece: piece)
    for table, options in [(TABLE, {"max_tokens": 12}), (mapped, {"batch_size": 4})]:
        with pytest.raises(ValueError, match="give steps"):
            DataLoader(table, FIELDS, shuffle=True, **options)
        loader = DataLoader(table, FIELDS, shuffle=True, steps=3, **options)
        assert (len(loader), len(rows(loader))) == (3, 3)
    count = len(sw.Loader(TABLE, FIELDS, shuffle=True, max_tokens=12))
    with pytest.raises(ValueError, match=f"has {count} in the first"):
        DataLoader(TABLE, FIELDS, shuffle=True, max_tokens=12)


def test_it_is_no_dataset_and_its_dataset_has_no_rows():
    loader = DataLoader(TABLE, FIELDS, **OPTIONS)
    with pytest.raises(TypeError, match="get_train_dataloader"):
        next(iter(torch.utils.data.DataLoader(loader)))
    with pytest.raises(TypeError, match="index the table"):
        loader.dataset[0]


def test_options_that_cannot_apply_are_refused():
    with pytest.raises(TypeError, match="leave out num_workers"):
        DataLoader(TABLE, FIELDS, **OPTIONS, num_workers=2)
    with pytest.raises(TypeError, match="leave out collate_fn: fields"):
        DataLoader(TABLE, FIELDS, **OPTIONS, collate_fn=list)
    with pytest.raises(TypeError, match="fields must be a dict"):
        DataLoader(TABLE, sw.Collator(FIELDS), **OPTIONS)
    with pytest.raises(ValueError, match="torch's format"):
        DataLoader(TABLE, FIELDS, **OPTIONS, format="numpy")


def test_pythons_floats_are_batched_as_float32_unless_a_field_asks_for_all_their_digits():
    table = {"x": [0.1], "time": [1_700_000_000.25]}
    (batch,) = DataLoader(table, {"x": sw.Field(), "time": sw.Field(dtype="float64")}, batch_size=1)
    assert (batch["x"].dtype, batch["time"].item()) == (torch.float32, 1_700_000_000.25)
