"""A search's trial and time limits, the part reserved for follow-up trials, and its ETA."""

import math
from collections.abc import Callable, Collection, Sequence

from tst_search.evaluation.objective import Objective
from tst_search.results.records import TrialRecord
from tst_search.search.followup_trials import count_max_followups
from tst_search.search.pair_planning import MIN_PLANNED_PAIRS, count_pairs
from tst_search.space.options import Options
from tst_search.space.space import Space

DEFAULT_TRIALS = 20  # for an infinite space with neither `trials` nor `time`
FOLLOWUP_TIME_FRACTION = 0.5  # of the time limit, at most
_MIN_SCORING_SECONDS = 45.0  # reserved to score the last trials and the winner's holdout split
_MAX_SCORING_TIME_FRACTION = 0.1


class Budget:
    """The limits of a search of `space` that already has `records`.

    `get_elapsed` returns the seconds that the search has run, summed over all its resumptions.
    `excluded_ids` are the trials that `space` no longer has.

    Attributes:
        time_limit: In seconds, or infinity.
        trial_limit: The maximum number of records, or infinity.
        final_count: The number of final trials.
        pair_count: The number of matched pairs for the verdict on sequencing.
        reserved_trial_count: The trials reserved for follow-ups, including the finals.
        late_leader_trial_count: The trials reserved while a sampled trial is still running.
        is_out_of_time: Whether a trial has stopped because another epoch would not fit.
    """

    def __init__(
        self,
        space: Space,
        records: Sequence[TrialRecord],
        get_elapsed: Callable[[], float],
        excluded_ids: Collection[int] = (),
    ) -> None:
        options = space.options
        self.get_elapsed = get_elapsed
        self.time_limit = options.time_limit_seconds or math.inf
        self.is_out_of_time = False
        self._max_scoring_seconds = 0.0
        for record in records:
            self.update_scoring_time(record)

        is_infinite = not space.is_finite and options.sampler != "grid"
        space_size = math.inf if is_infinite else space.count_configurations()
        space_size += sum(
            space.find_point(config.to_dict(), point) is None
            for point, config in space.initial_trials
        )
        space_size += sum(r.role == "search" and r.trial in excluded_ids for r in records)
        requested_count = options.trials or (
            DEFAULT_TRIALS if space_size == self.time_limit == math.inf else math.inf
        )
        finite_count = int(min(requested_count, 1e9))
        self.final_count = min(options.final_trials, finite_count // 4)
        self.pair_count = count_pairs(options, requested_count)
        max_rerun_count = count_max_followups(options, self.pair_count)
        rerun_count = min(max_rerun_count, finite_count // (2 if self.pair_count else 3))
        self.reserved_trial_count = self.final_count + rerun_count
        if options.sampler == "grid" or space_size <= requested_count:
            # Covering the space has priority over the follow-ups, except that the other samplers
            # keep the verdict's trials if those are at most half of the budget.
            verdict_count = 2 * min(self.pair_count, MIN_PLANNED_PAIRS)
            keeps_verdict = options.sampler != "grid" and 2 * verdict_count <= requested_count
            spare_count = min(self.reserved_trial_count, requested_count - space_size)
            self.reserved_trial_count = int(max(verdict_count if keeps_verdict else 0, spare_count))
        # A late leader needs its own baseline and a rerun, besides the finals.
        self.late_leader_trial_count = self.final_count + min(max_rerun_count, 2)
        past_followup_count = sum(record.role != "search" for record in records)
        self.trial_limit = min(
            requested_count, space_size + past_followup_count + self.final_count + max_rerun_count
        )

    @property
    def training_seconds_left(self) -> float:
        """The seconds until training must stop, so that scoring ends within the time limit."""
        # Two splits are still to be scored: the last trial's, and the winner's holdout split.
        scoring_seconds = max(_MIN_SCORING_SECONDS, 2 * self._max_scoring_seconds)
        reserved_seconds = min(scoring_seconds, _MAX_SCORING_TIME_FRACTION * self.time_limit)
        return self.time_limit - reserved_seconds - self.get_elapsed()

    @property
    def seconds_spent(self) -> float:
        """The elapsed seconds, plus any remainder that was too short for another epoch."""
        remainder = max(0.0, self.training_seconds_left) if self.is_out_of_time else 0.0
        return self.get_elapsed() + remainder

    def update_scoring_time(self, record: TrialRecord) -> None:
        """Raise the time reserved for scoring to cover the slowest evaluation in `record`."""
        durations = [epoch.scoring_seconds for epoch in record.result.epochs]
        self._max_scoring_seconds = max([self._max_scoring_seconds, *durations])

    def compute_reserved_seconds(self, durations: Sequence[float], concurrency: int) -> float:
        """Return the seconds to reserve for follow-ups of `durations`, `concurrency` at a time."""
        makespan = sum(durations) / concurrency + max(durations, default=0.0) / 2
        return min(FOLLOWUP_TIME_FRACTION * self.time_limit, makespan)

    def estimate_seconds_left(self, remaining_work_seconds: float) -> float | None:
        """Cap `remaining_work_seconds` at the time limit. Return None if both are infinite."""
        seconds = min(remaining_work_seconds, self.time_limit - self.get_elapsed())
        return max(0.0, seconds) if seconds < math.inf else None


def find_target_trial(
    records: Sequence[TrialRecord], objective: Objective, options: Options
) -> TrialRecord | None:
    """Return the first complete trial in `records` that reaches the `target` of `options`."""
    complete_records = (r for r in records if r.state == "complete") if options.target else ()
    return next(
        (r for r in complete_records if objective.has_reached(r.metrics, options.target)), None
    )
