"""Times contestants side by side, after checking what each answers."""

import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import torch

Array = npt.NDArray[Any]
Call = Callable[[], Any]

# Long enough for the idle threads of the previous contestant to go to sleep.
PAUSE = 0.03
ROUNDS = 3
SECONDS_PER_ROUND = 0.05
# A peer this many times slower than another is not timed again.
HOPELESS = 2.5


@dataclass
class Workload:
    name: str
    ours: Call
    peers: Mapping[str, Call]
    # Raises unless a contestant's result is right.
    check: Callable[[Any], None]
    lead_target: float | None = None
    # The same work with `out=`, and the bytes that it reads and writes.
    into: Call | None = None
    traffic: int = 0
    copy_target: float | None = None


@dataclass
class Result:
    name: str
    seconds: float
    peers: dict[str, float]
    lead_target: float | None
    copy: float | None = None
    copy_target: float | None = None

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def lead(self) -> float:
        return self.peers[self.fastest_peer] / self.seconds

    @property
    def met(self) -> bool:
        leads = self.lead >= (self.lead_target or 0)
        return leads and (self.copy or 0) <= (self.copy_target or np.inf)


def as_numpy(result: Any) -> Array:
    if isinstance(result, torch.Tensor):
        name = str(result.dtype).removeprefix("torch.")
        if hasattr(ml_dtypes, name):
            narrow: Array = result.view(torch.uint8).numpy().view(getattr(ml_dtypes, name))
            return narrow
    return np.asarray(result)


def equals(expected: Array, *, rtol: float = 0, atol: float = 0) -> Callable[[Any], None]:
    """A check for the values of `expected`: its very bits, unless a tolerance is given."""

    def check(result: Any) -> None:
        found = as_numpy(result)
        if rtol or atol:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)
        elif found.shape != expected.shape or found.tobytes() != expected.tobytes():
            raise AssertionError(f"wrong {found.dtype} result of shape {found.shape}")

    return check


def _samples(call: Call, seconds: float) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


def race(calls: Mapping[str, Call], *, patience: float = 1) -> dict[str, float]:
    """Median seconds of warm calls. They take turns, so that a slow spell falls on all.

    Names that start with an underscore are no peers, and are always timed in full.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    medians: dict[str, float] = {}
    for _ in range(ROUNDS):
        peers = [seconds for name, seconds in medians.items() if not name.startswith("_")]
        for name, call in calls.items():
            if name.startswith("_") or medians.get(name, 0) <= HOPELESS * min(peers, default=0):
                time.sleep(PAUSE * patience)
                samples[name] += _samples(call, SECONDS_PER_ROUND * patience)
                medians[name] = statistics.median(samples[name])
    return medians


class PlainCopy:
    """Copies between warm buffers, which stand for the machine's limit."""

    def __init__(self) -> None:
        self._buffers = np.ones((2, 0), np.uint8)
        self._helper = ThreadPoolExecutor(1)

    def calls(self, traffic: int) -> dict[str, Call]:
        size = traffic // 2
        if self._buffers.shape[1] < size:
            self._buffers = np.ones((2, -(-size // 4096) * 4096 + 2048), np.uint8)
        source, target = self._buffers[:, :size]
        half = size // 2

        def in_two() -> None:
            other = self._helper.submit(np.copyto, target[half:], source[half:])
            np.copyto(target[:half], source[:half])
            other.result()

        return {"_one thread": lambda: np.copyto(target, source), "_two threads": in_two}


def measure(workload: Workload, plain: PlainCopy, *, patience: float = 1) -> Result:
    """Checks every contestant, which also warms it up, and then times them."""
    calls = {"_ours": workload.ours, **workload.peers}
    if workload.into:
        calls["_into"] = workload.into
    # Ours go last: once a peer has forked its workers, our next write to each page copies it.
    for name, call in sorted(calls.items(), key=lambda item: item[0].startswith("_")):
        try:
            workload.check(call())
        except AssertionError as error:
            raise AssertionError(f"{workload.name}: {name.lstrip('_')}: {error}") from error
    copies = plain.calls(workload.traffic) if workload.into else {}
    times = race(calls | copies, patience=patience)
    peers = {name: times[name] for name in workload.peers}
    copy = times["_into"] / min(times[name] for name in copies) if copies else None
    return Result(
        workload.name, times["_ours"], peers, workload.lead_target, copy, workload.copy_target
    )
