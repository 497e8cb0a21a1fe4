"""Asks any Optuna sampler for a configuration that is valid and has not been tried."""

from collections import Counter
from collections.abc import Mapping

import optuna
from optuna.storages import BaseStorage
from optuna.trial import TrialState

from tst_search.errors import UserError
from tst_search.hashing import compute_hash
from tst_search.search.trial_values import ELIGIBILITY
from tst_search.space.function_space import FunctionSpace
from tst_search.space.optuna_distributions import suggest_value
from tst_search.space.space import Point, Space
from tst_search.training.config import Config

_MAX_ATTEMPTS = 100  # a seeded sampler first repeats the points of a resumed search
_MAX_REPEATS = 3  # of one rejected configuration, after which the sampler counts as stuck


class StoppableStudy(optuna.Study):
    """A study that records `stop`, which an exhaustive sampler calls after its last point."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


def suggest_untried(
    study: StoppableStudy, storage: BaseStorage, space: Space, tried: Mapping[str, int | None]
) -> tuple[int, Point, Config] | None:
    """Ask `study` until its sampler gives a configuration of `space` that is not in `tried`.

    Each rejected point is told to the sampler, so that it looks elsewhere.

    Args:
        study: The only study in `storage`, so that a trial's number is its ID there.
        storage: Its storage.
        space: The search space.
        tried: The number in `study` of each tried configuration's first trial, by `Config.key`.

    Returns:
        The running trial's number, its point and its configuration. None if the sampler is stuck
        or has stopped the study.
    """
    repeat_counts = Counter[str]()
    for _ in range(_MAX_ATTEMPTS):
        trial = study.ask()
        point, config = _suggest_config(space, trial)
        if config and config.key not in tried:
            return trial.number, point, config
        number = tried[config.key] if config else None
        _reject_trial(study, trial, None if number is None else storage.get_trial(number))
        repeat_counts[key := config.key if config else compute_hash(point)] += 1
        if repeat_counts[key] >= _MAX_REPEATS or study.is_stopped:
            break
    return None


def _suggest_config(space: Space, trial: optuna.Trial) -> tuple[Point, Config | None]:
    """Sample a point with `trial`. Its configuration is None if it is invalid."""
    if isinstance(space, FunctionSpace):
        try:
            config = space.suggest_config(trial)
        except UserError:
            return trial.params, None
        return trial.params, config
    point = space.build_point(lambda p: suggest_value(trial, p.sampler_name, p.dimension))
    try:
        return point, space.get_config(point)
    except UserError:
        return point, None


def _reject_trial(
    study: optuna.Study, trial: optuna.Trial, original: optuna.trial.FrozenTrial | None
) -> None:
    """End `trial` as its `original` ended, or else as infeasible with the worst values so far."""
    if original and original.state == TrialState.RUNNING:
        study.tell(trial, state=TrialState.FAIL)
    elif original and original.state == TrialState.PRUNED:
        for step, value in original.intermediate_values.items():
            trial.report(value, step)
        _set_constraints(trial, original.constraints)
        study.tell(trial, state=TrialState.PRUNED)
    elif original and original.state == TrialState.COMPLETE:
        _set_constraints(trial, original.constraints)
        study.tell(trial, original.values)
    elif complete_trials := study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        # Samplers ignore a failed trial, and would return to its unexplored region.
        _set_constraints(trial, complete_trials[0].constraints | {ELIGIBILITY: 1.0})
        worst_values = [
            (min if direction.name == "MAXIMIZE" else max)(t.values[i] for t in complete_trials)
            for i, direction in enumerate(study.directions)
        ]
        study.tell(trial, worst_values)
    else:
        study.tell(trial, state=TrialState.FAIL)


def _set_constraints(trial: optuna.Trial, constraints: Mapping[str, float]) -> None:
    for key, violation in constraints.items():
        trial.set_constraint(key, violation)
