"""Results as Markdown, and as a chart."""

import os
import platform
import statistics
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from .harness import Result

PACKAGES = [
    "numpy",
    "torch",
    "jax",
    "opencv-python-headless",
    "pyarrow",
    "polars",
    "ray",
    "datasets",
    "litdata",
    "torchvision",
    "webdataset",
    "soundfile",
    "soxr",
]


def machine() -> str:
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    processor = f"{os.cpu_count()} cores of {next(names, platform.machine())}"
    return f"Measured on {processor}, with Python {platform.python_version()}, {versions}."


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def _against(figure: float | None, target: float | None) -> str:
    return "" if figure is None else f"{figure:.2f}" + (f" ({target:g})" if target else "")


def table(results: Sequence[Result], mean_target: float | None) -> Iterator[str]:
    yield "| Workload | Ours, ms | Peers, ms | Lead (target) | Copy (target) | |"
    yield "|---|--:|---|--:|--:|---|"
    for r in results:
        peers = "; ".join(
            f"{name} {_ms(t)}" for name, t in sorted(r.peers.items(), key=lambda p: p[1])
        )
        ratios = f"{_against(r.lead, r.lead_target)} | {_against(r.copy, r.copy_target)}"
        yield f"| {r.name} | {_ms(r.seconds)} | {peers} | {ratios} | {'' if r.met else 'missed'} |"
    if mean_target:
        mean = statistics.geometric_mean(result.lead for result in results)
        verdict = "" if mean >= mean_target else "missed"
        yield f"| Geometric mean | | | {_against(mean, mean_target)} | | {verdict} |"


def chart(groups: Mapping[str, Sequence[Result]], path: Path) -> None:
    """Draws each workload's lead over its fastest peer, on a logarithmic axis."""
    rows = [(group, result) for group, results in groups.items() for result in results]
    figure = Figure(figsize=(10, 0.26 * len(rows) + 1.1), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    for number, group in enumerate(groups):
        places = [i for i, row in enumerate(rows) if row[0] == group]
        widths = [rows[i][1].lead - 1 for i in places]
        axes.barh(places, widths, left=1, label=group, color=colormaps["tab20"](number))
    for place, (_, result) in enumerate(rows):
        label = f" {result.lead:.1f}× {result.fastest_peer}"
        axes.text(max(result.lead, 1), place, label, fontsize=8, verticalalignment="center")
    axes.set_yticks(range(len(rows)), [result.name for _, result in rows], fontsize=8)
    axes.set_xticks([1, 3, 10, 30, 100], ["1×", "3×", "10×", "30×", "100×"])
    leads = [result.lead for _, result in rows]
    axes.set(xlim=(min(1, *leads) / 1.2, max(leads) * 15), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("The fastest peer's time over stridewise's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(path, dpi=110)
