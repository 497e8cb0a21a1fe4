"""Type-checked access to the fields of a stored JSON object."""

from collections.abc import Callable
from dataclasses import MISSING
from functools import cache
from typing import Any, Union, get_args, get_origin


def get_field(stored: object, key: str, expected_type: Any, default: Any = MISSING) -> Any:
    """Return the value of `key` in the JSON object `stored`.

    Args:
        stored: A parsed JSON value.
        key: The key to read.
        expected_type: A JSON type, such as `float | None` or `dict[str, float]`.
        default: The value of an absent key. Without it, the key is required.

    Raises:
        ValueError: `stored` is not an object, lacks a required key, or has a value of another type.
    """
    if not isinstance(stored, dict):
        raise ValueError(f"expected a JSON object with the key '{key}'")
    if key not in stored:
        if default is MISSING:
            raise ValueError(f"the required key '{key}' is missing")
        return default
    if not _build_checker(expected_type)(stored[key]):
        raise ValueError(f"the key '{key}' has a value of the wrong type")
    return stored[key]


@cache
def _build_checker(expected_type: Any) -> Callable[[Any], bool]:
    """Return a function that tests whether a value has `expected_type`."""
    origin = get_origin(expected_type)
    checkers = [_build_checker(argument) for argument in get_args(expected_type)]
    if origin is Union:
        return lambda value: any(check(value) for check in checkers)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(checkers[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(checkers[1], value.values()))
    classes: Any = {Any: object, float: (int, float)}.get(expected_type, expected_type)
    return lambda value: isinstance(value, classes)
