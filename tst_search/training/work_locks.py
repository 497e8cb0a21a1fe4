"""Named locks that prevent two trials from building the same artifact or prefix."""

import threading

type TrialId = int | str  # a search's trial number, or Tune's trial ID under `tunable`


class WorkLocks:
    """The non-blocking locks of one search. The driver releases those of a trial that ends."""

    def __init__(self) -> None:
        self._holders: dict[str, TrialId] = {}
        self._finished: set[str] = set()
        self._attempted: set[str] = set()
        self._lock = threading.RLock()

    def acquire(self, name: str, trial: TrialId) -> bool:
        """Lock `name` for `trial`. Return False if another trial holds it, or it is finished."""
        with self._lock:
            self._attempted.add(name)
            return name not in self._finished and self._holders.setdefault(name, trial) == trial

    def acquire_if_unattempted(self, name: str, trial: TrialId) -> bool:
        """Lock `name` for `trial` only if no trial has tried to, so failed work is not repeated."""
        with self._lock:
            return name not in self._attempted and self.acquire(name, trial)

    def mark_finished(self, name: str) -> None:
        """Record that the work `name` is complete, so that `acquire` fails from now on."""
        with self._lock:
            self._finished.add(name)

    def get_finished(self) -> set[str]:
        """Return the names that were passed to `mark_finished`."""
        with self._lock:
            return set(self._finished)

    def release_lock(self, name: str, trial: TrialId) -> None:
        """Release the lock `name` if `trial` holds it."""
        with self._lock:
            if self._holders.get(name) == trial:
                del self._holders[name]

    def release(self, trial: TrialId) -> None:
        """Release every lock that `trial` holds."""
        with self._lock:
            self._holders = {name: n for name, n in self._holders.items() if n != trial}
