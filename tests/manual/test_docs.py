"""The manual's code runs, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FENCED = re.compile(r"^ *```(\w*).*?\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return [code for found, code in FENCED.findall(page.read_text()) if found == language]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


# Each of Ray's workers imports torch, which is slow on a busy machine.
@pytest.mark.timeout(900)
@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page, "python")], ids=name)
@pytest.mark.slow
def test_python_blocks_run_in_order(page, tmp_path):
    script, folder = tmp_path / "page.py", tmp_path / "empty"
    script.write_text("\n".join(blocks(page, "python")))
    folder.mkdir()
    if page.parent == ROOT:
        (folder / "examples").symlink_to(ROOT / "examples")
    command = [sys.executable, script]
    if re.search(r"^\s*(import|from) .*\bray\b", script.read_text(), re.MULTILINE):
        command.insert(0, ROOT / "tests/with-local-ray")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]


def test_pages_with_rust_blocks_are_doctests():
    source = (ROOT / "crates/stridewise/src/manual.rs").read_text()
    included = re.findall(r'include_str!\("\.\./\.\./\.\./(.*?)"\)', source)
    assert set(included) == {name(page) for page in MANUAL if blocks(page, "rust")}


@pytest.mark.parametrize("page", [*MANUAL, *sorted(ROOT.glob("[a-z]*/README.md"))], ids=name)
def test_relative_links_resolve(page):
    text = re.sub("`.*?`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
