"""Compressed files, and the limit on their decompressed size."""

from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from tst_search.errors import UserError

MAX_FILE_BYTES = 2 * 10**9
# Text compresses about 4:1. The ratio is checked only past `_MIN_LIMIT_BYTES`.
MAX_COMPRESSION_RATIO = 100
_MIN_LIMIT_BYTES = 50 * 10**6
_BLOCK_BYTES = 1 << 20

# Imported on use, since each is optional in a build of Python.
_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


def remove_compression_suffix(name: str) -> str:
    """Return `reviews.csv` for `reviews.csv.gz`, and any other `name` unchanged."""
    suffix = Path(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in _MODULES else name


def open_file(path: Path, encoding: str | None = None) -> IO[Any]:
    """Open `path`, decompressed according to its suffix, as bytes unless `encoding` is set.

    Raises:
        UserError: A compressed file is corrupt, or decompresses to over the size limit.
    """
    mode = "rt" if encoding else "rb"
    if not (module := _MODULES.get(path.suffix.lower())):
        return path.open(mode, encoding=encoding)
    status = path.stat()
    _validate_stream(path, status.st_size, status.st_mtime_ns)
    return import_module(module).open(path, mode, encoding=encoding)


def check_decompressed_size(path: Path, size: int, compressed_size: int) -> None:
    """Raise `UserError` if `size` bytes are over the limit for a file of `compressed_size`."""
    limit = min(MAX_FILE_BYTES, max(_MIN_LIMIT_BYTES, MAX_COMPRESSION_RATIO * compressed_size))
    if size > limit:
        raise UserError(
            f"{path} decompresses to over the limit of {limit:,} bytes. The limit is "
            f"{MAX_COMPRESSION_RATIO} times the file's size, at least {_MIN_LIMIT_BYTES:,} and "
            f"at most {MAX_FILE_BYTES:,} bytes."
        )


@lru_cache(maxsize=64)
def _validate_stream(path: Path, compressed_size: int, modified_ns: int) -> None:
    """Check size and integrity before the far slower parsing. `modified_ns` is a cache key."""
    size = 0
    with import_module(_MODULES[path.suffix.lower()]).open(path, "rb") as file:
        while True:
            try:
                block = file.read(_BLOCK_BYTES)
            except Exception as error:  # the modules' errors have no common base class
                raise UserError(f"{path} is not a complete {path.suffix} file: {error}.") from None
            if not block:
                return
            size += len(block)
            check_decompressed_size(path, size, compressed_size)
