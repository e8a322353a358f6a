"""Tells which storage options and file systems hold a secret, and so stay out of a plain pickle."""

import inspect
import os
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

SECRET_NAME = re.compile(
    "key|secret|token|pass|pwd|auth|cred|sas|sign|jwt|bearer|header|cookie|private|session"
    "|connection_?str|conn_str|account_info",
    re.IGNORECASE,
)
# Such an option says where a secret is, or how one is used.
PLAIN_NAME = re.compile(
    r"(_file(name)?|_path|_endpoint|_host|_version|_name|kms_key_id|application_credentials"
    r"|authority_id|skip_signature|unsigned_payload)$",
    re.IGNORECASE,
)
# What gcsfs and the command take in a token's place.
PLAIN_WORDS = {"", "true", "false", "anon", "cloud", "cache", "browser", "google_default"}
SECRET_IN_TEXT = re.compile(r"://[^/\s]*@|\?[\w-]+=|PRIVATE KEY")
# Objects that nest more deeply are not searched, and so count as secret.
MOST_DEPTH = 12


class RemotePath(str):
    """The path in an image struct of a table from a URL, which `decode_image` does not follow."""

    __slots__ = ()


def holds_secret(value: Any, name: str = "", depth: int = 0) -> bool:
    """Whether the pickle of `value`, which is kept under `name`, may hold a secret."""
    if value is None or isinstance(value, bool | type | types.FunctionType):
        return False
    if isinstance(value, str) and value.lower() in PLAIN_WORDS:
        return False
    if SECRET_NAME.search(name) and not PLAIN_NAME.search(name):
        return not isinstance(value, Mapping | list | tuple) or bool(value)
    if isinstance(value, str):
        return bool(SECRET_IN_TEXT.search(value))
    if isinstance(value, int | float | os.PathLike | types.BuiltinFunctionType):
        return False
    if isinstance(value, bytes) or depth == MOST_DEPTH:
        return True
    try:
        parts = _parts(value)
    except Exception:  # noqa: BLE001
        # A session or a connection, which cannot be pickled either.
        return True
    return any(holds_secret(part, str(key), depth + 1) for key, part in parts)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """What the pickle of `value` is made of, with the names that the parts have, if any."""
    if isinstance(value, Mapping):
        return list(value.items())
    if hasattr(value, "_asdict"):
        return list(value._asdict().items())
    if isinstance(value, list | tuple | set | frozenset):
        return [("", item) for item in value]
    fsspec = sys.modules.get("fsspec")
    if fsspec and isinstance(value, fsspec.AbstractFileSystem):
        given = inspect.signature(value.__init__).bind_partial(*value.storage_args).arguments
        return [*given.items(), *value.storage_options.items()]
    # The arguments that make it, and its state. pyarrow's file systems give theirs as a dict.
    return [("", part) for part in value.__reduce_ex__(2)[1:3]]
