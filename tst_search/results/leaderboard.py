"""Ranks configurations by their mean objective over seeds, with confidence intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tst_search.evaluation.objective import Objective
from tst_search.results.intervals import CONFIDENCE, Interval, compute_t_quantile, pool_deviations
from tst_search.results.records import TrialRecord
from tst_search.results.sequencing import ScheduleComparison, compare_schedules


@dataclass(frozen=True)
class LeaderboardEntry:
    """The results of one configuration over its seeds."""

    trials: list[TrialRecord]  # the complete trials, best first
    values: list[float]  # the objective of each of `trials`
    failed_seed_count: int  # seeds that failed, or were ineligible

    @property
    def name(self) -> str:
        """The name of its earliest complete trial."""
        return min(self.trials, key=lambda record: record.trial).name

    @property
    def mean(self) -> float:
        """The mean objective over its complete trials."""
        return math.fsum(self.values) / len(self.values)

    @property
    def is_final(self) -> bool:
        """Whether it is a longer training of a leading configuration."""
        return self.trials[0].role == "final"


@dataclass(frozen=True)
class Comparison:
    """The mean of `first` minus the mean of `second`."""

    first: LeaderboardEntry
    second: LeaderboardEntry
    difference: float
    interval: Interval | None  # None while no configuration has two seeds

    @property
    def is_tie(self) -> bool | None:
        """Whether `interval` contains 0, or None without an interval."""
        return self.interval and self.interval[0] <= 0 <= self.interval[1]


class Leaderboard:
    """The configurations in `records`, in `ranked`, best mean objective first.

    A configuration that failed or was ineligible on at least half of its seeds ranks last. One with
    a single seed must exceed a multi-seed mean by the margin of a tie, so that seed noise does not
    select the winner. A final trial is exempt, because the leader that it extends was rerun.
    """

    def __init__(self, records: Iterable[TrialRecord], objective: Objective) -> None:
        self.objective, self._records = objective, sorted(records, key=lambda record: record.trial)
        self._selection_seeds = {r.seed for r in self._records if r.role == "search"}
        complete_trials, failed_seed_counts = defaultdict(list), defaultdict[str, int](int)
        for record in self._records:
            if record.state == "complete":
                complete_trials[record.key].append(record)
            elif record.state != "pruned":
                failed_seed_counts[record.key] += 1
        entries = []
        for key, trials in complete_trials.items():
            trials.sort(key=lambda record: (-self.get_signed_score(record), record.trial))
            values = [record.metrics.get(objective.objective, 0.0) for record in trials]
            entries.append(LeaderboardEntry(trials, values, failed_seed_counts[key]))
        self._margin = _compute_margin([entry.values for entry in entries])
        max_seed_count = max((len(entry.values) for entry in entries), default=1)
        single_seed_penalty = (self._margin or 0.0) * math.sqrt(1 + 1 / max_seed_count)
        self.ranked = sorted(
            entries,
            key=lambda entry: (
                entry.failed_seed_count >= len(entry.trials),
                single_seed_penalty * (len(entry.trials) == 1 and not entry.is_final)
                - objective.to_signed_score(entry.mean),
                -len(entry.trials),
                entry.trials[0].trial,
            ),
        )

    def get_signed_score(self, record: TrialRecord) -> float:
        """Return the objective of `record`, signed so that larger is better; -inf if undefined."""
        value = record.metrics.get(self.objective.objective)
        return -math.inf if value is None else self.objective.to_signed_score(value)

    @cached_property
    def selection_ranking(self) -> list[TrialRecord]:
        """The complete trials on the selection seed (that of the sampler's trials), best first.

        Leaders are selected from this ranking. Means over reruns regress, so selecting by them
        would make every configuration a leader in turn.
        """
        trials = [r for r in self._records if r.state == "complete" and r.role != "final"]
        trials = [record for record in trials if record.seed in self._selection_seeds]
        return sorted(trials, key=lambda record: -self.get_signed_score(record))

    @cached_property
    def reruns(self) -> list[TrialRecord]:
        """The trials on all other seeds, in any state."""
        return [record for record in self._records if record.seed not in self._selection_seeds]

    def compute_rerun_mean(self, entry: LeaderboardEntry) -> float | None:
        """Return the mean of `entry` without the selection seed, or None if it has no rerun."""
        return fmean(values) if (values := self._get_rerun_values(entry)) else None

    def compute_interval(self, entry: LeaderboardEntry) -> Interval | None:
        """Return the confidence interval of `entry`'s expected objective over training seeds.

        The selection seed is excluded if `entry` has a rerun. The reruns still select among the k
        rerun configurations that tie with it, so the tail on the worse side is that of the best of
        k. The other tail has the rest of the error rate: coverage then holds both when all k are
        equal and when one is far ahead. The result is None until a configuration has two seeds.
        """
        if (pooled := self._pooled_deviation) is None:
            return None
        if values := self._get_rerun_values(entry):
            candidate_count = sum(
                bool(self.compare(entry, other).is_tie) for other in self._rerun_entries
            )
        else:
            values, candidate_count = entry.values, len(self.ranked)
        deviation, degrees_of_freedom = pooled
        worse_tail = 1 - CONFIDENCE ** (1 / max(2, candidate_count))
        quantiles = [
            compute_t_quantile(degrees_of_freedom, p) for p in (worse_tail, CONFIDENCE + worse_tail)
        ]
        standard_error = deviation / math.sqrt(len(values))
        low, high = sorted(
            fmean(values) + self.objective.to_signed_score(q * standard_error) for q in quantiles
        )
        return low, high

    def _get_rerun_values(self, entry: LeaderboardEntry) -> list[float]:
        trials = zip(entry.trials, entry.values, strict=True)
        return [value for record, value in trials if record.seed not in self._selection_seeds]

    @cached_property
    def _rerun_entries(self) -> list[LeaderboardEntry]:
        return [entry for entry in self.ranked if self._get_rerun_values(entry)]

    @cached_property
    def _pooled_deviation(self) -> tuple[float, int] | None:
        """Selection inflates the variance, so that seed is used only if the reruns give none."""
        all_samples = [entry.values for entry in self.ranked]
        rerun_samples = [self._get_rerun_values(entry) for entry in self._rerun_entries]
        return pool_deviations(rerun_samples) or pool_deviations(all_samples)

    def compare(self, first: LeaderboardEntry, second: LeaderboardEntry) -> Comparison:
        """Return the difference between the means of `first` and `second`, with its interval."""
        difference = first.mean - second.mean
        interval = self._compute_difference_interval(
            difference, 1 / len(first.values) + 1 / len(second.values)
        )
        return Comparison(first, second, difference, interval)

    @cached_property
    def sequencing(self) -> ScheduleComparison:
        """The comparison of the best sequence with `together`, over matched pairs."""
        return compare_schedules(self.selection_ranking, self.reruns, self.objective)

    @property
    def verdict(self) -> str:
        """The verdict on sequencing: `helped`, `hurt`, `tie` or `unknown`."""
        return self.sequencing.verdict

    def _compute_difference_interval(
        self, difference: float, variance_factor: float
    ) -> Interval | None:
        if self._margin is None:
            return None
        half_width = self._margin * math.sqrt(variance_factor)
        return difference - half_width, difference + half_width


def _compute_margin(samples: list[list[float]]) -> float | None:
    """Return the t quantile times the pooled standard deviation between seeds, if defined."""
    if (pooled := pool_deviations(samples)) is None:
        return None
    deviation, degrees_of_freedom = pooled
    return compute_t_quantile(degrees_of_freedom) * deviation
