"""How much of the time a loop over batches holds the GIL.

A thread naps again and again. Each nap is one voluntary context switch, and there is another only if
it finds the GIL taken when it wakes. Unlike its lateness, that does not depend on how busy the cores are.
"""

import os
import resource
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

NAP_SECONDS = 0.0005


def _switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _probe(is_done: threading.Event) -> float:
    held, start = 0.0, time.perf_counter()
    while not is_done.is_set():
        before, asleep_at = _switches(), time.perf_counter()
        time.sleep(NAP_SECONDS)
        if _switches() > before + 1:
            held += time.perf_counter() - asleep_at
    return held / (time.perf_counter() - start)


def _loop(batches: Callable[[], Iterable[object]], is_done: threading.Event) -> None:
    try:
        # Otherwise the probe would often get a core only once the holder has let go and sleeps.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        for _ in batches():
            pass
    finally:
        is_done.set()


def share(batches: Callable[[], Iterable[object]]) -> float:
    """The part of a pass over `batches()` in which any thread holds it.

    Threads that the pass starts keep its low priority, so let an earlier pass start those that last.
    """
    is_done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        loop = thread.submit(_loop, batches, is_done)
        found = _probe(is_done)
        loop.result()
    return found
