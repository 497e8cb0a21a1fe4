"""Decides whether a trial is retried, paused or failed after a fault of its worker."""

import time
from collections import Counter, defaultdict
from dataclasses import replace

from tst_search.distributed.cluster import get_dead_nodes
from tst_search.distributed.supervisor import KillReason, Phase, TrialStatus
from tst_search.errors import StorageOutageError, UserError
from tst_search.search.controller import SearchController
from tst_search.training.trial_result import TrialResult

_MAX_CRASHES = 2
_MAX_OUTAGES = 3


class FailurePolicy:
    """A trial may lose any number of nodes, but fails if its process dies twice on live ones."""

    def __init__(self, controller: SearchController) -> None:
        self._controller = controller
        # By trial ID, the node of each attempt whose worker died; None if it had not started.
        self._crash_nodes: dict[int, list[str | None]] = defaultdict(list)
        self._outage_counts: Counter[int] = Counter()

    def handle_storage_outage(self, trial_id: int, message: str) -> None:
        """Pause the running trial `trial_id`, whose worker has lost the store with `message`.

        Raises:
            StorageOutageError: If that has happened to this trial `_MAX_OUTAGES` times.
        """
        self._outage_counts[trial_id] += 1
        if self._outage_counts[trial_id] >= _MAX_OUTAGES:
            raise StorageOutageError(f"{message}\nThe same command resumes.")
        self._controller.pause_trial(trial_id, f"paused, to resume from its checkpoint. {message}")

    def handle_worker_death(self, trial_id: int, status: TrialStatus) -> None:
        """Pause or fail the running trial `trial_id`, given its dead worker's last `status`.

        Raises:
            UserError: If every worker died before it started the trial.
        """
        controller = self._controller
        if status.kill_reason in (KillReason.STALLED_IN_OVERTIME, KillReason.OVERTIME):
            if status.kill_reason is KillReason.STALLED_IN_OVERTIME:
                controller.report_message(
                    f"trial {trial_id}: no progress for {status.stalled_seconds:.0f} s at the time "
                    "limit. If it is stuck, set trial_timeout to fail it."
                )
            self._end_trial(trial_id, TrialResult(out_of_time=True))
        elif status.phase is Phase.PREFETCHING:
            controller.pause_trial(
                trial_id, "its worker died on another trial's critic or model: retrying."
            )
        elif status.kill_reason is KillReason.TRIAL_TIMEOUT:
            timeout = controller.space.options.trial_timeout
            error = f"no progress for {timeout} (trial_timeout), so its worker was killed"
            self._end_trial(trial_id, TrialResult(error=error))
        else:
            self._handle_crash(trial_id)

    def _handle_crash(self, trial_id: int) -> None:
        crash_nodes, dead_nodes = self._crash_nodes[trial_id], get_dead_nodes()
        crash_nodes.append(self._controller.running[trial_id].node_id)
        if sum(node not in dead_nodes for node in crash_nodes) < _MAX_CRASHES:
            self._controller.pause_trial(trial_id, "its worker died: retrying on another.")
        elif not any(crash_nodes):
            raise UserError(
                "A worker cannot start a trial. Install the same tst-search on every node. "
                "Ray's logs, in `ray` under that node's temporary directory, give the cause."
            )
        else:
            error = "its worker process died twice: it crashed or ran out of memory"
            self._end_trial(trial_id, TrialResult(error=error))

    def _end_trial(self, trial_id: int, result: TrialResult) -> None:
        trial = self._controller.running[trial_id]
        seconds = time.time() - trial.scheduled.started
        self._controller.end_trial(trial_id, replace(result, epochs=trial.epochs, seconds=seconds))
