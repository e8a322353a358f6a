"""Fixtures that several test files share."""

import os
import signal
import subprocess
import sys
import textwrap
import uuid

import pytest
from storage_tools import Bucket, Relay, WebServer

import stridewise as sw

# A job that a shell starts in the background ignores Ctrl-C, and so would the tests' children.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


def pytest_addoption(parser):
    parser.addoption("--first-cases", action="store_true", help="run one case of each test")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("first_cases"):
        firsts = {}
        for item in items:
            firsts.setdefault((item.path, item.originalname), item)
        items[:] = firsts.values()
    for item in items:
        if "s3_server" in getattr(item, "fixturenames", ()):
            item.add_marker("s3")


@pytest.fixture(scope="session")
def s3_server():
    """The URL of the server that tests/with-local-s3 has started."""
    if "STRIDEWISE_LOCAL_S3" not in os.environ:
        pytest.fail("run this test as `tests/with-local-s3 pytest -m s3 ...`", pytrace=False)
    return os.environ["STRIDEWISE_LOCAL_S3"]


@pytest.fixture(scope="session")
def s3_client(s3_server):
    import boto3

    return boto3.client("s3", endpoint_url=s3_server)


@pytest.fixture
def bucket(s3_client):
    # Google's client would escape a hyphen, which MinIO does not undo.
    return Bucket(s3_client, f"test{uuid.uuid4().hex}")


@pytest.fixture
def relay(s3_server):
    with Relay(s3_server) as relay:
        yield relay


@pytest.fixture
def web(tmp_path):
    """A plain HTTP server of the files in `web.folder`."""
    (tmp_path / "web").mkdir()
    with WebServer(tmp_path / "web") as server:
        yield server
