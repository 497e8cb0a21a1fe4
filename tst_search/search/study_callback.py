"""Keeps optuna.db current while a search runs."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from optuna.exceptions import OptunaError
from sqlalchemy.exc import SQLAlchemyError

from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.state import SearchState
from tst_search.search.study_database import DATABASE_FILE, StudyDatabase, open_study_database
from tst_search.training.trial_result import EpochResult

log = logging.getLogger(__name__)

_DATABASE_ERRORS = (OptunaError, SQLAlchemyError, sqlite3.Error, OSError, RuntimeError, ValueError)
_LOCK_TIMEOUT_SECONDS = 30.0  # `ui` or `load_results` may be updating the study


class StudyCallback(SearchCallback):
    """Writes each change to the study of `run_directory`.

    The study is derived from the records, so an error only suspends the updates until the next
    trial ends.
    """

    def __init__(self, run_directory: RunDirectory) -> None:
        self._run_directory, self._exit_stack = run_directory, ExitStack()
        self._database: StudyDatabase | None = None
        self._has_warned = False

    def on_search_start(self, search: SearchState) -> None:
        self._sync(search)

    def on_trial_scheduled(
        self, search: SearchState, trial: ScheduledTrial, *, is_resumed: bool
    ) -> None:
        self._update_trial(search, trial)

    def on_epoch_end(self, search: SearchState, trial_id: int, epoch: EpochResult) -> None:
        self._update_trial(search, search.running[trial_id].scheduled)

    def on_trial_pause(self, search: SearchState, trial_id: int, reason: str) -> None:
        self._update_trial(search, next(t for t in search.paused if t.trial == trial_id))

    def on_trial_end(self, search: SearchState, record: TrialRecord) -> None:
        if self._database:
            self._update_trial(search, record)
        else:
            self._sync(search)

    def on_search_end(self, search: SearchState, *, is_aborted: bool) -> None:
        if self._database or not is_aborted:
            self._sync(search, has_ended=True)
        self._exit_stack.close()

    def _sync(self, search: SearchState, *, has_ended: bool = False) -> None:
        with self._suspend_on_error():
            self._database = self._database or self._exit_stack.enter_context(
                open_study_database(self._run_directory, _LOCK_TIMEOUT_SECONDS)
            )
            running = [] if has_ended else list(search.running.values())
            paused = search.unfinished if has_ended else search.paused
            self._database.sync(search.records, paused=paused, running=running)

    def _update_trial(self, search: SearchState, trial: ScheduledTrial) -> None:
        if self._database:
            with self._suspend_on_error():
                running_trial = search.running.get(trial.trial)
                epochs = running_trial.epochs if running_trial else None
                if not self._database.update_trial(trial, epochs):
                    self._sync(search)

    @contextmanager
    def _suspend_on_error(self) -> Iterator[None]:
        try:
            yield
        except _DATABASE_ERRORS as error:
            self._database = None
            self._exit_stack.close()
            cause = str(error.__cause__ or error).partition("\n")[0]
            if not self._has_warned:
                log.warning(
                    "%s could not be updated (%s). The search goes on.", DATABASE_FILE, cause
                )
            self._has_warned = True
