"""Grid, random and Gaussian process samplers. None repeats a configuration."""

import math
import random
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from tst_search.errors import UserError
from tst_search.evaluation.objective import Objective
from tst_search.results.records import Role
from tst_search.search.acquisition import compute_acquisition, estimate_value, scalarize_objectives
from tst_search.search.config_encoder import Array, ConfigEncoder
from tst_search.search.pruner import get_best_trials
from tst_search.space.space import Parameter, Point, Space
from tst_search.training.config import Config

_MAX_ENUMERATED_CONFIGS = 512  # in a space up to this size, every configuration is a candidate
_CANDIDATE_COUNT = 64  # sampled from a larger space
_MAX_SAMPLING_ATTEMPTS = 1000  # most of a space may be tried already, or invalid
_PARENT_COUNT = 5  # the best trials whose mutations are candidates

type _Candidate = tuple[Point, Config, Array]  # with its feature vector


class GridSampler:
    """Samples every configuration of `space` in order, with each continuous range at its midpoint.

    The caller adds the `Config.key` of every scheduled trial to `tried_keys`.
    """

    def __init__(self, space: Space) -> None:
        self.tried_keys: set[str] = set()
        self._space, self._grid_points = space, space.iter_points()
        self._next_grid_point: Point | None = next(self._grid_points)

    @property
    def has_untried(self) -> bool:
        """Whether any valid configuration is not in `tried_keys`."""
        return self._find_next_grid_point() is not None

    def select_point(self, study: optuna.Study, rng: random.Random) -> Point | None:
        """Return an untried point, given the trials in `study`, or None if there is none."""
        point = self._select_point(study, rng)
        return self._find_next_grid_point() if point is None else point

    def describe_trial(self, config: Config, point: Point, role: Role) -> dict[str, Any]:
        """Return the user attributes that `select_point` needs on a trial with these values."""
        return {}

    def _find_next_grid_point(self) -> Point | None:
        while (point := self._next_grid_point) is not None and not self._get_untried_config(point):
            self._next_grid_point = next(self._grid_points, None)
        return self._next_grid_point

    def _select_point(self, study: optuna.Study, rng: random.Random) -> Point | None:
        """Return the point to try, or None for the next point of the grid."""
        return None

    def _get_untried_config(self, point: Point) -> Config | None:
        """Return the configuration at `point`, or None if it is invalid or has been tried."""
        try:
            config = self._space.get_config(point)
        except UserError:  # an incompatible combination of values
            return None
        return None if config.key in self.tried_keys else config


class RandomSampler(GridSampler):
    """Samples configurations at random, without replacement."""

    @property
    def has_untried(self) -> bool:
        """Whether any valid configuration is not in `tried_keys`."""
        return not self._space.is_finite or super().has_untried

    def _select_point(self, study: optuna.Study, rng: random.Random) -> Point | None:
        return next((point for point, _ in self._sample_untried(rng, parents=[])), None)

    def _sample_untried(
        self, rng: random.Random, parents: list[Point]
    ) -> Iterator[tuple[Point, Config]]:
        """Yield untried points. Half are mutations of one of `parents`, if there are any.

        A mutation resamples one or two keys, and perturbs the others.
        """
        dimensions = self._space.parameters
        keys = list(dimensions)
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            point = {key: dimension.sample(rng) for key, dimension in dimensions.items()}
            point |= rng.choice(self._space.categorical_combinations)[0]
            if parents and keys and rng.random() < 0.5:
                resampled_keys, parent = rng.choices(keys, k=2), rng.choice(parents)
                point |= {
                    key: dimensions[key].perturb(parent[key], rng)
                    for key in keys
                    if key in parent and key not in resampled_keys
                }
            point = self._space.build_point(partial(_select_or_sample, values=point, rng=rng))
            if config := self._get_untried_config(point):
                yield point, config


class ScheduleGPSampler(RandomSampler):
    """Samples the default of `space` first, then the candidate with the highest acquisition value.

    With several objectives, each suggestion maximizes a random combination of them.
    """

    def __init__(self, space: Space, objective: Objective) -> None:
        super().__init__(space)
        self._objective, self._encoder = objective, ConfigEncoder(space)

    def describe_trial(self, config: Config, point: Point, role: Role) -> dict[str, Any]:
        return {"features": self._encoder.encode(config)} | (
            {"point": point} if role == "search" else {}
        )

    @cached_property
    def _all_candidates(self) -> list[_Candidate] | None:
        """Every configuration, or None if the space is too large to enumerate."""
        space = self._space
        if not space.is_finite or space.count_configurations() > _MAX_ENUMERATED_CONFIGS:
            return None
        return [
            (point, config, self._encoder.encode(config))
            for point in space.iter_points()
            if (config := self._get_untried_config(point))
        ]

    def _select_point(self, study: optuna.Study, rng: random.Random) -> Point | None:
        trials = study.get_trials(deepcopy=False)
        if not trials:
            point = self._space.complete_point(self._space.default_point)
            return point if self._get_untried_config(point) else None
        get_value: Callable[[FrozenTrial], float]
        if self._objective.has_several:
            values = scalarize_objectives(trials, self._objective.signs, rng)
            get_value = partial(_get_scalarized_value, values=values)
            best_trials = get_best_trials(study, get_value)
        else:
            best_trials = get_best_trials(study)
            get_value = partial(estimate_value, best_trials=best_trials)
        candidates = self._list_candidates(best_trials, rng)
        if not candidates:
            return None
        features = np.array([vector for _, _, vector in candidates])
        acquisition = compute_acquisition(features, trials, best_trials, get_value)
        return candidates[int(acquisition.argmax())][0]

    def _list_candidates(
        self, best_trials: list[FrozenTrial], rng: random.Random
    ) -> list[_Candidate]:
        if self._all_candidates is not None:
            candidates = [c for c in self._all_candidates if c[1].key not in self.tried_keys]
            rng.shuffle(candidates)  # breaks ties at random
            return candidates
        best_points = (t.user_attrs["point"] for t in best_trials if "point" in t.user_attrs)
        samples = self._sample_untried(rng, parents=[*islice(best_points, _PARENT_COUNT)])
        return [
            (point, config, self._encoder.encode(config))
            for point, config in islice(samples, _CANDIDATE_COUNT)
        ]


def _select_or_sample(parameter: Parameter, values: Point, rng: random.Random) -> Any:
    """Return the item of `values` for `parameter`, or a sample if that is outside its branch."""
    name, dimension = parameter.name, parameter.dimension
    is_valid = name in values and dimension.contains(values[name])
    return values[name] if is_valid else dimension.sample(rng)


def _get_scalarized_value(trial: FrozenTrial, values: dict[int, float]) -> float:
    return values.get(trial.number, math.nan)
