"""A schedule-aware pruner for Optuna, which compares only the epochs that train on all losses.

Such an epoch is a *full* epoch. docs/searching.md describes the rule.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist, median

import optuna
from optuna.trial import FrozenTrial, TrialState

_GRACE_EPOCHS, _GRACE_FRACTION = 2, 0.1  # of the full epochs, before a trial can be pruned
_RELATIVE_GAIN_STD = 0.25  # of a trial's remaining gain, as a fraction of its peer's
_PRUNE_THRESHOLD = 0.5  # the win probability that justifies the cost of a whole training


@dataclass(frozen=True)
class LearningCurve:
    """A trial's penalized score after each of its full epochs, signed so that larger is better."""

    first_epoch: int  # the first full epoch
    last_epoch: int  # the configuration's `epochs`
    values: list[float]

    @classmethod
    def from_trial(cls, trial: FrozenTrial) -> LearningCurve:
        """Return the curve of the intermediate values that `trial` has reported."""
        first_epoch, last_epoch = trial.user_attrs["full_epoch_range"]
        values = [trial.user_attrs["sign"] * value for value in trial.intermediate_values.values()]
        return cls(first_epoch, last_epoch, values)

    @property
    def full_epoch_count(self) -> int:
        """The length of the curve if the trial runs to its end."""
        return self.last_epoch - self.first_epoch + 1

    @property
    def progress(self) -> float:
        """The fraction of the full epochs that have been trained."""
        return len(self.values) / self.full_epoch_count

    def get_comparable_epoch_count(self, peer: LearningCurve) -> int:
        """Return how many values of `peer` to compare with, or 0 if its last loss entered too late.

        The count starts at this curve's length, and moves towards the same fraction of the peer's
        full epochs. It never goes past this trial's current epoch, so that a short `period` is not
        compared with a model that has trained for longer.
        """
        extra_count = max(0, peer.full_epoch_count - self.full_epoch_count)
        epoch_count = len(self.values) + int(extra_count * self.progress**2)
        return max(0, min(epoch_count, len(self.values) + self.first_epoch - peer.first_epoch))


@dataclass(frozen=True)
class CurveComparison:
    """A trial's learning curve against that of its *peer*, the best comparable complete trial."""

    peer: FrozenTrial
    peer_best_value: float  # over its whole curve
    lead: float  # the trial's best value minus the peer's, at a comparable epoch
    lead_std: float  # the standard deviation of the final lead

    @classmethod
    def from_curve(
        cls, curve: LearningCurve, best_trials: Sequence[FrozenTrial]
    ) -> CurveComparison | None:
        """Compare `curve` with the first comparable trial of `best_trials`, or return None."""
        if not curve.values:
            return None
        for peer in best_trials:
            peer_curve = LearningCurve.from_trial(peer)
            if epoch_count := curve.get_comparable_epoch_count(peer_curve):
                peer_values = peer_curve.values
                best_value, comparable_value = max(peer_values), max(peer_values[:epoch_count])
                epoch_noise = median([abs(a - b) for a, b in pairwise(peer_values)] or [0.0])
                lead_std = math.hypot(
                    _RELATIVE_GAIN_STD * (best_value - comparable_value),
                    epoch_noise * math.sqrt(1 - curve.progress),
                )
                return cls(peer, best_value, max(curve.values) - comparable_value, lead_std)
        return None

    @property
    def win_probability(self) -> float:
        """The probability that the trial ends above its peer."""
        if not self.lead_std:
            return float(self.lead >= 0)
        return NormalDist().cdf(self.lead / self.lead_std)

    @property
    def forecast(self) -> float:
        """The trial's predicted objective, which may be another metric than that of its curve."""
        peer_value = get_signed_value(self.peer)
        return peer_value + self.lead * min(1.0, abs(peer_value / (self.peer_best_value or 1.0)))


def get_signed_value(trial: FrozenTrial) -> float:
    """Return the first objective of the complete `trial`, signed so that larger is better."""
    return float(trial.user_attrs["sign"] * trial.values[0])


def get_best_trials(
    study: optuna.Study, get_value: Callable[[FrozenTrial], float] = get_signed_value
) -> list[FrozenTrial]:
    """Return the complete and eligible trials of `study`, by descending `get_value`."""
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return sorted(
        (trial for trial in trials if trial.intermediate_values and trial.user_attrs["can_win"]),
        key=lambda trial: -get_value(trial),
    )


class SchedulePruner(optuna.pruners.BasePruner):
    """Prunes a trial that is unlikely to beat the best trial, given the cost that it has left."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        """Return whether P(`trial` wins `study`) < 0.5 * its remaining cost fraction."""
        curve = LearningCurve.from_trial(trial)
        if len(curve.values) < _GRACE_EPOCHS or curve.progress < _GRACE_FRACTION:
            return False
        comparison = CurveComparison.from_curve(curve, get_best_trials(study))
        threshold = _PRUNE_THRESHOLD * trial.user_attrs["remaining_cost_fraction"]
        return comparison is not None and comparison.win_probability < threshold
