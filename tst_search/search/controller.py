"""The lifecycle of a search's trials: scheduled, running, and then paused or ended."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Self

from tst_search.errors import UserError
from tst_search.evaluation.objective import Objective
from tst_search.results.leaderboard import Leaderboard
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.search.budget import Budget
from tst_search.search.callbacks import SearchCallback
from tst_search.search.scheduler import TrialScheduler
from tst_search.search.state import RunningTrial
from tst_search.search.study import Study
from tst_search.search.trial_protocol import (
    ActivityStarted,
    EpochsCompleted,
    SearchAborted,
    TrialEvent,
    TrialFinished,
    TrialProgress,
    TrialSpec,
    TrialStarted,
)
from tst_search.space.space import Space
from tst_search.training.config import Config
from tst_search.training.trial_result import TrialResult

_LIBRARIES = ("tst-search", "torch", "transformers", "sacrebleu", "ray", "optuna")


class SearchController:
    """Owns the state of every trial, and reports each change to its callbacks.

    A runner calls `schedule_trial`, passes the worker's messages to `handle_event` and
    `handle_progress`, and then calls `end_trial` or `pause_trial`. The controller implements
    `SearchState`. As a context manager, it calls `on_search_start` and `on_search_end`.

    Args:
        space: The search space, with the budget among its options.
        objective: The metric, direction and constraints that rank trials.
        records: The ended trials of a search that is being resumed.
        unfinished: Its scheduled trials that have no record. They resume first.
        concurrency: The maximum number of running trials.
        get_elapsed: Returns the seconds that the search has run, over all its resumptions.
        callbacks: The observers, in calling order.
        save_all_models: Whether a trial saves its model even if it is not among the leaders.
    """

    def __init__(
        self,
        space: Space,
        objective: Objective,
        records: Sequence[TrialRecord] = (),
        unfinished: Sequence[ScheduledTrial] = (),
        *,
        concurrency: int,
        get_elapsed: Callable[[], float],
        callbacks: Sequence[SearchCallback] = (),
        save_all_models: bool = False,
    ) -> None:
        self.space, self.objective, self.concurrency = space, objective, concurrency
        self.records = list(records)
        self.running: dict[int, RunningTrial] = {}
        self.paused = list(unfinished)
        self.study = Study(space, objective, records, unfinished)
        self.budget = Budget(space, records, get_elapsed, self.study.excluded_ids)
        self._scheduler = TrialScheduler(self, self.study)
        self._callbacks, self._save_all_models = callbacks, save_all_models

    def __enter__(self) -> Self:
        for callback in self._callbacks:
            callback.on_search_start(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with ExitStack() as stack:  # every callback runs, even if another raises
            for callback in self._callbacks:
                stack.callback(callback.on_search_end, self, is_aborted=error_type is not None)

    @property
    def unfinished(self) -> list[ScheduledTrial]:
        """The running trials, then the paused ones."""
        return [*(trial.scheduled for trial in self.running.values()), *self.paused]

    def has_next_trial(self) -> bool:
        """Return whether `schedule_trial` would return a trial now."""
        return self._scheduler.has_next_trial()

    def schedule_trial(self) -> ScheduledTrial | None:
        """Mark the next trial as running, and return it.

        Returns None if no trial can start now. If none is running either, the search is over.
        """
        if (trial := self._scheduler.select_next_trial()) is None:
            return None
        if is_resumed := trial in self.paused:
            self.paused.remove(trial)
            trial = replace(trial, started=time.time())
        self.running[trial.trial] = RunningTrial(trial)
        for callback in self._callbacks:
            callback.on_trial_scheduled(self, trial, is_resumed=is_resumed)
        return trial

    def build_trial_spec(self, trial: ScheduledTrial) -> TrialSpec:
        """Return what a worker needs to run `trial`, including its deadline."""
        seconds_left = self.budget.training_seconds_left
        threshold = None if self._save_all_models else self._scheduler.get_save_threshold(trial)
        return TrialSpec(
            trial=trial.trial,
            name=trial.name,
            seed=trial.seed,
            settings=trial.config,
            branch_epochs=tuple(self.space.get_branch_epochs(Config.from_dict(trial.config))),
            save_threshold=threshold,
            deadline=time.time() + seconds_left if seconds_left < math.inf else None,
            defer_holdout=True,
        )

    def handle_event(self, trial_id: int, event: TrialEvent) -> bool:
        """Apply a worker's `event` to the running trial `trial_id`.

        Returns:
            Whether the trial has finished or is pruned. If so, stop its worker and pass
            `running[trial_id].result` to `end_trial`.

        Raises:
            UserError: If `event` is `SearchAborted`.
        """
        trial = self.running[trial_id]
        match event:
            case TrialStarted(node_id):
                trial.node_id = node_id
                trial.scheduled = replace(trial.scheduled, started=time.time())
                for callback in self._callbacks:
                    callback.on_trial_start(self, trial.scheduled)
            case EpochsCompleted():
                trial.epochs += event.epochs
                for callback in self._callbacks:
                    callback.on_epoch_end(self, trial_id, trial.epochs[-1])
                if result := self.study.check_pruning(trial.scheduled, trial.epochs):
                    trial.result = replace(result, hardware=event.hardware, seconds=event.seconds)
            case TrialFinished(result):
                trial.result = result
            case SearchAborted(message):
                raise UserError(message)
        return trial.result is not None

    def handle_progress(self, trial_id: int, progress: TrialProgress) -> None:
        """Pass the `progress` of the running trial `trial_id` to the callbacks."""
        for callback in self._callbacks:
            if isinstance(progress, ActivityStarted):
                callback.on_activity_start(self, trial_id, progress)
            else:
                callback.on_step_report(self, trial_id, progress)

    def end_trial(self, trial_id: int, result: TrialResult) -> TrialRecord | None:
        """Record the `result` of the running trial `trial_id`, and return the record.

        A trial that the time limit stopped is paused instead, and None is returned, unless it is
        already the best trial.
        """
        result = replace(result, versions=_get_library_versions())
        trial = self.study.attach_attributes(self.running[trial_id].scheduled)
        record = trial.to_record(result, self.budget.get_elapsed())
        if result.out_of_time:
            self.budget.is_out_of_time = True
            if not self._is_new_best(record):
                self.running[trial_id].epochs = [*result.epochs]  # no event had the last one
                self.pause_trial(trial_id, f"time ran out after epoch {len(result.epochs)}.")
                return None
        del self.running[trial_id]
        self.records.append(record)
        self.budget.update_scoring_time(record)
        self.study.add_result(record)
        for callback in self._callbacks:
            callback.on_trial_end(self, record)
        return record

    def pause_trial(self, trial_id: int, reason: str) -> None:
        """Queue the running trial `trial_id` to resume from its checkpoint, and report `reason`."""
        self.paused.append(self.running.pop(trial_id).scheduled)
        for callback in self._callbacks:
            callback.on_trial_pause(self, trial_id, reason)

    def set_concurrency(self, requested: int, *, available: int, resources: str) -> None:
        """Allow `requested` running trials, of which `available` fit now at `resources` each."""
        self.concurrency = requested
        for callback in self._callbacks:
            callback.on_capacity_update(self, available, resources)

    def report_message(self, message: str) -> None:
        """Pass `message`, which is for the user, to the callbacks."""
        for callback in self._callbacks:
            callback.on_message(message)

    def estimate_seconds_left(self) -> float | None:
        """Estimate the seconds until the search ends, or return None if there is no basis yet."""
        return self.budget.estimate_seconds_left(self._scheduler.estimate_remaining_work_seconds())

    def _is_new_best(self, record: TrialRecord) -> bool:
        if record.state != "complete" or record.role == "rerun":
            return False
        return Leaderboard([*self.records, record], self.objective).ranked[0].trials[0] is record


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
