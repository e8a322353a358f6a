"""What the native module asks of fsspec. It calls from several threads at once."""

import contextlib
import datetime
import errno
import os
import pickle
import posixpath
import re
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# Where file systems keep what tells one version of a file from another, the surest first.
VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "created")
# These keep one connection, cursor or cache, which two threads must not use at once.
SERIAL_PROTOCOLS = {"ftp", "sftp", "smb", "tar", "zip", "libarchive"}
SERIAL_PROTOCOLS |= {"blockcache", "filecache", "simplecache"}
CODES: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    TimeoutError: errno.ETIMEDOUT,
    ConnectionError: errno.ECONNRESET,
}
# The seconds to wait before each retry of a call whose connection failed.
PAUSES = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0)
SECRET_KEY = re.compile("key|secret|token|pass|auth|credential|sas|headers", re.IGNORECASE)
SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|\?[\w-]+=[^\s'\"]*")


class Files:
    """One file system, or else whichever each URL needs, made with `options`."""

    def __init__(self, options: Mapping[str, Any], filesystem: Any) -> None:
        self.options = options
        self.given = None if filesystem is None else _as_fsspec(filesystem)
        self.process = os.getpid()
        self.by_root: dict[str, Any] = {}
        self.lock = threading.RLock()

    def stat(self, url: str) -> tuple[int, str]:
        return self._call(url, _stat)

    def is_folder(self, url: str) -> bool:
        return self._call(url, lambda system, path: bool(system.isdir(path)))

    def contents(self, url: str, recursive: bool) -> tuple[list[tuple[str, int, str]], list[str]]:
        """The name, size and version of each file in a folder, and the names of its folders."""
        return self._call(url, lambda system, path: _contents(system, path, recursive))

    def read(self, url: str, size: int, version: str, start: int, stop: int) -> bytes:
        def read(system: Any, path: str) -> bytes:
            data = bytes(system.cat_file(path, start=start, end=stop))
            # fsspec cannot ask for a version, so it is looked at once the bytes are here.
            size_now, version_now = _stat(system, path)
            is_comparable = version_now.partition("=")[0] == version.partition("=")[0]
            if size_now != size or (is_comparable and version_now != version):
                message = "the file has changed since it was opened: open it again"
                raise OSError(errno.ESTALE, message)
            if len(data) < stop - start:
                raise ConnectionError("the reply kept ending early")
            return data

        return self._call(url, read)

    def put(self, local: str, url: str) -> None:
        self._call(url, lambda system, path: _put(system, local, path))

    def remove(self, url: str) -> None:
        self._call(url, lambda system, path: system.rm_file(path))

    def _call(self, url: str, call: Callable[[Any, str], T]) -> T:
        """Every OSError from here has a code, and no error has a secret."""
        try:
            for pause in PAUSES:
                with contextlib.suppress(ConnectionError, TimeoutError):
                    return self._call_once(url, call)
                time.sleep(pause)
            return self._call_once(url, call)
        except OSError as error:
            codes = (code for kind, code in CODES.items() if isinstance(error, kind))
            code = error.errno or next(codes, errno.EIO)
            message = error.strerror or f"{os.strerror(code)} ({error})"
        except Exception as error:
            if self._scrub(repr(error) + str(error)) == repr(error) + str(error):
                raise
            code, message = errno.EIO, f"{type(error).__name__}: {error}"
        raise OSError(code, self._scrub(message))

    def _call_once(self, url: str, call: Callable[[Any, str], T]) -> T:
        system, path = self._resolve(url)
        with self.lock if _protocols(system) & SERIAL_PROTOCOLS else contextlib.nullcontext():
            return call(system, path)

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
        self.lock, self.by_root = threading.RLock(), {}
        if self.given is not None and self.given.async_impl:
            self.given = pickle.loads(pickle.dumps(self.given))
        self.process = os.getpid()

    def _scrub(self, text: str) -> str:
        options = self.options if self.given is None else self.given.storage_options
        for secret in _secrets(options, is_secret=False):
            text = text.replace(secret, "***")
        return SECRET_IN_URL.sub("", text)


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
        found += _secrets(item, is_secret or bool(SECRET_KEY.search(str(key))))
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


def _stat(system: Any, path: str) -> tuple[int, str]:
    details = system.info(path)
    if details["type"] == "directory":
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if details["size"] is None:
        raise OSError(errno.ESPIPE, "the file system does not tell the file's size")
    return details["size"], _version(details)


def _contents(
    system: Any, folder: str, recursive: bool
) -> tuple[list[tuple[str, int, str]], list[str]]:
    try:
        if recursive:
            entries = list(system.find(folder, detail=True).values())
        else:
            entries = system.ls(folder, detail=True)
    except FileNotFoundError:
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
        if entry["type"] == "directory" or (is_link and system.isdir(path)):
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
