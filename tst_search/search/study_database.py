"""optuna.db: the search as a study in Optuna's SQLite storage. It is derived from the records.

Trial N of the search is trial N of the study, with its measured values.
"""

import logging
import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from tst_search.errors import UserError
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.search import trial_values
from tst_search.search.state import RunningTrial
from tst_search.search.study_parameters import StudyParameters
from tst_search.search.study_tables import StudyTables
from tst_search.space.optuna_distributions import silence_optuna
from tst_search.storage.sqlite_files import find_backup_path, format_sqlite_uri, is_corrupt
from tst_search.training.trial_result import EpochResult

log = logging.getLogger(__name__)

DATABASE_FILE = "optuna.db"
_LOCK_FILE = ".optuna.lock"
_SEARCH_KEY = "tst_search:id"  # a system attribute of the study
_VERSION_KEY = "tst_search:version"  # of each trial


def sync_study_database(run_directory: RunDirectory) -> Path:
    """Update the optuna.db of `run_directory` from its records, and return the local path.

    A search that is running on this machine updates the file itself, and it is left as it is.
    """
    with suppress(Timeout), open_study_database(run_directory, timeout=0) as database:
        records = run_directory.read_records()
        database.sync(records, paused=run_directory.read_unfinished(records)[0])
    return run_directory.local_path / DATABASE_FILE


def load_study(location: Path | str) -> optuna.Study:
    """Return the up-to-date study of the search at `location`."""
    storage = RDBStorage(format_sqlite_uri(sync_study_database(RunDirectory(location))))
    if (study := _find_study(storage)) is None:
        raise UserError(f"The search in {location} has not created its study yet.")
    return optuna.load_study(study_name=study.study_name, storage=storage)


@contextmanager
def open_study_database(run_directory: RunDirectory, timeout: float) -> Iterator[StudyDatabase]:
    """Yield the writer of optuna.db. Raise `Timeout` if another holds it for `timeout` seconds."""
    path = run_directory.local_path / DATABASE_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(_LOCK_FILE), timeout=timeout):
        if path.exists() and is_corrupt(path):
            backup_path = path.rename(find_backup_path(path))
            log.warning(
                "%s is damaged, and is rebuilt. The old file is %s.", path, backup_path.name
            )
        study_id = _create_study(path, run_directory)
        with closing(sqlite3.connect(path)) as connection:
            yield StudyDatabase(run_directory, path, StudyTables(connection, study_id))


class StudyDatabase:
    """Writes the search in `run_directory` to `tables`, which are in the file `path`."""

    def __init__(self, run_directory: RunDirectory, path: Path, tables: StudyTables) -> None:
        self._header, self._objective = run_directory.header, run_directory.objective
        self._path, self._tables = path, tables
        self._parameters = StudyParameters(self._header, [])

    def sync(
        self,
        records: Sequence[TrialRecord],
        *,
        paused: Sequence[ScheduledTrial],
        running: Sequence[RunningTrial] = (),
    ) -> None:
        """Make the study match these trials, and write only those that differ."""
        trials = {t.trial: t for t in (*records, *paused, *(r.scheduled for r in running))}
        running_epochs = {trial.scheduled.trial: trial.epochs for trial in running}
        self._parameters = StudyParameters(self._header, trials.values())
        stored = self._tables.read_attribute(_VERSION_KEY)
        if any(version is None for _, version in stored.values()):
            backup_path = find_backup_path(self._path)
            with closing(sqlite3.connect(self._path)) as connection:
                connection.execute("VACUUM INTO ?", [str(backup_path)])
            log.warning("Trials that were added to %s are now in %s.", self._path, backup_path.name)
        trial_count = max(trials, default=-1) + 1
        outdated_trials = [
            self._build_trial(number, trial, running_epochs.get(number))
            for number in range(trial_count)
            for trial in [trials.get(number)]
            if stored.get(number)
            != (_get_state(trial, number in running_epochs).name, self._get_version(trial))
        ]
        self._tables.write_trials(outdated_trials, trial_count)

    def update_trial(self, trial: ScheduledTrial, epochs: Sequence[EpochResult] | None) -> bool:
        """Write `trial`, whose `epochs` are None unless it runs. False asks for a `sync`."""
        is_writable = self._parameters.contains_params(trial) and not self._tables.is_unmarked(
            trial.trial, _VERSION_KEY
        )
        if is_writable:
            self._tables.write_trials([self._build_trial(trial.trial, trial, epochs)])
        return is_writable

    def _get_version(self, trial: ScheduledTrial | None) -> str:
        """Return a string that changes whenever the stored form of `trial` is outdated."""
        times = (trial.started, trial.elapsed) if isinstance(trial, TrialRecord) else None
        return f"{self._parameters.digest} {trial and trial.key} {times}"

    def _build_trial(
        self, number: int, trial: ScheduledTrial | None, epochs: Sequence[EpochResult] | None
    ) -> FrozenTrial:
        """Return `trial` as Optuna's. None, for a deleted record, keeps later numbers aligned."""
        fields: dict[str, Any] = {"user_attrs": {"reason": "its record is missing"}}
        if trial:
            params = self._parameters.get_params(trial)
            attributes = {"name": trial.name, "role": trial.role, "seed": trial.seed}
            fields = {
                "params": params,
                "distributions": {name: self._parameters.distributions[name] for name in params},
                "intermediate_values": self._get_curve(trial, epochs or []),
                "user_attrs": attributes | trial.optuna_attributes.get("user", {}),
            }
        if isinstance(trial, TrialRecord):
            reason = {"reason": trial.reason} if trial.reason else {}
            fields |= self._describe_result(trial)
            fields["user_attrs"] = trial.metrics | reason | fields["user_attrs"]
        optuna_trial = create_trial(
            state=_get_state(trial, epochs is not None),
            system_attrs={_VERSION_KEY: self._get_version(trial)},
            **fields,
        )
        optuna_trial.number = number
        if trial:
            optuna_trial.datetime_start = datetime.fromtimestamp(trial.started)
        if isinstance(trial, TrialRecord):
            end_time = trial.started + trial.result.seconds
            optuna_trial.datetime_complete = datetime.fromtimestamp(end_time)
        return optuna_trial

    def _describe_result(self, record: TrialRecord) -> dict[str, Any]:
        objective, state = self._objective, trial_values.get_state(record)
        curve = self._get_curve(record, record.result.epochs)
        fields: dict[str, Any] = {"intermediate_values": curve}
        if state != TrialState.FAIL:
            fields["constraints"] = trial_values.compute_constraints(record, objective)
            if state == TrialState.COMPLETE or record.metrics.keys() >= {*objective.objectives}:
                scores = zip(
                    objective.signs, objective.to_signed_scores(record.metrics), strict=True
                )
                fields["values"] = [sign * score for sign, score in scores]
        return fields

    def _get_curve(self, trial: ScheduledTrial, epochs: Sequence[EpochResult]) -> dict[int, float]:
        metric = self._objective.get_epoch_metric(trial.config.get("epoch_metric", "objective"))
        return {epoch.number: epoch.metrics[metric] for epoch in epochs if metric in epoch.metrics}


def _get_state(trial: ScheduledTrial | None, is_running: bool) -> TrialState:
    if isinstance(trial, TrialRecord):
        return trial_values.get_state(trial)
    if trial is None:
        return TrialState.FAIL
    return TrialState.RUNNING if is_running else TrialState.WAITING


def _find_study(storage: RDBStorage) -> Any:
    """Return the summary of a search's study in `storage`, or None. A user's are not touched."""
    return next((s for s in storage.get_all_studies() if _SEARCH_KEY in s.system_attrs), None)


def _create_study(path: Path, run_directory: RunDirectory) -> int:
    """Create the study of `run_directory` in `path` if it is missing, and return its ID."""
    header, objective = run_directory.header, run_directory.objective
    storage = RDBStorage(format_sqlite_uri(path))
    try:
        if summary := _find_study(storage):
            study_id = storage.get_study_id_from_name(summary.study_name)
            if summary.system_attrs[_SEARCH_KEY] == header["id"]:
                return study_id
            storage.delete_study(study_id)  # of a search that restarted after only failures
        name = header["name"]
        if name in optuna.get_all_study_names(storage):
            if storage.get_n_trials(study_id := storage.get_study_id_from_name(name)):
                name += f" {header['id'][:8]}"  # a user's study has the name
            else:
                storage.delete_study(study_id)  # its creation was interrupted
        with silence_optuna():
            directions = trial_values.get_directions(objective)
            study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        study_id = storage.get_study_id_from_name(name)
        storage.set_study_system_attr(study_id, _SEARCH_KEY, header["id"])
        for key, value in (objective.to_dict() | {"signature": header["signature"]}).items():
            study.set_user_attr(key, value)
        if objective.has_several:  # with one, it would rename the data frame's `value`
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                study.set_metric_names(list(objective.objectives))
        return study_id
    finally:
        storage.remove_session()
        storage.engine.dispose()
