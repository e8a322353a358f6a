"""Fixtures that several test files share."""

import subprocess
import sys
import textwrap

import pytest

import stridewise as sw


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new interpreter, which must end in time, cleanly and without a word on
    its standard error. Gives what it printed."""

    def run(script, timeout=120):
        path = tmp_path / "script.py"
        path.write_text("import numpy as np\nimport stridewise as sw\n" + textwrap.dedent(script))
        command = [sys.executable, "-W", "ignore::DeprecationWarning", path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[1, 2], ids="{} threads".format)
def threads(request):
    before = sw.get_num_threads()
    sw.set_num_threads(request.param)
    yield
    sw.set_num_threads(before)
