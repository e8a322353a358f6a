"""What a stream holds and fetches beside its buffers, whatever the files."""

import os

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stridewise as sw

GROWTH = """
    def held_mib():
        lines = open("/proc/self/status").read().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) >> 10

    sw.set_num_threads(2)
    loader = {loader}
    before = held_mib()
    batches = iter(loader)
    next(batches)
    print(held_mib() - before)
"""


def write_repeated_text(path, rows, length):
    """Text that takes a hundredth of its size in the file, whose footer does not say so."""
    query = f"select i as id, repeat((i % 10)::varchar, {length}) as text from range({rows}) t(i)"
    if path.suffix == ".parquet":
        duckdb.sql(f"copy ({query}) to '{path}'")
        return
    table = pa.table(duckdb.sql(query))
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=500)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_buffer_of_repeated_text_is_sized_by_what_that_decodes_to(tmp_path, run_python, suffix):
    folder = tmp_path / "text"
    folder.mkdir()
    write_repeated_text(folder / f"0.{suffix}", 5000, 4000)
    for number in range(1, 30):
        os.link(folder / f"0.{suffix}", folder / f"{number}.{suffix}")
    loader = f"sw.Loader(sw.open_table({str(folder)!r}), {{'text': sw.Field()}}, batch_size=32)"
    # The table is 600 MB when decoded, and unshuffled rows are read 16 MiB at a time.
    assert int(run_python(GROWTH.format(loader=loader))) < 150


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_sizes_that_come_from_a_sample_are_the_same_wherever_the_files_are(web, suffix):
    write_repeated_text(web.folder / f"0.{suffix}", 3000, 4000)

    def state_and_rows(source):
        fields = {"id": sw.Field(), "text": sw.Field()}
        loader = sw.Loader(sw.open_table(source), fields, batch_size=500, shuffle=True)
        return loader.state_dict(), [batch["id"].tolist() for batch in loader]

    assert state_and_rows(f"{web.url}/0.{suffix}") == state_and_rows(web.folder / f"0.{suffix}")


def write_noise(path, rows):
    """Rows of 4 KiB that do not compress, in one part of many pages."""
    values = np.random.default_rng(0).integers(0, 2**63, rows * 512)
    x = pa.FixedSizeListArray.from_arrays(values, 512)
    table = pa.table({"id": np.arange(rows), "x": x})
    if path.suffix == ".parquet":
        pq.write_table(table, path, use_dictionary=False, data_page_size=64 << 10)
        return
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_the_idle_readers_of_a_mix_share_what_they_fetch_ahead(web, run_python, suffix):
    # Hashing the file for each reply would take most of the time.
    web.has_etags = False
    write_noise(web.folder / f"0.{suffix}", 2000)
    table = f"sw.open_table('{web.url}/0.{suffix}')"
    mix = f"sw.Mix({{str(number): {table} for number in range(60)}})"
    loader = f"sw.Loader({mix}, {{'x': sw.Field()}}, batch_size=60, shuffle_buffer=600)"
    run_python(GROWTH.format(loader=loader))
    # Each source has 8 MB, and gives its buffer 40 kB. 2 MiB ahead for each would be 120 MiB.
    assert web.sent < 110 << 20


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_readers_that_pause_between_small_buffers_fetch_each_byte_once(web, suffix):
    names = [f"{number}.{suffix}" for number in range(16)]
    write_noise(web.folder / names[0], 500)
    for name in names[1:]:
        os.link(web.folder / names[0], web.folder / name)
    table = sw.open_table([f"{web.url}/{name}" for name in names])
    web.reset_counts()
    fields = {"id": sw.Field(), "x": sw.Field()}
    loader = sw.Loader(table, fields, batch_size=100, shuffle=True, shuffle_buffer=500)
    ids = np.concatenate([batch["id"] for batch in loader])
    assert np.bincount(ids).tolist() == [16] * 500
    assert web.sent < 1.15 * 16 * (web.folder / names[0]).stat().st_size
