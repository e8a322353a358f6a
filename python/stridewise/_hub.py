"""Reads repositories on the Hugging Face Hub, each at the commit that it had when it was opened.

HfFileSystem follows a branch as it moves, answers from listings that it cached earlier, reads 5 MiB
beyond each range, and retries by rules of its own. So the three requests that reading takes are
made here, with huggingface_hub's connections and credentials.
"""

import errno
import os
import posixpath
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from ._failures import changed

T = TypeVar("T")

NAME = re.compile(
    r"(?!buckets/)(?:(?P<kind>dataset|model|space|kernel)s/)?(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?"
)
# A file's version is its commit, so whoever is given the version reads that commit too.
PINNED = "commit="
TIMEOUT_SECONDS = 30


class Place(NamedTuple):
    """A file or a folder of a repository."""

    kind: str
    repo: str
    revision: str | None
    path: str

    @classmethod
    def of(cls, name: str) -> "Place | None":
        """What follows `hf://`, unless that is no repository, as a bucket is not."""
        if not (parts := NAME.fullmatch(name.strip("/"))):
            return None
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(parts["kind"] or "model", parts["repo"], revision, parts["path"] or "")


class Hub:
    """The Hub that an HfFileSystem leads to. A branch is looked up once, at its first use."""

    def __init__(self, system: Any) -> None:
        self.endpoint, self.token = system.endpoint.rstrip("/"), system.token
        self.known: dict[object, Any] = {}
        self.locks: dict[object, threading.Lock] = {}

    def stat(self, place: Place) -> tuple[int, str]:
        entry = self._entry(place)
        if entry["type"] == "directory":
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        return entry["size"], PINNED + self._commit(place)

    def is_folder(self, place: Place) -> bool:
        try:
            return bool(self._entry(place)["type"] == "directory")
        except FileNotFoundError:
            return False

    def contents(
        self, folder: Place, recursive: bool
    ) -> tuple[list[tuple[str, int, str]], list[str]]:
        version = PINNED + self._commit(folder)
        files, folders = [], []
        for name, entry in self._tree(folder, recursive).items():
            if entry["type"] != "directory":
                files.append((name, entry["size"], version))
            elif not recursive:
                folders.append(name)
        return files, folders

    def read(self, place: Place, version: str, start: int, stop: int) -> bytes:
        commit = version.removeprefix(PINNED)
        # A pickle of release 0.2 knows the file's hash, and no commit.
        if not version.startswith(PINNED):
            if version not in ("", f"blob_id={self._entry(place)['oid']}"):
                raise changed()
            commit = self._commit(place)
        prefix = "" if place.kind == "model" else f"{place.kind}s/"
        url = f"{self.endpoint}/{prefix}{place.repo}/resolve/{commit}/{quote(place.path)}"
        headers = {"range": f"bytes={start}-{stop - 1}", "accept-encoding": "identity"}
        reply = self._get(url, headers)
        if reply.status_code == 404:
            raise changed()
        return bytes(reply.content if reply.status_code == 206 else reply.content[start:stop])

    def _commit(self, place: Place) -> str:
        def find() -> str:
            revision = f"/revision/{quote(place.revision, safe='')}" if place.revision else ""
            reply = self._get(f"{self._api(place)}{revision}?expand=sha")
            if reply.status_code == 404:
                raise OSError(errno.ENOENT, "the Hub has no such repository or revision")
            return str(reply.json()["sha"])

        return self._once(place._replace(path=""), find)

    def _entry(self, place: Place) -> dict[str, Any]:
        """One listing answers for all the files of a folder, and the Hub limits requests."""
        if not place.path:
            self._commit(place)
            return {"type": "directory"}
        folder, name = posixpath.split(place.path)
        if (entry := self._tree(place._replace(path=folder), False).get(name)) is None:
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        return entry

    def _tree(self, folder: Place, recursive: bool) -> dict[str, dict[str, Any]]:
        """The entries of a folder, by their paths below it. One that does not exist has none."""

        def find() -> dict[str, dict[str, Any]]:
            path = folder.path and "/" + quote(folder.path, safe="")
            url = f"{self._api(folder)}/tree/{self._commit(folder)}{path}?recursive={recursive}"
            if (reply := self._get(url)).status_code == 404:
                return {}
            entries = reply.json()
            while following := reply.links.get("next"):
                if (reply := self._get(following["url"])).status_code == 404:
                    raise changed()
                entries += reply.json()
            prefix = folder.path and folder.path + "/"
            inside = (entry for entry in entries if entry["path"].startswith(prefix))
            return {entry["path"].removeprefix(prefix): entry for entry in inside}

        return self._once((folder, recursive), find)

    def _once(self, key: object, find: Callable[[], T]) -> T:
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.known:
                self.known[key] = find()
            found: T = self.known[key]
            return found

    def _api(self, place: Place) -> str:
        return f"{self.endpoint}/api/{place.kind}s/{place.repo}"

    def _get(self, url: str, headers: dict[str, str] | None = None) -> Any:
        """One try. Any failure but 404 raises."""
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        sent = build_hf_headers(token=self.token, library_name="stridewise") | (headers or {})
        reply = get_session().get(url, headers=sent, timeout=TIMEOUT_SECONDS)
        if reply.status_code in (401, 403):
            raise OSError(errno.EACCES, _refusal(reply, has_token="authorization" in sent))
        if reply.status_code != 404:
            reply.raise_for_status()
        return reply


def _refusal(reply: Any, has_token: bool) -> str:
    if reply.headers.get("X-Error-Code") == "GatedRepo":
        cause = "the repository is gated: ask for access on its page"
    elif has_token:
        cause = "the token is refused, or does not reach this repository"
    else:
        cause = "the repository is private, or does not exist"
    remedy = "set HF_TOKEN, or the storage option token, to a token that may read it"
    return f"permission denied (HTTP {reply.status_code}): {cause}; {remedy}"
