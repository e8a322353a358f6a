"""Runs workloads beside their peers, checks every answer, and prints the ratios as Markdown."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import stridewise as sw

from . import (
    augmenting,
    batch,
    clicks,
    cold,
    corpora,
    engine,
    images,
    layout,
    loader,
    narrow,
    packing,
    parquet,
    reduce,
    report,
    shards,
    shuffle,
    speech,
    streaming,
    sweep,
    text,
    windows,
)
from .coverage import command, media_steps, options, pairs, sources, table_steps
from .harness import PlainCopy, Result, Workload, measure


def _shapes() -> Iterator[Workload]:
    yield reduce.short_axis()
    yield from parquet.fixed_lists()


# Each group's workloads, and the target for the geometric mean of their leads. Whole jobs come first.
GROUPS: dict[str, tuple[Callable[[], Iterable[Workload]], float | None]] = {
    "Text": (text.workloads, None),
    "Augmenting": (augmenting.workloads, None),
    "Speech": (speech.workloads, None),
    "Clicks": (clicks.workloads, None),
    "Windows": (windows.workloads, None),
    "Corpora": (corpora.workloads, None),
    "Shards": (shards.workloads, None),
    "Streaming": (streaming.workloads, None),
    "Images": (images.workloads, None),
    "Packing": (packing.workloads, None),
    "Loader": (loader.workloads, None),
    "Engine": (engine.workloads, None),
    "Narrow": (narrow.workloads, None),
    "Cold": (cold.workloads, None),
    "Parquet": (parquet.workloads, None),
    "Batch": (batch.workloads, None),
    "Layout": (layout.layouts, 3),
    "Cast": (layout.casts, 1.5),
    "Reduce": (reduce.workloads, 2),
    "Shapes": (_shapes, None),
    "Sweep": (sweep.workloads, None),
}
# The tables that follow a group's own, or stand alone.
FIGURES: dict[str, Callable[[], Iterable[str]]] = {
    "Text": text.figures,
    "Augmenting": augmenting.figures,
    "Speech": speech.figures,
    "Clicks": clicks.figures,
    "Streaming": streaming.figures,
    "Cold": cold.figures,
    "Loader": loader.scaling,
    "Engine": engine.figures,
    "Shuffle": shuffle.table,
    "Steps": partial(pairs.table, "Step", table_steps.scalars, table_steps.lists, table_steps.text),
    "Media": partial(
        pairs.table, "Step", media_steps.pictures, media_steps.image_files, media_steps.clips
    ),
    "Sources": partial(pairs.table, "Reading", sources.tables, sources.files),
    "Options": partial(pairs.table, "Over a Table", partial(options.workloads, sw.read_table)),
    "Streams": partial(pairs.table, "Over a stream", partial(options.workloads, sw.open_table)),
    "Command": partial(pairs.table, "Subcommand", command.workloads),
}
# These compare with no peer on the same job, or are too many to draw.
UNCHARTED = {"Engine", "Shapes", "Sweep"}


def _race(group: str, plain: PlainCopy) -> list[Result]:
    workloads, mean_target = GROUPS[group]
    results = []
    for workload in workloads():
        results.append(measure(workload, plain, patience=0.1 if group == "Sweep" else 1))
        print(f"{results[-1].lead:7.2f}x  {workload.name}", file=sys.stderr)
    lines = sweep.summary(results) if group == "Sweep" else report.table(results, mean_target)
    print("", *lines, sep="\n", flush=True)
    return results


def main() -> None:
    names = list(GROUPS | FIGURES)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", type=str.title, help=f"of {', '.join(names)}; by default all"
    )
    parser.add_argument("--chart", type=Path, help="draw the leads into this image file")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(names):
        parser.error(f"unknown groups: {', '.join(sorted(unknown))}")

    print(report.machine())
    plain, charted = PlainCopy(), {}
    for group in arguments.groups or names:
        print(f"\n### {group}")
        results = _race(group, plain) if group in GROUPS else []
        if group in FIGURES:
            print("", *FIGURES[group](), sep="\n", flush=True)
        if results and group not in UNCHARTED:
            charted[group] = results
    if arguments.chart and charted:
        report.chart(charted, arguments.chart)


if __name__ == "__main__":
    main()
