"""Times the same workloads at two sizes, and sets their leads side by side."""

import sys
from collections.abc import Callable, Iterable, Iterator

from ..harness import PlainCopy, Result, Workload, measure

# Gives the workloads of a subject, on large inputs or small ones.
Subject = Callable[[bool], Iterable[Workload]]


def _measured(subject: Subject, is_large: bool) -> Iterator[Result]:
    for workload in subject(is_large):
        result = measure(workload, PlainCopy(), patience=0.2)
        print(f"{result.lead:7.2f}x {result.seconds * 1e3:8.2f} ms {result.name}", file=sys.stderr)
        yield result


def table(title: str, *subjects: Subject) -> Iterator[str]:
    yield f"| {title} | Fastest peer | Lead, small | Lead, large |"
    yield "|---|---|--:|--:|"
    for subject in subjects:
        smalls = list(_measured(subject, False))
        for small, large in zip(smalls, _measured(subject, True), strict=True):
            yield f"| {small.name} | {large.fastest_peer} | {small.lead:.2f} | {large.lead:.2f} |"
