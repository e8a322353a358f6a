"""A damaged file gives values or a FormatError: no panic, no abort, no hang, and no noise."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("copies", [100, pytest.param(1000, marks=pytest.mark.large)])
@pytest.mark.parametrize("kind", ["corpus", "images", "audio"])
@pytest.mark.slow
def test_damaged_files_give_values_or_a_format_error(tmp_path, kind, copies):
    command = [
        sys.executable,
        Path(__file__).parents[1] / "tools/damage.py",
        kind,
        tmp_path,
        str(copies),
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)
    assert (run.returncode, run.stderr) == (0, ""), f"the file is in {tmp_path}"
    outcomes = json.loads(run.stdout)
    assert min(outcomes["values"], outcomes["refused"]) > (3 if kind == "audio" else 10) * copies
