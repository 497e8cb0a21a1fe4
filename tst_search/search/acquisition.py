"""The acquisition function: expected improvement per unit cost, weighted by feasibility."""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from tst_search.search.config_encoder import Array
from tst_search.search.gaussian_process import GaussianProcess, compute_expected_improvement
from tst_search.search.pruner import CurveComparison, LearningCurve, get_signed_value
from tst_search.search.trial_values import ELIGIBILITY

# The surrogate is fitted to this many best trials and as many latest ones: its cost is cubic.
_HISTORY_SIZE = 60
# Observation noise, for targets of unit variance.
_OBSERVED_VARIANCE, _FORECAST_VARIANCE = 0.3, 0.6
_COST_VARIANCE, _MISSING_VARIANCE = 0.1, 1e6
_AUGMENTATION_WEIGHT = 0.05


def compute_acquisition(
    candidates: Array,
    trials: Sequence[FrozenTrial],
    best_trials: Sequence[FrozenTrial],
    get_value: Callable[[FrozenTrial], float],
) -> Array:
    """Compute expected improvement * P(eligible) / predicted cost for each candidate.

    Args:
        candidates: Encoded configurations, of shape (candidates, features).
        trials: The study's trials, oldest first, including the running ones.
        best_trials: The result of `get_best_trials`.
        get_value: Returns a trial's value to maximize, or NaN if it has none yet.

    Returns:
        One value for each candidate. Higher is better.
    """
    history = [*best_trials[:_HISTORY_SIZE], *trials[-_HISTORY_SIZE:]]
    trials = list({trial.number: trial for trial in history}.values())
    trial_count = len(trials)
    surrogate = GaussianProcess(np.array([t.user_attrs["features"] for t in trials]), candidates)

    is_infeasible = np.array([_is_infeasible(trial) for trial in trials])
    is_complete = np.array([trial.state == TrialState.COMPLETE for trial in trials])
    values = [get_value(trial) for trial in trials]
    scores = _compute_normal_scores(np.where(is_infeasible, math.nan, values))
    noise = np.where(is_complete & ~is_infeasible, _OBSERVED_VARIANCE, _FORECAST_VARIANCE)
    mean, std = surrogate.predict(scores, noise)
    incumbent = max(mean[:trial_count][~is_infeasible], default=0.0)
    acquisition = compute_expected_improvement(mean, std, incumbent)

    if is_infeasible.any():
        labels = 2.0 * is_infeasible - 1
        label_mean, label_std = surrogate.predict(labels, np.full(trial_count, _OBSERVED_VARIANCE))
        acquisition *= ndtr(-label_mean / label_std)

    log_costs = np.log([trial.user_attrs.get("cost") or math.nan for trial in trials])
    if (has_cost := ~np.isnan(log_costs)).any():
        log_costs = np.where(has_cost, log_costs - log_costs[has_cost].mean(), 0.0)
        cost_noise = np.where(has_cost, _COST_VARIANCE, _MISSING_VARIANCE)
        acquisition /= np.exp(surrogate.predict(log_costs, cost_noise)[0])
    return acquisition[trial_count:]


def _is_infeasible(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.FAIL or trial.constraints.get(ELIGIBILITY, 0) > 0


def estimate_value(trial: FrozenTrial, best_trials: Sequence[FrozenTrial]) -> float:
    """Return a complete trial's value, or else a forecast from its learning curve, or NaN."""
    if trial.state == TrialState.COMPLETE:
        return get_signed_value(trial)
    comparison = CurveComparison.from_curve(LearningCurve.from_trial(trial), best_trials)
    return comparison.forecast if comparison else math.nan


def scalarize_objectives(
    trials: Sequence[FrozenTrial], signs: Sequence[int], rng: random.Random
) -> dict[int, float]:
    """Combine the objectives of each complete trial with random weights, as ParEGO does.

    The result, by trial number, is the augmented Chebyshev function of the objectives' ranks.
    Each draw from `rng` aims at another part of the Pareto front.
    """
    trials = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if not trials:
        return {}
    ranks = rankdata(np.array([trial.values for trial in trials]) * signs, axis=0)
    gaps = (1 - ranks / len(trials)) * [rng.expovariate() for _ in signs]
    values = -gaps.max(1) - _AUGMENTATION_WEIGHT * gaps.sum(1)
    return {trial.number: value for trial, value in zip(trials, values.tolist(), strict=True)}


def _compute_normal_scores(values: Array) -> Array:
    """Map ranks to normal quantiles, so that no outlier dominates. NaN maps to the median, 0."""
    lower_counts, tie_counts = (values[:, None] > values).sum(1), (values[:, None] == values).sum(1)
    is_observed = ~np.isnan(values)
    quantiles = (lower_counts + tie_counts / 2) / max(1, int(is_observed.sum()))
    return ndtri(np.where(is_observed, quantiles, 0.5))
