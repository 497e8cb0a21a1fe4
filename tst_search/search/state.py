"""The read-only view of a search that the controller gives its scheduler and its callbacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tst_search.evaluation.objective import Objective
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.search.budget import Budget
from tst_search.space.space import Space
from tst_search.training.trial_result import EpochResult, TrialResult


@dataclass
class RunningTrial:
    """One attempt at a trial, from when it is scheduled until it ends or is paused."""

    scheduled: ScheduledTrial
    node_id: str | None = None  # None until a worker has started it
    epochs: list[EpochResult] = field(default_factory=list)
    result: TrialResult | None = None  # set once it has finished or been pruned


class SearchState(Protocol):
    """A search's trials and limits. A trial is in exactly one of `records`, `running`, `paused`."""

    @property
    def space(self) -> Space:
        """The search space and its options."""

    @property
    def objective(self) -> Objective:
        """The metric, direction and constraints that rank trials."""

    @property
    def budget(self) -> Budget:
        """The trial and time limits."""

    @property
    def concurrency(self) -> int:
        """The maximum number of running trials."""

    @property
    def records(self) -> Sequence[TrialRecord]:
        """The trials that have ended. New records are appended."""

    @property
    def running(self) -> Mapping[int, RunningTrial]:
        """The trials that have a worker or are waiting for one, by trial ID."""

    @property
    def paused(self) -> Sequence[ScheduledTrial]:
        """The trials that will resume from their checkpoints."""

    @property
    def unfinished(self) -> Sequence[ScheduledTrial]:
        """The running trials, then the paused ones."""

    def estimate_seconds_left(self) -> float | None:
        """Estimate the seconds until the search ends, or return None if there is no basis yet."""
