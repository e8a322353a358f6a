"""Threads, forks, signals and the end of the interpreter, each in a process of its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw


def test_exports_may_outlive_the_interpreter(run_python):
    script = """
        import ctypes, threading, time
        import pyarrow as pa, torch
        sources = [np.arange(4), bytearray(4), torch.arange(4)]
        tensors = [sw.asarray(source) for source in sources]
        kept = [(t.numpy(), t.torch(), memoryview(t), t.__dlpack__()) for t in tensors]
        arrow = pa.chunked_array(sw.Column(np.ones((2, 2))))
        loader = sw.Loader({"x": np.ones((10**4, 8))}, {"x": sw.Field()}, batch_size=2)
        unfinished = iter(loader)
        next(unfinished)

        def forever():
            while True:
                for batch in loader:
                    sw.convert(np.ones(10**5), dtype="float32")

        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.1)
        print(len(kept))
    """
    assert run_python(script) == "3"


@pytest.mark.parametrize("holder", ["source", "memoryview(source)"])
def test_an_export_may_be_dropped_on_a_native_thread(run_python, holder):
    script = f"""
        import ctypes, weakref
        from ctypes import c_char_p, c_void_p, py_object, pythonapi
        source = np.arange(4)
        capsule = sw.asarray({holder}).__dlpack__(max_version=(1, 0))
        alive = weakref.ref(source)
        del source
        pythonapi.PyCapsule_GetPointer.restype = c_void_p
        managed = pythonapi.PyCapsule_GetPointer(py_object(capsule), b"dltensor_versioned")
        used = c_char_p(b"used_dltensor_versioned")
        pythonapi.PyCapsule_SetName(py_object(capsule), used)
        del capsule
        assert alive() is not None

        libc, thread = ctypes.CDLL(None), c_void_p()
        deleter = c_void_p.from_address(managed + 16)
        assert libc.pthread_create(ctypes.byref(thread), None, deleter, c_void_p(managed)) == 0
        libc.pthread_join(thread, None)
        print(alive())
    """
    assert run_python(script) == "None"


def test_many_threads_share_a_column():
    rows = [np.full((n % 50, 64), n, "float32") for n in range(400)]
    column = sw.Column(rows)

    def work(seed):
        for indices in np.random.default_rng(seed).integers(400, size=(20, 32)):
            batch = sw.collate(column, indices).values.numpy()
            assert batch.sum((1, 2)).tolist() == [rows[index].sum() for index in indices]
            assert np.array_equal(column[indices[0]].numpy(), rows[indices[0]])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_fork_during_a_running_job_gives_a_working_child(run_python):
    script = """
        import os, signal, threading
        sw.set_num_threads(2)
        x = np.arange(2**19, dtype="float32").reshape(512, -1)
        loader = sw.Loader({"x": x}, {"x": sw.Field()}, batch_size=128)
        stop = threading.Event()

        def work():
            while not stop.is_set():
                sw.convert(x, permute=(1, 0))
                list(loader)

        thread = threading.Thread(target=work)
        thread.start()
        codes = set()
        for _ in range(15):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                right = np.array_equal(sw.convert(x, permute=(1, 0)).numpy(), x.T)
                right &= np.array_equal(np.concatenate([batch["x"] for batch in loader]), x)
                os._exit(0 if right else 1)
            codes.add(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        print(codes)
    """
    assert run_python(script) == "{0}"


def test_a_pass_inherited_by_a_fork_goes_on_or_is_dropped(run_python):
    script = """
        import os, signal
        batches = iter(sw.Loader({"x": np.arange(50)}, {"x": sw.Field()}, batch_size=1))
        next(batches)
        rest = lambda: [batch["x"].item() for batch in batches] == list(range(1, 50))
        for goes_on in (True, False):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                right = not goes_on or rest()
                del batches
                os._exit(0 if right else 1)
            print(os.waitpid(child, 0)[1])
        print(rest())
    """
    assert run_python(script).split() == ["0", "0", "True"]


def test_ctrl_c_stops_work_that_would_take_hours(run_python):
    script = """
        import collections, signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        endless = sw.zeros(1, "float32").broadcast_to((2**26, 2**20))
        loader = sw.Loader({"x": endless[: 2**22]}, {"x": sw.Field()}, batch_size=4)
        for work in (
            endless.digest,
            lambda: collections.deque(loader, 0),
            lambda: sw.asarray([[[[]] * 10**4] * 10**4] * 10**4),
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            try:
                work()
            except KeyboardInterrupt:
                print("stopped")
    """
    assert run_python(script).split() == ["stopped"] * 3


def test_100_000_batches_leave_memory_flat(run_python):
    script = """
        import psutil
        rows = [np.arange(n % 7) for n in range(2000)]
        loader = sw.Loader({"x": rows}, {"x": sw.Field(mask="m")}, batch_size=2, shuffle=True)

        def resident_after(epochs):
            for _ in range(epochs):
                for batch in loader:
                    values = sw.collate([batch["x"], [[1]]]).values
                    np.from_dlpack(values), memoryview(values), values.__dlpack__()
            return psutil.Process().memory_info().rss

        before = resident_after(3)
        print(resident_after(100) - before)
    """
    assert int(run_python(script, timeout=280)) < 2**20


def test_forked_workers_read_a_column_without_copying_it(run_python):
    script = """
        import os, psutil
        import pyarrow as pa
        offsets = np.concatenate([[0], np.cumsum(np.arange(10**6) % 31 + 1)])
        values = np.ones(offsets[-1], "int64")
        column = sw.Column(pa.LargeListArray.from_arrays(offsets, values))
        children = []
        for _ in range(2):
            if (child := os.fork()) == 0:
                before = psutil.Process().memory_full_info().uss
                right = sum(row.size for row in column) == len(values)
                for start in range(0, len(column), 1000):
                    sw.pack(column[start : start + 1000])
                growth = psutil.Process().memory_full_info().uss - before
                os._exit(0 if right and growth < 0.05 * values.nbytes else 1)
            children.append(child)
        print([os.waitpid(child, 0)[1] for child in children])
    """
    assert run_python(script) == "[0, 0]"
