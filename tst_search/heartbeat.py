"""A progress flag that long loops set, to distinguish a slow trial from a stalled one."""

import threading

_progress = threading.Event()


def record_progress() -> None:
    """Mark that this process finished a unit of work, such as a step or a batch."""
    if not _progress.is_set():
        _progress.set()


def consume_progress() -> bool:
    """Return whether `record_progress` was called since the previous call of this function."""
    has_progressed = _progress.is_set()
    if has_progressed:
        _progress.clear()
    return has_progressed
