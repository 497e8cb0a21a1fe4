"""Cached files that are verified on each use, and rebuilt if they are damaged."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError, deserialize

from tst_search.storage.atomic_io import write_atomically
from tst_search.storage.cache import get_cached_file

log = logging.getLogger(__name__)


def get_intact_file(
    name: str, build: Callable[[], bytes], is_intact: Callable[[bytes], bool]
) -> Path:
    """Return the cached file `name`. Call `build` if it is absent or fails `is_intact`."""
    path = get_cached_file(name, build)
    if not is_intact(path.read_bytes()):
        with FileLock(path.with_suffix(".lock")):
            if not is_intact(path.read_bytes()):
                log_rebuild(path)
                write_atomically(path, build())
    return path


def log_rebuild(path: Path | str) -> None:
    """Warn that the cached file `path` is damaged and is being rebuilt."""
    log.warning("%s is damaged, so it is being rebuilt.", path)


def is_safetensors(content: bytes) -> bool:
    """Check that `content` has a valid header, and all the bytes that the header declares."""
    try:
        deserialize(content)
    except SafetensorError:
        return False
    return True
