"""Search spaces: turns a YAML file, a mapping or a function into validated configurations."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tst_search.space.declarative_space import DeclarativeSpace
from tst_search.space.keys import get_generator_names, get_setting_keys
from tst_search.space.model_paths import resolve_model_paths
from tst_search.space.options import OPTION_FIELDS
from tst_search.space.space import Space
from tst_search.space.yaml_loader import read_space

SpaceSource = str | os.PathLike[str] | Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]


def load_space(
    source: SpaceSource, overrides: Mapping[str, Any] | None = None, *, default_only: bool = False
) -> Space:
    """Load and validate a search space.

    Args:
        source: A mapping, the path of a YAML file, the name of a bundled space, or a function
            that takes an `optuna.Trial` and returns settings.
        overrides: Values that replace those of the same keys in `source`.
        default_only: Whether to keep and validate only the default configuration.

    Returns:
        The space, with local model paths made absolute.

    Raises:
        UserError: If `source` cannot be read, or a key, value or configuration is invalid.
    """
    overrides = dict(overrides or {})
    if overrides.keys() & {"trials", "time"}:  # either key resets both limits
        overrides = {"trials": None, "time": None} | overrides
    if callable(source):
        from tst_search.space.function_space import FunctionSpace  # it imports Optuna

        return FunctionSpace.from_function(source, overrides)
    name, values = ("space", dict(source)) if isinstance(source, Mapping) else read_space(source)
    if "generator" in overrides:  # drop the keys that only the replaced generator defines
        obsolete_keys = get_setting_keys(get_generator_names(values)) - get_setting_keys(
            get_generator_names(overrides)
        )
        values = {key: value for key, value in values.items() if key not in obsolete_keys}
    values = resolve_model_paths(values | overrides, Path.cwd())
    overridden_keys = overrides.keys() - OPTION_FIELDS.keys()
    return DeclarativeSpace(
        name, values, default_only=default_only, overridden_keys=overridden_keys
    )
