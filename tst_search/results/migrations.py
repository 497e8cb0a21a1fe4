"""Upgrades the JSON documents of earlier releases in memory. The files are not rewritten.

Format 1 is that of release 0.1.0. Keys that were added within format 2, such as `jackknife`, have
a default where they are parsed.
"""

from collections.abc import Mapping
from typing import Any

from tst_search.storage.json_fields import get_field

FORMAT = 2  # of search.json, unfinished.json and the trial records

# The keys that format 2 added, with the values that describe a format 1 search.
_GOAL_DEFAULTS = {"direction": "maximise", "select_on": "search"}
_OUTCOME_DEFAULTS = {"unmet": None, "pruned": None}
_EPOCH_DEFAULTS = {"eligible": True, "scoring_seconds": 0.0, "cpu_seconds": 0.0, "reused": False}


def upgrade_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the search.json `header` with a `goal`. Its `format` is unchanged.

    Raises:
        ValueError: `header` has no `format`, or has format 1 and no `objective`.
    """
    if get_field(header, "format", int) > 1:
        return header
    objective = get_field(header, "objective", str)
    return header | {"goal": {"objective": objective, "constraints": [], **_GOAL_DEFAULTS}}


def get_unrecorded_basis_keys(header: Mapping[str, Any]) -> set[str]:
    """Return the keys that the format of `header` omits from `basis`, even if the space has any."""
    return {"ablate"} if header["format"] == 1 else set()


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the trial `record` with the required keys of the current format.

    Raises:
        ValueError: `record` has format 1, and its `outcome` or `epochs` is missing or mistyped.
    """
    if record["format"] > 1:
        return record
    outcome = get_field(record, "outcome", dict)
    epochs = [
        _EPOCH_DEFAULTS | epoch for epoch in get_field(outcome, "epochs", list[dict[str, Any]])
    ]
    return add_role(record) | {"outcome": _OUTCOME_DEFAULTS | outcome | {"epochs": epochs}}


def upgrade_unfinished(document: dict[str, Any]) -> dict[str, Any]:
    """Return the unfinished.json `document` with the required keys of the current format.

    Raises:
        ValueError: `document` has format 1, and its `trials` is missing or mistyped.
    """
    if document["format"] > 1:
        return document
    trials = get_field(document, "trials", list[dict[str, Any]])
    return document | {"trials": [add_role(trial) for trial in trials]}


def add_role(trial: dict[str, Any]) -> dict[str, Any]:
    """Return the stored `trial` with a `role`. In format 1, only a final trial has an `origin`."""
    return {"role": "search" if trial.get("origin") is None else "final"} | trial
