"""Writing shards and URLs, and writers among signals and forks."""

import io
import os
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

ROWS = np.repeat(np.arange(25, dtype="int8"), 1000).reshape(25, 1000)


def lengths(folder):
    return {path.name: pq.read_metadata(path).num_rows for path in sorted(Path(folder).iterdir())}


def test_shards_are_cut_by_bytes_however_the_rows_come():
    sw.write_table({"x": ROWS}, "whole/part-{:05}.parquet", shard_bytes=10_000)
    with sw.TableWriter("streamed/part-{:05}.parquet", shard_bytes=10_000) as writer:
        for part in np.split(ROWS, [1, 1, 10, 23]):
            writer.write({"x": part})
        assert not list(Path("streamed").glob("part*"))
    for folder in ["whole", "streamed"]:
        expected = {"part-00000.parquet": 10, "part-00001.parquet": 10, "part-00002.parquet": 5}
        assert lengths(folder) == expected
        assert_rows(sw.read_table(folder)["x"], ROWS)


def test_a_shard_has_a_row_unless_the_table_has_none():
    sw.write_table({"x": ROWS[:2]}, "large/{}.parquet", shard_bytes=1)
    sw.write_table({"x": ROWS[:0]}, "none/{:02d}.parquet", shard_bytes=1)
    assert lengths("large") == {"0.parquet": 1, "1.parquet": 1}
    assert lengths("none") == {"00.parquet": 0} and sw.read_table("none").column_names == ["x"]


def test_shards_from_before_a_column_changed_join_the_later_ones():
    rows = [[[1, 2]]] * 5 + [[[2**40]], [[3], [4, 5]]]
    with sw.TableWriter("out/{}.arrow", shard_bytes=40) as writer:
        writer.write({"x": np.int8(rows[:5]), "n": np.arange(5, dtype="int8")})
        writer.write(pa.table({"x": rows[5:], "n": [300, 400]}))
    table = sw.read_table("out")
    assert len(os.listdir("out")) > 1 and table.to_arrow()["x"].to_pylist() == rows
    assert_rows(table["n"], [0, 1, 2, 3, 4, 300, 400])


def test_new_shards_replace_all_the_old_ones_or_none():
    sw.write_table({"x": ROWS}, "out/{}.parquet", shard_bytes=5000)
    before = lengths("out")
    with (
        pytest.raises(ZeroDivisionError),
        sw.TableWriter("out/{}.parquet", shard_bytes=1) as writer,
    ):
        writer.write({"x": ROWS})
        raise ZeroDivisionError
    assert lengths("out") == before
    sw.write_table({"x": ROWS}, "out/{}.parquet", shard_bytes=20_000)
    assert lengths("out") == {"0.parquet": 20, "1.parquet": 5}


@pytest.mark.parametrize(
    ("name", "nbytes", "message"),
    [
        ("out/t.arrow", 1, "place for their number"),
        ("out/{}-{}.arrow", 1, "place for their number"),
        ("{}/t.arrow", 1, "place for their number"),
        ("out/{:x}.arrow", 1, "place for their number"),
        ("out/{}.arrow", 0, "shard_bytes"),
    ],
)
def test_wrong_shard_options_write_nothing(name, nbytes, message):
    with pytest.raises(ValueError, match=message):
        sw.write_table({"x": ROWS}, name, shard_bytes=nbytes)
    assert not os.listdir()


def test_a_table_and_its_shards_are_written_to_a_bucket(bucket):
    noise = np.random.default_rng(0).integers(0, 256, (20, 1 << 20), "uint8")
    sw.write_table({"x": noise}, f"{bucket.url}/größe 1+1%.arrow")
    stored = pa.ipc.open_file(bucket.get("größe 1+1%.arrow")).read_all()["x"]
    assert np.array_equal(stored.combine_chunks().flatten().to_numpy(), noise.ravel())
    for nbytes in [5000, 20_000]:
        sw.write_table({"x": ROWS}, f"{bucket.url}/out/{{:02}}.parquet", shard_bytes=nbytes)
    assert bucket.keys()[1:] == ["out/00.parquet", "out/01.parquet"]
    assert_rows(sw.read_table(f"{bucket.url}/out")["x"], ROWS)


def test_a_writer_to_a_bucket_can_widen_and_leaves_nothing_if_it_fails(bucket):
    writer = sw.TableWriter(f"{bucket.url}/{{}}.arrow", shard_bytes=20 << 20)
    with pytest.raises(ZeroDivisionError), writer:
        writer.write({"x": np.zeros((30, 1 << 20), "uint8")})
        raise ZeroDivisionError
    assert bucket.keys() == bucket.unfinished_uploads() == []
    with sw.TableWriter(f"{bucket.url}/t.parquet") as writer:
        writer.write({"n": np.int8([1])})
        writer.write({"n": [2**40]})
    assert pq.read_table(io.BytesIO(bucket.get("t.parquet")))["n"].to_pylist() == [1, 2**40]


def test_shards_are_written_through_fsspec(tmp_path):
    files = fsspec.filesystem("memory")
    with sw.TableWriter(f"{tmp_path}/{{}}.parquet", shard_bytes=20_000, filesystem=files) as writer:
        writer.write({"x": ROWS})
    stored = [pq.read_table(io.BytesIO(data)) for data in files.cat(f"{tmp_path}/*").values()]
    assert [len(table) for table in stored] == [20, 5] and not os.listdir()


def test_a_signal_handler_cannot_close_a_writer_in_the_middle_of_a_write(run_python):
    script = """
        import signal, sys

        def stop(*_):
            try:
                writer.close()
            except RuntimeError as error:
                print(error)
            sys.exit()

        endless = sw.Table({"x": np.broadcast_to(np.arange(1e5), (10**7, 10**5))})
        writer = sw.TableWriter("t.arrow", compression="zstd")
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with writer:
            writer.write(endless)
    """
    assert "set a flag" in run_python(script)
    assert os.listdir() == ["script.py"]


def test_a_forked_child_leaves_its_parents_writer_alone(run_python):
    script = """
        import os, sys

        with sw.TableWriter("out/{}.arrow", shard_bytes=8) as writer:
            writer.write({"id": [1, 2]})
            if os.fork() == 0:
                for call in [lambda: writer.write({"id": [9]}), writer.close]:
                    try:
                        call()
                    except ValueError as error:
                        print("forked" in str(error))
                sys.exit()
            os.wait()
            writer.write({"id": [3]})
    """
    assert run_python(script).split() == ["True", "True"]
    assert_rows(sw.read_table("out")["id"], [1, 2, 3])
