"""Prints the seconds of a warm epoch over a file, and the peak growth of anonymous memory."""

import sys
import time

import psutil

import stridewise as sw


def anonymous_bytes(process: psutil.Process) -> int:
    memory = process.memory_info()
    return int(memory.rss - memory.shared)


def main(path: str, batch_size: str) -> None:
    process = psutil.Process()
    sw.zeros((1,), "int8").numpy()
    before = anonymous_bytes(process)
    table = sw.read_table(path)
    loader = sw.Loader(table, {"x": sw.Field()}, batch_size=int(batch_size), shuffle=True)
    peak = max(anonymous_bytes(process) for _ in loader)
    start = time.perf_counter()
    for _ in loader:
        pass
    print(time.perf_counter() - start, peak - before)


if __name__ == "__main__":
    main(*sys.argv[1:])
