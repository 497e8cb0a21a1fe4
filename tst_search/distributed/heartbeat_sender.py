"""Reports a worker's progress to the `Supervisor`."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray
from torch.optim.optimizer import register_optimizer_step_post_hook

from tst_search.distributed.supervisor import POLL_SECONDS, Phase, Supervisor
from tst_search.errors import StorageUnavailableError
from tst_search.heartbeat import consume_progress, record_progress
from tst_search.search.trial_protocol import TrialProgress
from tst_search.training.work_locks import TrialId


class HeartbeatSender:
    """Sends an actor's heartbeats to `supervisor`, except while it works without progress."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._actor_id = str(ray.get_runtime_context().get_actor_id())
        self._phase, self._is_working = Phase.TRAINING, False
        self._messages: deque[bytes] = deque()
        self._lock = threading.Lock()  # keeps the phases and the messages in order
        # Covers every training loop: the generator's, the critics', and those in a user's code.
        register_optimizer_step_post_hook(lambda *_: record_progress())
        threading.Thread(target=self._run, daemon=True).start()

    def register_trial(self, trial: TrialId) -> None:
        """Tell the supervisor that this actor now runs `trial`."""
        actor = ray.get_runtime_context().current_actor
        self._supervisor.register_trial(trial, self._actor_id, actor)

    def queue_progress(self, progress: TrialProgress) -> None:
        """Send `progress` to the driver with the next heartbeat. This does not block."""
        self._messages.append(pickle.dumps(progress))
        record_progress()

    def flush(self) -> None:
        """Return once the supervisor has all the progress that was queued."""
        with self._lock:  # a heartbeat in flight may hold some
            has_messages = bool(self._messages)
        if has_messages:
            self._send_heartbeat()

    @contextmanager
    def require_progress(self) -> Iterator[None]:
        """Send heartbeats in the block only after `record_progress`."""
        self._is_working = True
        try:
            yield
        finally:
            self._is_working = False
            record_progress()

    @contextmanager
    def enter_phase(self, phase: Phase) -> Iterator[None]:
        """Report `phase` before the block runs, so that it is known if the process dies there."""
        self._send_heartbeat(phase)
        try:
            yield
        finally:
            self._send_heartbeat(Phase.TRAINING)

    def _send_heartbeat(self, phase: Phase | None = None) -> None:
        with self._lock:
            self._phase = phase or self._phase
            messages = [self._messages.popleft() for _ in range(len(self._messages))]
            self._supervisor.record_heartbeat(self._actor_id, self._phase, messages)

    def _run(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            if consume_progress() or not self._is_working:
                with suppress(StorageUnavailableError):  # the trial's own next call reports it
                    self._send_heartbeat()
