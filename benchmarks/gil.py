"""How much of the time a loop over batches holds the GIL.

A thread naps again and again. Each nap is one voluntary context switch, and there is another only if
it finds the GIL taken when it wakes. Unlike its lateness, that does not depend on how busy the cores are.
"""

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


def share(batches: Callable[[], Iterable[object]]) -> float:
    """The part of a pass over `batches()` in which any thread holds it. It errs on the high side."""
    is_done = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(_probe, is_done)
        try:
            for _ in batches():
                pass
        finally:
            is_done.set()
        return found.result()
