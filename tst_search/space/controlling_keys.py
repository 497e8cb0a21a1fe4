"""Finds the searched keys whose values decide which of a generator's settings are in effect."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import product
from typing import Any

from tst_search.errors import UserError
from tst_search.modeling.generator import get_generator_class
from tst_search.modeling.settings import Settings
from tst_search.space.distributions import Dimension, Range

MAX_PROBES = 20_000
MAX_PROBED_RANGE = 1000  # a longer integer range is probed at its bounds and its midpoint


def get_probe_values(dimension: Dimension) -> Sequence[Any]:
    """Return all values of `dimension`, or a large range's default and bounds."""
    if isinstance(dimension, Range) and (
        dimension.is_continuous or dimension.high - dimension.low > MAX_PROBED_RANGE
    ):
        return dimension.default, dimension.low, dimension.high
    return dimension.values


def find_controlling_keys(
    generators: Iterable[str], dimensions: Mapping[str, Dimension]
) -> list[str]:
    """Return the keys of `dimensions` that affect `get_unused_keys` of any of `generators`."""
    settings_classes = [get_generator_class(name).settings_class for name in generators]
    return sorted({key for cls in settings_classes for key in _find_settings_keys(cls, dimensions)})


def _find_settings_keys(
    settings_class: type[Settings], dimensions: Mapping[str, Dimension]
) -> list[str]:
    """Call `get_unused_keys` for every combination of the fields that it reads.

    The product of all fields is too large, and varying one at a time would miss a condition on two.
    A new value can make the method read another field, so this iterates to a fixed point.
    """
    field_names = [
        field_spec.name for field_spec in fields(settings_class) if field_spec.name in dimensions
    ]
    defaults = {name: dimensions[name].default for name in field_names}
    accessed_names: set[str] = set()

    def record_access(settings: Settings, name: str) -> Any:
        accessed_names.add(name)
        return object.__getattribute__(settings, name)

    traced_class = type("TracedSettings", (settings_class,), {"__getattribute__": record_access})
    keys: list[str] = []
    while True:
        axes = [get_probe_values(dimensions[key]) for key in keys]
        if math.prod(map(len, axes)) > MAX_PROBES:
            return keys
        unused_by_values, read_names = {}, set(keys)
        for values in product(*axes):
            try:
                settings = traced_class(**defaults | dict(zip(keys, values, strict=True)))
            except UserError:  # the space's validation reports it
                continue
            accessed_names.clear()
            unused_by_values[values] = frozenset(settings.get_unused_keys())
            read_names |= accessed_names
        read_keys = [name for name in field_names if name in read_names]
        if read_keys == keys:
            return [key for i, key in enumerate(keys) if _is_axis_dependent(unused_by_values, i)]
        keys = read_keys


def _is_axis_dependent(results: Mapping[tuple[Any, ...], frozenset[str]], axis: int) -> bool:
    """Return whether `results` differs between two keys that differ only at index `axis`."""
    entries = {(values[:axis] + values[axis + 1 :], result) for values, result in results.items()}
    return len(entries) > len({other_values for other_values, _ in entries})
