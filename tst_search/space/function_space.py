"""A define-by-run space: a function that takes an `optuna.Trial` and returns settings.

A search needs its models, code and shared prefixes before the first trial. The function is
therefore *probed*: called with every combination of its discrete parameters, and at random.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import optuna
from optuna.distributions import BaseDistribution, check_distribution_compatibility

from tst_search.errors import MissingCriticError, UserError, prefix_errors
from tst_search.hashing import compute_hash
from tst_search.space.distributions import Choices, Dimension, Range, merge_dimensions
from tst_search.space.keys import STRUCTURE_KEYS, collect_setting_fields, parse_settings
from tst_search.space.model_paths import resolve_model_paths
from tst_search.space.options import OPTION_FIELDS
from tst_search.space.optuna_distributions import silence_optuna, to_dimension
from tst_search.space.space import Parameter, Point, Space
from tst_search.training.config import Config

SpaceFunction = Callable[[optuna.Trial], Mapping[str, Any]]

MAX_ENUMERATED_POINTS = 1000  # a function with more is probed at random
_MAX_ENUMERATED_RANGE = 32  # a discrete range with more values is treated as continuous
_RANDOM_PROBE_COUNT = 200
_SEARCH_KEYS = {*OPTION_FIELDS, "initial_trials"}


@dataclass(frozen=True)
class _Probe:
    """One call of the function. `values` is its unparsed result, or None for a rejected point."""

    point: Point
    distributions: dict[str, BaseDistribution]
    user_attributes: dict[str, Any]
    values: dict[str, Any] | None

    @cached_property
    def dimensions(self) -> dict[str, Dimension]:
        return {name: to_dimension(d) for name, d in self.distributions.items()}

    @property
    def discrete_point(self) -> Point:
        return {k: v for k, v in self.point.items() if _is_enumerable(self.dimensions[k])}


@dataclass(frozen=True)
class _Probes:
    """The calls that describe a function. The `grid` has every range at its midpoint."""

    grid: list[_Probe]
    samples: list[tuple[_Probe, _Probe]]  # a random point, and it with the ranges' midpoints
    is_exhaustive: bool

    def __iter__(self) -> Iterator[_Probe]:
        """Yield the calls that returned settings."""
        probes = (*self.grid, *(probe for pair in self.samples for probe in reversed(pair)))
        return (probe for probe in probes if probe.values is not None)


class FunctionSpace(Space):
    """The space of `function`, whose result must depend only on its suggested parameters.

    Build it with `from_function`. `values` has the search options, and the settings that replace
    those of the function.
    """

    def __init__(
        self,
        name: str,
        function: SpaceFunction,
        probes: _Probes,
        values: Mapping[str, Any],
        corpus_defaults: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, values, corpus_defaults)
        self._function, self._probes = function, probes
        self._overrides = {key: value for key, value in values.items() if key not in _SEARCH_KEYS}
        self._setting_fields = self._collect_setting_fields()
        self.parameters = merge_dimensions(probe.dimensions for probe in probes)
        self._probe_configs = dict(self._iter_probe_configs())
        if not self._probe_configs:
            raise UserError(f"{name} gives no configuration with a critic for the class loss.")
        self.categorical_combinations = self._list_combinations()
        self.default_point = self.complete_point(self.categorical_combinations[0][0])
        self.dimensions = self._infer_dimensions()
        self.initial_trials = self._parse_initial_trials(self._setting_fields)
        self._check_distributions()
        self._check_models()

    @classmethod
    def from_function(cls, function: SpaceFunction, overrides: Mapping[str, Any]) -> Self:
        """Probe `function`, and return its space with `overrides`.

        Raises:
            UserError: If a result is invalid, or a search option depends on the parameters.
        """
        name = getattr(function, "__name__", "space").strip("<>")
        if unsupported_keys := (overrides.keys() & STRUCTURE_KEYS) - _SEARCH_KEYS:
            raise UserError(f"{min(unsupported_keys)}: write conditions in {name} itself.")
        probes = _probe_function(function)
        results = [probe.values or {} for probe in probes]
        if not results:
            raise UserError(f"{name} raises TrialPruned for all its parameters.")
        options = {k: v for result in results for k, v in result.items() if k in _SEARCH_KEYS}
        for key, value in options.items():
            if any(result.get(key) != value for result in results):
                raise UserError(f"{name}: '{key}' applies to the whole search, so it cannot vary.")
        return cls(name, function, probes, resolve_model_paths(options | {**overrides}, Path.cwd()))

    def _rebuild(self, values: Mapping[str, Any], corpus_defaults: Mapping[str, Any]) -> Self:
        return type(self)(self.name, self._function, self._probes, values, corpus_defaults)

    def to_json(self) -> dict[str, Any]:
        return {"function": compute_hash([config.key for config in self._probe_configs.values()])}

    @property
    def is_finite(self) -> bool:
        return self._probes.is_exhaustive and not self.continuous_keys

    @cached_property
    def continuous_keys(self) -> list[str]:
        keys: dict[str, None] = {}
        for pair in self._probes.samples:
            first, second = (self._probe_configs.get(id(probe)) for probe in pair)
            if first and second:
                midpoint_settings = second.to_dict()
                keys |= {
                    k: None for k, v in first.to_dict().items() if midpoint_settings.get(k) != v
                }
        return list(keys)

    def build_point(self, choose: Callable[[Parameter], Any]) -> Point:
        return _call_function(self._function, choose).point

    def get_settings(self, point: Point) -> dict[str, Any]:
        return self._parse_values(_replay_point(self._function, point).values)

    def get_user_attributes(self, point: Point) -> dict[str, Any]:
        """Return the user attributes that the function sets on its trial at `point`."""
        return _replay_point(self._function, point).user_attributes

    def suggest_config(self, trial: optuna.Trial) -> Config:
        """Call the function with `trial`. Raise `UserError` if the result is no configuration."""
        return self.build_config(self._parse_values(_get_values(self._function, trial)))

    def count_configurations(self) -> int:
        return len(self.categorical_combinations)

    def iter_points(self) -> Iterator[Point]:
        return (self.complete_point(point) for point, _ in self.categorical_combinations)

    def _collect_setting_fields(self) -> dict[str, Any]:
        """Return the dataclass fields of all the generators and losses that the function uses."""
        selections: dict[str, dict[str, Any]] = {}
        for probe in self._probes:
            values = (probe.values or {}) | self._overrides
            selection = {k: v for k, v in values.items() if k in ("generator", "extra_losses")}
            selections[repr(selection)] = selection
        return {k: v for s in selections.values() for k, v in collect_setting_fields(s).items()}

    def _check_distributions(self) -> None:
        """Raise `UserError` if a parameter's distribution varies in a way that Optuna refuses."""
        first_distributions: dict[str, BaseDistribution] = {}
        for probe in self._probes:
            for name, distribution in probe.distributions.items():
                first_distribution = first_distributions.setdefault(name, distribution)
                try:
                    check_distribution_compatibility(first_distribution, distribution)
                except ValueError:
                    raise UserError(
                        f"{self.name}: the parameter '{name}' is suggested from both "
                        f"{first_distribution} and {distribution}. Give each its own name."
                    ) from None

    def _parse_values(self, values: Mapping[str, Any] | None) -> dict[str, Any]:
        if values is None:
            raise UserError(f"{self.name} raised TrialPruned.")
        settings = {key: value for key, value in values.items() if key not in _SEARCH_KEYS}
        settings = resolve_model_paths(settings, Path.cwd()) | self._overrides
        return parse_settings(settings, self._setting_fields)

    def _iter_probe_configs(self) -> Iterator[tuple[int, Config]]:
        """Yield the identity and configuration of each probe, and validate it."""
        for probe in self._probes:
            with prefix_errors(f"{self.name} with {probe.point}"):
                try:
                    config = self.build_config(self._parse_values(probe.values))
                except MissingCriticError:
                    continue
            yield id(probe), config

    def _list_combinations(self) -> list[tuple[Point, Config]]:
        """List the grid's configurations, and any that differs from all those in a name."""
        combinations: dict[str, tuple[Point, Config]] = {}
        sample_ids = {id(sample) for sample, _ in self._probes.samples}
        seen_names: set[tuple[str, Any]] = set()
        for probe in self._probes:
            if config := self._probe_configs.get(id(probe)):
                names = {item for item in config.to_dict().items() if isinstance(item[1], str)}
                if id(probe) not in sample_ids:
                    combinations.setdefault(config.key, (probe.discrete_point, config))
                elif not names <= seen_names:  # a condition on a continuous parameter
                    combinations[config.key] = probe.point, config
                seen_names |= names
        return list(combinations.values())

    def _infer_dimensions(self) -> dict[str, Dimension]:
        """Return each setting's observed values, as a range if it is continuous."""
        values_by_key: dict[str, dict[Any, None]] = {}
        for config in self._probe_configs.values():
            for key, value in config.to_dict().items():
                values_by_key.setdefault(key, {})[value] = None
        dimensions: dict[str, Dimension] = {}
        for key, values in values_by_key.items():
            dimensions[key] = Choices(tuple(values))
            numbers = [value for value in values if type(value) in (int, float)]
            if key in self.continuous_keys and len(numbers) == len(values) > 1:
                low, high = min(numbers), max(numbers)
                parameter = self.parameters.get(key)
                is_same = isinstance(parameter, Range) and all(map(parameter.contains, numbers))
                inferred_range = Range(low, high, log=0 < 10 * low < high)
                dimensions[key] = parameter if parameter and is_same else inferred_range
        return dimensions


class _CallbackSampler(optuna.samplers.RandomSampler):
    """Takes each parameter from `choose`."""

    def __init__(self, choose: Callable[[Parameter], Any]) -> None:
        super().__init__()
        self._choose = choose

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._choose(Parameter(param_name, to_dimension(param_distribution), param_name))


def _get_values(function: SpaceFunction, trial: optuna.Trial) -> dict[str, Any] | None:
    try:
        values = function(trial)
    except optuna.TrialPruned:
        return None
    if not isinstance(values, Mapping):
        raise UserError(
            f"The space's function must return a dict of settings, not {type(values).__name__}. "
            "The search trains and scores each configuration itself."
        )
    return dict(values)


def _call_function(function: SpaceFunction, choose: Callable[[Parameter], Any]) -> _Probe:
    """Call `function` with a trial of a scratch study, whose parameters are from `choose`."""
    with silence_optuna():
        trial = optuna.create_study(study_name="probe", sampler=_CallbackSampler(choose)).ask()
    values = _get_values(function, trial)
    return _Probe(trial.params, trial.distributions, trial.user_attrs, values)


def _replay_point(function: SpaceFunction, point: Point) -> _Probe:
    return _call_function(function, lambda parameter: parameter.select_value(point))


def _is_enumerable(dimension: Dimension) -> bool:
    if isinstance(dimension, Choices):
        return True
    value_count = 1 + (dimension.high - dimension.low) / (dimension.step or 1)
    return not dimension.is_continuous and value_count <= _MAX_ENUMERATED_RANGE


def _probe_function(function: SpaceFunction) -> _Probes:
    grid: list[_Probe] = []
    pending: list[Point] = [{}]  # prefixes of the parameters, in the order of their suggestion
    while pending and len(grid) < MAX_ENUMERATED_POINTS:
        prefix = pending.pop()
        grid.append(probe := _replay_point(function, prefix))
        pending += _list_siblings(probe, prefix)
    has_ranges = any(probe.point != probe.discrete_point for probe in grid)
    rng, samples = random.Random(0), []
    for _ in range(_RANDOM_PROBE_COUNT if pending or has_ranges else 0):
        sample = _call_function(function, lambda parameter: parameter.dimension.sample(rng))
        samples.append((sample, _replay_point(function, sample.discrete_point)))
    return _Probes(grid, samples, is_exhaustive=not pending)


def _list_siblings(probe: _Probe, prefix: Point) -> Sequence[Point]:
    """List the prefixes that branch from `probe` after `prefix`, the last one to visit first."""
    siblings, path = [], Point()
    for name, value in probe.discrete_point.items():
        if name not in prefix:
            others = [other for other in probe.dimensions[name].values if other != value]
            siblings += [path | {name: other} for other in reversed(others)]
        path[name] = value
    return siblings
