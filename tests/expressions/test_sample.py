"""`sample`."""

import collections
import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from row_tools import ROUTES, made

import stridewise as sw
from stridewise import Field, col

ITEMS = {
    "text": str,
    "structs": lambda number: {"id": number, "name": str(number)},
    "numbers": int,
    "vectors": lambda number: [number, -number],
    "jagged": lambda number: [number] * (1 + number % 3),
}


def lists_of(kind):
    rng = random.Random(kind)
    lists = [[ITEMS[kind](10 * row + at) for at in range(rng.randrange(6))] for row in range(40)]
    return [None if rng.random() < 0.1 else items for items in lists]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ITEMS)
def test_samples_are_different_items_of_their_own_row(kind, route, tmp_path):
    rows = lists_of(kind)
    table = pa.table({"x": rows})
    for row, one in zip(rows, made(col("x").sample(), table, route, tmp_path), strict=True):
        assert one in row if row else one is None
    for row, three in zip(rows, made(col("x").sample(3), table, route, tmp_path), strict=True):
        assert (three is None) == (row is None)
        assert len({(row or []).index(item) for item in three or []}) == min(3, len(row or []))
        assert len(three or []) == min(3, len(row or []))


def test_every_ordered_pair_is_as_likely():
    collator = sw.Collator({"x": Field(source=col("x").sample(2))})
    pairs = collator({"x": np.tile(np.arange(4), (12_000, 1))}, seed=1)["x"]
    counts = collections.Counter(map(tuple, pairs.tolist()))
    assert set(counts) == set(itertools.permutations(range(4), 2))
    # 31.3 is the 0.999 quantile of chi-squared with 11 degrees of freedom.
    assert sum((count - 1000) ** 2 / 1000 for count in counts.values()) < 31.3


def test_lists_with_one_key_stay_aligned_and_another_key_draws_anew():
    table = {"names": [[str(at) for at in range(9)]] * 50, "scores": [list(range(9))] * 50}
    fields = {
        "names": Field(source=col("names").sample(3)),
        "scores": Field(source=col("scores").sample(3)),
        "others": Field(source=col("scores").sample(3, key=1)),
    }
    batch = sw.Collator(fields)(table, seed=0)
    assert batch["names"] == batch["scores"].astype(str).tolist()
    assert batch["others"].tolist() != batch["scores"].tolist()


def test_an_epoch_draws_anew_and_a_resumed_one_the_same():
    def loader():
        fields = {"x": Field(source=col("x").sample())}
        return sw.Loader({"x": [list("abcdefgh")] * 40}, fields, batch_size=10)

    whole = loader()
    epochs = []
    for epoch in range(2):
        whole.set_epoch(epoch)
        epochs.append([batch["x"] for batch in whole])
    assert epochs[0] != epochs[1]
    stopped, resumed = loader(), loader()
    assert [batch["x"] for batch in itertools.islice(stopped, 2)] == epochs[0][:2]
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["x"] for batch in resumed] == epochs[0][2:]


@pytest.mark.parametrize("source", [col("x").sample(2), col("x").pad_jagged().sample(2)], ids=str)
def test_the_mask_follows_sampled_items(source):
    table = pa.table({"x": [[[1], [2, 2], [3, 3, 3]], [[4]]] * 10})
    batch = sw.Collator({"x": Field(source=source, mask="mask", mask_axes=(0, 1))})(table, seed=0)
    assert batch["mask"].tolist() == (batch["x"] > 0).tolist()


def test_sampled_numbers_are_packed_without_being_made_first():
    field = Field(source=col("x").sample(2), packed=True)
    loader = sw.Loader(
        {"x": [[1, 2, 3], [4], [5, 6, 7], [8]]}, {"x": field}, pack_to=3, batch_size=2
    )
    assert len(loader) == 1 and next(iter(loader))["x"].all()


@pytest.mark.parametrize(
    ("make", "words"),
    [(lambda: col("x").sample(-1), "n"), (lambda: col("x").pad_jagged().sample(), "sample before")],
)
def test_wrong_arguments_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
