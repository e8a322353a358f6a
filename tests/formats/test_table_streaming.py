"""Scans and writers work in bounded memory, and a writer's faults leave the old file whole."""

import errno
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from column_tools import assert_rows, rows_of

import stridewise as sw

MIB = 1 << 20
both_formats = pytest.mark.parametrize("name", ["t.arrow", "t.parquet"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEASURED = """
import re, sys, threading, time
import numpy as np, stridewise as sw

def resident():
    return int(re.search(r"{field}:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10

def watch():
    global peak
    while True:
        peak = max(peak, resident())
        time.sleep(0.002)

start = peak = resident()
threading.Thread(target=watch, daemon=True).start()
{code}
print(max(peak, resident()) - start)
"""


def python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def memory_growth(code, *arguments, field="RssAnon"):
    run = python(MEASURED.format(code=textwrap.dedent(code), field=field), *arguments)
    assert run.returncode == 0, run.stderr
    return int(run.stdout)


def marked_lists(count, length, dtype):
    """Chunks of lists of zeros, in which row i ends in i % 100 + 1."""
    values = np.zeros((count, length), dtype)
    values[:, -1] = np.arange(count) % 100 + 1
    pieces = np.array_split(values, values.size // 2**30 + 1)
    starts = [np.arange(0, piece.size + 1, length, "i4") for piece in pieces]
    return pa.chunked_array(map(pa.ListArray.from_arrays, starts, map(np.ravel, pieces)))


def assert_marks(rows, count, length):
    found = [(row.shape, row.numpy()[-1]) for row in rows]
    assert found == [((length,), index % 100 + 1) for index in range(count)]


def scanned_rows(path):
    return (row for table in sw.scan_table(path) for row in table["x"])


@both_formats
def test_a_scan_is_cut_by_bytes_or_by_rows(tmp_path, name):
    rows = rows_of([(n * 50,) for n in range(1, 300)])
    write = pq.write_table if name == "t.parquet" else pyarrow.feather.write_feather
    write(pa.table({"x": rows, "text": [str(len(row)) for row in rows]}), tmp_path / name)
    parts = list(sw.scan_table(tmp_path / name, batch_bytes=2 * MIB))
    assert 4 < len(parts) < 12
    assert max(sum(row.nbytes for row in part["x"]) for part in parts) < 3.2 * MIB
    assert_rows(sw.Table.concat(parts)["x"], rows)

    parts = list(sw.scan_table([tmp_path / name] * 2, batch_rows=100, batch_bytes=MIB))
    assert [len(part) for part in parts] == [100] * 5 + [98]
    joined = sw.Table.concat(parts)
    assert_rows(joined["x"], rows * 2)
    assert pa.table(joined)["text"].to_pylist() == [str(len(row)) for row in rows] * 2


def test_row_groups_gather_small_writes_and_cut_large_ones(tmp_path):
    stack = np.zeros((1, 1000), "i1")
    with sw.TableWriter(tmp_path / "t.parquet", batch_bytes=10_000) as writer:
        for value in range(15):
            stack[:] = value
            writer.write({"x": stack})
        writer.write({"x": np.full((27, 1000), 15, "i1")})
    file = pq.ParquetFile(tmp_path / "t.parquet")
    groups = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
    assert groups == [10, 10, 10, 10, 2]
    assert [row[-1] for row in file.read()["x"].to_pylist()] == [*range(15), *[15] * 27]


def test_record_batches_are_cut_by_bytes(tmp_path):
    sw.write_table({"x": np.zeros((25, 1000), "i1")}, tmp_path / "t.arrow", batch_bytes=10_000)
    batches = pa.ipc.open_file(tmp_path / "t.arrow").read_all().to_batches()
    assert [len(batch) for batch in batches] == [10, 10, 5]


@both_formats
def test_a_fixed_shape_turns_ragged_when_another_comes(tmp_path, name):
    stacks = rows_of([(2, 2, 3), (2, 2, 3), (2, 4, 1), (2, 2, 3)])
    with sw.TableWriter(tmp_path / name) as writer:
        writer.write({"x": [], "steady": [], "text": []})
        for stack in stacks:
            writer.write({"x": stack, "steady": np.ones((2, 5)), "text": ["a", "b"]})
    table = sw.read_table(tmp_path / name)
    assert_rows(table["x"], [row for stack in stacks for row in stack])
    assert pa.table(table)["steady"].type.shape == [5]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@both_formats
def test_a_refused_table_changes_nothing(tmp_path, name):
    with sw.TableWriter(tmp_path / name) as writer:
        writer.write({"x": [[1, 2]]})
        for table, message in [
            ({"y": [[1]]}, "y"),
            ({"x": [[1.5]]}, "float64"),
            ({"x": [1]}, "rank"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                writer.write(table)
        writer.write({"x": [[3]]})
    assert_rows(sw.read_table(tmp_path / name)["x"], [[1, 2], [3]])
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write({"x": [[4]]})


@both_formats
def test_a_writer_without_tables_writes_an_empty_one(tmp_path, name):
    sw.TableWriter(tmp_path / name).close()
    assert len(sw.read_table(tmp_path / name)) == 0


@pytest.fixture(params=["t.arrow", "t.arrows", "t.parquet"])
def old_file(tmp_path, request):
    """A file that must be as it was, and the only table in its folder, after the test."""
    path = tmp_path / request.param
    sw.write_table({"old": [7]}, path)
    before = path.read_bytes()
    yield path
    assert path.read_bytes() == before
    assert_rows(sw.read_table(tmp_path)["old"], [7])


def test_an_abandoned_writer_leaves_nothing(old_file):
    with pytest.raises(ZeroDivisionError), sw.TableWriter(old_file) as writer:
        writer.write({"x": [1]})
        raise ZeroDivisionError
    sw.TableWriter(old_file).write({"x": [1]})
    assert list(old_file.parent.iterdir()) == [old_file]


def test_a_killed_writer_leaves_the_old_file(old_file):
    code = """
        import os, sys, numpy as np, stridewise as sw
        writer = sw.TableWriter(sys.argv[1], batch_bytes=1 << 20)
        writer.write({"x": np.ones((64, 1 << 14))})
        os.kill(os.getpid(), 9)
    """
    assert python(code, old_file).returncode == -9


def test_a_full_disk_is_an_os_error_and_leaves_nothing(old_file):
    # Writes past the limit on a file's size fail as they would on a full disk.
    code = """
        import resource, sys, numpy as np, stridewise as sw
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        for length in [2_000, 200_000]:
            try:
                sw.write_table({"x": np.ones((8, length))}, sys.argv[1])
            except OSError as error:
                print(error.errno, sys.argv[1] in str(error))
        writer = sw.TableWriter(sys.argv[1], batch_bytes=1 << 20)
        try:
            writer.write({"x": np.ones((8, 200_000))})
        except OSError:
            writer.close()
    """
    run = python(code, old_file)
    assert run.stdout.splitlines() == [f"{errno.EFBIG} True"] * 2
    assert "an earlier write failed" in run.stderr
    assert list(old_file.parent.iterdir()) == [old_file]


def test_ctrl_c_stops_a_write(old_file):
    code = """
        import signal, sys, numpy as np, stridewise as sw
        table = sw.Table({"x": np.broadcast_to(np.arange(1e5), (10**7, 10**5))})
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        sw.write_table(table, sys.argv[1], compression="zstd")
    """
    assert python(code, old_file).stderr.endswith("KeyboardInterrupt\n")
    assert list(old_file.parent.iterdir()) == [old_file]


@linux_only
@pytest.mark.parametrize("name", ["t.arrow", "t.arrows"])
def test_opening_ipc_touches_no_values(tmp_path, name):
    sw.write_table(pa.table({"x": marked_lists(200, 10**6, "u1")}), tmp_path / name)
    code = "table = sw.read_table(sys.argv[1]); assert table['x'][150].numpy()[-1] == 51"
    assert memory_growth(code, tmp_path / name, field="VmRSS") < 60 * MIB


@linux_only
@pytest.mark.slow
def test_one_row_group_streams_four_rows_at_a_time(tmp_path):
    stack = np.zeros((200, 500_000, 2), "u1")
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(stack)
    pq.write_table(pa.table({"x": column}), tmp_path / "t")
    code = "assert [len(t['x']) for t in sw.scan_table(sys.argv[1], batch_rows=4)] == [4] * 50"
    assert memory_growth(code, tmp_path / "t") < 8 * stack[:4].nbytes


CONVERT = """
    with sw.TableWriter(sys.argv[2]) as writer:
        for table in sw.scan_table(sys.argv[1]):
            writer.write(table)
"""


@linux_only
@pytest.mark.parametrize(
    ("count", "most"), [(320, 200 * MIB), pytest.param(4200, 400 * MIB, marks=pytest.mark.large)]
)
@pytest.mark.parametrize("source", ["parquet", "zstd", "uncompressed"])
@pytest.mark.slow
def test_one_huge_batch_converts_in_bounded_memory(tmp_path, source, count, most):
    table, length = pa.table({"x": marked_lists(count, 125_000, "f8")}), 125_000
    if source == "parquet":
        pq.write_table(table, tmp_path / "in")
    else:
        pyarrow.feather.write_feather(table, tmp_path / "in", compression=source)
    out = tmp_path / ("out.arrow" if source == "parquet" else "out.parquet")
    assert memory_growth(CONVERT, tmp_path / "in", out) < most
    assert_marks(scanned_rows(out), count, length)
    for path in tmp_path.iterdir():
        path.unlink()


@pytest.mark.large
def test_a_parquet_list_past_32_bit_offsets_needs_no_stored_schema(tmp_path):
    table = pa.table({"x": marked_lists(2200, 10**6, "i1")})
    pq.write_table(table, tmp_path / "t", store_schema=False)
    assert pq.ParquetFile(tmp_path / "t").num_row_groups == 1
    assert_marks(sw.read_table(tmp_path / "t")["x"], 2200, 10**6)


@pytest.mark.large
@both_formats
def test_rows_of_a_gibibyte_keep_their_marks(tmp_path, name):
    stack = np.zeros((3, 2**30), "u1")
    stack[:, -1] = [1, 2, 3]
    sw.write_table({"x": stack}, tmp_path / name, compression="zstd")
    assert_marks(sw.read_table(tmp_path / name)["x"], 3, 2**30)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "complex128"])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_memory_may_be_reused_after_each_write(tmp_path, dtype, shape):
    first, second = rows_of([shape] * 2, dtype)
    reused = first.copy()
    with sw.TableWriter(tmp_path / "t.parquet") as writer:
        writer.write({"x": reused})
        reused[...] = second
        writer.write({"x": reused})
        reused[...] = 0
    assert_rows(sw.read_table(tmp_path / "t.parquet")["x"], [*first, *second])
