"""Streams an epoch from a URL, and prints what it took as JSON.

Given `URL ENDPOINT SHUFFLE_BUFFER`, it tells the seconds to open the table and to its first batch,
the peak growth of anonymous memory, and the state after three fifths of the batches. Given that state
as a further argument, it resumes and stops after one batch.
"""

import json
import sys
import time

import psutil

import stridewise as sw

from .one_epoch import anonymous_bytes

BATCHES_BETWEEN_LOOKS = 8


def main(url: str, endpoint: str, shuffle_buffer: str, saved: str | None = None) -> None:
    process = psutil.Process()
    sw.zeros((1,), "int8").numpy()
    before, start = anonymous_bytes(process), time.perf_counter()
    table = sw.open_table(url, storage_options={"endpoint_url": endpoint})
    opened = time.perf_counter()
    fields = {"input_ids": sw.Field()}
    loader = sw.Loader(
        table, fields, batch_size=64, shuffle=True, shuffle_buffer=int(shuffle_buffer)
    )
    if saved:
        loader.load_state_dict(json.loads(saved))
    batches = iter(loader)
    next(batches)
    times = {"open": opened - start, "first": time.perf_counter() - opened}
    peak, state, stop = 0, None, len(loader) * 3 // 5
    for given, _ in enumerate(() if saved else batches, 2):
        if given % BATCHES_BETWEEN_LOOKS == 0:
            peak = max(peak, anonymous_bytes(process) - before)
        if given == stop:
            state = loader.state_dict()
    print(json.dumps({**times, "peak": peak, "state": state}))


if __name__ == "__main__":
    main(*sys.argv[1:])
