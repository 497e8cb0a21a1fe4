"""Follow-up trials: matched pairs, reruns of the leaders on more seeds, and longer finals."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from tst_search.errors import UserError
from tst_search.evaluation.objective import Objective
from tst_search.results.leaderboard import Leaderboard
from tst_search.results.pairing import drop_schedule
from tst_search.results.records import Role, ScheduledTrial, TrialRecord
from tst_search.search.pair_planning import plan_pairs, select_matchups
from tst_search.space.options import Options
from tst_search.space.space import Point, Space
from tst_search.training.config import Config
from tst_search.training.loss_schedule import TOGETHER

_MIN_FINAL_SCALE = 2  # a final that would train for less than twice as long is skipped


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    """A trial that has been planned but not scheduled."""

    role: Role
    point: Point
    config: Config
    seed: int
    origin: int | None = None  # the trial that this one repeats, or is the baseline of
    seconds: float = 0.0  # its estimated duration
    optuna_attributes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_scheduled_trial(self, trial_id: int) -> ScheduledTrial:
        """Return this request as trial `trial_id`, starting now."""
        return ScheduledTrial(
            trial=trial_id,
            name=f"{self.config.name} final" if self.role == "final" else self.config.name,
            role=self.role,
            seed=self.seed,
            config=self.config.to_dict(),
            point=self.point,
            origin=self.origin,
            started=time.time(),
            optuna_attributes=self.optuna_attributes,
        )


def count_max_followups(options: Options, pair_count: int) -> int:
    """Count the most baselines and reruns that `options` can need, with `pair_count` pairs."""
    if pair_count:
        return 2 * pair_count + (options.leaders - 1) * (options.seeds - 1)
    baseline_count = int(options.baseline == TOGETHER)
    return baseline_count + (options.leaders + baseline_count) * (options.seeds - 1)


class FollowupPlanner:
    """Plans the follow-up trials that the ended trials in `records` call for.

    `objective` ranks the records, and `pair_count` is the number of matched pairs to plan. Each
    method takes the `unfinished` trials, and does not plan those again. The trials in
    `excluded_ids` are outside `space`, and get no follow-ups.
    """

    def __init__(
        self,
        space: Space,
        objective: Objective,
        records: Sequence[TrialRecord],
        pair_count: int,
        excluded_ids: Collection[int] = (),
    ) -> None:
        self._space, self._options, self._pair_count = space, space.options, pair_count
        self.leaderboard = Leaderboard(
            [r for r in records if r.trial not in excluded_ids], objective
        )
        self.first_seed_ranking = self.leaderboard.selection_ranking
        self._matchups = select_matchups(self.first_seed_ranking) if pair_count else []
        self._records_by_key: dict[str, list[ScheduledTrial]] = {}
        for record in records:
            self._records_by_key.setdefault(record.key, []).append(record)
        self._points_by_key: dict[str, Point] = {}
        self._final_records = [record for record in records if record.role == "final"]

    def plan_reruns(self, unfinished: Sequence[ScheduledTrial]) -> list[TrialRequest]:
        """Return the missing baselines and reruns, other than `unfinished`, by priority.

        The matched pairs or the baseline come first, then the leaders' seeds in round-robin order.
        """
        options = self._options
        paired_keys = {config.key for matchup in self._matchups for config in matchup.configs}
        leaders = [
            r for r in self.first_seed_ranking[: options.leaders] if r.key not in paired_keys
        ]
        requests = [self._request_rerun(record) for record in leaders]
        if leaders and options.baseline == TOGETHER and not self._matchups:
            requests[1:1] = self._plan_baseline(leaders[0])
        distinct_requests = {request.config.key: request for request in requests}.values()
        reruns = [
            rerun
            for request in distinct_requests
            for rerun in self._iter_seeds(request, unfinished)
        ]
        reruns.sort(key=lambda rerun: rerun[0])
        # A leader that is in a pair needs no reruns of its own, which frees trials for more pairs.
        spare_count = max(0, options.leaders - 1 - len(leaders)) * (options.seeds - 1)
        pairs = self._plan_pairs(unfinished, self._pair_count + spare_count // 2)
        return pairs + [request for _, request in reruns]

    def plan_finals(
        self,
        unfinished: Sequence[ScheduledTrial],
        *,
        max_count: int,
        max_scale: float,
        seconds: float,
        concurrency: int,
    ) -> list[TrialRequest]:
        """Return a longer training for each leader that has none yet.

        Args:
            unfinished: The running and paused trials.
            max_count: The number of leaders to consider.
            max_scale: The largest multiplier of a leader's `steps_per_epoch`.
            seconds: The time in which all the finals must end. It may lower the multiplier.
            concurrency: The number of trials that run at once.
        """
        origin_ids = {t.origin for t in [*self._final_records, *unfinished] if t.role == "final"}
        entries = [entry for entry in self.leaderboard.ranked if not entry.is_final][:max_count]
        leaders = [min(entry.trials, key=lambda record: record.trial) for entry in entries]
        leaders = [record for record in leaders if record.trial not in origin_ids]
        requests = []
        for record in leaders:
            trainer_config, epochs = Config.from_dict(record.config).trainer, record.result.epochs
            scoring_seconds = record.seconds_without_reuse - record.training_seconds
            # The leader may have stopped early, and its last epoch is the most expensive.
            skipped_seconds = (trainer_config.epochs - len(epochs)) * epochs[-1].training_seconds
            training_seconds = record.training_seconds + skipped_seconds
            available_seconds = seconds / math.ceil(len(leaders) / concurrency) - scoring_seconds
            scale = min(max_scale, available_seconds / training_seconds)
            if scale < _MIN_FINAL_SCALE:
                continue
            step_count = int(scale * trainer_config.steps_per_epoch)
            config = Config.from_dict(record.config | {"steps_per_epoch": step_count})
            if not self._list_trials(config, unfinished):
                request = self._build_request(record, "final", record.point, config)
                duration = scoring_seconds + scale * training_seconds
                requests.append(replace(request, seconds=duration))
        return requests

    def _plan_pairs(
        self, unfinished: Sequence[ScheduledTrial], pair_count: int
    ) -> list[TrialRequest]:
        configs = [config for matchup in self._matchups for config in matchup.configs]
        trials_by_key = {config.key: self._list_trials(config, unfinished) for config in configs}
        requests = []
        for matchup, config, seed in plan_pairs(
            self._matchups, trials_by_key, pair_count, self._options.seed
        ):
            base, trials = matchup.base, trials_by_key[config.key]
            point = self._find_point(base, config)
            request = self._build_request(base, "rerun" if trials else "baseline", point, config)
            requests.append(replace(request, seed=seed, origin=(trials or [base])[0].trial))
        return requests

    def _plan_baseline(self, leader: TrialRecord) -> list[TrialRequest]:
        """Request `leader`'s settings with `together`; once those have run, the best `together`."""
        try:
            # The leader's configuration lacks the settings of any loss that its order omits.
            settings = self._space.get_settings(self._space.complete_point(leader.point))
            initial_keys = {config.key for _, config in self._space.initial_trials}
            baseline_config = self._space.build_config(
                drop_schedule(leader.config if leader.key in initial_keys else settings)
                | {"loss_order": TOGETHER, "period": None}
            )
        except UserError:  # the leader has no critic
            return []
        best_together = next(
            (r for r in self.first_seed_ranking if r.config["loss_order"] == TOGETHER), None
        )
        if best_together and baseline_config.key in self._records_by_key:
            return [self._request_rerun(best_together)]
        point = self._find_point(leader, baseline_config)
        return [self._build_request(leader, "baseline", point, baseline_config)]

    def _find_point(self, base: TrialRecord, config: Config) -> Point:
        """Return the point of `config`, which differs from `base` only in its schedule."""
        if config.key == base.key:
            return base.point
        if config.key not in self._points_by_key:
            self._points_by_key[config.key] = self._space.approximate_point(config, base.point)
        return self._points_by_key[config.key]

    def _iter_seeds(
        self, request: TrialRequest, unfinished: Sequence[ScheduledTrial]
    ) -> Iterator[tuple[int, TrialRequest]]:
        """Yield `request` on each seed that it lacks, with the number of seeds that precede it."""
        trials = self._list_trials(request.config, unfinished)
        states = [trial.state if isinstance(trial, TrialRecord) else None for trial in trials]
        failed_seed_count = states.count("failed") + states.count("ineligible")
        if failed_seed_count > states.count("complete") + states.count(None):
            return
        used_seeds = {trial.seed for trial in trials}
        new_seeds = (seed for seed in count(self._options.seed) if seed not in used_seeds)
        origin = trials[0].trial if trials else request.origin
        for seed_index in range(len(trials) - states.count("pruned"), self._options.seeds):
            role: Role = "rerun" if seed_index or trials else request.role
            yield seed_index, replace(request, role=role, seed=next(new_seeds), origin=origin)

    def _list_trials(
        self, config: Config, unfinished: Sequence[ScheduledTrial]
    ) -> list[ScheduledTrial]:
        """List the ended trials of `config`, and then its unfinished ones."""
        records = self._records_by_key.get(config.key, [])
        return records + [trial for trial in unfinished if trial.key == config.key]

    def _request_rerun(self, record: TrialRecord) -> TrialRequest:
        return self._build_request(record, "rerun", record.point, Config.from_dict(record.config))

    def _build_request(
        self, origin: TrialRecord, role: Role, point: Point, config: Config
    ) -> TrialRequest:
        return TrialRequest(
            role=role,
            point=point,
            config=config,
            seed=self._options.seed,
            origin=origin.trial,
            seconds=origin.seconds_without_reuse,
        )
