"""The `when` key: dimensions that apply only with certain values of other keys."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tst_search.errors import UserError, format_suggestion, prefix_errors
from tst_search.space.distributions import Choices, Dimension, parse_dimension
from tst_search.space.keys import check_keys

MAX_BRANCHES = 1000
_EXAMPLE = "as in '- {if: {generator: editor}, set: {learning_rate: [0.004, 0.008]}}'"
_GLOBAL_KEYS = ("generator", "extra_losses")  # they determine which other keys exist


@dataclass(frozen=True)
class Rule:
    """An item of `when`. Its `dimensions` apply if each key of `conditions` has a listed value."""

    conditions: dict[str, Dimension]
    dimensions: dict[str, Dimension]

    def matches(self, values: Mapping[str, Any]) -> bool:
        """Return whether `values` satisfy every condition."""
        return all(
            key in values and dimension.contains(values[key])
            for key, dimension in self.conditions.items()
        )

    def to_json(self) -> dict[str, Any]:
        """Return the rule as a space file writes it."""
        return {
            name: {key: dimension.to_json() for key, dimension in part.items()}
            for name, part in (("if", self.conditions), ("set", self.dimensions))
        }


@dataclass(frozen=True)
class Branch:
    """The `dimensions` of the part of a space in which the tested keys have `tested_values`."""

    tested_values: dict[str, Any]
    dimensions: dict[str, Dimension]


def parse_rules(
    raw_rules: Any,
    dimensions: Mapping[str, Dimension],
    setting_fields: Mapping[str, Any],
    overridden_keys: Collection[str],
) -> list[Rule]:
    """Parse the value of `when`.

    Args:
        raw_rules: The unparsed list.
        dimensions: The space's unconditional dimensions.
        setting_fields: The dataclass field of each setting.
        overridden_keys: The keys that `--set` replaced. No rule sets one, and a rule that they
            make unreachable is dropped.

    Raises:
        UserError: If a rule is malformed, or can never apply.
    """
    if raw_rules in (None, ""):
        return []
    if not isinstance(raw_rules, list | tuple):
        raise UserError(f"when: expected a list of rules, {_EXAMPLE}.")
    rules: list[Rule] = []
    for number, raw_rule in enumerate(raw_rules, 1):
        with prefix_errors(f"when, rule {number}"):
            if not (
                isinstance(raw_rule, Mapping)
                and raw_rule.keys() == {"if", "set"}
                and all(isinstance(part, Mapping) and part for part in raw_rule.values())
            ):
                raise UserError(f"expected the two mappings 'if' and 'set', {_EXAMPLE}.")
            conditions = _parse_dimensions(raw_rule["if"], setting_fields)
            definitions = [dimensions, *(rule.dimensions for rule in rules)]
            if not _is_reachable(conditions, definitions, overridden_keys):
                continue
            raw_values = {k: v for k, v in raw_rule["set"].items() if k not in overridden_keys}
            tested_keys = {*conditions, *(key for rule in rules for key in rule.conditions)}
            for key in raw_values:
                if key in _GLOBAL_KEYS:
                    raise UserError(f"{key} cannot be conditional: set it outside 'when'.")
                if key in tested_keys:
                    raise UserError(f"{key} cannot be set after an 'if' has tested it.")
            rules.append(Rule(conditions, _parse_dimensions(raw_values, setting_fields)))
    return rules


def list_branches(dimensions: Mapping[str, Dimension], rules: Sequence[Rule]) -> list[Branch]:
    """Split the space of `dimensions` by the keys that `rules` test. The default branch is first.

    A later rule replaces the dimensions of an earlier one.
    """
    branches = [Branch({}, dict(dimensions))]
    for rule in rules:
        parents, branches = branches, []
        for parent in parents:
            keys = [
                k for k in rule.conditions if k in parent.dimensions.keys() - parent.tested_values
            ]
            for values in product(*(_list_default_first(parent.dimensions[key]) for key in keys)):
                tested_values = parent.tested_values | dict(zip(keys, values, strict=True))
                added_dimensions = rule.dimensions if rule.matches(tested_values) else {}
                branches.append(Branch(tested_values, parent.dimensions | added_dimensions))
                if len(branches) > MAX_BRANCHES:
                    raise UserError(
                        f"when: the keys in 'if' make over {MAX_BRANCHES:,} combinations, which "
                        "is the limit."
                    )
    return branches


def _list_default_first(dimension: Dimension) -> list[Any]:
    return [*dict.fromkeys([dimension.default, *dimension.values[: MAX_BRANCHES + 1]])]


def _parse_dimensions(
    raw_values: Mapping[str, Any], setting_fields: Mapping[str, Any]
) -> dict[str, Dimension]:
    check_keys(raw_values, list(setting_fields))
    return {key: parse_dimension(setting_fields[key], value) for key, value in raw_values.items()}


def _is_reachable(
    conditions: Mapping[str, Dimension],
    definitions: Sequence[Mapping[str, Dimension]],
    overridden_keys: Collection[str],
) -> bool:
    """Check `conditions` against the `definitions` of their keys.

    Returns False if an override excludes them, and raises `UserError` if the space itself does.
    """
    is_reachable = True
    for key, condition in conditions.items():
        dimensions = [definition[key] for definition in definitions if key in definition]
        if any(dimension.is_continuous for dimension in [condition, *dimensions]):
            raise UserError(f"'if' cannot test the continuous range of {key}: list its values.")
        if not dimensions and not overridden_keys:
            raise UserError(f"'if' tests {key}, which neither the space nor an earlier rule sets.")
        unknown = [v for v in condition.values if not any(d.contains(v) for d in dimensions)]
        is_reachable &= len(unknown) < len(condition.values)
        if unknown and dimensions and isinstance(condition, Choices) and key not in overridden_keys:
            choices = {str(v) for dimension in dimensions for v in dimension.values[:100]}
            raise UserError(
                f"{key} is never '{unknown[0]}' in this space. "
                + format_suggestion(unknown[0], choices)
            )
    return is_reachable
