"""Hyperparameter importance: the variance of the configurations' ranks that a setting explains."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import kruskal, rankdata

from tst_search.reporting.formatting import format_setting
from tst_search.results.records import TrialRecord
from tst_search.results.results import Results

MIN_CONFIGURATION_COUNT = 6
_MAX_LEVEL_COUNT = 5  # a numeric setting with more values is binned into tertiles


@dataclass(frozen=True)
class Effect:
    """The marginal effect of the setting `key` on the ranking."""

    key: str
    variance_fraction: float  # eta squared: (H - k + 1) / (n - k), clipped at 0
    p_value: float
    best_level: str  # the value with the best mean rank
    worst_level: str
    configuration_count: int  # in which the setting is active


def find_varied_keys(records: Sequence[TrialRecord]) -> list[str]:
    """Return the keys of the settings that have several values in `records`, ignoring finals."""
    configs = [record.config for record in records if record.role != "final"]
    keys = dict.fromkeys(key for config in configs for key in config)
    return [
        key
        for key in keys
        if len({repr(config[key]) for config in configs if _is_active(config, key)}) > 1
    ]


def compute_effects(results: Results) -> list[Effect]:
    """Return the Kruskal-Wallis effect size of each varied setting in `results`, largest first.

    Configurations that never completed share the last rank: omitting them would hide the settings
    that cause pruning.
    """
    signed_scores = {
        entry.trials[0].key: results.search_objective.to_signed_score(entry.mean)
        for entry in results.leaderboard.ranked
    }
    configs_by_key = {
        record.key: record.config for record in results.trials if record.role != "final"
    }
    effects = []
    for key in find_varied_keys(results.trials):
        pairs = [
            (config[key], signed_scores.get(config_key, -math.inf))
            for config_key, config in configs_by_key.items()
            if _is_active(config, key)
        ]
        values, ranks = [value for value, _ in pairs], rankdata([score for _, score in pairs])
        groups = defaultdict(list)
        for level, rank in zip(_assign_levels(values), ranks, strict=True):
            groups[level].append(rank)
        n, k = len(pairs), len(groups)
        if n >= MIN_CONFIGURATION_COUNT and 1 < k < n and len(set(ranks)) > 1:
            statistic, p_value = kruskal(*groups.values())
            levels_by_rank = sorted(groups, key=lambda level: fmean(groups[level]))
            eta_squared = max(0.0, (statistic - k + 1) / (n - k))
            best_level, worst_level = levels_by_rank[-1], levels_by_rank[0]
            effects.append(Effect(key, eta_squared, p_value, best_level, worst_level, n))
    return sorted(effects, key=lambda effect: -effect.variance_fraction)


def _is_active(config: Mapping[str, Any], key: str) -> bool:
    return key in config and (key != "period" or config[key] is not None)


def _assign_levels(values: list[Any]) -> list[str]:
    """Return the level of each of `values`: the value itself, or its tertile's range."""
    is_numeric = all(type(value) in (int, float) for value in values)
    if not is_numeric or len(set(map(repr, values))) <= _MAX_LEVEL_COUNT:
        return [format_setting(value) for value in values]
    tertiles = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values).tolist()
    values_by_tertile = defaultdict(list)
    for tertile, value in zip(tertiles, values, strict=True):
        values_by_tertile[tertile].append(value)
    names = {
        tertile: f"{format_setting(min(v))} to {format_setting(max(v))}"
        for tertile, v in values_by_tertile.items()
    }
    return [names[tertile] for tertile in tertiles]
