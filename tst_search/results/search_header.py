"""search.json: what a search's results depend on, and whether a command may resume that search."""

from collections.abc import Mapping
from typing import Any

from tst_search.errors import UserError
from tst_search.evaluation.objective import Constraint, Objective
from tst_search.fingerprints import find_changed_modules
from tst_search.results.migrations import get_unrecorded_basis_keys, upgrade_header
from tst_search.space.distributions import Dimension, decode_dimension, merge_dimensions
from tst_search.storage.json_fields import get_field

_REQUIRED_KEYS: dict[str, Any] = {
    "id": str,
    "name": str,
    "signature": str,
    "basis": dict,
    "goal": dict,
}
_FIXED_BASIS_KEYS = ("seed", "dev")  # the other keys are the space, which may change
_GOAL_KEYS = {
    "objective": str | list[str],
    "direction": str | list[str],
    "constraints": list[str],
    "select_on": str,
}


def parse_header(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the `stored` header, upgraded. Raise `ValueError` for a missing or mistyped key."""
    header = upgrade_header(stored)
    for key, expected_type in _REQUIRED_KEYS.items():
        get_field(header, key, expected_type)
    for key, expected_type in _GOAL_KEYS.items():
        get_field(header["goal"], key, expected_type)
    return header


def parse_objective(header: Mapping[str, Any]) -> Objective:
    """Return the objective that is stored under `goal` in `header`."""
    stored = header["goal"]
    objectives, directions = (
        [value] if isinstance(value := stored[key], str) else value
        for key in ("objective", "direction")
    )
    constraints = tuple(map(Constraint.parse, stored["constraints"]))
    return Objective.from_lists(objectives, directions, constraints, stored["select_on"])


def get_parameters(header: Mapping[str, Any]) -> dict[str, Dimension]:
    """Return the distribution of each parameter that the search with `header` has ever had."""
    if "parameters" in header:
        return {name: decode_dimension(stored) for name, stored in header["parameters"].items()}
    dimensions = {k: decode_dimension(v) for k, v in header["basis"].items() if k != "ablate"}
    return {key: dimension for key, dimension in dimensions.items() if dimension.varies}


def list_space_changes(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    """Return the keys of `basis` that differ between the `stored` and `requested` headers."""
    old_values, new_values = stored["basis"], requested["basis"]
    keys = [key for key in old_values | new_values if key not in get_unrecorded_basis_keys(stored)]
    return [key for key in keys if old_values.get(key) != new_values.get(key)]


def update_header(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` header with the space of the compatible `requested` one."""
    # A header with no code fingerprints, or with another Python's, adopts the current ones.
    header = dict(stored)
    if code := stored.get("code", {}) | requested.get("code", {}):
        header["code"] = code
    if digests := stored.get("corpus_digests", {}) | requested.get("corpus_digests", {}):
        header["corpus_digests"] = digests
    if list_space_changes(stored, requested):
        parameters = merge_dimensions([get_parameters(stored), get_parameters(requested)])
        header |= {key: requested.get(key) for key in ("name", "basis", "bundled_space")}
        header["weights"] = stored.get("weights", {}) | requested.get("weights", {})
        header["parameters"] = {name: dimension.to_json() for name, dimension in parameters.items()}
    return header


def is_same_search(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> bool:
    """Return whether the `stored` and `requested` headers describe the same search."""
    finders = (_find_changed_settings, _find_changed_code, list_space_changes)
    return not any(find_changes(stored, requested) for find_changes in finders)


def check_compatible(stored: Mapping[str, Any], requested: Mapping[str, Any], path: str) -> None:
    """Raise `UserError` with the differences if `requested` cannot resume `stored` at `path`."""
    if settings := _find_changed_settings(stored, requested):
        raise UserError(
            f"{path} holds a search with another {', '.join(settings)}. Its "
            "results cannot be mixed with this one's: choose another --out."
        )
    if modules := _find_changed_code(stored, requested):
        raise UserError(
            f"The code in {', '.join(modules)} has changed since the search in {path} "
            "began, so their results cannot be mixed: undo the edit, or choose another --out."
        )


def _find_changed_code(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    return find_changed_modules(stored.get("code", {}), requested.get("code", {}))


def _find_changed_settings(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    old_values, new_values = (
        {key: header["basis"].get(key) for key in _FIXED_BASIS_KEYS}
        | header["goal"]
        | {"corpus or evaluator": header["signature"]}
        for header in (stored, requested)
    )
    # A changed space may start or stop reading the pairs or the raw text.
    for key in stored.get("corpus_digests", {}).keys() & requested.get("corpus_digests", {}).keys():
        old_values[key], new_values[key] = (h["corpus_digests"][key] for h in (stored, requested))
    old_weights, new_weights = stored.get("weights", {}), requested.get("weights", {})
    return [
        key for key in old_values | new_values if old_values.get(key) != new_values.get(key)
    ] + [
        f"version of {name}'s weights"
        for name in sorted(old_weights.keys() & new_weights.keys())
        if old_weights[name] != new_weights[name]
    ]
