"""A space that a YAML file or a mapping declares, as values, lists, ranges and conditions."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

from tst_search.errors import MissingCriticError, UserError
from tst_search.space.conditions import Branch, list_branches, parse_rules
from tst_search.space.controlling_keys import find_controlling_keys, get_probe_values
from tst_search.space.distributions import (
    Choices,
    Dimension,
    merge_dimensions,
    parse_dimension,
    parse_names,
)
from tst_search.space.keys import (
    STRUCTURE_KEYS,
    check_keys,
    collect_setting_fields,
    get_generator_names,
    is_schedule_key,
    join_extra_losses,
)
from tst_search.space.model_paths import resolve_model_paths
from tst_search.space.options import OPTION_FIELDS
from tst_search.space.space import Parameter, Point, Space
from tst_search.training.config import Config, get_setting_fields
from tst_search.training.trainer_config import NONE

MAX_COMBINATIONS = 20_000


class _AblationError(UserError):
    """More than one key in `ablate` differs from its default."""


class DeclarativeSpace(Space):
    """A space whose parameters are the settings with more than one value.

    Args:
        name: The display name.
        values: The unparsed value, list or range of each key.
        corpus_defaults: Values for the keys that neither `values` nor the generator sets.
        default_only: Whether to keep and validate only the default configuration.
        overridden_keys: The keys that take precedence over the rules in `when`.

    Raises:
        UserError: If a key, a value or a configuration is invalid.
    """

    def __init__(
        self,
        name: str,
        values: Mapping[str, Any],
        corpus_defaults: Mapping[str, Any] | None = None,
        *,
        default_only: bool = False,
        overridden_keys: Collection[str] = (),
    ) -> None:
        values = join_extra_losses(values)
        setting_fields = collect_setting_fields(values)
        check_keys(values, [*OPTION_FIELDS, *setting_fields, *STRUCTURE_KEYS])
        super().__init__(name, values, corpus_defaults)
        self._default_only, self._overridden_keys = default_only, overridden_keys
        self._dimensions = {
            key: parse_dimension(field_spec, values[key])
            for key, field_spec in setting_fields.items()
            if key in values
        }
        self._rules = parse_rules(
            values.get("when"), self._dimensions, setting_fields, overridden_keys
        )
        self._ablated_keys = list(parse_names("ablate", values.get("ablate")))
        for key in self._ablated_keys:
            if not isinstance(self._dimensions.get(key), Choices):
                raise UserError(f"ablate: '{key}' must have a list of values in this space.")
        self._branches = list_branches(self._dimensions, self._rules)
        self._check_rule_generators()
        self.default_point = {k: d.default for k, d in self._branches[0].dimensions.items()}
        if default_only:
            self._dimensions = {k: Choices((value,)) for k, value in self.default_point.items()}
            self._rules, self._branches = [], [Branch({}, self._dimensions)]
        self.dimensions = merge_dimensions(branch.dimensions for branch in self._branches)
        self.parameters = merge_dimensions(
            {key: dimension for key, dimension in branch.dimensions.items() if dimension.varies}
            for branch in self._branches
        )
        self._controlling_keys = find_controlling_keys(get_generator_names(values), self.dimensions)
        self.categorical_combinations = self._build_categorical_combinations()
        self.initial_trials = (
            [] if default_only else self._parse_initial_trials(setting_fields, overridden_keys)
        )
        self._check_numeric_values()
        self._check_models()

    def _rebuild(self, values: Mapping[str, Any], corpus_defaults: Mapping[str, Any]) -> Self:
        return type(self)(
            self.name,
            values,
            corpus_defaults,
            default_only=self._default_only,
            overridden_keys=self._overridden_keys,
        )

    def restore_model_paths(self, stored_values: Mapping[str, Any]) -> Self:
        """Use the relative model paths in `stored_values` where they name the same directories.

        A path is part of a configuration's hash, so a stored search must keep the stored form.
        """
        resolved = resolve_model_paths(stored_values, Path.cwd())
        relative_paths = {
            key: stored_values[key]
            for key, dimension in self._dimensions.items()
            if key in resolved and stored_values[key] != resolved[key] == dimension.to_json()
        }
        return self.replace_values(relative_paths) if relative_paths else self

    def to_json(self) -> dict[str, Any]:
        structure = {"ablate": self._ablated_keys, "when": [rule.to_json() for rule in self._rules]}
        return {key: value for key, value in structure.items() if value} | {
            key: dimension.to_json() for key, dimension in self._dimensions.items()
        }

    @cached_property
    def continuous_keys(self) -> list[str]:
        return [
            key
            for key in self.dimensions
            if any(
                key in variant.to_dict()
                for point, config in self.categorical_combinations
                if (dimension := self._get_dimensions(point).get(key)) and dimension.is_continuous
                for variant in (config, *self._iter_probe_configs(point))
            )
        ]

    def build_point(self, choose: Callable[[Parameter], Any]) -> Point:
        values: Point = {}
        parameters = {key: Parameter(key, d, key) for key, d in self._dimensions.items()}

        def resolve(keys: Collection[str]) -> None:
            for key in keys:
                if key in parameters and key not in values:
                    dimension = (parameter := parameters[key]).dimension
                    values[key] = choose(parameter) if dimension.varies else dimension.default

        for number, rule in enumerate(self._rules, 1):
            resolve(rule.conditions)
            if rule.matches(values):
                for key, dimension in rule.dimensions.items():
                    sampler_name = key if self._is_unique(key) else f"{key} (when {number})"
                    parameters[key] = Parameter(key, dimension, sampler_name)
        resolve(parameters)
        return {key: value for key, value in values.items() if parameters[key].dimension.varies}

    def _is_unique(self, key: str) -> bool:
        """Return whether the parameter `key` has the same distribution wherever it is searched."""
        definitions = [self._dimensions, *(rule.dimensions for rule in self._rules)]
        return len({d[key] for d in definitions if key in d and d[key].varies}) == 1

    def get_settings(self, point: Point) -> dict[str, Any]:
        dimensions = self._get_dimensions(point)
        settings = {key: dimension.default for key, dimension in dimensions.items()} | point
        if sum(settings[key] != dimensions[key].default for key in self._ablated_keys) > 1:
            raise _AblationError(f"ablate: only one of {', '.join(self._ablated_keys)} may change.")
        return settings

    def count_configurations(self) -> int:
        return sum(
            math.prod(len(d.values) for d in self._get_free_dimensions(point, config).values())
            for point, config in self.categorical_combinations
        )

    def iter_points(self) -> Iterator[Point]:
        for point, config in self.categorical_combinations:
            dimensions = self._get_free_dimensions(point, config)
            for values in product(*(dimension.values for dimension in dimensions.values())):
                yield self.complete_point(point | dict(zip(dimensions, values, strict=True)))

    def _get_dimensions(self, point: Point) -> dict[str, Dimension]:
        """Return the dimensions of the branch that `point` is in."""
        dimensions = self._dimensions
        for rule in self._rules:
            tested_keys = rule.conditions.keys() & dimensions.keys()
            if rule.matches({key: point.get(key, dimensions[key].default) for key in tested_keys}):
                dimensions = dimensions | rule.dimensions
        return dimensions

    def _get_sampled_keys(self, config: Config) -> list[str]:
        if not self._rules or (point := self.find_point(config.to_dict())) is None:
            return self.continuous_keys
        return [key for key, d in self._get_dimensions(point).items() if d.is_continuous]

    def _get_free_dimensions(self, point: Point, config: Config) -> dict[str, Dimension]:
        """Return the dimensions that are active in `config` and that `point` does not fix."""
        dimensions = self._get_dimensions(point)
        return {k: dimensions[k] for k in config.to_dict() if k in dimensions and k not in point}

    def _build_categorical_combinations(self) -> list[tuple[Point, Config]]:
        """Enumerate the distinct combinations of the keys that activate other keys."""
        grids = [self._get_categorical_values(branch) for branch in self._branches]
        combination_count = sum(math.prod(map(len, grid.values())) for grid in grids)
        if combination_count > MAX_COMBINATIONS:
            keys = [*dict.fromkeys(key for grid in grids for key in grid)]
            raise UserError(
                f"{', '.join(keys)} make {combination_count:,} combinations, "
                f"over the limit of {MAX_COMBINATIONS:,}."
            )
        combinations: dict[tuple[Any, ...], tuple[Point, Config]] = {}
        last_error = None
        for grid in grids:
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                try:
                    config = self.get_config(point)
                except (MissingCriticError, _AblationError) as error:
                    last_error = error
                    continue
                keys = [variant.key for variant in (config, *self._iter_probe_configs(point))]
                # Two branches can have one default configuration, and different ranges around it.
                ranges = self._get_free_dimensions(point, config).items() if self._rules else ()
                combinations.setdefault((*keys, *ranges), (point, config))
        if last_error and not combinations:
            raise last_error
        return list(combinations.values())

    def _get_categorical_values(self, branch: Branch) -> dict[str, Any]:
        return {
            key: [branch.tested_values[key]] if key in branch.tested_values else dimension.values
            for key, dimension in branch.dimensions.items()
            if is_schedule_key(key)
            or key in branch.tested_values
            or key in self._ablated_keys
            or (key in self._controlling_keys and not dimension.is_continuous)
            or (
                isinstance(dimension, Choices)
                and any(isinstance(v, str | bool) for v in dimension.values)
            )
        }

    def _iter_probe_configs(self, point: Point) -> Iterator[Config]:
        """Yield the configurations at the probe values of the continuous controlling keys."""
        dimensions = self._get_dimensions(point)
        keys = [
            k for k in self._controlling_keys if k in dimensions and dimensions[k].is_continuous
        ]
        if not keys:
            return
        for values in product(*(get_probe_values(dimensions[key]) for key in keys)):
            with suppress(UserError):  # an invalid combination, which the sampler skips too
                yield self.get_config(point | dict(zip(keys, values, strict=True)))

    def _check_numeric_values(self) -> None:
        """Validate each numeric choice and range bound under the longest loss schedule."""
        tested_keys = {key for rule in self._rules for key in rule.conditions}
        longest_points = {}  # the schedule with the latest entry, by generator and branch
        for point, config in sorted(
            self.categorical_combinations, key=lambda pair: pair[1].trainer.first_full_epoch
        ):
            longest_points[config.trainer.generator, *map(point.get, tested_keys)] = point
        for point in longest_points.values():
            for key, dimension in self._get_dimensions(point).items():
                if key not in point:
                    for value in dimension.extreme_values:
                        self.get_config(point | {key: value})

    def _check_rule_generators(self) -> None:
        """Raise `UserError` if a rule for some generators sets a key that none of them has."""
        extra_losses = self._values.get("extra_losses", NONE)
        for rule in self._rules:
            if generators := rule.conditions.get("generator"):
                fields = [get_setting_fields(str(n), extra_losses) for n in generators.values]
                for key in rule.dimensions:
                    if not any(key in generator_fields for generator_fields in fields):
                        raise UserError(
                            f"when: '{key}' is not a key of generator: {generators.default}."
                        )
