"""The cache directory, and files that are created in it once."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tst_search.errors import UserError
from tst_search.storage.atomic_io import is_disk_full, make_directory, write_atomically


def get_cache_directory() -> Path:
    """Return `TST_SEARCH_CACHE` if it is set, and otherwise the user's cache directory."""
    if configured_path := os.environ.get("TST_SEARCH_CACHE"):
        return Path(configured_path).expanduser().resolve()
    # Imported here: with the variable set, training needs only torch, transformers and sacrebleu.
    from platformdirs import user_cache_path

    return user_cache_path("tst-search")


def get_cached_file(name: str, build: Callable[[], bytes]) -> Path:
    """Return the path of the cached file `name`. If it is absent, one process calls `build`."""
    path = get_cache_directory() / name
    if not path.exists():
        make_directory(path.parent)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_atomically(path, build())
    return path


@contextmanager
def handle_full_disk(directory: Path | str) -> Iterator[None]:
    """Raise the block's disk-full error as a `UserError` that names `directory` and the cache."""
    try:
        yield
    except Exception as error:
        if not is_disk_full(error):
            raise
        raise UserError(
            f"The disk is full: that of {directory}, or of the cache in {get_cache_directory()}. "
            "Free some space, and run the same command to resume."
        ) from None
