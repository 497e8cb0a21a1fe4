"""Monitors workers from the driver's node: releases a dead one's locks, and kills a stuck one.

It runs outside the workers, since stuck code may hold the GIL.
"""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import ray

from tst_search.training.work_locks import TrialId, WorkLocks

POLL_SECONDS = 0.5
# Once the search's time limit has passed, a worker is killed after this long without progress...
OVERTIME_STALL_SECONDS = 30.0
# ...and this long after the limit, unless it is already scoring its best epoch.
OVERTIME_SECONDS = 120.0
_MAX_QUEUED_MESSAGES = 10_000  # under `tunable`, nothing reads them


class Phase(Enum):
    """What a trial's worker is doing."""

    TRAINING = auto()
    PREFETCHING = auto()  # training a shared artifact that only other trials need
    FINISHING = auto()  # scoring and saving the best epoch


class KillReason(Enum):
    """Why the supervisor killed a worker."""

    TRIAL_TIMEOUT = auto()
    STALLED_IN_OVERTIME = auto()
    OVERTIME = auto()


@dataclass(frozen=True, kw_only=True)
class TrialStatus:
    """The last known state of a trial's worker."""

    phase: Phase = Phase.TRAINING
    stalled_seconds: float = 0.0  # since its last heartbeat
    kill_reason: KillReason | None = None


def find_kill_reason(
    status: TrialStatus, trial_timeout: float | None, overtime_seconds: float
) -> KillReason | None:
    """Return why a worker with `status` must be killed, or None.

    `trial_timeout` is in seconds. `overtime_seconds` is negative before the search's time limit.
    """
    if trial_timeout is not None and status.stalled_seconds > trial_timeout:
        return KillReason.TRIAL_TIMEOUT
    if overtime_seconds > 0 and status.stalled_seconds > OVERTIME_STALL_SECONDS:
        return KillReason.STALLED_IN_OVERTIME
    if overtime_seconds > OVERTIME_SECONDS and status.phase is not Phase.FINISHING:
        return KillReason.OVERTIME
    return None


@dataclass
class _Worker:
    trial: TrialId
    actor: Any
    ping: ray.ObjectRef[Any] | None = None  # queued behind the actor's current call

    def is_dead(self) -> bool:
        """Poll without blocking. A death is detected within two calls."""
        if self.ping is not None:
            if not ray.wait([self.ping], timeout=0)[0]:
                return False
            try:
                ray.get(self.ping)
            except ray.exceptions.ActorUnavailableError:
                pass  # Ray does not know yet whether it is dead
            except ray.exceptions.RayError:
                return True
        self.ping = self.actor.__ray_ready__.remote()
        return False


class Supervisor:
    """Tracks the heartbeats of the trials' workers. Call `run` on a thread.

    Args:
        work_locks: The locks to release when a trial's worker ends.
        trial_timeout: The seconds without progress before a worker is killed, or None.
    """

    def __init__(self, work_locks: WorkLocks, trial_timeout: float | None) -> None:
        self._work_locks, self._trial_timeout = work_locks, trial_timeout
        self._time_limit = float("inf")  # on the monotonic clock
        self._workers: dict[str, _Worker] = {}  # by actor ID
        self._statuses: dict[TrialId, TrialStatus] = {}
        self._messages: deque[tuple[TrialId, bytes]] = deque(maxlen=_MAX_QUEUED_MESSAGES)
        self._lock = threading.Lock()

    def set_time_limit(self, seconds: float) -> None:
        """Set the search's time limit to `seconds` from now."""
        self._time_limit = time.monotonic() + seconds

    def register_trial(self, trial: TrialId, actor_id: str, actor: Any) -> None:
        """Watch `trial` on `actor`, instead of the trial that the actor ran before."""
        with self._lock:
            if previous_worker := self._workers.get(actor_id):
                self._work_locks.release(previous_worker.trial)
            self._remove_workers(trial)
            self._workers[actor_id], self._statuses[trial] = _Worker(trial, actor), TrialStatus()

    def record_heartbeat(self, actor_id: str, phase: Phase, messages: Sequence[bytes]) -> None:
        """Record that the actor has made progress or is idle, and is now in `phase`.

        `messages` are queued for the driver. They stay pickled, since their classes import PyTorch.
        """
        with self._lock:
            if worker := self._workers.get(actor_id):
                self._statuses[worker.trial] = TrialStatus(phase=phase)
                self._messages.extend((worker.trial, message) for message in messages)

    def take_messages(self) -> list[tuple[TrialId, bytes]]:
        """Remove and return the queued messages, each with its trial, oldest first."""
        with self._lock:
            messages = [*self._messages]
            self._messages.clear()
            return messages

    def unregister_trial(self, trial: TrialId) -> TrialStatus:
        """Stop watching `trial`, release its locks, and return its last status."""
        with self._lock:
            self._remove_workers(trial)
            return self._statuses.pop(trial, TrialStatus())

    def list_killed_trials(self) -> list[TrialId]:
        """List the registered trials whose workers were killed."""
        with self._lock:
            return [trial for trial, status in self._statuses.items() if status.kill_reason]

    def run(self) -> None:
        """Check every worker, for as long as the process lives."""
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                for worker in [*self._workers.values()]:
                    self._check_worker(worker)

    def _check_worker(self, worker: _Worker) -> None:
        if worker.is_dead():
            self._remove_workers(worker.trial)
            return
        # Counted in polls, so that a suspension of the whole job does not count as a stall.
        status = self._statuses[worker.trial]
        status = replace(status, stalled_seconds=status.stalled_seconds + POLL_SECONDS)
        reason = find_kill_reason(status, self._trial_timeout, time.monotonic() - self._time_limit)
        self._statuses[worker.trial] = replace(status, kill_reason=reason)
        if reason:
            ray.kill(worker.actor)
            self._remove_workers(worker.trial)

    def _remove_workers(self, trial: TrialId) -> None:
        self._workers = {key: w for key, w in self._workers.items() if w.trial != trial}
        self._work_locks.release(trial)
