"""The wheel carries the licence of every crate that is compiled into it."""

import re
import subprocess
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
NOTICES = (ROOT / "THIRD-PARTY-NOTICES.txt").read_text()
LISTED = set(re.findall(r"^([\w-]+) (\d[\w.+-]*): ", NOTICES.split("-" * 100)[0], re.MULTILINE))
REMEDY = "run `make notices`"


def test_each_crate_that_the_wheel_links_has_a_notice():
    # These are the crates of this platform alone, which building the wheel has fetched.
    options = "--locked -p stridewise-python -e normal,no-proc-macro --prefix none"
    tree = subprocess.check_output(["cargo", "tree", *options.split()], cwd=ROOT, text=True)
    linked = set(re.findall(r"^(?!stridewise)([\w-]+) v(\S+)", tree, re.MULTILINE))
    assert len(linked) > 100 and linked - LISTED == set(), REMEDY
    headings = " ".join(re.findall(r"-{100}\nFor ([^:]+):", NOTICES)).replace(",", "").split()
    assert set(zip(headings[::2], headings[1::2], strict=True)) == LISTED


def test_each_notice_is_of_a_version_in_the_lock_file():
    locked = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    assert LISTED - {(crate["name"], crate["version"]) for crate in locked} == set(), REMEDY


def test_symphonias_licence_and_source_are_given():
    assert re.search(r"^symphonia-core \S+ MPL-2.0, https://", NOTICES, re.MULTILINE)
    assert "Mozilla Public License Version 2.0" in NOTICES


def test_the_wheel_holds_the_notices():
    wheels = list(ROOT.glob("dist/*.whl"))
    assert len(wheels) == 1, "run `make wheel` first"
    with zipfile.ZipFile(wheels[0]) as wheel:
        [name] = [name for name in wheel.namelist() if name.endswith("THIRD-PARTY-NOTICES.txt")]
        assert wheel.read(name).decode() == NOTICES
