"""Logs a search to MLflow while it runs, on a thread that the search never waits for."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tst_search.corpus.corpus import Corpus
from tst_search.errors import UserError
from tst_search.hashing import compute_hash
from tst_search.results.model_store import BEST_DIRECTORY
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.results import Results
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.state import RunningTrial, SearchState
from tst_search.tracking import schema
from tst_search.tracking.environment import configure_mlflow, redact_credentials
from tst_search.tracking.search_runs import SearchRuns
from tst_search.tracking.store import TrackingStore
from tst_search.training.step_monitor import StepReport
from tst_search.training.trial_result import EpochResult

log = logging.getLogger(__name__)

UPDATE_INTERVAL_SECONDS = 3.0  # between the end of one update and the start of the next
RETRY_INTERVAL_SECONDS = 10.0  # the same, after a failed update
_MAX_QUEUED_REPORTS = 50_000  # during an outage, older step reports are dropped


@dataclass(frozen=True, kw_only=True)
class _Snapshot:
    """The state that MLflow should show. A later snapshot supersedes an earlier one."""

    records: Sequence[TrialRecord]
    attempts: Mapping[int, RunningTrial] = field(default_factory=dict)  # started, with no record
    paused_ids: frozenset[int] = frozenset()
    results: Results | None = None  # set once the search has ended, with `status`
    status: str = "RUNNING"


class MlflowLogger(SearchCallback):
    """Logs on a background thread. Each update adds what MLflow lacks, so it is idempotent.

    A tracking error never stops the search: `close` reports it. MLflow's environment variables
    stay changed until `close`.

    Args:
        run_directory: The search to log.
        uri: The tracking URI. Defaults to MLFLOW_TRACKING_URI, then to the search's mlflow.db.
        corpus: The search's corpus. Without it, the logged dataset has only a name and a digest.
        corpus_source: The path or name from which `corpus` was loaded.
        trust_code: If false, a winner with a `module:Class` generator is not logged as a model,
            because that imports the module.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        uri: str | None = None,
        *,
        corpus: Corpus | None = None,
        corpus_source: object = None,
        trust_code: bool = True,
    ) -> None:
        self._run_directory, self._trust_code = run_directory, trust_code
        self._store = TrackingStore(run_directory, uri)
        self._dataset = schema.get_dataset(run_directory.header, corpus, corpus_source)
        self._attempts: dict[int, RunningTrial] = {}
        # Shared with the thread, under `_condition`.
        self._condition, self._is_closing = threading.Condition(), threading.Event()
        self._snapshot: _Snapshot | None = None
        self._reports: deque[tuple[int, StepReport]] = deque(maxlen=_MAX_QUEUED_REPORTS)
        # Only the thread writes these.
        self._runs: SearchRuns | None = None
        self._error: Exception | None = None

        self._environment = ExitStack()
        self._environment.enter_context(configure_mlflow(self._store.uri))
        self._thread = threading.Thread(target=self._run_updates, name="mlflow", daemon=True)
        self._thread.start()

    def on_search_start(self, search: SearchState) -> None:
        """Queue the creation of the parent run, and the records of a resumed `search`."""
        self._enqueue_state(search)

    def on_trial_start(self, search: SearchState, trial: ScheduledTrial) -> None:
        """Queue the creation or resumption of the run of `trial`."""
        self._attempts[trial.trial] = search.running[trial.trial]
        self._enqueue_state(search)

    def on_step_report(self, search: SearchState, trial_id: int, report: StepReport) -> None:
        """Queue `report` for the run of trial `trial_id`."""
        with self._condition:
            self._reports.append((trial_id, report))
            self._enqueue_state(search)

    def on_epoch_end(self, search: SearchState, trial_id: int, epoch: EpochResult) -> None:
        """Queue `epoch`, and any earlier one that trial `trial_id` restored from a checkpoint."""
        self._enqueue_state(search)

    def on_trial_pause(self, search: SearchState, trial_id: int, reason: str) -> None:
        """Queue the `paused` state for the run of trial `trial_id`."""
        self._enqueue_state(search)

    def on_trial_end(self, search: SearchState, record: TrialRecord) -> None:
        """Queue `record`, which ends its trial's run."""
        self._attempts.pop(record.trial, None)
        self._enqueue_state(search)

    def sync(self, results: Results, status: str = "RUNNING") -> None:
        """Queue the trials of `results`. Any `status` but `RUNNING` also ends the parent run."""
        attempts = self._copy_attempts()
        self._enqueue_snapshot(
            _Snapshot(
                records=results.trials,
                attempts=attempts,
                paused_ids=frozenset(attempts),
                results=None if status == "RUNNING" else results,
                status=status,
            )
        )

    def close(self) -> None:
        """Wait for the queued update, restore the environment, and warn if that update failed."""
        if self._is_closing.is_set():
            return
        with self._environment:
            with self._condition:
                self._is_closing.set()
                self._condition.notify()
            self._thread.join()
        if self._error:
            log.warning(
                "MLflow could not be brought up to date (%s). The search's results are safe. "
                "Once that is fixed, the same command logs what is missing.",
                self._describe_error(),
            )

    def _enqueue_state(self, search: SearchState) -> None:
        self._enqueue_snapshot(
            _Snapshot(
                records=[*search.records],
                attempts=self._copy_attempts(),
                paused_ids=frozenset(
                    trial_id
                    for trial_id, attempt in self._attempts.items()
                    if search.running.get(trial_id) is not attempt
                ),
            )
        )

    def _copy_attempts(self) -> dict[int, RunningTrial]:
        return {
            key: replace(trial, epochs=[*trial.epochs]) for key, trial in self._attempts.items()
        }

    def _enqueue_snapshot(self, snapshot: _Snapshot) -> None:
        with self._condition:
            self._snapshot = snapshot
            self._condition.notify()

    def _run_updates(self) -> None:
        """Log each latest snapshot, until none is queued after `close`."""
        has_warned = False
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._snapshot or self._is_closing.is_set())
                snapshot, self._snapshot = self._snapshot, None
                reports = [*self._reports]
                self._reports.clear()
            if snapshot is None:
                return
            self._try_update(snapshot, reports)
            if self._error:
                with self._condition:
                    self._reports = deque([*reports, *self._reports], _MAX_QUEUED_REPORTS)
                if not (has_warned or snapshot.results):
                    has_warned = True
                    log.warning(
                        "Logging to MLflow failed (%s). The search continues, and logging is "
                        "retried.",
                        self._describe_error(),
                    )
            self._is_closing.wait(
                RETRY_INTERVAL_SECONDS if self._error else UPDATE_INTERVAL_SECONDS
            )

    def _try_update(self, snapshot: _Snapshot, reports: list[tuple[int, StepReport]]) -> None:
        was_connected = self._runs is not None
        try:
            # MLflow's own messages may quote the URI. This leaves its logger unchanged.
            with self._store.mlflow.utils.logging_utils.suppress_logs_in_thread():
                self._update(snapshot, reports)
            self._error = None
        except Exception as error:  # no tracking error may stop the search
            self._runs, self._error = None, error
            if was_connected:  # reconnecting repairs a deleted experiment or a corrupt database
                self._try_update(snapshot, reports)

    def _describe_error(self) -> str:
        return redact_credentials(str(self._error), self._store.uri).partition("\n")[0]

    def _update(self, snapshot: _Snapshot, reports: list[tuple[int, StepReport]]) -> None:
        reports_by_trial = defaultdict(list)
        for trial_id, report in reports:
            reports_by_trial[trial_id].append(report)
        runs = self._runs = self._runs or self._connect(snapshot.records)
        ended_ids = {record.trial for record in snapshot.records}
        for trial_id, attempt in snapshot.attempts.items():
            if trial_id not in ended_ids:
                runs.log_progress(
                    attempt.scheduled,
                    attempt.epochs,
                    reports_by_trial[trial_id],
                    is_paused=trial_id in snapshot.paused_ids,
                )
        for record in snapshot.records:
            if not runs.has_record(record.trial):
                runs.log_record(record, reports_by_trial[record.trial])
        runs.pause_other_runs([*snapshot.attempts])
        runs.log_pareto_front(snapshot.records)
        if snapshot.results:
            self._end_parent_run(runs, snapshot.results, snapshot.status)

    def _connect(self, records: Sequence[TrialRecord]) -> SearchRuns:
        runs = SearchRuns(self._store, self._run_directory, records, self._dataset)
        if not self._store.is_relocating:
            return runs
        for record in records:
            if not runs.has_record(record.trial):
                runs.log_record(record, [])
        self._store.finish_relocation(runs.client)
        return self._connect(records)  # the relocation has added the open runs

    def _end_parent_run(self, runs: SearchRuns, results: Results, status: str) -> None:
        parent = runs.parent
        parent.log_summary(schema.get_search_metrics(results))
        parent.log(tags=schema.get_search_tags(results))
        results_hash = compute_hash(results.summarize(), len(results.trials))
        is_outdated = parent.tags.get("ending") != results_hash
        if results.holdout and is_outdated and self._log_report_and_model(runs):
            parent.log(tags={"ending": results_hash})
        runs.client.log_dict(parent.run_id, results.to_json(), "results.json")
        # The end time is the last trial's, because a finished search is synced on every open.
        parent.end(status, max(map(schema.get_end_time, results.trials), default=None))

    def _log_report_and_model(self, runs: SearchRuns) -> bool:
        """Log the report and the winner to the parent run. Return whether the model was logged."""
        # Deferred to the end of a search: these imports would delay its start by seconds, and
        # pyfunc imports MLflow, which must follow `configure_mlflow`.
        from tst_search.reporting import REPORT_FILE_NAME, report
        from tst_search.serving.pyfunc import save_pyfunc

        with (
            TemporaryDirectory() as temp_directory,
            self._run_directory.storage.download_directory(BEST_DIRECTORY) as best_directory,
        ):
            report(self._run_directory.user_path, out=Path(temp_directory, REPORT_FILE_NAME))
            model_directory = Path(temp_directory, "model")
            with nullcontext() if self._trust_code else suppress(UserError):
                save_pyfunc(best_directory, model_directory, trust_code=self._trust_code)
            runs.client.log_artifacts(runs.parent.run_id, temp_directory)
            return model_directory.exists()
