"""Locks that allow one writer at a time in a search's output directory."""

import _thread
import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from tst_search.errors import DirectoryLockedError, StorageUnavailableError, UserError
from tst_search.storage.atomic_io import make_directory
from tst_search.storage.backends import Storage

log = logging.getLogger(__name__)

LEASE_FILE = ".lease"
_HEARTBEAT_SECONDS = 3.0
_MAX_MISSED_HEARTBEATS = 5  # then the lease has expired


def _make_foreign_file_error(path: str) -> UserError:
    return UserError(f"{path} is not a lock of tst-search: move it, or choose another --out.")


@contextmanager
def lock_directory(directory: Path, display_path: str) -> Iterator[None]:
    """Lock `directory` against the other processes of this machine.

    Raises:
        DirectoryLockedError: Another process holds the lock. The message names `display_path`.
        UserError: `directory` is not writable, or has a `.lock` file of another program.
    """
    path = make_directory(directory).resolve() / ".lock"
    if path.is_file() and path.stat().st_size:  # ours is empty, and locking truncates it
        raise _make_foreign_file_error(str(path))
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise DirectoryLockedError(display_path) from None
    except OSError as error:
        raise UserError(f"Cannot write in {directory}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def acquire_lease(storage: Storage) -> Iterator[None]:
    """Lock `storage` against other machines, by a lease file that a heartbeat thread renews.

    An object store has no locks. If another process takes the lease over, the main thread receives
    `KeyboardInterrupt`.

    Raises:
        DirectoryLockedError: Another process is renewing the lease.
        UserError: The lease file was written by another program.
    """
    owner_token, is_released = uuid4().hex.encode(), threading.Event()
    read_lease = partial(storage.read_or_empty, LEASE_FILE)

    def send_heartbeats() -> None:
        while not is_released.wait(_HEARTBEAT_SECONDS):
            with suppress(StorageUnavailableError):
                if not ((lease := read_lease()) or owner_token).startswith(owner_token):
                    log.error(
                        "Another tst-search process has taken %s over.", storage.format_path()
                    )
                    _thread.interrupt_main()
                    return
                storage.compare_and_swap(LEASE_FILE, lease, owner_token + uuid4().hex.encode())

    if existing_lease := read_lease():
        if not re.fullmatch(rb"(?:[0-9a-f]{32}){1,2}", existing_lease):
            raise _make_foreign_file_error(storage.format_path(LEASE_FILE))
        log.info(
            "%s was not closed: checking that nothing still writes to it.", storage.format_path()
        )
        for _ in range(_MAX_MISSED_HEARTBEATS):
            time.sleep(_HEARTBEAT_SECONDS)
            if (lease := read_lease()) not in (existing_lease, b""):
                raise DirectoryLockedError(storage.format_path())
        existing_lease = lease  # empty if its owner has released it
    if not storage.compare_and_swap(LEASE_FILE, existing_lease, owner_token):
        raise DirectoryLockedError(storage.format_path())
    time.sleep(1)  # without conditional writes, the later of two simultaneous writers wins
    if read_lease() != owner_token:
        raise DirectoryLockedError(storage.format_path())
    heartbeat_thread = threading.Thread(target=send_heartbeats, daemon=True)
    heartbeat_thread.start()
    try:
        yield
    finally:
        is_released.set()
        heartbeat_thread.join()
        with suppress(StorageUnavailableError):
            if read_lease().startswith(owner_token):
                storage.delete(LEASE_FILE)
