"""A Loader's refusals come from making one, so that a pickle opens whatever it holds."""

import pytest

import stridewise as sw


def reopened(arguments, keywords, state):
    """What unpickling does with a Loader of these arguments and this state."""
    loader = sw.Loader.__new__(sw.Loader, *arguments, **keywords)
    loader.__setstate__(state)
    return loader


def test_a_stored_world_size_without_rank_means_rank_0():
    arguments = ({"id": list(range(8))}, {"id": sw.Field()})
    keywords = {"batch_size": 2, "shuffle": True, "world_size": 2}
    first = sw.Loader(*arguments, **keywords, rank=0)
    loader = reopened(arguments, keywords, first.state_dict())
    assert [b["id"].tolist() for b in loader] == [b["id"].tolist() for b in first]


def test_stored_arguments_that_are_refused_raise_only_when_they_are_used():
    field = sw.Field(packed=True, mask="attention_mask", positions="position_ids")
    arguments = ({"ids": [[1], [2]]}, {"ids": field})
    loader = reopened(arguments, {"batch_size": 1, "pack_to": 2}, {"version": 2})
    assert "cannot be used" in repr(loader)
    with pytest.raises(ValueError, match="leave attention_mask out"):
        iter(loader)
