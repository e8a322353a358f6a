"""What the exceptions of file systems and HTTP clients mean: a code, and whether to try again."""

import contextlib
import email.utils
import errno
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

CODES: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}
# The base classes of failed connections in Python, httpx, requests, aiohttp and botocore. They are
# told by name, since none of those libraries need be installed.
TIMEOUTS = {"TimeoutError", "TimeoutException", "Timeout"}
LOST_CONNECTIONS = {"ConnectionError", "NetworkError", "RemoteProtocolError", "ProxyError"}
LOST_CONNECTIONS |= {"ChunkedEncodingError", "ClientConnectionError", "ClientPayloadError"}
LOST_CONNECTIONS |= {"HTTPClientError", "IncompleteRead", "IncompleteReadError", "gaierror"}
# pyarrow's S3FileSystem says what happened only in its message.
ARROW_ERROR = re.compile(r"AWS Error (\w+)")
ARROW_STATUSES = {"ACCESS_DENIED": 403, "NETWORK_CONNECTION": 500, "INTERNAL_FAILURE": 500}
ARROW_STATUSES |= {"SLOW_DOWN": 503, "SERVICE_UNAVAILABLE": 503, "REQUEST_TIMEOUT": 408}
# The Hub's header says that no request remains for so many seconds.
RATE_LIMIT = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")


class TransientError(OSError):
    """A failure that may pass. `pause` is the wait in seconds that a busy server asks for."""

    pause: float | None = None


def explained(error: Exception) -> OSError | None:
    """`error` as an OSError with a code, unless it is no failure of a file or a connection."""
    # httpx adds a line with a link to what the status means.
    summary = str(error).partition("\n")[0]
    for cause in _causes(error):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        status, headers = _reply(cause)
        if status in (401, 403):
            return OSError(errno.EACCES, f"permission denied ({summary})")
        if status in (408, 429) or (status >= 500 and status != 501):
            failure = TransientError(errno.EIO, f"the server failed with HTTP {status} ({summary})")
            failure.pause = _pause(headers) if status in (429, 503) else None
            return failure
        if kinds & (TIMEOUTS | LOST_CONNECTIONS) and "OfflineModeIsEnabled" not in kinds:
            code = errno.ETIMEDOUT if kinds & TIMEOUTS else errno.ECONNRESET
            return TransientError(code, f"the connection failed ({type(cause).__name__}: {cause})")
    if not isinstance(error, OSError):
        return None
    codes = (code for kind, code in CODES.items() if isinstance(error, kind))
    code = error.errno if isinstance(error.errno, int) else next(codes, errno.EIO)
    return OSError(code, error.strerror or f"{os.strerror(code)} ({error})")


def changed() -> OSError:
    return OSError(errno.ESTALE, "the file has changed since it was opened: open it again")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """A file system often raises FileNotFoundError or OSError from what really happened."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        cause = cause.__cause__


def _reply(error: BaseException) -> tuple[int, Mapping[str, Any]]:
    """The HTTP status that `error` reports, or 0, and the reply's headers."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):
        about = response.get("ResponseMetadata", {})
        return about.get("HTTPStatusCode", 0), about.get("HTTPHeaders", {})
    if isinstance(error, OSError) and (named := ARROW_ERROR.search(str(error))):
        return ARROW_STATUSES.get(named[1], 0), {}
    for holder in (response, error):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status, getattr(holder, "headers", None) or {}
    return 0, {}


def _pause(headers: Mapping[str, Any]) -> float:
    if limit := RATE_LIMIT.search(headers.get("ratelimit", "")):
        return float(limit[1])
    asked = str(headers.get("retry-after", "")).strip()
    with contextlib.suppress(ValueError):
        if asked.isdecimal():
            return float(asked)
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return 0.0
