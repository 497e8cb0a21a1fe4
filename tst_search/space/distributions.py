"""The distribution of one key (a value, a list or a range), parsed to the key's type."""

import math
import random
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from tst_search.errors import UserError, format_suggestion
from tst_search.modeling.settings import check_value

MAX_INTEGER_RANGE = 1_000_000

_NULL_VALUES = (None, "", "~", "null", "none")
_CORPUS_NAME_KEYS = ("styles", "rewrite_columns")
_TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    str: "a name",
}
_get_type_adapter = cache(TypeAdapter)
_format_abbreviated = reprlib.Repr(maxlevel=1).repr  # YAML aliases can nest a value exponentially


@dataclass(frozen=True)
class Choices:
    """A categorical distribution. A fixed value is a single choice."""

    values: Sequence[Any]
    is_continuous = False

    @property
    def varies(self) -> bool:
        """Whether there is more than one value."""
        return len(self.values) > 1

    @property
    def extreme_values(self) -> Sequence[Any]:
        """The values to validate: all of them."""
        return self.values

    def contains(self, value: Any) -> bool:
        """Return whether `value` is one of the choices."""
        return value in self.values

    @property
    def default(self) -> Any:
        """The first value."""
        return self.values[0]

    def to_json(self) -> object:
        """Return the list of values, or the value itself if there is only one."""
        return self.default if len(self.values) == 1 else list(self.values)

    def sample(self, rng: random.Random) -> Any:
        """Draw a value uniformly with `rng`."""
        return rng.choice(self.values)

    def perturb(self, value: Any, rng: random.Random) -> Any:
        """Return `value` unchanged, since categorical values have no neighbors."""
        return value


@dataclass(frozen=True)
class Range:
    """A uniform or log-uniform range with inclusive bounds. It is discrete if they are `int`."""

    low: float
    high: float
    log: bool
    step: float | None = None  # only a define-by-run function sets it, and never with `log`
    varies = True

    @property
    def is_continuous(self) -> bool:
        """Whether there are infinitely many values."""
        return isinstance(self.low, float) and not self.step

    @property
    def extreme_values(self) -> Sequence[float]:
        """The values to validate: the bounds."""
        return self.low, self.high

    def contains(self, value: Any) -> bool:
        """Return whether `value` is a number that can be sampled."""
        if type(value) not in (int, float) or not self.low <= value <= self.high:
            return False
        return self.is_continuous or math.isclose(value, self._round(value), abs_tol=1e-12)

    @property
    def default(self) -> float:
        """The midpoint: the geometric mean of the bounds if `log`, else the arithmetic mean."""
        midpoint = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return float(f"{midpoint:.12g}") if self.is_continuous else self._round(midpoint)

    @property
    def values(self) -> Sequence[float]:
        """Every value of a discrete range, or only the midpoint of a continuous one."""
        if isinstance(self.low, int):
            return range(self.low, int(self.high) + 1, int(self.step or 1))
        if not self.step:
            return [self.default]
        step_count = round((self.high - self.low) / self.step)
        return [self._round(self.low + index * self.step) for index in range(step_count + 1)]

    def to_json(self) -> object:
        """Return the mapping that `search.json` stores. Its keys must not change."""
        step = {"step": self.step} if self.step else {}
        return {"low": self.low, "high": self.high, "log": self.log} | step

    def normalize(self, value: float) -> float:
        """Map `value` to [0, 1], where 0 is `low` and 1 is `high`."""
        value = min(max(value, self.low), self.high)
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def sample(self, rng: random.Random) -> float:
        """Draw a value with `rng`."""
        if isinstance(self.low, int) and not self.log:
            return rng.choice(self.values)
        return self._denormalize(rng.random())

    def perturb(self, value: float, rng: random.Random) -> float:
        """Add Gaussian noise from `rng` to `value` in normalized units, and clip to the bounds."""
        return self._denormalize(rng.gauss(self.normalize(value), 0.1))

    def _denormalize(self, position: float) -> float:
        low, high = self.low, self.high
        value = low * (high / low) ** position if self.log else low + (high - low) * position
        value = min(max(value, low), high)
        return value if self.is_continuous else self._round(value)

    def _round(self, value: float) -> float:
        """Return the value of a discrete range that is nearest to `value`."""
        if not self.step:
            return round(value)
        return min(self.high, self.low + self.step * round((value - self.low) / self.step))


Dimension = Choices | Range


def decode_dimension(stored: Any) -> Dimension:
    """Return the dimension whose `to_json` is `stored`."""
    if isinstance(stored, dict):
        return Range(**stored)
    return Choices(tuple(stored) if isinstance(stored, list) else (stored,))


def merge_dimensions(mappings: Iterable[Mapping[str, Dimension]]) -> dict[str, Dimension]:
    """Return, for each key of `mappings`, one dimension that covers its values in all of them."""
    dimensions_by_key: dict[str, dict[Dimension, None]] = {}
    for mapping in mappings:
        for key, dimension in mapping.items():
            dimensions_by_key.setdefault(key, {})[dimension] = None
    return {key: _merge(list(dimensions)) for key, dimensions in dimensions_by_key.items()}


def _merge(dimensions: Sequence[Dimension]) -> Dimension:
    """Return the union of choices, or else the range that covers all the numbers."""
    values = [value for dimension in dimensions for value in dimension.extreme_values]
    ranges = [dimension for dimension in dimensions if isinstance(dimension, Range)]
    if not ranges:
        return Choices(tuple(dict.fromkeys(values)))
    numbers = [value for value in values if type(value) in (int, float)]
    if len(ranges) == 1 and all(map(ranges[0].contains, numbers)):
        return ranges[0]
    number_type = int if all(isinstance(number, int) for number in numbers) else float
    low, high = number_type(min(numbers)), number_type(max(numbers))
    return Range(low, high, log=low > 0 and any(dimension.log for dimension in ranges))


def parse_dimension(field_spec: Any, raw_value: Any) -> Dimension:
    """Parse `raw_value`, a scalar, a list or a range, for the dataclass field `field_spec`.

    Raises:
        UserError: If the list is empty, the range is malformed, or a value is invalid.
    """
    if isinstance(raw_value, Mapping):
        return _parse_range(field_spec, raw_value)
    items = raw_value if isinstance(raw_value, list | tuple | range) else [raw_value]
    if not items:
        raise UserError(f"{field_spec.name}: the list is empty.")
    return Choices(tuple(dict.fromkeys(parse_value(field_spec, item) for item in items)))


def parse_value(field_spec: Any, raw_value: Any) -> Any:
    """Convert `raw_value` to the type of the dataclass field `field_spec`.

    Raises:
        UserError: If the value has the wrong type, or is outside the field's choices or bounds.
    """
    if get_origin(field_spec.type) is tuple:
        # `none` is a valid style label or column name.
        is_list = isinstance(raw_value, list | tuple)
        if field_spec.name == "literal_values" or (
            is_list and field_spec.name in _CORPUS_NAME_KEYS
        ):
            items = raw_value if is_list else [raw_value]
            return tuple(
                _convert_value(field_spec.name, str, item) for item in items if item is not None
            )
        return parse_names(field_spec.name, raw_value)
    is_literal = get_origin(field_spec.type) is Literal
    value_types = (str,) if is_literal else get_args(field_spec.type) or (field_spec.type,)
    if (
        isinstance(raw_value, str | NoneType)
        and (raw_value and raw_value.lower()) in _NULL_VALUES
        and NoneType in value_types
    ):
        return None
    if value_types[0] is str and raw_value in (None, "null", "~"):
        raw_value = "none"
    value = _convert_value(field_spec.name, value_types[0], raw_value)
    value = value.lower() if is_literal else value
    check_value(field_spec, value)
    return value


def parse_names(key: str, raw_value: Any) -> tuple[str, ...]:
    """Return the distinct non-null strings in `raw_value`, for a `key` that uses its whole list.

    Raises:
        UserError: If an item is not a string.
    """
    items = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
    names = [_convert_value(key, str, item) for item in items if item is not None]
    return tuple(dict.fromkeys(name for name in names if name.lower() not in _NULL_VALUES))


def _convert_value(key: str, value_type: Any, raw_value: Any) -> Any:
    if (
        value_type is int
        and isinstance(raw_value, str)
        and re.fullmatch(r"[1-9]\d{0,2}\.000", raw_value)
    ):
        raise UserError(f"{key}: '{raw_value}' is ambiguous. Write an integer with digits only.")
    try:
        if value_type is bool or not isinstance(raw_value, bool):
            return _get_type_adapter(value_type).validate_python(raw_value)
    except ValidationError:
        pass
    has_comma = isinstance(raw_value, str) and "," in raw_value
    hint = " Write a list as [a, b], and a decimal with a point." if has_comma else ""
    expected = _TYPE_DESCRIPTIONS.get(value_type, value_type)
    raise UserError(f"{key}: expected {expected}, not {_format_abbreviated(raw_value)}.{hint}")


def _parse_range(field_spec: Any, raw_value: Mapping[str, Any]) -> Dimension:
    key, range_keys = field_spec.name, ("low", "high", "log")
    if not {int, float} & {field_spec.type, *get_args(field_spec.type)}:
        raise UserError(f"{key} is not a number, so it takes a value or a list, and not a range.")
    if unknown_keys := [name for name in raw_value if name not in range_keys]:
        range_key = unknown_keys[0]
        raise UserError(
            f"{key}: a range has no '{range_key}'. {format_suggestion(range_key, range_keys)}"
        )
    low, high = (
        parse_value(field_spec, raw_value[bound]) if bound in raw_value else None
        for bound in range_keys[:2]
    )
    if low is None or high is None:
        raise UserError(f"{key}: a range needs low and high, as in {{low: 1, high: 4}}.")
    log = _convert_value(f"{key}: log", bool, raw_value.get("log", False))
    if low > high:
        raise UserError(f"{key}: low ({low}) is greater than high ({high}).")
    if log and low <= 0:
        raise UserError(f"{key}: a log range needs low > 0, not {low}.")
    if isinstance(low, int) and high - low > MAX_INTEGER_RANGE:
        raise UserError(f"{key}: high - low must be at most {MAX_INTEGER_RANGE:,}.")
    return Range(low, high, log) if low < high else Choices((low,))
