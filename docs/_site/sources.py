"""A hook for mkdocs that adds the files outside docs/ to which the manual links.

Such a link works in the repository as it is. In the site it leads to a page that shows the file.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
MANUAL = "docs/"
# The site's folder for these pages.
ADDED = "repository/"
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+(?=[)#])")


def in_repository(page: str) -> str:
    """The path of the file that a page of the site is made from."""
    return page.removeprefix(ADDED).removesuffix(".md") if page.startswith(ADDED) else MANUAL + page


def in_site(path: str) -> str:
    """The page of the site that a file of the repository becomes."""
    return path.removeprefix(MANUAL) if path.startswith(MANUAL) else f"{ADDED}{path}.md"


def target(page: str, link: str) -> str | None:
    """The file of the repository that a link on a page leads to, if there is one."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(in_repository(page)), link))
    return path if (ROOT / path).is_file() else None


def as_markdown(path: str) -> str:
    text = (ROOT / path).read_text()
    if not path.endswith(".md"):
        text = f"# {path}\n\n````{Path(path).suffix.removeprefix('.')}\n{text}````\n"
    return f"---\nsearch:\n  exclude: true\n---\n{text}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    unread = list(files.documentation_pages())
    while unread:
        page = unread.pop()
        for link in RELATIVE_LINK.findall(page.content_string):
            path = target(page.src_uri, link)
            if path and in_site(path) not in files.src_uris:
                content, inclusion = as_markdown(path), InclusionLevel.NOT_IN_NAV
                added = File.generated(config, in_site(path), content=content, inclusion=inclusion)
                files.append(added)
                unread += [added] if path.endswith(".md") else []
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    here = page.file.src_uri

    def redirected(link: re.Match[str]) -> str:
        path = target(here, link[0])
        return posixpath.relpath(in_site(path), posixpath.dirname(here) or ".") if path else link[0]

    return RELATIVE_LINK.sub(redirected, markdown)
