"""The Ray Tune trainables. An actor is reused, and keeps the corpus and the critics loaded.

This module must not import PyTorch. Ray imports an actor's class wherever its handle is passed, so
the supervisor's process would spend seconds and 600 MB on it.
"""

from __future__ import annotations  # Ray evaluates the signatures of an actor's methods

from typing import TYPE_CHECKING, Any

from ray import tune

from tst_search.search.trial_protocol import SPEC_KEY, TrialSpec, to_tune_result

if TYPE_CHECKING:
    from tst_search.distributed.trial_executor import TrialExecutor
    from tst_search.distributed.worker_config import WorkerConfig


class BaseTrainable(tune.Trainable):
    """An actor's lifecycle: one `WorkerContext`, and a `TrialExecutor` for each trial."""

    def setup(self, config: dict[str, Any], worker_config: WorkerConfig) -> None:  # type: ignore[override]
        """Create the actor's context from `worker_config`. Tune's `config` is not read."""
        from tst_search.distributed.worker_context import WorkerContext

        self.context = WorkerContext(worker_config)
        self.executor: TrialExecutor | None = None

    def start_trial(self, spec: TrialSpec) -> TrialExecutor:
        """Create the executor of the current trial from `spec`."""
        from tst_search.distributed.trial_executor import TrialExecutor

        self.executor = TrialExecutor(self.context, spec)
        return self.executor

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Close the previous trial, and return True so that Tune reuses the actor."""
        if self.executor:
            self.executor.close()
        self.executor = None
        return True

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Do nothing: checkpoints are in the search's own store."""


class StyleTransferTrainable(BaseTrainable):
    """A search's trainable. Tune's config holds a `TrialSpec`, and each result a `TrialEvent`."""

    def step(self) -> dict[str, Any]:
        """Run the trial until its next event, and return that as a Tune result."""
        executor = self.executor or self.start_trial(self.config[SPEC_KEY])
        return to_tune_result(executor.step())
