"""The messages between the driver and a trial: a `TrialSpec` in, and `TrialEvent`s out.

A trial waits for the driver after each event. `TrialProgress` travels with the worker's heartbeats
instead, so it arrives within an epoch, and training never waits for it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tst_search.training.work_locks import TrialId

if TYPE_CHECKING:
    from tst_search.training.step_monitor import StepReport
    from tst_search.training.trial_result import EpochResult, TrialResult

SPEC_KEY = "spec"  # in Tune's config
EVENT_KEY = "event"  # in Tune's result


@dataclass(frozen=True, kw_only=True)
class TrialSpec:
    """What a worker needs to run one trial, besides the `WorkerConfig` that all trials share."""

    trial: TrialId
    name: str
    seed: int
    settings: dict[str, Any]
    branch_epochs: tuple[int, ...] = ()  # other trials may start from these epochs' checkpoints
    save_threshold: float | None = None  # no model is saved below this signed score
    deadline: float | None = None  # Unix time by which training must end
    defer_holdout: bool = False  # skip an expensive holdout rewrite, which only the winner needs


@dataclass(frozen=True)
class TrialStarted:
    """The trial has a worker, on the Ray node `node_id`."""

    node_id: str


@dataclass(frozen=True)
class TrialWaiting:
    """Another trial holds the work lock on an artifact that this one needs."""


@dataclass(frozen=True, kw_only=True)
class EpochsCompleted:
    """The epochs since the previous event: several, if a checkpoint was restored."""

    epochs: list[EpochResult]
    hardware: str
    seconds: float  # the trial's total so far


@dataclass(frozen=True)
class TrialFinished:
    """The trial completed, failed or reached its deadline."""

    outcome: TrialResult


@dataclass(frozen=True)
class TrialInterrupted:
    """The worker has lost the object store. The trial can resume from its checkpoint."""

    message: str


@dataclass(frozen=True)
class SearchAborted:
    """An error that every trial would hit, such as a full disk."""

    message: str


@dataclass(frozen=True)
class ActivityStarted:
    """The trial has begun work other than training steps, which lasts until its next progress."""

    description: str  # such as "preparing the style classifier"
    is_shared: bool = False  # the work is done once, for all the trials


type TrialProgress = StepReport | ActivityStarted
FinalEvent = TrialFinished | TrialInterrupted | SearchAborted
type TrialEvent = TrialStarted | TrialWaiting | EpochsCompleted | FinalEvent


def to_tune_result(event: TrialEvent) -> dict[str, Any]:
    """Wrap `event` in the dict that `tune.Trainable.step` must return."""
    return {EVENT_KEY: event, "done": isinstance(event, FinalEvent)}
