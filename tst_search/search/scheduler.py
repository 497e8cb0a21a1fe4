"""Decides which trial is next: a paused one, a newly sampled configuration or a follow-up."""

import math
import time
from enum import Enum, auto
from statistics import fmean, median

from tst_search.results.records import Role, ScheduledTrial
from tst_search.search.budget import find_target_trial
from tst_search.search.followup_trials import FollowupPlanner, TrialRequest
from tst_search.search.state import SearchState
from tst_search.search.study import Study
from tst_search.training.loss_schedule import TOGETHER

_FINAL_TIME_FRACTION = 0.9  # of the remaining time, which the finals are planned to take
_MAX_INITIAL_FAILURES = 20  # a search stops after this many trials, if all have failed


class _Action(Enum):
    SAMPLE = auto()
    FOLLOW_UP = auto()
    WAIT = auto()


class TrialScheduler:
    """Selects trials for `search` within its budget, sampling new configurations from `study`."""

    def __init__(self, search: SearchState, study: Study) -> None:
        self._search, self._study = search, study
        self._budget, self._options = search.budget, search.space.options
        self._cached_planner: tuple[int, FollowupPlanner] | None = None  # with its record count

    def has_next_trial(self) -> bool:
        """Return whether `select_next_trial` would return a trial now."""
        return self._can_start_trial() and (
            bool(self._search.paused)
            or self._choose_action(self._plan_followups()) is not _Action.WAIT
        )

    def select_next_trial(self) -> ScheduledTrial | None:
        """Return the trial to start now, or None if there is none until a running trial ends."""
        search = self._search
        if not self._can_start_trial():
            return None
        if search.paused:
            return search.paused[0]
        followups = self._plan_followups()
        action = self._choose_action(followups)
        if action is _Action.WAIT:
            return None
        trial_id = 1 + max((t.trial for t in [*search.records, *search.unfinished]), default=-1)
        request = self._study.sample_request() if action is _Action.SAMPLE else followups[0]
        if request is None:  # the sampler has just run out, so `has_untried` is now false
            return self.select_next_trial()
        trial = request.to_scheduled_trial(trial_id)
        self._study.add_trial(trial)
        return trial

    def get_save_threshold(self, trial: ScheduledTrial) -> float | None:
        """Return the signed score that `trial` needs to be a leader, or None to always save it."""
        if self._search.objective.has_several:  # any trial may be on the Pareto front
            return None
        leader_count = max(self._options.leaders, self._budget.final_count)
        leaders = self._planner.first_seed_ranking[:leader_count]
        is_baseline = trial.config["loss_order"] == TOGETHER
        if len(leaders) < leader_count or trial.role != "search" or is_baseline:
            return None
        return self._planner.leaderboard.get_signed_score(leaders[-1])

    def estimate_remaining_work_seconds(self) -> float:
        """Estimate the seconds that the remaining trials need. Return infinity if unknown."""
        search, median_seconds = self._search, self._median_trial_seconds
        if not median_seconds or self._budget.trial_limit == math.inf:
            return math.inf
        unstarted_count = int(self._count_unstarted_trials())
        followups = self._plan_followups()[:unstarted_count]
        unstarted_seconds = sum(request.seconds for request in followups)
        if self._study.has_untried:
            mean_seconds = fmean(r.result.seconds for r in search.records if r.role == "search")
            unstarted_seconds += (unstarted_count - len(followups)) * mean_seconds
        end_times = [trial.scheduled.started + median_seconds for trial in search.running.values()]
        running_seconds = max(0.0, max(end_times, default=0.0) - time.time())
        return running_seconds + unstarted_seconds / search.concurrency

    @property
    def _planner(self) -> FollowupPlanner:
        """The planner for the current records. It is rebuilt only after a trial ends."""
        search = self._search
        if self._cached_planner is None or self._cached_planner[0] != len(search.records):
            planner = FollowupPlanner(
                search.space,
                search.objective,
                search.records,
                self._budget.pair_count,
                self._study.excluded_ids,
            )
            self._cached_planner = len(search.records), planner
        return self._cached_planner[1]

    @property
    def _median_trial_seconds(self) -> float:
        """The median duration of a complete trial, or zero before there is one."""
        return median(
            [record.seconds_without_reuse for record in self._planner.first_seed_ranking] or [0.0]
        )

    def _count_unstarted_trials(self) -> float:
        """Count the trials that the limit still allows. A paused trial counts as unstarted."""
        return self._budget.trial_limit - len(self._search.records) - len(self._search.running)

    def _count_running_trials(self, role: Role) -> int:
        return sum(trial.scheduled.role == role for trial in self._search.running.values())

    def _can_start_trial(self) -> bool:
        search, records = self._search, self._search.records
        if self._count_unstarted_trials() <= 0 or len(search.running) >= search.concurrency:
            return False
        if len(records) >= _MAX_INITIAL_FAILURES and all(r.state == "failed" for r in records):
            return False
        if find_target_trial(records, search.objective, self._options):
            return False
        is_first_trial = not (records or search.running)  # it starts under any time limit
        return not self._budget.is_out_of_time and (
            self._budget.training_seconds_left > 0 or is_first_trial
        )

    def _choose_action(self, followups: list[TrialRequest]) -> _Action:
        """Sample until only the budget reserved for `followups` is left, and then run those."""
        search, budget = self._search, self._budget
        spare_seconds = budget.training_seconds_left - self._median_trial_seconds
        durations = [request.seconds for request in followups]
        has_spare_time = spare_seconds >= budget.compute_reserved_seconds(
            durations, search.concurrency
        )
        has_spare_trials = self._count_unstarted_trials() > budget.reserved_trial_count
        can_sample = self._study.has_untried and (spare_seconds > 0 or not search.records)
        if can_sample and has_spare_trials and (has_spare_time or not followups):
            return _Action.SAMPLE
        if followups:
            is_ready = self._can_start_followup(followups, has_spare_time=has_spare_time)
            return _Action.FOLLOW_UP if is_ready else _Action.WAIT
        return _Action.SAMPLE if can_sample and not search.running else _Action.WAIT

    def _can_start_followup(self, followups: list[TrialRequest], *, has_spare_time: bool) -> bool:
        """Return whether `followups[0]` can start while running trials may change the leaders."""
        budget, unstarted_count = self._budget, self._count_unstarted_trials()
        # Each sampled trial that is running may become a leader, and need follow-ups of its own.
        sampled_count = self._count_running_trials("search")
        reserved_count = max(sampled_count, budget.late_leader_trial_count) if sampled_count else 0
        if sampled_count and budget.pair_count and has_spare_time:
            # Pairs at the settings of a former leader would be wasted.
            reserved_count = max(reserved_count, budget.reserved_trial_count)
        if len(followups) <= sampled_count or unstarted_count <= reserved_count:
            return False
        # The last finals wait for the reruns, which decide whose finals they are.
        is_last_final = followups[0].role == "final" and unstarted_count <= budget.final_count
        return not (is_last_final and self._count_running_trials("rerun"))

    def _plan_followups(self) -> list[TrialRequest]:
        """Return the pending follow-up trials that fit the budget, highest priority first."""
        search, budget, unfinished = self._search, self._budget, self._search.unfinished
        seconds_left = budget.training_seconds_left
        reruns = [r for r in self._planner.plan_reruns(unfinished) if r.seconds < seconds_left]
        # A final costs no more than the other trials together, so a small budget stays small.
        nonfinal_count = sum(trial.role != "final" for trial in [*search.records, *unfinished])
        finals = self._planner.plan_finals(
            unfinished,
            max_count=budget.final_count,
            max_scale=min(self._options.final_scale, nonfinal_count),
            seconds=_FINAL_TIME_FRACTION * seconds_left,
            concurrency=search.concurrency,
        )
        max_rerun_count = budget.trial_limit - len(search.records) - len(unfinished) - len(finals)
        return reruns[: int(max(0, min(len(reruns), max_rerun_count)))] + finals
