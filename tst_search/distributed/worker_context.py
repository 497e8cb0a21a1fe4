"""The state that a worker process keeps from one trial to the next."""

from functools import cached_property
from typing import Any

import torch

from tst_search.distributed.heartbeat_sender import HeartbeatSender
from tst_search.distributed.supervisor import Phase
from tst_search.distributed.worker_config import (
    GENERATOR,
    ArtifactSpec,
    WorkerConfig,
    list_artifacts,
)
from tst_search.errors import StorageUnavailableError, UserError, WorkerSetupError
from tst_search.heartbeat import record_progress
from tst_search.search.trial_protocol import ActivityStarted
from tst_search.storage.atomic_io import is_disk_full
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.trainer import build_generator
from tst_search.training.work_locks import TrialId


def is_fatal(error: Exception) -> bool:
    """Return whether `error` would fail every trial of this worker, and so is not the trial's."""
    return is_disk_full(error) or isinstance(error, StorageUnavailableError | WorkerSetupError)


class WorkerContext:
    """One worker's storage, work locks, heartbeat and loaded models, from `worker_config`."""

    def __init__(self, worker_config: WorkerConfig) -> None:
        self.worker_config, self.storage, self.work_locks = (
            worker_config,
            worker_config.driver.wrap_storage(worker_config.storage),
            worker_config.driver.work_locks,
        )
        # A process's first optimizer imports torch._dynamo, which takes seconds on a loaded node.
        # Do that before any trial is registered, so that it does not count against trial_timeout.
        torch.optim.SGD([torch.zeros(1)])
        self.heartbeat = HeartbeatSender(worker_config.driver.supervisor)
        self._finished_keys: set[str] = set()

    @cached_property
    def training_context(self) -> TrainingContext:
        """The training context. Creating it also makes the user's modules importable."""
        try:
            return self.worker_config.create_training_context()
        except UserError as error:
            raise WorkerSetupError(error) from None

    def prepare_artifacts(self, trial: TrialId, settings: dict[str, Any]) -> bool:
        """Train each shared artifact that no other trial has locked.

        Returns whether all the artifacts that `settings` needs exist, and raises the error of any
        of those. The other artifacts are prefetched once, and their errors are left to the trials
        that need them.
        """
        context = self.training_context
        try:
            required_artifacts = list_artifacts(Config.from_dict(settings))
        except UserError as error:  # the driver accepted these settings
            raise WorkerSetupError(error) from None
        artifacts = self.worker_config.artifacts | required_artifacts
        for key in [key for key in artifacts if key not in self._finished_keys]:
            if key in required_artifacts:
                if self.work_locks.acquire(key, trial):
                    self._train_artifact(trial, key, artifacts[key], context)
            elif self.work_locks.acquire_if_unattempted(key, trial):
                try:
                    with self.heartbeat.enter_phase(Phase.PREFETCHING):
                        self._train_artifact(trial, key, artifacts[key], context)
                except Exception as error:
                    if is_fatal(error):
                        raise
        if not artifacts.keys() <= self._finished_keys:
            self._finished_keys = self.work_locks.get_finished()
        return required_artifacts.keys() <= self._finished_keys

    def _train_artifact(
        self, trial: TrialId, key: str, artifact: ArtifactSpec, context: TrainingContext
    ) -> None:
        """Train the artifact whose lock `key` is held by `trial`, and release the lock."""
        name, settings = artifact
        subject = {"": "the style classifier", GENERATOR: "the generator's shared models"}.get(
            name, f"the {name} critic"
        )
        self.heartbeat.queue_progress(ActivityStarted(f"preparing {subject}", is_shared=True))
        try:
            if name == GENERATOR:
                build_generator(Config.from_dict(settings), 0, context)
            elif name:
                context.get_critic(name, Config.from_dict(settings).trainer)
            else:
                context.evaluator.check_judge()
            self.work_locks.mark_finished(key)
        except UserError as error:
            if key in self.worker_config.common_artifact_keys and not is_fatal(error):
                raise WorkerSetupError(error) from None
            raise
        finally:
            self.work_locks.release(trial)
            record_progress()
