"""What is public stays, and nothing becomes public by accident."""

import doctest
import importlib.metadata
import inspect
import subprocess
import sys

import numpy as np
import pytest
from surface_tools import FRONTS, LISTS, ROOT

import stridewise as sw


# cargo doc may have to check every dependency first.
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.slow
def test_the_product_has_the_listed_names(front):
    listed, found = set((LISTS / f"{front}.txt").read_text().splitlines()), set(FRONTS[front]())
    assert sorted(listed - found) == [], "programs that use these would break"
    assert sorted(found - listed) == [], "hide these, or run `make surface` to keep them for good"


def test_the_package_exports_what_the_native_module_offers():
    assert set(sw.__all__) == {*sw._native.__all__, "__version__"}
    assert sw.__version__ == importlib.metadata.version("stridewise")


def test_every_python_name_has_a_docstring():
    items = [getattr(sw, name) for name in sw.__all__ if name != "__version__"]
    for owner in list(filter(inspect.isclass, items)):
        items += [getattr(owner, name) for name in vars(owner) if not name.startswith("_")]
    assert [item for item in items if not item.__doc__] == []


def test_the_examples_in_docstrings_hold():
    results = doctest.testmod(sw, extraglobs={"np": np, "sw": sw})
    assert results.attempted and not results.failed


@pytest.mark.slow
def test_the_stubs_match_the_native_module():
    options = ["--concise", "--allowlist", LISTS / "stub_exceptions.txt"]
    options += ["--mypy-config-file", ROOT / "pyproject.toml"]
    command = [sys.executable, "-m", "mypy.stubtest", "stridewise._native", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
