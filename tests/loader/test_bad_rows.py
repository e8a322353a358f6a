"""`bad_rows`, on pictures that are really broken."""

import io
import re

import numpy as np
import pytest
from loader_tools import KINDS, as_source, ids, in_turn, joined, saved
from PIL import Image

import stridewise as sw
from stridewise import Field, col

ROWS = 60
BAD = {3, 4, 27, 59}
GOOD = sorted(set(range(ROWS)) - BAD)
FIELDS = {"id": Field(), "image": Field(source=col("image").decode_image())}
SHUFFLED = {"shuffle": True, "shuffle_buffer": 25}
lenient = pytest.mark.parametrize("policy", ["drop", "replace"])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def picture(row):
    """Its pixels hold its row's number, and its height varies."""
    file = io.BytesIO()
    Image.new("RGB", (3, 1 + row % 5), (row % 256,) * 3).save(file, "PNG")
    return file.getvalue()


def pictures(rows, bad):
    def broken(row):
        return picture(row)[:45] if row % 2 else b"<html>Not found</html>"

    images = [broken(row) if row in bad else picture(row) for row in range(rows)]
    return {"id": np.arange(rows), "image": images}


@pytest.fixture(scope="module", params=KINDS)
def source(request, tmp_path_factory):
    return as_source(request.param, pictures(ROWS, BAD), tmp_path_factory.mktemp("bad") / "rows")


def checked(batches):
    """The rows of each batch, whose pictures must be their own."""
    batches = list(batches)
    assert all(np.array_equal(batch["image"][:, 0, 0, 0], batch["id"] % 256) for batch in batches)
    return ids(batches)


def test_by_default_a_bad_row_raises(source):
    with pytest.raises(sw.FormatError, match="row 3.*truncated"):
        list(sw.Loader(source, FIELDS, batch_size=5))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bad_row_is_dropped_from_its_batch_or_replaced_by_another_of_it(shuffle, source):
    options = {"batch_size": 5, "shuffle": shuffle}
    planned = ids(sw.Loader(source, {"id": Field()}, **options))
    good = [[row for row in batch if row not in BAD] for batch in planned]
    assert checked(sw.Loader(source, FIELDS, **options, bad_rows="drop")) == good
    replaced = checked(sw.Loader(source, FIELDS, **options, bad_rows="replace"))
    assert np.shape(replaced) == (12, 5) and list(map(set, replaced)) == list(map(set, good))


@lenient
@pytest.mark.parametrize("batching", [{"batch_size": 4, "bucket_by": "image"}, {"max_tokens": 12}])
def test_a_bad_row_that_is_found_by_measuring_is_left_out(batching, policy, source):
    with pytest.warns(UserWarning) as caught:
        batches = checked(sw.Loader(source, FIELDS, **batching, **SHUFFLED, bad_rows=policy))
    assert sorted(joined(batches)) == GOOD and len(caught) == len(BAD)
    assert "max_tokens" in batching or np.shape(batches) == (14, 4)


@lenient
@pytest.mark.parametrize("batching", [{"batch_size": 5}, {"max_tokens": 12}])
@pytest.mark.parametrize("kind", ["lazy", "mapped"])
def test_each_bad_row_is_warned_of_with_its_file_and_row(kind, batching, policy, tmp_path):
    source = as_source(kind, pictures(ROWS, BAD), tmp_path / "rows")
    with pytest.warns(UserWarning) as caught:
        list(sw.Loader(source, FIELDS, **batching, **SHUFFLED, bad_rows=policy))
    places = []
    for message in (str(warning.message) for warning in caught):
        # After map, one number is the piece's first row, and the other the row in its result.
        row = sum(map(int, re.findall(r"row (\d+)", message)))
        places.append((int(re.search(r"(\d)\.parquet", message)[1]), row))
    assert sorted(places) == sorted(divmod(row, 20) for row in BAD)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_rows_that_no_batch_follows_are_warned_of(kind, tmp_path):
    source = as_source(kind, pictures(9, range(9)), tmp_path / "rows")
    with pytest.warns(UserWarning) as caught:
        assert list(sw.Loader(source, FIELDS, max_tokens=12, bad_rows="drop")) == []
    assert len(caught) == 9


@lenient
def test_a_batch_with_no_good_row_raises(policy, source):
    with pytest.raises(sw.FormatError, match="every row of a batch is bad"):
        list(sw.Loader(source, FIELDS, batch_size=1, bad_rows=policy))


@pytest.mark.parametrize("batching", [{"batch_size": 150}, {"max_tokens": 900}])
@pytest.mark.parametrize("kind", ["table", "lazy", "mapped"])
def test_a_hundred_bad_rows_on_end_raise(kind, batching, tmp_path):
    def rows_given(name, bad):
        source = as_source(kind, pictures(300, bad), tmp_path / name)
        return len(joined(checked(sw.Loader(source, FIELDS, **batching, bad_rows="drop"))))

    assert rows_given("apart", set(range(20, 219)) - {119}) == 300 - 198
    with pytest.raises(sw.FormatError, match="100"):
        rows_given("together", range(100, 201))


@lenient
@pytest.mark.parametrize("batching", [{"batch_size": 5}, {"max_tokens": 20}])
def test_resuming_and_other_ranks_give_the_same_batches(batching, policy, source):
    def make(rank=0, ranks=1):
        options = {"bad_rows": policy, "lanes": 2, "steps": 18 // ranks, "world_size": ranks}
        return sw.Loader(source, FIELDS, **batching, **SHUFFLED, **options, rank=rank)

    loader = make()
    whole, states = zip(*((batch["id"].tolist(), saved(loader)) for batch in loader), strict=True)
    assert tuple(ids(in_turn([make(0, 2), make(1, 2)]))) == whole
    for done in [1, 7, 14]:
        later = make()
        later.load_state_dict(states[done - 1])
        assert tuple(checked(later)) == whole[done:]


def test_a_fault_of_the_program_is_no_bad_row(source):
    fields = {"id": Field(source=col("id").apply(lambda row: 1 // (row - 7)))}
    with pytest.raises(ZeroDivisionError):
        list(sw.Loader(source, fields, batch_size=5, bad_rows="drop"))
