"""Writes a search's state to its run directory, and deletes the files that it no longer needs."""

import time

from tst_search.results.pareto import order_by_spread
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.results import Results
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.state import SearchState
from tst_search.space.options import Options
from tst_search.training.checkpoint import CheckpointStore
from tst_search.training.trial_result import EpochResult

_WRITE_INTERVAL_SECONDS = 10.0  # between updates of the elapsed time in unfinished.json


class StorageCallback(SearchCallback):
    """Keeps `run_directory` resumable after a crash at any point.

    A trial is in unfinished.json before it starts, and its checkpoint is deleted only after its
    record is written. Models that cannot win are deleted, unless `keep_all_models` is set.
    """

    def __init__(self, run_directory: RunDirectory, *, keep_all_models: bool = False) -> None:
        self._run_directory, self._keep_all_models = run_directory, keep_all_models
        self._checkpoint_store = CheckpointStore(run_directory.storage)
        self._last_write_time: float | None = None  # of unfinished.json, on the monotonic clock
        self._model_sizes: dict[int, int] = {}  # in bytes, by trial ID

    def on_search_start(self, search: SearchState) -> None:
        self._publish_results(search)

    def on_trial_scheduled(
        self, search: SearchState, trial: ScheduledTrial, *, is_resumed: bool
    ) -> None:
        if not is_resumed:
            self._run_directory.model_store.check_unused(trial.trial)
        self._write_unfinished(search)

    def on_epoch_end(self, search: SearchState, trial_id: int, epoch: EpochResult) -> None:
        if time.monotonic() - (self._last_write_time or 0.0) > _WRITE_INTERVAL_SECONDS:
            self._write_unfinished(search)

    def on_trial_end(self, search: SearchState, record: TrialRecord) -> None:
        self._run_directory.add_record(record)
        self._checkpoint_store.delete_trial(record.trial)
        self._publish_results(search, has_new_model=True)

    def on_search_end(self, search: SearchState, *, is_aborted: bool) -> None:
        if is_aborted:  # the storage may be the cause
            return
        if self._last_write_time is not None:  # a run with no trial spends none of the time limit
            self._write_unfinished(search)
        self._checkpoint_store.retain_trials([trial.trial for trial in search.paused])
        self._publish_results(search)

    def _write_unfinished(self, search: SearchState) -> None:
        self._run_directory.write_unfinished(search.unfinished, search.budget.seconds_spent)
        self._last_write_time = time.monotonic()

    def _publish_results(self, search: SearchState, *, has_new_model: bool = False) -> None:
        results = self._run_directory.build_results(list(search.records))
        self._run_directory.publish(results)
        if not self._keep_all_models:
            retained_ids = select_retained_trials(results, search.space.options)
            if results.pareto:  # reopening a search with a lower cap deletes none of its front
                retained_ids = set(results.pareto)
                if has_new_model:
                    retained_ids = self._select_front_models(results, search.space.options)
            ended_ids = {record.trial for record in search.records}
            self._run_directory.model_store.delete_models(ended_ids - retained_ids)

    def _select_front_models(self, results: Results, options: Options) -> set[int]:
        """Return the most widely spread trials of the front whose models fit `checkpoint_gb`."""
        store, free_bytes = self._run_directory.model_store, 1e9 * options.checkpoint_gb
        front = [r for r in results.pareto_front if r.trial in results.model_trial_ids]
        retained_ids = set()
        for record in order_by_spread(front, results.search_objective):
            if record.trial not in self._model_sizes:
                self._model_sizes[record.trial] = store.get_size(record.trial)
            if (free_bytes := free_bytes - self._model_sizes[record.trial]) >= 0:
                retained_ids.add(record.trial)
        return retained_ids


def select_retained_trials(results: Results, options: Options) -> set[int]:
    """Return the trials whose models to keep: the best saved seed of each top configuration.

    The top configurations of `results` are the `leaders` and `final_trials` of `options`, the
    baseline and one more. No other configuration is rerun, or can win.
    """
    retained_ids: set[int] = set()
    for entry in results.leaderboard.ranked[: options.leaders + options.final_trials + 2]:
        saved_ids = [
            record.trial for record in entry.trials if record.trial in results.model_trial_ids
        ]
        retained_ids.update(saved_ids[:1])
    return retained_ids
