"""With the same lanes and global batch, the number of ranks changes no loss."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def losses(tmp_path_factory):
    """Those of each run of elastic_cases.py, which has nothing but loopback to talk to."""
    folder = tmp_path_factory.mktemp("elastic")
    command = [TESTS / "with-local-ray", sys.executable, TESTS / "frameworks/elastic_cases.py"]
    done = subprocess.run([*command, folder], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-6000:]
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@pytest.mark.parametrize("source", ["table", "stream", "packed mix"])
@pytest.mark.parametrize("ranks", ["2", "4", "4 to 2"])
def test_the_losses_are_those_of_one_rank(losses, ranks, source):
    alone = losses["1"][source]
    assert len(set(alone)) == 8
    assert losses[ranks][source] == pytest.approx(alone, rel=1e-9)
