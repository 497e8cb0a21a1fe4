"""Adapts a `SearchController` to Ray Tune's Searcher, TrialScheduler and Stopper interfaces."""

import logging
import math
import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tst_search.distributed.failure_policy import FailurePolicy
from tst_search.distributed.resources import ResourcePool, ResourceRequest
from tst_search.distributed.supervisor import OVERTIME_SECONDS, Supervisor
from tst_search.errors import UserError
from tst_search.search.controller import SearchController
from tst_search.search.trial_protocol import (
    EVENT_KEY,
    SPEC_KEY,
    EpochsCompleted,
    FinalEvent,
    TrialInterrupted,
)

_CAPACITY_POLL_SECONDS = 2.0
_PROGRESS_POLL_SECONDS = 2.0
# Imported by name, because `trainables/` is inside the package only once it is installed.
_trainables = import_module("tst_search.trainables.tune_trainable")
BaseTrainable, Trainable = _trainables.BaseTrainable, _trainables.StyleTransferTrainable


def configure_trainable(trainable: Any, request: ResourceRequest, **arguments: Any) -> Any:
    """Return `trainable` with the resources of `request`, and with `arguments` for its `setup`."""
    resources = tune.PlacementGroupFactory([request.bundle])
    return tune.with_resources(tune.with_parameters(trainable, **arguments), resources)


def run_trials(
    trainable: Any, controller: SearchController, pool: ResourcePool, supervisor: Supervisor
) -> None:
    """Run trials on Tune until `controller` has no more, or its time limit has passed.

    Args:
        trainable: The result of `configure_trainable`. It takes a `TrialSpec` and reports events.
        controller: Schedules the trials, and owns their state.
        pool: Determines how many trials run at once.
        supervisor: The supervisor with which the trainable registers its trials.

    Raises:
        UserError: If a worker aborts the search, or no worker can start a trial.
        OSError: If a callback cannot write the search's files.
    """
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    error_trap, budget = _ErrorTrap(), controller.budget
    seconds_left = max(0.0, budget.time_limit - budget.get_elapsed())
    supervisor.set_time_limit(seconds_left)
    relay = _ProgressRelay(controller, supervisor)
    searcher = _SearcherAdapter(controller, error_trap, pool, supervisor, relay)
    with tempfile.TemporaryDirectory(prefix="tst-search-") as temp_directory:
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_SchedulerAdapter(controller, error_trap, relay),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=temp_directory,
                verbose=0,
                stop=_StopperAdapter(controller, error_trap, searcher, relay, seconds_left),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if error_trap.error:
        raise error_trap.error
    for trial_id in [*controller.running]:
        controller.pause_trial(trial_id, "time ran out while it waited for a node.")


class _ErrorTrap:
    """Holds a fatal error, which Tune would wrap in its own. Nothing is written after one."""

    error: Exception | None = None

    @contextmanager
    def capture_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UserError) as error:
            self.error = error


class _ProgressRelay:
    """Passes the progress that workers have sent to `supervisor` on to `controller`."""

    def __init__(self, controller: SearchController, supervisor: Supervisor) -> None:
        self._controller, self._supervisor = controller, supervisor
        self._last_poll_time = time.monotonic()

    def poll(self) -> None:
        """Call `drain`, at most once in `_PROGRESS_POLL_SECONDS`, while a trial has a worker."""
        is_due = time.monotonic() - self._last_poll_time > _PROGRESS_POLL_SECONDS
        if is_due and any(trial.node_id for trial in self._controller.running.values()):
            self.drain()

    def drain(self) -> None:
        """Pass on all queued progress. Before an event, this keeps a trial's messages in order."""
        self._last_poll_time = time.monotonic()
        for trial_id, message in self._supervisor.take_messages():
            if isinstance(trial_id, int) and trial_id in self._controller.running:
                self._controller.handle_progress(trial_id, pickle.loads(message))


class _StatelessMixin:
    """Disables Tune's snapshots of an adapter: a search resumes from its trial records."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _SearcherAdapter(_StatelessMixin, Searcher):
    """Starts and ends the controller's trials. Each attempt at a trial is one Tune trial."""

    def __init__(
        self,
        controller: SearchController,
        error_trap: _ErrorTrap,
        pool: ResourcePool,
        supervisor: Supervisor,
        relay: _ProgressRelay,
    ) -> None:
        super().__init__()
        self._controller, self._error_trap = controller, error_trap
        self._pool, self._supervisor, self._relay = pool, supervisor, relay
        self._failure_policy = FailurePolicy(controller)
        self._trial_ids: dict[str, int] = {}  # the controller's ID, by Tune's
        # Tune calls `suggest` at each event, but the controller's answer changes only when a trial
        # ends or the capacity grows.
        self._is_blocked = False
        self._last_poll_time = -math.inf
        self.available_slots = 0

    def suggest(self, trial_id: str) -> Any:
        with self._error_trap.capture_error():
            self._poll_capacity()
            can_schedule = not (self._is_blocked or self._error_trap.error)
            if can_schedule and (trial := self._controller.schedule_trial()):
                self._trial_ids[trial_id] = trial.trial
                return {SPEC_KEY: self._controller.build_trial_spec(trial)}
        self._is_blocked = True
        return None if self._trial_ids else Searcher.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._is_blocked = False
        if trial_id in self._trial_ids:
            controller_id = self._trial_ids.pop(trial_id)
            if not self._error_trap.error:
                with self._error_trap.capture_error():
                    self._end_attempt(controller_id, result or {})

    def _end_attempt(self, trial_id: int, last_result: dict[str, Any]) -> None:
        # Tune does not pass a result that is `done` to the scheduler.
        if isinstance(event := last_result.get(EVENT_KEY), FinalEvent):
            self._controller.handle_event(trial_id, event)
        status = self._supervisor.unregister_trial(trial_id)
        self._relay.drain()
        if result := self._controller.running[trial_id].result:
            self._controller.end_trial(trial_id, replace(result, node=last_result.get("node_ip")))
        elif isinstance(event, TrialInterrupted):
            self._failure_policy.handle_storage_outage(trial_id, event.message)
        else:
            self._failure_policy.handle_worker_death(trial_id, status)

    def _poll_capacity(self) -> None:
        if time.monotonic() - self._last_poll_time > _CAPACITY_POLL_SECONDS:
            self._last_poll_time = time.monotonic()
            self.available_slots, requested_slots = self._pool.get_concurrency()
            self._pool.check_node_timeout(is_waiting=not self.available_slots)
            if requested_slots > self._controller.concurrency:
                self._is_blocked = False
            self._controller.set_concurrency(
                requested_slots, available=self.available_slots, resources=str(self._pool.request)
            )


class _SchedulerAdapter(_StatelessMixin, FIFOScheduler):
    """Passes each event to the controller, and stops the trials that it prunes."""

    def __init__(
        self, controller: SearchController, error_trap: _ErrorTrap, relay: _ProgressRelay
    ) -> None:
        super().__init__()
        self._controller, self._error_trap, self._relay = controller, error_trap, relay
        self._pending_stack: list[Any] = []  # of Tune's trials

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._pending_stack.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Return the newest pending trial: Tune would discard an older one's starting actor."""
        while self._pending_stack and self._pending_stack[-1].status != "PENDING":
            self._pending_stack.pop()
        return self._pending_stack[-1] if self._pending_stack else None

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if not self._error_trap.error:
            with self._error_trap.capture_error():
                if isinstance(result[EVENT_KEY], EpochsCompleted):
                    self._relay.drain()
                if self._controller.handle_event(trial.config[SPEC_KEY].trial, result[EVENT_KEY]):
                    return self.STOP
        return self.CONTINUE


class _StopperAdapter(_StatelessMixin, tune.Stopper):
    """Stops Tune after a fatal error, or if trials still wait for a worker at the time limit.

    A trial that has started is stopped by its own deadline or by the supervisor. Tune calls
    `stop_all` in every iteration of its loop, so that also polls `relay`.
    """

    def __init__(
        self,
        controller: SearchController,
        error_trap: _ErrorTrap,
        searcher: _SearcherAdapter,
        relay: _ProgressRelay,
        seconds_left: float,
    ) -> None:
        self._controller, self._error_trap, self._searcher = controller, error_trap, searcher
        self._relay = relay
        self._overtime_end = time.monotonic() + seconds_left + OVERTIME_SECONDS

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        controller = self._controller
        if not self._error_trap.error:
            with self._error_trap.capture_error():
                self._relay.poll()
        if self._error_trap.error:
            return True
        if not self._searcher.available_slots and controller.budget.training_seconds_left <= 0:
            return True
        return time.monotonic() > self._overtime_end and not any(
            trial.node_id for trial in controller.running.values()
        )
