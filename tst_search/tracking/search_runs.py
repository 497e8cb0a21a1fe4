"""The MLflow runs of one search: a parent run, and one child run for each trial."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tst_search.results.pareto import compute_pareto_front
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.tracking import experiments, schema, views
from tst_search.tracking.run_writer import RunWriter
from tst_search.tracking.store import TrackingStore
from tst_search.training.step_monitor import StepReport
from tst_search.training.trial_result import EpochResult

if TYPE_CHECKING:
    from mlflow.entities import Run

_RUN_STATUS_BY_STATE = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "complete": "FINISHED",
    "ineligible": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}


class SearchRuns:
    """A connection to `store` that keeps one run for each trial. Discard it after an error.

    A trial's run is open from its first start until its record is logged. Any later attempt, in
    this process or another, continues that run.

    Args:
        store: The tracking store.
        run_directory: The search.
        records: Its ended trials. The runs of any other record are deleted.
        dataset: The result of `schema.get_dataset`.

    Attributes:
        client: The store's client.
        parent: The search's run.
    """

    def __init__(
        self,
        store: TrackingStore,
        run_directory: RunDirectory,
        records: Sequence[TrialRecord],
        dataset: Mapping[str, str] | None,
    ) -> None:
        self.client, self._experiment_id = store.open()
        self._is_default_store, self._dataset = store.is_default, dataset
        self._objective = run_directory.objective
        self._pareto_record_count = 0  # of the records when the front was last logged
        client, header, name = self.client, run_directory.header, run_directory.local_path.name
        for key, value in views.get_experiment_tags(run_directory.objective).items():
            client.set_experiment_tag(self._experiment_id, key, value)
        if store.is_default:  # the runs of a search that was killed and then restarted
            stale_filter = f"attributes.status = 'RUNNING' and tags.search_id != '{header['id']}'"
            for run in client.search_runs([self._experiment_id], stale_filter):
                client.set_terminated(run.info.run_id, "KILLED")

        self._shared_tags = schema.get_shared_tags(header) | {"search": name}
        runs = experiments.list_runs(
            client, self._experiment_id, f"tags.search_id = '{header['id']}'"
        )
        if parent_runs := [run for run in runs if "trial" not in run.data.tags]:
            self.parent = RunWriter(client, parent_runs[0])
        else:
            started = min((record.started for record in records), default=None)
            self.parent = self._create_run(f"{header['name']} ({name})", {}, started)
        self.parent.set_status("RUNNING")
        # A parameter is immutable, so a key that a resumed search has changed becomes a tag.
        params = {key: str(value) for key, value in schema.get_search_params(header).items()}
        changed_params = {
            key: value
            for key, value in params.items()
            if self.parent.params.get(key, value) != value or key in self.parent.tags
        }
        self.parent.log(params=params, tags=changed_params | {"space": header["name"]})
        self.parent.log_dataset(dataset)

        self._shared_tags[schema.PARENT_TAG] = self.parent.run_id
        self._open_runs: dict[int, RunWriter] = {}
        self._ended_runs: dict[int, RunWriter] = {}
        self._match_runs([run for run in runs if "trial" in run.data.tags], records)

    def has_record(self, trial_id: int) -> bool:
        """Return whether the record of trial `trial_id` is logged."""
        return trial_id in self._ended_runs

    def log_progress(
        self,
        trial: ScheduledTrial,
        epochs: Sequence[EpochResult],
        reports: Sequence[StepReport],
        *,
        is_paused: bool,
    ) -> None:
        """Log the `epochs` and `reports` of the unfinished `trial` that its run lacks."""
        run, state = self._open_run(trial), "paused" if is_paused else "running"
        run.log(
            schema.get_curves(trial, epochs, reports),
            schema.get_trial_params(trial),
            self._shared_tags | {"state": state},
        )
        run.set_status(_RUN_STATUS_BY_STATE[state])

    def log_record(self, record: TrialRecord, reports: Sequence[StepReport]) -> None:
        """Log `record` and the last `reports` of its trial, and end its run."""
        run, result = self._open_run(record), record.result
        run.log(
            schema.get_curves(record, result.epochs, reports) + schema.get_trial_metrics(record),
            schema.get_trial_params(record),
            self._shared_tags | schema.get_record_tags(record),
        )
        if result.samples:
            self.client.log_text(run.run_id, schema.format_samples(result.samples), "samples.txt")
            run.log_table(schema.get_sample_table(result.samples), "samples.json")
        if result.traceback:
            self.client.log_text(run.run_id, result.traceback, "traceback.txt")
        # The trial's seconds exclude its waits.
        ended = max([schema.get_end_time(record), *(report.timestamp for report in reports)])
        run.end(_RUN_STATUS_BY_STATE[record.state], ended)
        self._ended_runs[record.trial] = self._open_runs.pop(record.trial)

    def pause_other_runs(self, trial_ids: Sequence[int]) -> None:
        """Mark each open run as paused, except those of `trial_ids`."""
        for trial_id, run in self._open_runs.items():
            if trial_id not in trial_ids and self._is_own(run):
                run.log(tags={"state": "paused"})
                run.set_status(_RUN_STATUS_BY_STATE["paused"])

    def log_pareto_front(self, records: Sequence[TrialRecord]) -> None:
        """With several objectives, tag each run of `records` as on their Pareto front or not."""
        if not self._objective.has_several or len(records) == self._pareto_record_count:
            return
        front = compute_pareto_front(records, self._objective)
        trial_ids = [record.trial for record in front]
        for trial_id, run in self._ended_runs.items():
            run.log(tags={"pareto": str(trial_id in trial_ids).lower()})
        if front:
            self.parent.log_table(schema.get_pareto_table(front, self._objective), "pareto.json")
        self.parent.log(tags={"pareto_trials": json.dumps(trial_ids)})
        self._pareto_record_count = len(records)

    def _open_run(self, trial: ScheduledTrial) -> RunWriter:
        """Return the open run of `trial`. Replace one that has another configuration or seed."""
        tags = schema.get_trial_tags(trial)
        run = self._open_runs.get(trial.trial)
        if run and any(run.tags.get(key) != str(tags[key]) for key in ("configuration", "seed")):
            self._delete_run(run)
            run = None
        if run is None:
            name, tags = f"{trial.trial} {trial.name}", tags | {"state": "running"}
            run = self._open_runs[trial.trial] = self._create_run(name, tags, trial.started)
        run.log_dataset(self._dataset)
        return run

    def _create_run(self, name: str, tags: dict[str, Any], started: float | None) -> RunWriter:
        tags = self._shared_tags | tags
        return RunWriter.create(self.client, self._experiment_id, name, tags, started)

    def _match_runs(self, runs: list[Run], records: Sequence[TrialRecord]) -> None:
        """Keep one run for each trial: the ended run of its record, or else an open one."""
        record_ids = {record.trial: schema.get_record_id(record) for record in records}
        # Ended runs first, and then this directory's, so that these win over a duplicate.
        pairs = [(RunWriter(self.client, run), schema.find_record_id(run)) for run in runs]
        pairs.sort(key=lambda pair: (_is_open(pair[0]), not self._is_own(pair[0])))
        for run, record_id in pairs:
            trial_id = int(run.tags["trial"])
            is_duplicate = trial_id in self._ended_runs or trial_id in self._open_runs
            if is_duplicate or record_id not in (None, record_ids.get(trial_id)):
                self._delete_run(run)
            else:
                (self._open_runs if _is_open(run) else self._ended_runs)[trial_id] = run
                run.log(tags={schema.PARENT_TAG: self.parent.run_id})  # it may have been replaced

    def _delete_run(self, run: RunWriter) -> None:
        if self._is_own(run):
            self.client.delete_run(run.run_id)

    def _is_own(self, run: RunWriter) -> bool:
        """In a shared store, `run` may be from a copy of the directory, which has the same ID."""
        return self._is_default_store or run.tags.get("search") == self._shared_tags["search"]


def _is_open(run: RunWriter) -> bool:
    """A run with a final `state` is still open if the logging of its record was interrupted."""
    return run.tags.get("state") in schema.OPEN_STATES or run.status in ("RUNNING", "SCHEDULED")
