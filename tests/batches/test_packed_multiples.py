"""`multiple_of` on packed rows, which pads each sequence."""

import numpy as np
import pytest

import stridewise as sw
from stridewise import Field

EXTRAS = {name: name for name in ("mask", "lengths", "offsets", "positions", "segments")}
ROWS = [[1, 2, 3], [], [4, 5, 6, 7, 8]]


def listed(batch):
    return {name: np.asarray(output).tolist() for name, output in batch.items()}


def test_padding_belongs_to_its_sequence_but_for_masks_segments_and_lengths():
    field = Field(packed=True, multiple_of=4, pad_value=-1, max_length="longest", **EXTRAS)
    assert listed(sw.Collator({"ids": field})({"ids": ROWS})) == {
        "ids": [1, 2, 3, -1, 4, 5, 6, 7, 8, -1, -1, -1],
        "mask": [1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0],
        "segments": [1, 1, 1, 0, 3, 3, 3, 3, 3, 0, 0, 0],
        "positions": [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 6, 7],
        "offsets": [0, 4, 4, 12],
        "lengths": [3, 0, 5],
        "longest": 8,
    }


@pytest.mark.parametrize("count", [2, 40])
def test_pack_pads_rows_on_any_axis_and_into_any_strides(count):
    rows = [np.full((2, 1 + n % 4), n) for n in range(count)]
    padded = [np.pad(row, [(0, 0), (0, -row.shape[1] % 3)], constant_values=-1) for row in rows]
    expected = np.concatenate(padded, axis=1)
    out = np.empty(expected.shape, np.int64, order="F")
    packed = sw.pack(rows, length_axis=1, multiple_of=3, pad_value=-1, out=out)
    np.testing.assert_array_equal(out, expected)
    assert packed.lengths.tolist() == [row.shape[1] for row in rows]
    flat = sw.pack(sw.Column([row[0] for row in rows]), multiple_of=3, pad_value=-1)
    assert flat.values.tolist() == expected[0].tolist()


def test_labels_are_padded_with_their_first_value_or_refused():
    labels = Field(packed=True, multiple_of=2, first_value=-100)
    batch = sw.Collator({"labels": labels})({"labels": ROWS})
    assert batch["labels"].tolist() == [-100, 2, 3, -100, -100, 5, 6, 7, 8, -100]
    bare = sw.Collator({"labels": Field(packed=True, multiple_of=2)})
    assert bare({"labels": [[1, 2]]})["labels"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="pad_value=-100"):
        bare({"labels": ROWS})


def test_each_document_is_padded():
    field = Field(packed=True, multiple_of=2, documents="parts", truncate_to=4, offsets="offsets")
    batch = sw.Collator({"ids": field})({"ids": [[1, 2, 3, 4, 5]], "parts": [[1, 4]]})
    assert listed(batch) == {"ids": [1, 0, 2, 3, 4, 0], "offsets": [0, 2, 6]}


@pytest.mark.parametrize("documents", [None, "parts"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("how", [{"packing": "wrapped"}, {"too_long": "split"}], ids=str)
def test_every_sequence_of_a_pack_starts_at_a_multiple(how, shuffle, documents):
    random = np.random.default_rng(0)
    parts = [random.integers(1, 12, random.integers(1, 5)) for _ in range(30)]
    ends = np.cumsum([lengths.sum() for lengths in parts])
    rows = np.split(np.arange(1, ends[-1] + 1), ends[:-1])
    field = Field(packed=True, multiple_of=4, documents=documents, **EXTRAS)
    options = {"pack_to": 16, "batch_size": 3, "shuffle": shuffle, **how}
    seen, firsts = [], set()
    for batch in sw.Loader({"ids": rows, "parts": parts}, {"ids": field}, **options):
        ids, offsets = np.asarray(batch["ids"]), np.asarray(batch["offsets"])
        assert ids.shape[1] == 16 and not (offsets % 4).any()
        np.testing.assert_array_equal(batch["mask"], ids > 0)
        assert sum(batch["lengths"].tolist()) == np.count_nonzero(ids)
        seen += ids[ids > 0].tolist()
        firsts |= set(ids.ravel()[offsets[:-1]].tolist())
    assert sorted(seen) == list(range(1, ends[-1] + 1))
    lengths = np.concatenate(parts) if documents else [len(row) for row in rows]
    assert firsts >= set(np.cumsum(lengths) - lengths + 1)


def test_max_tokens_counts_the_padding():
    fields = {"ids": Field(packed=True, multiple_of=4)}
    batches = sw.Loader({"ids": [[1]] * 5}, fields, max_tokens=9)
    assert [len(batch["ids"]) for batch in batches] == [8, 8, 4]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"multiple_of": 3}, {"multiple_of": 3}, "pack_to=8 must be a multiple of multiple_of=3"),
        ({"multiple_of": 2}, {}, "the same multiple_of"),
        ({"multiple_of": 2, "documents": "parts"}, {"multiple_of": 2}, "the same documents"),
        ({"multiple_of": 0}, {}, "1 or more"),
    ],
)
def test_multiples_that_a_pack_cannot_keep_are_refused_at_once(first, second, message):
    fields = {"a": Field(packed=True, **first), "b": Field(packed=True, **second)}
    with pytest.raises(ValueError, match=message):
        sw.Loader({"a": [[1]], "b": [[1]], "parts": [[1]]}, fields, pack_to=8, batch_size=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"multiple_of": (2, 2)}, "only on its length axis"), ({"pad_side": "left"}, "pad_side")],
)
def test_other_padding_of_packed_rows_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sw.pack([np.ones((1, 1))], **{"multiple_of": 2, **options})
