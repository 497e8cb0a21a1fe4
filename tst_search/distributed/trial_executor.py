"""Runs one trial on a worker, an epoch at a time."""

import time
import traceback
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import cast

from ray.util import get_node_ip_address

from tst_search.distributed.driver_service import get_node_id
from tst_search.distributed.supervisor import Phase
from tst_search.distributed.worker_context import WorkerContext, is_fatal
from tst_search.errors import DivergenceError, StorageOutageError
from tst_search.heartbeat import record_progress
from tst_search.modeling.auxiliary_training import use_model_store
from tst_search.modeling.model_files import delete_model
from tst_search.search.trial_protocol import (
    ActivityStarted,
    EpochsCompleted,
    SearchAborted,
    TrialEvent,
    TrialFinished,
    TrialInterrupted,
    TrialSpec,
    TrialStarted,
    TrialWaiting,
)
from tst_search.training.checkpoint import CheckpointManager, CheckpointStore
from tst_search.training.config import Config
from tst_search.training.model_export import write_model
from tst_search.training.trial_result import EpochResult, TrialResult
from tst_search.training.trial_runner import TrialRunner

_POLL_SECONDS = 0.1
_POLLS_PER_EVENT = 20  # Tune can stop a waiting trial only after an event


class TrialExecutor:
    """Turns a `TrialSpec` into events. The last is a `FinalEvent`."""

    def __init__(self, context: WorkerContext, spec: TrialSpec) -> None:
        self._context, self._spec = context, spec
        self._trial = cast(int, spec.trial)  # storage only formats it into paths and JSON
        self._model_path = f"models/{spec.trial}"
        self._runner: TrialRunner | None = None
        self._start_time = time.monotonic()
        self._events = self._generate_events()

    def step(self) -> TrialEvent:
        """Run until the next event. An exception becomes an event, so the actor can be reused."""
        try:
            with use_model_store(self._context.storage), self._context.heartbeat.require_progress():
                try:
                    return next(self._events)
                finally:  # the event may end the trial, after which its progress is discarded
                    self._context.heartbeat.flush()
        except Exception as error:
            if is_fatal(error):
                is_local = self._context.worker_config.driver.is_local
                location = "" if is_local else f"On {get_node_ip_address()}: "
                is_outage = isinstance(error, StorageOutageError)
                return (TrialInterrupted if is_outage else SearchAborted)(f"{location}{error}")
            error_type = "diverged" if isinstance(error, DivergenceError) else type(error).__name__
            message, trace = f"{error_type}: {error}", traceback.format_exc()
            return self._finish(TrialResult(epochs=self._epochs, error=message, traceback=trace))

    def close(self) -> None:
        """Free the trial's model now: the suspended generator is in a reference cycle."""
        self._events.close()
        self._runner = None

    def _generate_events(self) -> Generator[TrialEvent]:
        context, spec = self._context, self._spec
        context.heartbeat.register_trial(spec.trial)
        context.storage.enable_retries()  # this worker's previous trial may have exhausted them
        if self._has_waited_too_long:  # for a node
            yield self._finish(TrialResult(out_of_time=True))
            return
        yield TrialStarted(get_node_id())
        yield from self._wait_until(
            lambda: context.prepare_artifacts(spec.trial, spec.settings),
            "waiting for a shared model that another trial prepares",
        )
        self._start_time = time.monotonic()  # shared artifacts are not the trial's own cost

        # An interrupted attempt may have saved a model.
        delete_model(context.storage, self._model_path, context.worker_config.corpus.styles)
        context.heartbeat.queue_progress(ActivityStarted("building the generator"))
        runner = self._runner = TrialRunner(
            Config.from_dict(spec.settings), spec.seed, context.training_context
        )
        store = CheckpointStore(context.storage, context.worker_config.checkpoint_bytes)
        is_cuda = runner.trainer.device_config.device.type == "cuda"
        with CheckpointManager(
            store,
            context.work_locks,
            runner,
            self._trial,
            spec.branch_epochs,
            write_in_background=is_cuda,
        ) as checkpoints:
            reported_count = 0
            while True:
                yield from self._wait_until(
                    checkpoints.restore_latest, "waiting for epochs that another trial trains"
                )
                if runner.is_done:  # restored from a checkpoint of the last epoch
                    break
                epoch = runner.train_epoch(context.heartbeat.queue_progress)
                record_progress()
                checkpoints.save()
                if runner.is_done or self._would_miss_deadline(epoch.seconds):
                    break
                yield EpochsCompleted(
                    epochs=runner.epochs[reported_count:],
                    hardware=runner.trainer.description,
                    seconds=self._elapsed_seconds,
                )
                reported_count = epoch.number
            context.heartbeat.queue_progress(ActivityStarted("scoring the best epoch"))
            with context.heartbeat.enter_phase(Phase.FINISHING):
                result = runner.finish()
                record_progress()
                self._save_model(runner, result)
        yield self._finish(result)

    def _wait_until(self, is_ready: Callable[[], bool], description: str) -> Iterator[TrialEvent]:
        """Poll `is_ready`. The wait counts neither as the trial's seconds nor as a stall."""
        poll_count, elapsed_seconds = 0, self._elapsed_seconds
        while not is_ready():
            if poll_count == 0:
                self._context.heartbeat.queue_progress(ActivityStarted(description))
            record_progress()
            time.sleep(_POLL_SECONDS)
            poll_count += 1
            if poll_count % _POLLS_PER_EVENT == 0:
                yield TrialWaiting()
            self._start_time = time.monotonic() - elapsed_seconds
            if self._has_waited_too_long:
                yield self._finish(TrialResult(epochs=self._epochs, out_of_time=True))
        if poll_count:
            self._context.heartbeat.queue_progress(ActivityStarted("starting to train"))

    def _save_model(self, runner: TrialRunner, result: TrialResult) -> None:
        """Save the model if it may win, and its score reaches `save_threshold`."""
        worker_config, spec = self._context.worker_config, self._spec
        if not (result.scores and result.scores.eligible) or result.unmet:
            return
        score = worker_config.objective.to_signed_score(
            result.scores.metrics().get(worker_config.objective.objective, 0.0)
        )
        if spec.save_threshold is None or score >= spec.save_threshold:
            postpone = runner.uses_drafts and spec.defer_holdout
            with self._context.storage.upload_directory(
                self._model_path, marker="model.json"
            ) as directory:
                write_model(
                    directory,
                    runner,
                    metadata=worker_config.model_metadata,
                    trial=self._trial,
                    postpone=postpone,
                )

    def _finish(self, result: TrialResult) -> TrialFinished:
        return TrialFinished(replace(result, seconds=self._elapsed_seconds))

    def _would_miss_deadline(self, seconds: float) -> bool:
        deadline = self._spec.deadline
        return deadline is not None and time.time() + seconds > deadline

    @property
    def _has_waited_too_long(self) -> bool:
        """Trial 0 is exempt: a search tries one configuration, however short its time limit."""
        return self._spec.trial != 0 and self._would_miss_deadline(0)

    @property
    def _epochs(self) -> list[EpochResult]:
        return self._runner.epochs if self._runner else []

    @property
    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time
