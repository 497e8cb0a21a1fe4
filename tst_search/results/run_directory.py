"""Opens, reads and writes the output directory of a search. docs/results.md lists its files."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count, filterfalse
from pathlib import Path
from typing import Any
from uuid import uuid4

from tst_search.console import format_count
from tst_search.errors import DamagedFileError, UserError
from tst_search.evaluation.objective import Objective
from tst_search.hashing import compute_hash
from tst_search.modeling.model_files import DESCRIPTION_FILE, WEIGHTS_FILE
from tst_search.results import holdout_predictions
from tst_search.results.migrations import FORMAT, upgrade_record, upgrade_unfinished
from tst_search.results.model_store import BEST_DIRECTORY, MODELS_DIRECTORY, ModelStore
from tst_search.results.ownership import (
    HOLDOUT_PREDICTION_KEYS,
    check_replaceable,
    delete_partial_files,
)
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.results import FORMAT as RESULTS_FORMAT
from tst_search.results.results import Results
from tst_search.results.results_file import PublishedResults, ResultsEncoder
from tst_search.results.search_header import (
    check_compatible,
    is_same_search,
    list_space_changes,
    parse_header,
    parse_objective,
    update_header,
)
from tst_search.storage.atomic_io import encode_json
from tst_search.storage.backends import LocalStorage, open_storage
from tst_search.storage.cache import get_cache_directory
from tst_search.storage.json_fields import get_field
from tst_search.storage.locks import acquire_lease, lock_directory
from tst_search.training.checkpoint import CHECKPOINT_DIRECTORY, CheckpointStore

log = logging.getLogger(__name__)

_HEADER_FILE = "search.json"
_UNFINISHED_FILE = "unfinished.json"
_RESULTS_FILE = "results.json"
_TRIALS_DIRECTORY = "trials"
_FAILED_DIRECTORY = "failed"
# A new search requires that none of these exists.
_RESERVED_NAMES = (
    _TRIALS_DIRECTORY,
    _UNFINISHED_FILE,
    _RESULTS_FILE,
    CHECKPOINT_DIRECTORY,
    BEST_DIRECTORY,
    MODELS_DIRECTORY,
    holdout_predictions.FILE_NAME,
)
# The files that a resumed search replaces, with the keys that identify each as tst-search's.
_REPLACED_FILES = {
    _UNFINISHED_FILE: ("trials",),
    _RESULTS_FILE: ("trials",),
    holdout_predictions.FILE_NAME: HOLDOUT_PREDICTION_KEYS,
}
_READ_THREAD_COUNT = 16  # hides an object store's latency per record


class RunDirectory:
    """The output directory of a search, at a local path or an object store's URI.

    Attributes:
        storage: Access to its files.
        user_path: Its path or URI, for messages.
        local_path: The directory of its lock and its databases; for a URI, in the cache.
        model_store: The models in `best/` and `models/`.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.storage = storage = open_storage(location)
        self.user_path: Path | str
        if isinstance(storage, LocalStorage):
            self.user_path, self.local_path = storage.user_path, storage.path
        else:
            self.user_path = uri = storage.format_path()
            name = re.sub(r"\W", "-", uri.partition("?")[0].rpartition("/")[2])
            self.local_path = get_cache_directory() / "searches" / compute_hash(uri) / name
        self.model_store = ModelStore(storage)
        self._results_encoder = ResultsEncoder()

    @property
    def has_search(self) -> bool:
        """Whether search.json, or its copy in unfinished.json, exists."""
        return self.storage.exists(_HEADER_FILE) or self._read_header_copy() is not None

    @cached_property
    def header(self) -> dict[str, Any]:
        """The content of search.json or its copy. Raises `UserError` if both are unusable."""
        header = self._read_if_intact(_HEADER_FILE, parse_header) or self._read_header_copy()
        if header is None:
            raise UserError(
                f"{self.storage.format_path(_HEADER_FILE)} is damaged, or was not written by "
                "tst-search. Restore it from a backup, or choose another --out. A model in best/ "
                "still works."
            )
        return header

    @property
    def objective(self) -> Objective:
        """The objective that is stored in the header."""
        return parse_objective(self.header)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory for the block. Raise `DirectoryLockedError` if it is in use."""
        is_local = isinstance(self.storage, LocalStorage)
        lease = nullcontext() if is_local else acquire_lease(self.storage)
        with lock_directory(self.local_path, self.storage.format_path()), lease:
            yield

    def open(self, *, objective: Objective, **header: Any) -> list[TrialRecord]:
        """Start a search in this directory, or resume the stored one if it is compatible.

        Args:
            objective: The objective of the search.
            **header: The other keys of search.json. `name`, `signature` and `basis` are required.

        Returns:
            The records of the trials that have ended.

        Raises:
            UserError: The directory holds an incompatible search, a damaged record or winner, or a
                user's file that the search would replace.
        """
        header["goal"] = objective.to_dict()
        storage, records = self.storage, []
        if self.has_search:
            for name, keys in _REPLACED_FILES.items():
                check_replaceable(storage, name, keys)
            records = self.read_records()
            # A search with only failed trials restarts, so that the user can correct its space.
            if self.has_results(records) or (not records and is_same_search(self.header, header)):
                check_compatible(self.header, header, str(self.user_path))
                self._prepare_to_resume(header, records)
                return records
        elif existing_name := next(filter(storage.exists, _RESERVED_NAMES), None):
            raise UserError(
                f"{storage.format_path(existing_name)} is not from a search: choose another --out."
            )
        trial_ids = [record.trial for record in records]
        for name in (_RESULTS_FILE, _UNFINISHED_FILE, *map(_get_record_name, trial_ids)):
            storage.delete(name)
        self.model_store.delete_models(trial_ids)
        self.header = {"format": FORMAT, "id": uuid4().hex, **header}
        storage.write(_HEADER_FILE, encode_json(self.header))
        return []

    def has_results(self, records: list[TrialRecord]) -> bool:
        """Return whether the search of `records` has a checkpoint or a non-failed trial."""
        return (
            any(record.state != "failed" for record in records)
            or any(row["state"] != "failed" for row in self.find_deleted_trials(records))
            or bool(self.read_unfinished(records)[0] and not CheckpointStore(self.storage).is_empty)
        )

    def list_record_names(self) -> list[str]:
        """Return the storage name of each trial record, such as `trials/0007.json`."""
        names = self.storage.list_files(_TRIALS_DIRECTORY)
        return [
            f"{_TRIALS_DIRECTORY}/{name}" for name in names if re.fullmatch(r"\d{4,}\.json", name)
        ]

    def read_records(self) -> list[TrialRecord]:
        """Return all records by trial ID. Raise `UserError` if one is damaged or lacks a key."""
        is_local = isinstance(self.storage, LocalStorage)
        with ThreadPoolExecutor(1 if is_local else _READ_THREAD_COUNT) as pool:
            records = [*pool.map(self._read_record, self.list_record_names())]
        return sorted(records, key=lambda record: record.trial)

    def add_record(self, record: TrialRecord) -> None:
        """Write `record` to trials/NNNN.json."""
        self._write_json(_get_record_name(record.trial), record.to_json())

    def archive_record(self, record: TrialRecord) -> None:
        """Move `record` to failed/NNNN-K.json, for the trial's K-th failed attempt."""
        names = (f"{_FAILED_DIRECTORY}/{record.trial:04}-{attempt}.json" for attempt in count(1))
        self._write_json(next(filterfalse(self.storage.exists, names)), record.to_json())
        self.storage.delete(_get_record_name(record.trial))

    def read_unfinished(self, records: list[TrialRecord]) -> tuple[list[ScheduledTrial], float]:
        """Return the scheduled trials that are not in `records`, and the seconds elapsed so far."""
        trials, elapsed = self._read_if_intact(_UNFINISHED_FILE, _parse_unfinished) or ([], 0.0)
        ended_ids = {record.trial for record in records}
        elapsed = max([elapsed, *(record.elapsed for record in records)])
        return [trial for trial in trials if trial.trial not in ended_ids], elapsed

    def write_unfinished(self, trials: Iterable[ScheduledTrial], elapsed: float) -> None:
        """Write `trials`, the `elapsed` seconds and a copy of search.json to unfinished.json."""
        stored_trials = [trial.to_json() for trial in trials]
        self._write_json(
            _UNFINISHED_FILE, {"elapsed": elapsed, "trials": stored_trials, "search": self.header}
        )

    def find_deleted_trials(self, records: Sequence[TrialRecord]) -> list[dict[str, Any]]:
        """Return the rows of results.json whose trials are not in `records`."""
        recorded_ids = {record.trial for record in records}
        rows = self._read_published_results().trial_rows
        return [row for row in rows if row["trial"] not in recorded_ids]

    def check_model(self, trial: int) -> None:
        """Raise `UserError`, naming the file and the remedy, if the model of `trial` is damaged."""
        if name := self.model_store.find_damaged_file(trial):
            raise UserError(
                f"{self.storage.format_path(name)} is damaged or missing, and it belongs to the "
                f"best trial, {trial}. Restore it from a backup, or delete "
                f"{self.storage.format_path(_get_record_name(trial))} and run the search's command "
                "again to retrain that trial."
            )

    def read(self, *, verify: bool = True) -> Results:
        """Return the current results, with the holdout scores if the search has ended.

        Raises:
            UserError: The header or a record is damaged, or, with `verify`, the winner's model.
        """
        results = self.build_results(self.read_records())
        published = self._read_published_results()
        # A running search deletes model.json first when it replaces the model.
        has_model = all(
            self.storage.exists(f"{BEST_DIRECTORY}/{n}") for n in (DESCRIPTION_FILE, WEIGHTS_FILE)
        )
        if verify and has_model:
            self._check_published_winner(published, results.trials)
        results = replace(results, baselines=published.baselines)
        if published.holdout and results.best and results.best.trial == published.best_trial:
            by_direction = published.holdout_by_direction
            return replace(results, holdout=published.holdout, holdout_by_direction=by_direction)
        return results

    def build_results(self, records: list[TrialRecord]) -> Results:
        """Return the results of `records`, without holdout scores or baselines."""
        return Results(
            output_directory=self.user_path,
            search_objective=self.objective,
            signature=self.header["signature"],
            trials=sorted(records, key=lambda record: record.trial),
            model_trial_ids=self.model_store.list_trials(),
        )

    def publish(self, results: Results) -> None:
        """Update `best/` and results.json to match `results`. It is idempotent."""
        if results.best:
            self.model_store.set_best(results.best.trial)
        self.storage.write(_RESULTS_FILE, self._results_encoder.encode(results))

    def _prepare_to_resume(self, header: Mapping[str, Any], records: list[TrialRecord]) -> None:
        """Check the winner's model, and rebuild search.json and unfinished.json if necessary."""
        storage = self.storage
        self._check_published_winner(self._read_published_results(), records)
        if changed_keys := list_space_changes(self.header, header):
            log.info(
                "The space has changed (%s). The search keeps its %s, and samples new ones as far "
                "as --trials and --time allow.",
                ", ".join(changed_keys),
                format_count(len(records), "trial"),
            )
        updated_header = update_header(self.header, header)
        if updated_header != self.header or not self._read_if_intact(_HEADER_FILE, parse_header):
            check_replaceable(storage, _HEADER_FILE, ("signature",))
            self.header = updated_header
            storage.write(_HEADER_FILE, encode_json(self.header))
        is_intact = self._read_if_intact(_UNFINISHED_FILE, _parse_unfinished) is not None
        if not is_intact and storage.exists(_UNFINISHED_FILE):
            log.warning("%s is damaged, and is rebuilt.", storage.format_path(_UNFINISHED_FILE))
        if not is_intact or self._read_header_copy() != self.header:
            self.write_unfinished(*self.read_unfinished(records))
        delete_partial_files(self.local_path)

    def _check_published_winner(
        self, published: PublishedResults, records: Sequence[TrialRecord]
    ) -> None:
        """Check the model that best/ should hold, unless its trial's record was deleted."""
        trial = (
            self.model_store.best_trial if published.best_trial is None else published.best_trial
        )
        if trial is not None and any(record.trial == trial for record in records):
            self.check_model(trial)

    def _read_record(self, name: str) -> TrialRecord:
        remedy = "Delete it, and the search's command runs that trial again."
        path = self.storage.format_path(name)
        try:
            stored = self.storage.read_json(name, FORMAT)
        except DamagedFileError:
            raise UserError(f"{path} is damaged. {remedy}") from None
        try:
            return TrialRecord.from_json(upgrade_record(stored))
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}. {remedy}") from None

    def _read_header_copy(self) -> dict[str, Any] | None:
        return self._read_if_intact(_UNFINISHED_FILE, lambda stored: parse_header(stored["search"]))

    def _read_published_results(self) -> PublishedResults:
        published = self._read_if_intact(_RESULTS_FILE, PublishedResults.from_json, RESULTS_FORMAT)
        return published or PublishedResults()

    def _read_if_intact[T](
        self, name: str, parse: Callable[[dict[str, Any]], T], newest_format: int = FORMAT
    ) -> T | None:
        """Parse the rebuildable JSON file `name`. Return None if it is missing or damaged."""
        if self.storage.exists(name):
            with suppress(DamagedFileError):
                # Its other errors, such as that of a newer format, must reach the user.
                stored = self.storage.read_json(name, newest_format)
                with suppress(KeyError, TypeError, ValueError):
                    return parse(stored)
        return None

    def _write_json(self, name: str, document: dict[str, Any]) -> None:
        self.storage.write(name, encode_json({"format": FORMAT, **document}))


def _get_record_name(trial: int) -> str:
    return f"{_TRIALS_DIRECTORY}/{trial:04}.json"


def _parse_unfinished(stored: dict[str, Any]) -> tuple[list[ScheduledTrial], float]:
    trials = get_field(upgrade_unfinished(stored), "trials", list)
    return [*map(ScheduledTrial.from_json, trials)], get_field(stored, "elapsed", float)
