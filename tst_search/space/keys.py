"""The keys that a space can have, which depend on its generators."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tst_search.errors import UserError, format_suggestion
from tst_search.modeling.generator import BUNDLED_GENERATORS, get_generator_class
from tst_search.space.distributions import parse_dimension, parse_names, parse_value
from tst_search.space.options import OPTION_FIELDS
from tst_search.training.config import get_setting_fields
from tst_search.training.trainer_config import NONE, TrainerConfig

# The keys that shape a space. They are neither settings nor fields of `Options`.
STRUCTURE_KEYS = ("ablate", "when", "initial_trials")


def is_schedule_key(key: str) -> bool:
    """Return whether `key` is part of the loss schedule."""
    return key in ("loss_order", "period") or key.endswith("_entry")


def get_generator_names(values: Mapping[str, Any]) -> list[str]:
    """Return the generators that a space's `values` select."""
    field_spec = TrainerConfig.__dataclass_fields__["generator"]
    return [
        str(name)
        for name in parse_dimension(field_spec, values.get("generator", field_spec.default)).values
    ]


def get_setting_keys(generators: list[str]) -> set[str]:
    """Return the searchable keys of all `generators`, including the trainer's."""
    return {key for name in generators for key in get_setting_fields(name)}


def join_extra_losses(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with `extra_losses` as one string, or without the key if it names none."""
    if extra_losses := "+".join(parse_names("extra_losses", values.get("extra_losses"))):
        return {**values, "extra_losses": extra_losses}
    return {key: value for key, value in values.items() if key != "extra_losses"}


def collect_setting_fields(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dataclass field of each setting of the generators and losses in `values`."""
    extra_losses = join_extra_losses(values).get("extra_losses", NONE)
    setting_fields: dict[str, Any] = {}
    for generator in get_generator_names(values):
        _check_field_names(generator)
        setting_fields |= get_setting_fields(generator, extra_losses)
    return setting_fields


def parse_settings(values: Mapping[str, Any], setting_fields: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the `values` of one configuration to the types of their `setting_fields`."""
    check_keys(values, list(setting_fields))
    return {
        key: parse_value(setting_fields[key], value)
        for key, value in join_extra_losses(values).items()
    }


def check_keys(keys: Iterable[str], valid_keys: list[str]) -> None:
    """Raise `UserError` for the first of `keys` that is not in `valid_keys`."""
    for key in keys:
        if key in valid_keys:
            continue
        if key in OPTION_FIELDS or key in STRUCTURE_KEYS:
            raise UserError(f"'{key}' applies to the whole search, so it cannot be set here.")
        generators = [name for name in BUNDLED_GENERATORS if key in get_setting_fields(name)]
        hint = (
            f"It belongs to generator: {generators[0]}."
            if generators
            else format_suggestion(key, valid_keys)
        )
        raise UserError(f"'{key}' is not a key of this space. {hint}")


def _check_field_names(generator: str) -> None:
    """Raise `UserError` if a setting of `generator` shadows a trainer key or a search option."""
    reserved_names = {
        field_spec.name: "training loop setting" for field_spec in fields(TrainerConfig)
    }
    reserved_names |= dict.fromkeys([*OPTION_FIELDS, *STRUCTURE_KEYS], "search option")
    settings_class = get_generator_class(generator).settings_class
    for field_spec in fields(settings_class):
        if description := reserved_names.get(field_spec.name):
            is_trainer_key = hasattr(TrainerConfig, field_spec.name)
            hint = ", or set its default in loop_defaults" if is_trainer_key else ""
            raise UserError(
                f"generator: the field '{field_spec.name}' of {settings_class.__name__} in "
                f"'{generator}' shadows the {description} of that name. Rename the field{hint}."
            )
