"""A streaming Loader and its process: memory, threads, forks, signals and exit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from loader_tools import write_shards


@pytest.fixture
def start(tmp_path):
    """The first lines of a script, which open a table of 400 rows."""
    return f"""
        import os, signal, threading, time
        table = sw.open_table({str(write_shards(tmp_path / "rows", [200, 200], 10))!r})
        fields = {{"id": sw.Field()}}
    """


@pytest.mark.parametrize("files", [1, 2000], ids=["huge part", "small files"])
@pytest.mark.slow
def test_a_table_ten_times_a_cap_on_memory_streams_under_it(files, tmp_path, run_python):
    cap, row_bytes = 96 << 20, 8 << 10
    rows = 10 * cap // row_bytes // files + 1
    values = pa.array(np.arange(rows * row_bytes // 8) % 251)
    offsets = pa.array(np.arange(rows + 1, dtype="int32") * (row_bytes // 8))
    table = pa.table({"x": pa.ListArray.from_arrays(offsets, values)})
    (tmp_path / "rows").mkdir()
    pq.write_table(table, tmp_path / "rows/0.parquet", row_group_size=rows, use_dictionary=False)
    for number in range(1, files):
        (tmp_path / f"rows/{number}.parquet").hardlink_to(tmp_path / "rows/0.parquet")
    script = f"""
        import psutil
        def anonymous():
            info = psutil.Process().memory_info()
            return info.rss - info.shared
        before, most, rows = anonymous(), 0, 0
        table = sw.open_table({str(tmp_path / "rows")!r})
        options = dict(batch_size=128, shuffle=True, shuffle_buffer=1500)
        for batch in sw.Loader(table, {{"x": sw.Field()}}, **options):
            most, rows = max(most, anonymous() - before), rows + len(batch["x"])
        print(rows, most)
    """
    found, most = map(int, run_python(script).split())
    assert found == rows * files and most < cap


def test_a_forked_child_goes_on_with_a_pass(start, run_python):
    script = """
        options = dict(batch_size=8, shuffle=True, shuffle_buffer=30)
        mapped = table.map(lambda piece: piece)
        whole = [batch["id"].tolist() for batch in sw.Loader(mapped, fields, **options)]
        batches = iter(sw.Loader(mapped, fields, **options))
        for _ in range(9):
            next(batches)
        child = os.fork()
        is_right = [batch["id"].tolist() for batch in batches] == whole[9:]
        if child == 0:
            os._exit(is_right)
        print(is_right, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(start + script) == "True 1"


def test_ctrl_c_ends_a_wait_and_loses_no_row(start, run_python):
    script = """
        may_go_on = threading.Event()
        def waiting(piece):
            may_go_on.wait()
            return piece
        batches = iter(sw.Loader(table.map(waiting), fields, batch_size=400))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            next(batches)
        except KeyboardInterrupt:
            may_go_on.set()
        print(next(batches)["id"].tolist() == list(range(400)))
    """
    assert run_python(start + script) == "True"


def test_a_dropped_pass_leaves_no_thread_or_file_open(start, run_python):
    script = """
        import psutil
        def held():
            return psutil.Process().num_threads(), psutil.Process().num_fds()
        mapped = table.map(lambda piece: piece)
        list(sw.Loader(mapped, fields, batch_size=8))
        before = held()
        for _ in range(20):
            next(iter(sw.Loader(mapped, fields, batch_size=8, shuffle=True, shuffle_buffer=30)))
        while held() > before:
            time.sleep(0.01)
        print("ended")
    """
    assert run_python(start + script, timeout=30) == "ended"


def test_the_interpreter_exits_while_functions_are_running(start, run_python):
    script = """
        def slowly(value):
            time.sleep(0.01)
            return value
        fields = {"id": sw.Field(source=sw.col("id").apply(slowly))}
        batches = iter(sw.Loader(table.map(slowly), fields, batch_size=4, shuffle_buffer=20))
        print(next(batches)["id"].tolist())
    """
    assert run_python(start + script, timeout=30) == "[0, 1, 2, 3]"


def test_functions_that_release_the_gil_run_side_by_side_off_the_main_thread(start, run_python):
    script = """
        sw.set_num_threads(2)
        both, names = threading.Barrier(2), set()
        def meeting(value):
            both.wait(20)
            names.add(threading.get_ident())
            return value
        fields = {"id": sw.Field(source=sw.col("id").apply(meeting))}
        list(sw.Loader({"id": np.arange(8)}, fields, batch_size=2))
        print(len(names), threading.get_ident() in names)
    """
    assert run_python(start + script) == "2 False"
