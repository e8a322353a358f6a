"""`Loader.report` counts what was given, and says where the time went."""

import itertools
import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_tools import encoded, photograph

import stridewise as sw

ID = {"id": sw.Field()}


def slowly(rows, *_):
    time.sleep(0.02)
    return rows


def test_rows_tokens_and_sweeps_are_those_of_the_batches_yielded():
    sources = {"long": {"ids": [[1] * 7] * 40}, "short": {"ids": [[2] * 3] * 10}}
    mix = sw.Mix(sources, weights={"long": 1, "short": 1})
    fields = {"ids": sw.Field(packed=True)}
    loader = sw.Loader(mix, fields, pack_to=10, packing="wrapped", batch_size=5, steps=100)
    tokens = np.concatenate([batch["ids"].ravel() for batch in itertools.islice(loader, 5)])
    long, short = (int((tokens == value).sum()) for value in (1, 2))
    report = json.loads(json.dumps(loader.report().to_dict()))
    assert report["batches"] == 5
    assert report["sources"] == {
        "long": {"rows": long // 7, "tokens": long, "sweeps": 1},
        "short": {"rows": short // 3, "tokens": short, "sweeps": 3},
    }


def test_it_counts_on_over_epochs_and_knows_no_tokens_of_rows_that_it_does_not_measure():
    loader = sw.Loader({"id": np.arange(10)}, ID, batch_size=4)
    assert loader.report().to_dict()["batches"] == 0
    assert sum(1 for _ in range(2) for _ in loader) == 6
    expected = {"table": {"rows": 20, "tokens": None, "sweeps": 2}}
    assert loader.report().to_dict()["sources"] == expected


@pytest.mark.parametrize("slow", ["map", 'field "b"', "transform"])
def test_it_names_the_work_that_holds_the_loop_up(slow, tmp_path):
    pq.write_table(pa.table({"id": np.arange(8)}), tmp_path / "a.parquet", row_group_size=1)
    table = sw.open_table(tmp_path)
    source = sw.col("id").apply(slowly) if slow == 'field "b"' else "id"
    loader = sw.Loader(
        table.map(slowly) if slow == "map" else table,
        {"a": sw.Field(source="id"), "b": sw.Field(source=source)},
        batch_size=1,
        transform=slowly if slow == "transform" else None,
    )
    assert len(list(iter(loader))) == 8
    assert loader.report().to_dict()["bottleneck"] == slow
    assert f"The bottleneck is {slow}." in str(loader.report())


def test_it_does_not_blame_the_loader_for_a_slow_loop():
    loader = sw.Loader({"id": np.arange(40)}, ID, batch_size=1)
    for batch in loader:
        slowly(batch)
    assert loader.report().to_dict()["bottleneck"] is None
    assert "the loop itself" in str(loader.report())


@pytest.mark.filterwarnings("ignore:a bad row")
def test_it_counts_bad_rows():
    good = encoded(photograph(size=(4, 4)), "PNG")
    fields = {"x": sw.Field(source=sw.col("image").decode_image())}
    loader = sw.Loader({"image": [good, b"junk"] * 3}, fields, batch_size=2, bad_rows="drop")
    assert [len(batch["x"]) for batch in loader] == [1, 1, 1]
    assert loader.report().to_dict()["bad_rows"] == 3


def test_it_counts_the_bytes_that_its_own_loader_fetched(web):
    values = np.random.default_rng(0).integers(0, 2**63, 100_000)
    pq.write_table(pa.table({"id": values}), web.folder / "a.parquet", use_dictionary=False)
    far, other, near = (
        sw.Loader(sw.open_table(source), ID, batch_size=10_000)
        for source in (f"{web.url}/a.parquet", f"{web.url}/a.parquet", web.folder / "a.parquet")
    )
    assert sum(1 for _ in zip(far, other, near, strict=True)) == 10
    assert far.report().to_dict()["bytes_fetched"] == pytest.approx(values.nbytes, rel=0.05)
    assert near.report().to_dict()["bytes_fetched"] == 0


def test_a_sources_name_has_no_power_over_the_terminal():
    loader = sw.Loader(sw.Mix({"a\x1b[2J": {"id": [1]}}), ID, batch_size=1)
    assert "a\\u{1b}[2J" in str(loader.report())
