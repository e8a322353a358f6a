"""A stand-in for the Hugging Face Hub on loopback. `from hub_tools import hub` gives its fixture.

Its routes, headers and error codes are those that huggingface_hub sends and looks for.
"""

import hashlib
import json
import os
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from storage_tools import Server, whole

DATASET = "hf://datasets/x/y"
ROUTE = re.compile(r"(?:/api)?/datasets/x/y(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


class Hub(Server):
    """Serves the dataset x/y, and misbehaves as any `Server` does.

    With `token` set, only that token is let in. If `is_gated`, anyone may list the files.
    """

    def __init__(self):
        super().__init__()
        self.commits, self.branches = {}, {}
        self.token, self.is_gated, self.page = None, False, 1000
        self.commit({})

    def commit(self, files, branch="main"):
        """Adds or replaces files, and removes those that are None. Gives the commit's hash."""
        files = self.commits.get(self.branches.get(branch), {}) | files
        name = self.branches[branch] = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[name] = {path: data for path, data in files.items() if data is not None}
        return name

    def answer(self, handler, body):
        address = urlsplit(handler.path)
        if stored := re.fullmatch(r"/cdn/(\w+)/(.*)", address.path):
            return part_of(self.commits[stored[1]][unquote(stored[2])], handler.headers["Range"])
        route = ROUTE.fullmatch(address.path)
        if not route:
            return refusal(404, "RepoNotFound")
        action, revision, path = route[1], unquote(route[2] or "main"), unquote(route[3] or "")
        if self.token and handler.headers["Authorization"] != f"Bearer {self.token}":
            if not self.is_gated:
                return whole(401, b"", [("X-Error-Message", "Invalid username or password.")])
            if action == "resolve":
                return refusal(403 if handler.headers["Authorization"] else 401, "GatedRepo")
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return refusal(404, "RevisionNotFound")
        if action == "tree":
            return self.tree(self.commits[commit], path, address)
        if action != "resolve":
            return whole(200, json.dumps({"id": "x/y", "sha": commit}).encode())
        if path not in self.commits[commit]:
            return refusal(404, "EntryNotFound")
        return whole(302, b"", [("Location", f"/cdn/{commit}/{quote(path)}")])

    def tree(self, files, folder, address):
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        is_deep, entries = query.get("recursive", "").lower() == "true", {}
        prefix = folder and f"{folder}/"
        for path in sorted(path for path in files if path.startswith(prefix)):
            *folders, _ = path.removeprefix(prefix).split("/")
            for depth in range(len(folders) if is_deep else min(len(folders), 1)):
                name = prefix + "/".join(folders[: depth + 1])
                entries[name] = {"type": "directory", "path": name, "oid": "0" * 40, "size": 0}
            if is_deep or not folders:
                oid = hashlib.sha1(files[path]).hexdigest()
                entries[path] = {"type": "file", "path": path, "oid": oid, "size": len(files[path])}
        if folder and not entries:
            return refusal(404, "EntryNotFound")
        start = int(query.get("cursor", 0))
        stop = start + self.page
        rest = f'<{self.url}{address.path}?recursive={is_deep}&cursor={stop}>; rel="next"'
        page = json.dumps(list(entries.values())[start:stop]).encode()
        return whole(200, page, [("Link", rest)] if stop < len(entries) else [])


def refusal(status, code):
    return whole(status, b"", [("X-Error-Code", code)])


def part_of(data, wanted):
    if wanted is None:
        return whole(200, data)
    first, last = map(int, wanted.removeprefix("bytes=").split("-"))
    part = data[first : last + 1]
    place = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
    return whole(206, part, [("Content-Range", place)])


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """The Hub that `hf://` leads to, here and in child processes, with nobody logged in."""
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    from huggingface_hub import HfFileSystem, constants

    home = tmp_path_factory.mktemp("hub")
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        # The library read the variables when it was imported.
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        HfFileSystem.clear_instance_cache()
