"""Atomic file writes, and JSON files with a format version."""

import errno
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from tst_search.errors import DamagedFileError, UserError

_PARTIAL_NAME = re.compile(r"\.(.+)\.[0-9a-f]{32}\.partial")


def make_partial_name(name: str) -> str:
    """Return a unique temporary name for content that will be renamed to `name`."""
    return f".{name}.{uuid4().hex}.partial"


def is_partial_name(name: str) -> bool:
    """Check whether `name` came from `make_partial_name`."""
    return bool(_PARTIAL_NAME.fullmatch(name))


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`. Readers see the old file or the new one, even after a crash."""
    partial_path = path.with_name(make_partial_name(path.name))
    try:
        with partial_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    """Return whether the text of `error` reports a full disk: not every library sets `errno`."""
    causes = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)] + ["disk is full"]
    return any(cause in str(error) for cause in causes)


def encode_json(value: object) -> bytes:
    """Return `value` as indented UTF-8 JSON. NaN and infinity raise `ValueError`."""
    return f"{json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False)}\n".encode()


def parse_versioned_json(
    read: Callable[[], bytes], location: str, newest_format: int
) -> dict[str, Any]:
    """Return the JSON object in a file that this package wrote.

    Args:
        read: Returns the file's content.
        location: The file's path or URI, for error messages.
        newest_format: The highest supported value of the key `format`.

    Raises:
        DamagedFileError: The content is not a JSON object with a `format`.
        UserError: The file cannot be read, or has a newer format.
    """
    try:
        content = read()
    except OSError as error:
        raise UserError(f"Cannot read {location}: {error.strerror}.") from None
    try:
        stored: dict[str, Any] = json.loads(content)
        is_newer = stored["format"] > newest_format
    except ValueError, KeyError, TypeError:
        raise DamagedFileError(
            f"{location} is damaged, or was not written by tst-search."
        ) from None
    if is_newer:
        raise UserError(f"{location} was written by a newer tst-search: upgrade to open it.")
    return stored


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` atomically, as JSON."""
    write_atomically(path, encode_json(value))


def read_versioned_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Return the JSON object in `path`, checked as by `parse_versioned_json`."""
    return parse_versioned_json(path.read_bytes, str(path), newest_format)


def make_directory(path: Path) -> Path:
    """Create `path` and its parents if absent, and return it. Raise `UserError` on failure."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create the directory {path}: {error.strerror}.") from None
    return path
