"""Objects that are used again while a call of theirs is under way."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stridewise as sw

pytestmark = pytest.mark.usefixtures("in_empty_folder")

OBJECTS = {
    "scan": "sw.scan_table(['big.parquet'] * 400, batch_rows=64 * 1024)",
    "batches": "iter(sw.Loader(sw.open_table(['big.parquet'] * 400), fields, batch_size=64 * 1024))",
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_a_signal_handler_that_uses_an_iterator_at_work_gets_an_error(run_python, kind):
    values = np.random.default_rng(0).integers(0, 999, (1024, 1024), "int16")
    sw.write_table({"x": values}, "big.parquet", compression="gzip")
    script = f"""
        import os, signal

        def use(*_):
            try:
                next(rows)
            except RuntimeError:
                print("refused", flush=True)
                os._exit(0)
            signal.setitimer(signal.ITIMER_REAL, 0.01)

        fields = {{"x": sw.Field()}}
        rows = {OBJECTS[kind]}
        signal.signal(signal.SIGALRM, use)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        for _ in rows:
            pass
    """
    assert run_python(script) == "refused"


def test_threads_take_turns_at_a_scan():
    sw.write_table({"id": np.arange(1000)}, "a.parquet")
    scan = sw.scan_table("a.parquet", batch_rows=10)
    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(lambda _: [np.asarray(part["id"]) for part in scan], range(4))
    assert sorted(np.concatenate([part for share in shares for part in share])) == list(range(1000))
