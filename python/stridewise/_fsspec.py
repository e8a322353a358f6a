"""What the native module asks of fsspec. It calls from several threads at once."""

import contextlib
import datetime
import errno
import hashlib
import os
import pickle
import posixpath
import re
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ._failures import changed, explained
from ._hub import Hub, Place
from ._secrets import SECRET_NAME

T = TypeVar("T")

# Where file systems keep what tells one version of a file from another, the surest first.
VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "created")
# These keep one connection, cursor or cache, which two threads must not use at once.
SERIAL_PROTOCOLS = {"ftp", "sftp", "smb", "tar", "zip", "libarchive"}
SERIAL_PROTOCOLS |= {"blockcache", "filecache", "simplecache"}
SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|\?[\w-]+=[^\s'\"]*|(?<=Bearer )\S+")


class Files:
    """One file system, or else whichever each URL needs, made with `options`."""

    def __init__(self, options: Mapping[str, Any], filesystem: Any) -> None:
        self.options = options
        self.given = None if filesystem is None else _as_fsspec(filesystem)
        self.process = os.getpid()
        self.by_root: dict[str, Any] = {}
        self.hubs: dict[tuple[object, object], Hub] = {}
        self.lock = threading.RLock()

    def stat(self, url: str) -> tuple[int, str]:
        return self._call(url, _stat, Hub.stat)

    def is_folder(self, url: str) -> bool:
        return self._call(url, _is_folder, Hub.is_folder)

    def contents(self, url: str, recursive: bool) -> tuple[list[tuple[str, int, str]], list[str]]:
        """The name, size and version of each file in a folder, and the names of its folders."""
        return self._call(
            url,
            lambda system, path: _contents(system, path, recursive),
            lambda hub, place: hub.contents(place, recursive),
        )

    def read(self, url: str, size: int, version: str, start: int, stop: int) -> bytes:
        def read(system: Any, path: str) -> bytes:
            data = _range(system, path, start, stop)
            # fsspec cannot ask for a version, so it is looked at once the bytes are here.
            size_now, version_now = _stat(system, path)
            is_comparable = version_now.partition("=")[0] == version.partition("=")[0]
            if size_now != size or (is_comparable and version_now != version):
                raise changed()
            return data

        return self._call(url, read, lambda hub, place: hub.read(place, version, start, stop))

    def put(self, local: str, url: str) -> None:
        self._call(url, lambda system, path: _put(system, local, path))
        # A writer must see its own commits.
        self.hubs = {}

    def remove(self, url: str) -> None:
        self._call(url, lambda system, path: system.rm_file(path))
        self.hubs = {}

    def _call(
        self,
        url: str,
        call: Callable[[Any, str], T],
        on_hub: Callable[[Hub, Place], T] | None = None,
    ) -> T:
        """One try. Every OSError from here has a code, and no error has a secret."""
        try:
            system, path = self._resolve(url)
            protocols = _protocols(system)
            if on_hub and "hf" in protocols and (place := Place.of(path)):
                hub = self.hubs.setdefault((system.endpoint, system.token), Hub(system))
                return on_hub(hub, place)
            with self.lock if protocols & SERIAL_PROTOCOLS else contextlib.nullcontext():
                return call(system, path)
        except Exception as error:
            failure = explained(error)
            if failure is None:
                if self._scrub(repr(error) + str(error)) == repr(error) + str(error):
                    raise
                failure = OSError(errno.EIO, f"{type(error).__name__}: {error}")
        failure.strerror = self._scrub(str(failure.strerror))
        failure.args = (failure.errno, failure.strerror)
        raise failure

    def _resolve(self, url: str) -> tuple[Any, str]:
        if self.process != os.getpid():
            self._leave_parent()
        if self.given is not None:
            return self.given, self.given._strip_protocol(url)
        # Each link of a chain such as `zip://a::s3://b` may have a path of its own.
        if "::" in url:
            system, path = _import_fsspec().core.url_to_fs(url, **self.options)
            return system, path
        root = "/".join(url.split("/")[:3])
        with self.lock:
            if root not in self.by_root:
                self.by_root[root], _ = _import_fsspec().core.url_to_fs(url, **self.options)
            return self.by_root[root], self.by_root[root]._strip_protocol(url)

    def _leave_parent(self) -> None:
        """A forked child has neither the threads nor the connections of its parent."""
        self.lock, self.by_root, self.hubs = threading.RLock(), {}, {}
        if self.given is not None and self.given.async_impl:
            self.given = pickle.loads(pickle.dumps(self.given))
        self.process = os.getpid()

    def _scrub(self, text: str) -> str:
        options = self.options if self.given is None else self.given.storage_options
        for secret in _secrets(options, is_secret=False):
            text = text.replace(secret, "***")
        return SECRET_IN_URL.sub("", text)


def identity(filesystem: Any) -> str:
    """What tells a file system from others with the same names in them, for the disk cache."""
    try:
        return hashlib.sha256(pickle.dumps(filesystem)).hexdigest()
    except Exception:  # noqa: BLE001
        # It holds a connection, so nothing shows that another is the same.
        return uuid.uuid4().hex


def _import_fsspec() -> Any:
    try:
        import fsspec
    except ImportError:
        raise ImportError("this URL or filesystem needs fsspec: pip install fsspec") from None
    return fsspec


def _as_fsspec(filesystem: Any) -> Any:
    if isinstance(filesystem, _import_fsspec().AbstractFileSystem):
        return filesystem
    if hasattr(filesystem, "open_input_file"):
        from fsspec.implementations.arrow import ArrowFSWrapper

        return ArrowFSWrapper(filesystem)
    kind = type(filesystem).__name__
    raise TypeError(f"filesystem must be a file system of fsspec or pyarrow, not {kind}")


def _protocols(system: Any) -> set[str]:
    return {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)


def _secrets(value: Any, is_secret: bool) -> list[str]:
    """The texts among nested options that are under a key which names a secret."""
    if not isinstance(value, Mapping):
        return [value] if is_secret and isinstance(value, str) and value else []
    found = []
    for key, item in value.items():
        found += _secrets(item, is_secret or bool(SECRET_NAME.search(str(key))))
    return found


def _version(details: Mapping[str, Any]) -> str:
    for key in VERSION_KEYS:
        value = details.get(key)
        # Some file systems give a time as a number in a listing, and as a datetime elsewhere.
        if isinstance(value, datetime.datetime):
            value = value.timestamp()
        if value is not None:
            return f"{key}={value}"
    return ""


def _info(system: Any, path: str) -> Mapping[str, Any]:
    """What is at `path` now. Many file systems would answer from its folder's cached listing."""
    system.invalidate_cache(path)
    if system.dircache:
        system.invalidate_cache(system._parent(path))
    details: Mapping[str, Any] = system.info(path)
    return details


def _is_folder(system: Any, path: str) -> bool:
    # `isdir` would take a failed request for a no.
    try:
        return bool(_info(system, path)["type"] == "directory")
    except (FileNotFoundError, NotADirectoryError) as error:
        _raise_unless_absent(error)
        return False


def _raise_unless_absent(error: OSError) -> None:
    """Some file systems report any failed request as a missing file."""
    if (failure := explained(error)) and failure.errno not in (errno.ENOENT, errno.ENOTDIR):
        raise error


def _range(system: Any, path: str, start: int, stop: int) -> bytes:
    from fsspec.implementations.arrow import ArrowFSWrapper
    from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

    # The first of these reads a block beyond the range. The second, when asked for byte 0, opens a
    # stream that cannot seek, and then seeks.
    unfit = (AbstractFileSystem.cat_file, ArrowFSWrapper.cat_file)
    if getattr(system.cat_file, "__func__", None) not in unfit:
        return bytes(system.cat_file(path, start=start, end=stop))
    with system.open(path, "rb") as file:
        if isinstance(file, AbstractBufferedFile):
            return bytes(file._fetch_range(start, stop))
        file.seek(start)
        return bytes(file.read(stop - start))


def _stat(system: Any, path: str) -> tuple[int, str]:
    details = _info(system, path)
    if details["type"] == "directory":
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if details["size"] is None:
        raise OSError(errno.ESPIPE, "the file system does not tell the file's size")
    return details["size"], _version(details)


def _entries(system: Any, folder: str, recursive: bool) -> list[Mapping[str, Any]]:
    from fsspec.asyn import AsyncFileSystem

    system.invalidate_cache(folder)
    # A bucket lists all that is below a folder at once. The `find` that the others inherit passes
    # over any subfolder that it fails to list, which would lose files without a word.
    if recursive and system.async_impl and type(system)._find is not AsyncFileSystem._find:
        return list(system.find(folder, detail=True).values())
    entries = []
    for entry in system.ls(folder, detail=True):
        is_below = len(entry["name"].strip("/")) > len(folder.strip("/"))
        if recursive and entry["type"] == "directory" and is_below and not entry.get("islink"):
            entries += _entries(system, entry["name"].rstrip("/"), recursive)
        else:
            entries.append(entry)
    return entries


def _contents(
    system: Any, folder: str, recursive: bool
) -> tuple[list[tuple[str, int, str]], list[str]]:
    try:
        entries = _entries(system, folder, recursive)
    except FileNotFoundError as error:
        _raise_unless_absent(error)
        entries = []
    files, folders = [], []
    prefix = folder.strip("/") + "/" if folder.strip("/") else ""
    for entry in entries:
        path = entry["name"]
        if not path.strip("/").startswith(prefix) or not path.strip("/"):
            continue
        name = path.strip("/").removeprefix(prefix)
        # A listing describes a link, and not what it leads to.
        is_link = entry.get("islink") or entry["type"] == "link"
        if entry["type"] == "directory" or (is_link and _is_folder(system, path)):
            folders.append(name)
        elif is_link or entry.get("size") is None:
            files.append((name, *_stat(system, path)))
        elif not path.endswith("/"):
            files.append((name, entry["size"], _version(entry)))
    return files, folders


def _put(system: Any, local: str, path: str) -> None:
    # In a bucket or on the hub a file appears only once it is whole, and a move is a copy.
    if system.async_impl or "hf" in _protocols(system):
        system.put_file(local, path)
        return
    folder = posixpath.dirname(path)
    draft = posixpath.join(folder, f".stridewise-{uuid.uuid4().hex}.tmp")
    if folder:
        system.makedirs(folder, exist_ok=True)
    try:
        system.put_file(local, draft)
        system.mv(draft, path)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(draft)
        raise
