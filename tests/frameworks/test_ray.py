"""Runs the cases that need a Ray cluster, where Ray can reach only loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.mark.timeout(900)
def test_on_a_two_node_cluster():
    cases = [sys.executable, "-m", "pytest", "-q", "-x", TESTS / "frameworks/ray_cases.py"]
    command = [TESTS / "with-local-ray", TESTS / "with-local-s3", *cases]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
