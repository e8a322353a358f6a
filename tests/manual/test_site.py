"""The manual builds as a site, with every public Python name in its reference."""

import html
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stridewise as sw

ROOT = Path(__file__).parents[2]


def build(config, folder):
    command = [sys.executable, "-m", "mkdocs", "build", "-f", config, "-d", folder]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = build(ROOT / "mkdocs.yml", folder)
    assert done.returncode == 0, done.stderr
    return folder


def public_names():
    """Each exported function and class, with the class's own methods and properties."""
    modules = [module.name for module in pkgutil.iter_modules(sw.__path__, "stridewise.")]
    for module in ["stridewise", *(name for name in modules if "._" not in name)]:
        for name in set(importlib.import_module(module).__all__) - {"__version__"}:
            owner = pkgutil.resolve_name(f"{module}:{name}")
            yield f"{module}.{name}", owner
            for member in vars(owner) if inspect.isclass(owner) else []:
                value = getattr(owner, member, None)
                if member[0] != "_" and (callable(value) or inspect.isdatadescriptor(value)):
                    yield f"{module}.{name}.{member}", value


def words(text):
    return re.findall(r"\w+", text)


def test_search_finds_each_public_name_once_with_its_whole_docstring(site):
    entries = json.loads((site / "search/search_index.json").read_text())["docs"]
    for name, value in public_names():
        found = [entry["text"] for entry in entries if entry["location"].endswith(f"#{name}")]
        assert len(found) == 1, f"{name} belongs on one page of docs/python"
        assert value.__doc__, f"{name} has no docstring"
        shown = html.unescape(re.sub("<.*?>", " ", found[0]))
        assert " ".join(words(value.__doc__)) in " ".join(words(shown)), name


def test_a_link_out_of_the_manual_leads_to_a_page_of_that_file(site):
    page = "repository/examples/c/batcher.c.html"
    assert f'href="{page}"' in (site / "c.html").read_text()
    shown = html.unescape(re.sub("<.*?>", "", (site / page).read_text()))
    assert (ROOT / "examples/c/batcher.c").read_text().strip() in shown


def test_the_overview_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+\.md)", (ROOT / "docs/index.md").read_text()))
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages - linked == {"index.md"}


def test_the_site_loads_nothing_from_other_hosts(site):
    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]* (src|href)="(\w+:)?//', page.read_text())
