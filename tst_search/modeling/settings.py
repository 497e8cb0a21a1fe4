"""The base class of self-validating settings dataclasses."""

import math
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal, get_args, get_origin

from tst_search.errors import UserError, format_suggestion


def make_bounded_field[T](
    default: T,
    *,
    exclusive_minimum: float = -math.inf,
    minimum: float = -math.inf,
    maximum: float = math.inf,
) -> T:
    """Return a numeric dataclass field with the default value `default`.

    Its value must be `> exclusive_minimum`, `>= minimum` and `<= maximum`.
    """
    return field(default=default, metadata={"bounds": (exclusive_minimum, minimum, maximum)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen, keyword-only dataclass. Each field is a key that a search space can set.

    Raises:
        UserError: If a value is outside its field's `Literal` choices or bounds.
    """

    def __post_init__(self) -> None:
        settings_class: type = type(self)
        for field_spec in _list_constrained_fields(settings_class):
            check_value(field_spec, getattr(self, field_spec.name))

    def get_unused_keys(self) -> set[str]:
        """Return the fields that have no effect, given the values of the other fields."""
        return set()

    def rewriting_only(self) -> set[str]:
        """Return the fields that only `rewrite` reads. With any, epochs are scored by `draft`."""
        return set()

    def get_shared_artifact_key(self) -> object:
        """Return a key for what `prepare` trains once per corpus, or a false value if nothing."""

    def get_extra_memory_gb(self) -> float:
        """Return the memory that a trial needs in addition to its generator's `memory_gb`."""
        return 0.0

    def list_pretrained_models(self) -> list[str]:
        """Return the names or paths of the pretrained models that these settings load."""
        return []

    def check_pretrained_models(self) -> None:
        """Raise `UserError` if a pretrained model is of the wrong kind. It loads no weights."""

    def get_active_values(self) -> dict[str, Any]:
        """Return the value of each field, except those in `get_unused_keys()`."""
        unused_keys = self.get_unused_keys()
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name not in unused_keys}


@cache
def _list_constrained_fields(settings_class: Any) -> list[Any]:
    specs = fields(settings_class)
    return [spec for spec in specs if "bounds" in spec.metadata or get_origin(spec.type) is Literal]


def check_value(field_spec: Any, value: Any) -> None:
    """Raise UserError if `value` is outside the choices or bounds of the field `field_spec`."""
    if "bounds" not in field_spec.metadata:
        if get_origin(field_spec.type) is Literal and value not in get_args(field_spec.type):
            suggestion = format_suggestion(value, get_args(field_spec.type))
            raise UserError(f"{field_spec.name}: '{value}' is unknown. {suggestion}")
        return
    exclusive_minimum, minimum, maximum = field_spec.metadata["bounds"]
    if not isinstance(value, (int, float)) or (
        exclusive_minimum < value < math.inf and minimum <= value <= maximum
    ):
        return
    for is_valid, expected in (
        (math.isfinite(value), "a finite number"),
        (value > exclusive_minimum, f"more than {exclusive_minimum}"),
        (value >= minimum, f"at least {minimum}"),
        (value <= maximum, f"at most {maximum}"),
    ):
        if not is_valid:
            raise UserError(f"{field_spec.name}: expected {expected}, not {value}.")
