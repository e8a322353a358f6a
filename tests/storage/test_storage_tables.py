"""Tables at URLs."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def parquet(*values):
    pq.write_table(pa.table({"n": values}), file := io.BytesIO())
    return file.getvalue()


def numbers(source, **options):
    return pa.table(sw.read_table(source, **options))["n"].to_pylist()


def test_only_the_columns_that_are_used_are_fetched(bucket, relay, tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table({name: rng.integers(0, 2**62, 200_000) for name in "abcd"})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=50_000)
    url = bucket.put("t.parquet", tmp_path / "t.parquet")
    found = sw.read_table(url, columns=["c"], storage_options=relay.options)
    assert pa.table(found) == table.select(["c"])
    assert relay.sent < 0.3 * (tmp_path / "t.parquet").stat().st_size


def test_a_list_of_web_addresses_is_a_table_and_a_glob_is_explained(web):
    for number in range(3):
        (web.folder / f"{number}.parquet").write_bytes(parquet(number))
    assert numbers([f"{web.url}/{number}.parquet?v=1" for number in [2, 0]]) == [2, 0]
    for source in [f"{web.url}/*.parquet", f"{web.url}/"]:
        with pytest.raises(FileNotFoundError, match="list the files"):
            sw.read_table(source)
