"""Forks, signals and exits in the middle of fetching, decoding and uploading."""

import io
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

ROWS = 48
ALL_IDS = str(list(range(ROWS)))
# What keeps a Loader's threads busy, as the table and the expression of a script.
WORK = {
    "fetching": ("sw.open_table(URL)", "sw.col('id')"),
    "fsspec": ("sw.open_table(PATH, filesystem=fsspec.filesystem('file'))", "sw.col('id')"),
    "decoding": ("sw.read_table(PATH)", "sw.col('photo').decode_image().resize((8, 8))"),
    "calling": ("sw.open_table(PATH).map(slowly)", "sw.col('id').apply(slowly)"),
}
# A function that keeps asking for the GIL, also while the interpreter is slowly torn down.
ENDLESS = """
        has_begun = threading.Event()
        def endless(*_, **__):
            has_begun.set()
            while True:
                time.sleep(0.001)
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.slow_to_go = SlowToGo()
"""


@pytest.fixture
def start(web):
    """The first lines of a script, which name one table on disk and on the web."""
    photo = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), "uint8")).save(
        photo, "JPEG"
    )
    rows = pa.table({"id": range(ROWS), "photo": [photo.getvalue()] * ROWS})
    pq.write_table(rows, web.folder / "t.parquet", row_group_size=8, use_dictionary=False)
    return f"""
        import atexit, itertools, os, signal, sys, threading, time, fsspec
        PATH, URL = {str(web.folder / "t.parquet")!r}, {f"{web.url}/t.parquet"!r}
        def slowly(value):
            time.sleep(0.001)
            return value
        def ids(batches):
            return sorted(row for batch in batches for row in batch["id"].tolist())
    """


@pytest.fixture(params=WORK)
def busy_start(request, start):
    """`start`, and a function that makes Loaders which share one table."""
    table, expression = WORK[request.param]
    return f"""{start}
        table, fields = {table}, {{"id": sw.Field(), "x": sw.Field(source={expression})}}
        def new_loader(**options):
            if isinstance(table, sw.LazyTable):
                options["shuffle_buffer"] = 16
            return sw.Loader(table, fields, batch_size=4, shuffle=True, **options)
    """


def test_children_that_are_forked_at_any_moment_read_the_table(busy_start, run_python):
    script = f"""
        def consume():
            while not is_over:
                assert ids(new_loader()) == {ALL_IDS}
        is_over, thread = False, threading.Thread(target=consume)
        thread.start()
        for pause in range(8):
            time.sleep(pause / 1000)
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(ids(new_loader()) != {ALL_IDS})
            print(os.wait()[1])
        is_over = True
    """
    assert run_python(busy_start + script).split() == ["0"] * 8


def test_a_pass_that_is_interrupted_again_and_again_loses_no_row(busy_start, run_python):
    script = """
        def interrupt(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt
        loader, found, armed = new_loader(steps=48), [], []
        batches = iter(loader)
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
        for _ in range(48):
            # One call both takes a batch and keeps it, so no signal can come in between.
            wanted = len(found) + 1
            while len(found) < wanted:
                try:
                    armed.append(True)
                    found.extend(itertools.islice(batches, 1))
                    armed.clear()
                except KeyboardInterrupt:
                    pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print([a["id"].tolist() for a in found] == [b["id"].tolist() for b in new_loader(steps=48)])
    """
    assert run_python(busy_start + script) == "True"


@pytest.mark.parametrize(
    "user",
    [
        "batches = iter(new_loader(steps=10**9)); next(batches)",
        "threading.Thread(target=ids, args=[new_loader(steps=10**9)], daemon=True).start()",
    ],
    ids=["main thread", "daemon thread"],
)
def test_the_interpreter_exits_in_the_middle_of_a_pass(busy_start, user, run_python):
    script = f"""
        {user}
        time.sleep(0.05)
        print("leaving")
    """
    assert run_python(busy_start + script, timeout=60) == "leaving"


@pytest.mark.parametrize(
    "loader",
    [
        "sw.Loader(table, {'id': sw.Field(source=sw.col('id').apply(endless))}, batch_size=4)",
        "sw.Loader(table.map(endless), {'id': sw.Field()}, batch_size=4)",
    ],
    ids=["apply", "map"],
)
@pytest.mark.slow
def test_the_interpreter_exits_though_a_function_never_returns(start, loader, run_python):
    script = f"""
        def use(table):
            next(iter({loader}))
        threading.Thread(target=use, args=[sw.open_table(PATH)], daemon=True).start()
        has_begun.wait()
    """
    assert run_python(start + ENDLESS + script, timeout=60) == ""


@pytest.mark.slow
def test_the_interpreter_exits_though_a_file_system_never_answers(start, run_python):
    script = """
        files = fsspec.filesystem("file")
        files.cat_file = endless
        threading.Thread(target=lambda: sw.read_table(PATH, filesystem=files), daemon=True).start()
        has_begun.wait()
    """
    assert run_python(start + ENDLESS + script, timeout=60) == ""


def test_an_exit_handler_may_read_a_table(busy_start, run_python):
    script = """
        atexit.register(lambda: print(ids(new_loader())))
    """
    assert run_python(busy_start + script) == ALL_IDS


@pytest.mark.parametrize("fate", ["stall", "stall midway"])
def test_the_interpreter_exits_while_a_fetch_is_stalled(start, web, fate, run_python):
    script = """
        loader = sw.Loader(sw.open_table(URL), {"photo": sw.Field()}, batch_size=4)
        open(PATH + ".opened", "w").close()
        batches = iter(loader)
        threading.Thread(target=next, args=[batches], daemon=True).start()
        while not os.path.exists(PATH + ".stalled"):
            time.sleep(0.01)
        print("leaving")
    """

    def stall(request):
        if (web.folder / "t.parquet.opened").exists():
            (web.folder / "t.parquet.stalled").touch()
            return fate

    web.rule = stall
    assert run_python(start + script, timeout=25) == "leaving"


def test_other_threads_run_while_a_loader_counts_its_batches(run_python):
    script = """
        import sys, threading
        table = {"x": np.zeros((2_000_000, 1), "int8")}
        loader, counts = sw.Loader(table, {"x": sw.Field()}, max_tokens=512, shuffle=True), []
        # The main thread then runs again only if the other lets go of the GIL.
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: counts.append(len(loader))).start()
        print(counts)
    """
    assert run_python(script) == "[]"


def test_a_function_may_end_the_program(start, run_python):
    script = """
        fields = {"id": sw.Field(source=sw.col("id").apply(lambda row: sys.exit(0)))}
        atexit.register(print, "ended")
        list(sw.Loader(sw.open_table(PATH), fields, batch_size=4))
        print("went on")
    """
    assert run_python(start + script) == "ended"


WRITERS = {
    "write_table": "sw.write_table({'x': values}, URL, storage_options=OPTIONS)",
    "TableWriter": "w = sw.TableWriter(URL, storage_options=OPTIONS); w.write({'x': values}); w.close()",
}


@pytest.fixture
def upload(bucket, relay, tmp_path):
    """Runs a script that replaces a file by a large one. `upset` is given its process when the
    second part comes, and that part waits for it. Gives the exit status."""

    def run(script, upset):
        start = f"""
            import os, signal, sys, numpy as np, stridewise as sw
            URL, OPTIONS = {bucket.put("t.arrow", b"old")!r}, {relay.options}
            values = np.broadcast_to(np.uint8(7), (40, 1 << 20))
        """
        first_time = threading.Lock()

        def rule(request):
            if "partNumber=2" in request.path and first_time.acquire(blocking=False):
                return upset(process)

        relay.rule = rule
        command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script)]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            status = process.wait(60)
        assert first_time.locked()
        return status

    return run


@pytest.mark.parametrize("writer", WRITERS)
def test_ctrl_c_aborts_an_upload(upload, writer, bucket, tmp_path):
    status = upload(WRITERS[writer], lambda process: process.send_signal(signal.SIGINT) or "stall")
    assert (status, bucket.get("t.arrow")) == (-signal.SIGINT, b"old")
    assert bucket.unfinished_uploads() == os.listdir(tmp_path) == []


@pytest.mark.parametrize("writer", WRITERS)
def test_a_killed_upload_leaves_the_old_file(upload, writer, bucket):
    status = upload(WRITERS[writer], lambda process: process.kill() or "hang up")
    assert (status, bucket.keys(), bucket.get("t.arrow")) == (-signal.SIGKILL, ["t.arrow"], b"old")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_child_that_is_forked_during_an_upload_leaves_it_alone(upload, writer, bucket, relay):
    # The child unwinds through the call that is uploading, and drops all that it holds.
    script = f"""
        signal.signal(signal.SIGUSR1, lambda *_: os.wait() if os.fork() else sys.exit())
        {WRITERS[writer]}
    """

    def fork_meanwhile(process):
        process.send_signal(signal.SIGUSR1)
        threading.Timer(0.5, relay.release).start()
        return "stall"

    assert upload(script, fork_meanwhile) == 0
    assert "DELETE" not in [request.method for request in relay.requests]
    stored = pa.ipc.open_file(bucket.get("t.arrow")).read_all()["x"]
    assert stored.combine_chunks().flatten().to_numpy().sum() == 7 * 40 << 20


def test_a_writer_that_is_open_at_exit_leaves_nothing(bucket, tmp_path, run_python, monkeypatch):
    (tmp_path / "drafts").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "drafts"))
    said = run_python(f"""
        import os
        os.dup2(1, 2)
        writer = sw.TableWriter("{bucket.url}/{{}}.arrow", shard_bytes=20 << 20)
        writer.write({{"x": np.zeros((30, 1 << 20), "uint8")}})
    """)
    assert "never closed" in said
    assert bucket.keys() == bucket.unfinished_uploads() == os.listdir(tmp_path / "drafts") == []
