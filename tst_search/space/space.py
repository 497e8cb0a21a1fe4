"""The interface of a search space, and what its two kinds have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tst_search.corpus.corpus import Corpus
from tst_search.errors import UserError, prefix_errors
from tst_search.evaluation.config import resolve_language_model_path
from tst_search.hashing import compute_hash
from tst_search.modeling.generator import get_generator_class
from tst_search.space.distributions import Dimension
from tst_search.space.keys import is_schedule_key, parse_settings
from tst_search.space.model_paths import MODEL_KEYS, check_model_name
from tst_search.space.options import Options
from tst_search.training.config import Config, get_setting_fields
from tst_search.training.corpus_defaults import estimate_corpus_memory_gb
from tst_search.training.trainer_config import NONE, TrainerConfig

Point = dict[str, Any]  # one value for each of a space's parameters


@dataclass(frozen=True)
class Parameter:
    """One choice that a sampler makes.

    Attributes:
        name: Its key in a `Point`.
        dimension: Its distribution, given the earlier choices.
        sampler_name: `name`, with the conditions if `when` gives it several distributions.
    """

    name: str
    dimension: Dimension
    sampler_name: str

    def select_value(self, values: Mapping[str, Any]) -> Any:
        """Return this parameter's item of `values` if it is valid, and else its default."""
        is_valid = self.name in values and self.dimension.contains(values[self.name])
        return values[self.name] if is_valid else self.dimension.default


class Space(ABC):
    """A search space. The constructor validates all of it, so errors precede any training.

    A *point* has the values of the parameters that a sampler chooses, and determines the
    *settings* of a configuration. In a `DeclarativeSpace` the parameters are settings themselves.

    Attributes:
        name: The display name.
        options: The keys that configure the search itself.
        dimensions: For each setting of the space, a distribution that covers all its values.
        parameters: The same for each parameter.
        default_point: The point at which every parameter has its default value.
        categorical_combinations: A partial point and its configuration, for each distinct
            combination of the parameters that determine which other settings are active.
        initial_trials: The point and configuration of each item of `initial_trials`.
    """

    dimensions: dict[str, Dimension]
    parameters: dict[str, Dimension]
    default_point: Point
    categorical_combinations: list[tuple[Point, Config]]
    initial_trials: list[tuple[Point, Config]]

    def __init__(
        self, name: str, values: Mapping[str, Any], corpus_defaults: Mapping[str, Any] | None
    ) -> None:
        self.name, self.options = name, Options.from_values(values)
        self._values, self._corpus_defaults = values, corpus_defaults or {}

    @property
    @abstractmethod
    def continuous_keys(self) -> list[str]:
        """The settings with a continuous range that are active in some configuration."""

    @abstractmethod
    def build_point(self, choose: Callable[[Parameter], Any]) -> Point:
        """Return the point that has the result of `choose` for each parameter, in turn."""

    @abstractmethod
    def get_settings(self, point: Point) -> dict[str, Any]:
        """Return the settings at `point`, whose missing parameters take their defaults."""

    @abstractmethod
    def count_configurations(self) -> int:
        """Count the distinct configurations. A continuous range counts as one value."""

    @abstractmethod
    def iter_points(self) -> Iterator[Point]:
        """Yield one point for each configuration that `count_configurations` counts."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return what search.json stores of the space, under `basis`."""

    @abstractmethod
    def _rebuild(self, values: Mapping[str, Any], corpus_defaults: Mapping[str, Any]) -> Self:
        """Return a copy with other `values` and `corpus_defaults`."""

    def apply_corpus_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Return a copy that uses `defaults` for keys that the space and generator do not set."""
        return self._rebuild(self._values, defaults)

    def replace_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy in which `values` replace the keys of the same names."""
        return self._rebuild({**self._values, **values}, self._corpus_defaults)

    def restore_model_paths(self, stored_values: Mapping[str, Any]) -> Self:
        """Return the space with the form of each model path that `stored_values` have."""
        return self

    def add_corpus_memory(self, corpus: Corpus) -> Self:
        """Return the space with extra `memory_gb` for a large `corpus`, unless that key is set."""
        if self.options.memory_gb or not (extra_memory_gb := estimate_corpus_memory_gb(corpus)):
            return self
        return self.replace_values({"memory_gb": self.memory_gb + extra_memory_gb})

    @cached_property
    def searched_dimensions(self) -> dict[str, Dimension]:
        """The dimensions that have more than one value."""
        return {key: dimension for key, dimension in self.dimensions.items() if dimension.varies}

    @property
    def is_finite(self) -> bool:
        """Whether `iter_points` yields every configuration."""
        return not self.continuous_keys

    @cached_property
    def representative_configs(self) -> list[Config]:
        """Configurations that together have every generator, loss, critic and model in use."""
        return [config for _, config in (*self.categorical_combinations, *self.initial_trials)]

    @cached_property
    def memory_gb(self) -> float:
        """The host memory of one trial: the `memory_gb` key, or the largest estimate."""
        return self.options.memory_gb or max(
            get_generator_class(config.trainer.generator).memory_gb
            + config.model.get_extra_memory_gb()
            for config in self.representative_configs
        )

    def get_config(self, point: Point) -> Config:
        """Return the configuration at `point`, or raise `UserError` if it is invalid."""
        return self.build_config(self.get_settings(point))

    def build_config(self, settings: Mapping[str, Any]) -> Config:
        """Return the configuration of `settings`, without those of another generator."""
        generator = settings.get("generator", TrainerConfig.generator)
        loop_defaults = get_generator_class(generator).loop_defaults
        defaults = {k: v for k, v in self._corpus_defaults.items() if k not in loop_defaults}
        setting_fields = get_setting_fields(generator, settings.get("extra_losses", NONE))
        return Config.from_dict(
            {key: value for key, value in {**defaults, **settings}.items() if key in setting_fields}
        )

    def find_point(self, config: Mapping[str, Any], hint: Point | None = None) -> Point | None:
        """Return a point that gives the flat `config`, or None if it is outside the space.

        `hint` is tried first. It may be from an earlier version of the space.
        """
        location = self.locate_config(config, hint)
        return location and location[0]

    def locate_config(
        self, config: Mapping[str, Any], hint: Point | None = None
    ) -> tuple[Point, Config] | None:
        """Return the result of `find_point` with the parsed `config`, or None."""
        key = compute_hash(config)
        for candidate in self._iter_candidates(config, hint or {}):
            with suppress(UserError):
                point = self.complete_point(candidate)
                if (candidate_config := self.get_config(point)).key == key:
                    return point, candidate_config
        return None

    def approximate_point(self, config: Config, hint: Point) -> Point:
        """Return the point of `config`, or else its settings that are named in `hint`."""
        values = config.to_dict()
        point = self.find_point(values, hint)
        return {name: values[name] for name in hint if name in values} if point is None else point

    def complete_point(self, values: Mapping[str, Any]) -> Point:
        """Return the point that has `values` where they are valid, and else the defaults."""
        return self.build_point(lambda parameter: parameter.select_value(values))

    def _iter_candidates(self, config: Mapping[str, Any], hint: Point) -> Iterator[Point]:
        yield {**config, **hint}
        # A configuration is canonical, so its values may be spelled otherwise in the space.
        for combination in self._combinations_by_structure.get(_get_structure(config), []):
            yield {**config, **hint, **combination}
            yield {**config, **combination}

    @cached_property
    def _combinations_by_structure(self) -> dict[frozenset[tuple[str, Any]], list[Point]]:
        combinations: dict[frozenset[tuple[str, Any]], list[Point]] = {}
        for point, config in self.categorical_combinations:
            combinations.setdefault(_get_structure(config.to_dict()), []).append(point)
        return combinations

    def get_branch_epochs(self, config: Config) -> list[int]:
        """Return the epochs after which another configuration can branch from `config`."""
        entries, continuous_keys = config.trainer.entry_epochs, self._get_sampled_keys(config)
        branch_epochs = [
            epoch
            for epoch in range(1, config.trainer.first_full_epoch)
            if (epoch, _get_entries_before(entries, epoch)) in self._branch_points
        ]
        if not config.model.rewriting_only().isdisjoint(self.searched_dimensions):
            branch_epochs.append(config.trainer.epochs)
        # Samples of a continuous range never coincide, so such a prefix is never shared.
        return [
            epoch
            for epoch in branch_epochs
            if config.get_prefix_settings(epoch).keys().isdisjoint(continuous_keys)
        ]

    def _get_sampled_keys(self, config: Config) -> list[str]:
        """Return the settings of `config` that may be sampled from a continuous range."""
        return self.continuous_keys

    @cached_property
    def _branch_points(self) -> set[tuple[int, frozenset[tuple[str, int]]]]:
        """Each entry epoch of each schedule, with the entries that precede it."""
        schedules = [config.trainer.entry_epochs for config in self.representative_configs]
        return {
            (entry_epoch, _get_entries_before(entries, entry_epoch))
            for entries in schedules
            for entry_epoch in entries.values()
        }

    def list_pretrained_models(self) -> list[str]:
        """Return the pretrained models that the evaluator or any configuration loads."""
        model_names = [
            name for config in self.representative_configs for name in config.pretrained_models
        ]
        return list(dict.fromkeys([*self.options.evaluator_config.pretrained_models, *model_names]))

    def _parse_initial_trials(
        self, setting_fields: Mapping[str, Any], overridden_keys: Collection[str] = ()
    ) -> list[tuple[Point, Config]]:
        """Parse `initial_trials`. An item's missing keys take the space's defaults.

        So does a value that `overridden_keys` exclude, unless the items are an override too.
        """
        items = self._values.get("initial_trials") or []
        if not isinstance(items, list | tuple) or not all(isinstance(i, Mapping) for i in items):
            raise UserError(
                "initial_trials: expected a list of settings, as in '- {loss_order: together}'."
            )
        initial_trials = []
        for number, item in enumerate(items, 1):
            with prefix_errors(f"initial_trials, item {number}"):
                choices = {
                    k: item[k] for k in (item.keys() & self.parameters) - setting_fields.keys()
                }
                settings = parse_settings(
                    {key: value for key, value in item.items() if key not in choices},
                    setting_fields,
                )
                if "initial_trials" not in overridden_keys:
                    for key in settings.keys() & overridden_keys & self.dimensions.keys():
                        if not self.dimensions[key].contains(settings[key]):
                            del settings[key]
                point = self.complete_point(choices | settings)
                for name, value in choices.items():
                    if name not in point or point[name] != value:
                        raise UserError(f"the parameter '{name}' is never {value!r}.")
                config = self.build_config(self.get_settings(point) | settings)
            initial_trials.append((self.approximate_point(config, point), config))
        return initial_trials

    def _check_models(self) -> None:
        """Validate the model names. The perplexity model must not be used to train or decode."""
        for key in MODEL_KEYS:
            choices = self.dimensions.get(key)
            for name in choices.values if choices else [getattr(self.options, key, None)]:
                if isinstance(name, str):
                    check_model_name(key, name)
        training_models = {
            name for config in self.representative_configs for name in config.pretrained_models
        }
        language_model = self.options.language_model
        if resolve_language_model_path(language_model, Path.cwd()).lower() in {
            resolve_language_model_path(name, Path.cwd()).lower() for name in training_models
        }:
            raise UserError(
                f"language_model: '{language_model}' measures perplexity, so it cannot also train "
                "or decode. Choose another model for one of the two."
            )


def _get_structure(config: Mapping[str, Any]) -> frozenset[tuple[str, Any]]:
    """Return the schedule and the non-numeric settings of the flat `config`."""
    return frozenset(
        (key, value)
        for key, value in config.items()
        if is_schedule_key(key) or isinstance(value, str | bool)
    )


def _get_entries_before(entries: dict[str, int], epochs: int) -> frozenset[tuple[str, int]]:
    """Return the items of `entries` whose loss is active within the first `epochs` epochs."""
    return frozenset((name, entry) for name, entry in entries.items() if entry < epochs)
