"""Writes trials to the tables of Optuna's SQLite storage.

Optuna's own API cannot replace a finished trial, and takes about 50 ms to add one. Its schema is
versioned, and the tests read every field back through Optuna.
"""

import json
import math
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any

from optuna.distributions import distribution_to_json
from optuna.trial import FrozenTrial

# The columns after `trial_id` of each table that has a trial's details.
_COLUMNS = {
    "trial_params": "param_name, param_value, distribution_json",
    "trial_values": "objective, value, value_type",
    "trial_intermediate_values": "step, intermediate_value, intermediate_value_type",
    "trial_user_attributes": "key, value_json",
    "trial_system_attributes": "key, value_json",
}
_ATTRIBUTE_QUERY = (
    "SELECT number, state, value_json FROM trials LEFT JOIN trial_system_attributes AS a "
    "ON a.trial_id = trials.trial_id AND a.key = ? WHERE study_id = ?"
)
_INFINITE_TYPES = {math.inf: "INF_POS", -math.inf: "INF_NEG"}


class StudyTables:
    """The trials of the study `study_id`. Each write is one transaction on `connection`."""

    def __init__(self, connection: sqlite3.Connection, study_id: int) -> None:
        self._connection, self._study_id = connection, study_id

    def read_attribute(self, key: str) -> dict[int, tuple[str, Any]]:
        """Return each trial's state name and its system attribute `key` or None, by number."""
        rows = self._connection.execute(_ATTRIBUTE_QUERY, (key, self._study_id))
        return {number: (state, text and json.loads(text)) for number, state, text in rows}

    def is_unmarked(self, number: int, key: str) -> bool:
        """Return whether trial `number` exists, but lacks the system attribute `key`."""
        query = f"{_ATTRIBUTE_QUERY} AND number = ? AND value_json IS NULL"
        return bool(self._connection.execute(query, (key, self._study_id, number)).fetchall())

    def write_trials(self, trials: Iterable[FrozenTrial], trial_count: int | None = None) -> None:
        """Add or replace `trials`, by their numbers. Delete any from `trial_count` on."""
        connection, encode_distribution = self._connection, cache(distribution_to_json)
        with connection:
            trial_ids = dict(
                connection.execute(
                    "SELECT number, trial_id FROM trials WHERE study_id = ?", (self._study_id,)
                )
            )
            for number, trial_id in trial_ids.items():
                if trial_count is not None and number >= trial_count:
                    self._delete_rows(trial_id)
            for trial in trials:
                if (trial_id := trial_ids.get(trial.number)) is not None:
                    self._delete_rows(trial_id)
                times = map(_encode_time, (trial.datetime_start, trial.datetime_complete))
                trial_id = connection.execute(
                    "INSERT INTO trials (trial_id, number, study_id, state, datetime_start, "
                    "datetime_complete) VALUES (?, ?, ?, ?, ?, ?)",
                    (trial_id, trial.number, self._study_id, trial.state.name, *times),
                ).lastrowid
                params = [
                    (name, d.to_internal_repr(trial.params[name]), encode_distribution(d))
                    for name, d in trial.distributions.items()
                ]
                details: list[list[tuple[Any, ...]]] = [
                    params,
                    [(i, *_encode_value(value)) for i, value in enumerate(trial.values or ())],
                    [(step, *_encode_value(v)) for step, v in trial.intermediate_values.items()],
                    [(key, json.dumps(value)) for key, value in trial.user_attrs.items()],
                    [(key, json.dumps(value)) for key, value in trial.system_attrs.items()],
                ]
                for (table, columns), rows in zip(_COLUMNS.items(), details, strict=True):
                    placeholders = ", ?" * len(columns.split(","))
                    connection.executemany(
                        f"INSERT INTO {table} (trial_id, {columns}) VALUES (?{placeholders})",
                        [(trial_id, *row) for row in rows],
                    )

    def _delete_rows(self, trial_id: int) -> None:
        for table in (*_COLUMNS, "trials"):
            self._connection.execute(f"DELETE FROM {table} WHERE trial_id = ?", (trial_id,))


def _encode_value(value: float) -> tuple[float | None, str]:
    return (None, _INFINITE_TYPES[value]) if math.isinf(value) else (value, "FINITE")


def _encode_time(local_time: datetime | None) -> str | None:
    return f"{local_time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}" if local_time else None
