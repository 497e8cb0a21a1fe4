"""Which matched pairs a search trains for its verdict on sequencing, and on which seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, zip_longest

from tst_search.results.pairing import (
    drop_schedule,
    filter_baseline_trials,
    get_schedule,
    is_comparable,
    is_sequence,
)
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.space.options import Options
from tst_search.space.space import Point
from tst_search.training.config import Config
from tst_search.training.loss_schedule import TOGETHER

MIN_PLANNED_PAIRS = 3  # with two, the t quantile is 12.7
_MIN_TRIAL_LIMIT = 8  # half of it is enough for two pairs
_TRIALS_PER_PAIR, _MAX_SCALED_PAIRS = 10, 8

TrialsByKey = Mapping[str, Sequence[ScheduledTrial]]


@dataclass(frozen=True)
class Matchup:
    """A selected trial, and the same settings with the other schedule."""

    base: TrialRecord
    configs: tuple[Config, Config]  # the counterpart's, then the base's

    @classmethod
    def build(cls, base: TrialRecord, schedule: Point) -> Matchup:
        """Return the matchup of `base` and its settings with the keys of `schedule`."""
        counterpart = Config.from_dict(drop_schedule(base.config) | schedule)
        return cls(base, (counterpart, Config.from_dict(base.config)))


def count_pairs(options: Options, trial_limit: float) -> int:
    """Return the number of pairs to plan; zero if `options` or `trial_limit` allow no verdict."""
    if options.baseline != TOGETHER or options.seeds < 2 or trial_limit < _MIN_TRIAL_LIMIT:
        return 0
    scaled_count = int(trial_limit) // _TRIALS_PER_PAIR if trial_limit < math.inf else 0
    return max(MIN_PLANNED_PAIRS, 2 * (options.seeds - 1), min(scaled_count, _MAX_SCALED_PAIRS))


def select_matchups(ranking: Sequence[TrialRecord]) -> list[Matchup]:
    """Match the best sequence in `ranking`, and the best `together` if its settings differ."""
    sequence = next((record for record in ranking if is_sequence(record.config)), None)
    if sequence is None:
        return []
    matchups = [Matchup.build(sequence, {"loss_order": TOGETHER, "period": None})]
    for together in filter_baseline_trials(sequence, ranking)[:1]:
        if drop_schedule(together.config) != drop_schedule(sequence.config):
            matchups.append(Matchup.build(together, get_schedule(sequence.config)))
    return sorted(matchups, key=lambda matchup: ranking.index(matchup.base))


def plan_pairs(
    matchups: Sequence[Matchup], trials: TrialsByKey, pair_count: int, selection_seed: int
) -> list[tuple[Matchup, Config, int]]:
    """Return the matchup, configuration and seed of each trial that `pair_count` pairs lack.

    `trials` holds the ended and unfinished trials of each configuration in `matchups`. The
    matchups alternate, and get different seeds, none of which is `selection_seed`. On one seed
    they could share a checkpoint, and their differences would not be independent.
    """
    used_seeds = {trial.seed for config_trials in trials.values() for trial in config_trials}
    new_seeds = (seed for seed in count(selection_seed + 1) if seed not in used_seeds)
    queues = []
    for index, matchup in enumerate(matchups):
        quota = len(range(index, pair_count, len(matchups)))
        matchup_trials = [trial for config in matchup.configs for trial in trials[config.key]]
        seeds = {trial.seed for trial in matchup_trials} - {selection_seed}
        failed_seeds = seeds & {
            t.seed for t in matchup_trials if isinstance(t, TrialRecord) and not is_comparable(t)
        }
        usable_seeds = sorted(seeds - failed_seeds)[:quota]
        # A failed pair is replaced, unless these settings fail on most seeds.
        if len(failed_seeds) <= len(usable_seeds) + 1:
            usable_seeds += islice(new_seeds, quota - len(usable_seeds))
        queues.append([(matchup, seed) for seed in usable_seeds])
    pairs = [pair for row in zip_longest(*queues) for pair in row if pair]
    return [
        (matchup, config, seed)
        for matchup, seed in pairs
        for config in matchup.configs
        if all(trial.seed != seed for trial in trials[config.key])
    ]
