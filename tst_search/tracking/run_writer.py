"""Appends to one MLflow run, and skips what the run already has."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tst_search.tracking.schema import Metric, Table, to_milliseconds

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


class RunWriter:
    """Writes to `run` through `client`. Discard it after an error, since its state may be stale.

    Attributes:
        run_id: The run's ID.
        status: The run's status, such as `RUNNING`.
        start_time_ms: The run's start.
        tags: The run's tags.
        params: The run's parameters.
    """

    def __init__(self, client: MlflowClient, run: Run) -> None:
        self.run_id: str = run.info.run_id
        self.status: str = run.info.status
        self.start_time_ms: int = run.info.start_time
        self.tags: dict[str, str] = dict(run.data.tags)
        self.params: dict[str, str] = dict(run.data.params)
        self._client = client
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._last_values = dict(run.data.metrics)
        self._has_dataset = bool(run.inputs and run.inputs.dataset_inputs)

    @classmethod
    def create(
        cls,
        client: MlflowClient,
        experiment_id: str,
        name: str,
        tags: Mapping[str, Any],
        started: float | None,
    ) -> RunWriter:
        """Create a run with `name` and `tags`, which began at the Unix time `started` or now."""
        start_time_ms = None if started is None else to_milliseconds(started)
        return cls(client, client.create_run(experiment_id, start_time_ms, _to_text(tags), name))

    def log(
        self,
        metrics: Iterable[Metric] = (),
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        """Log the new `metrics`, the new `params` and the changed `tags` in one request.

        A metric is new if its step is after its key's last one. A tag of None is skipped.
        """
        from mlflow import entities

        new_metrics, now = [], time.time()
        for key, value, step, timestamp in metrics:
            if step > self._last_steps.get(key, -1):
                self._last_steps[key], self._last_values[key] = step, value
                timestamp_ms = to_milliseconds(timestamp or now)
                new_metrics.append(entities.Metric(key, value, timestamp_ms, step))
        new_params = {k: str(v) for k, v in (params or {}).items() if k not in self.params}
        new_tags = {k: v for k, v in _to_text(tags or {}).items() if self.tags.get(k) != v}
        if new_metrics or new_params or new_tags:
            self._client.log_batch(
                self.run_id,
                new_metrics,
                [entities.Param(*item) for item in new_params.items()],
                [entities.RunTag(*item) for item in new_tags.items()],
                synchronous=True,
            )
            self.params |= new_params
            self.tags |= new_tags

    def log_summary(self, values: Iterable[tuple[str, float, int]]) -> None:
        """Log each key, value and step of `values` whose value changed, as the key's last point."""
        self.log(
            Metric(key, value, max(step, self._last_steps.get(key, -1) + 1))
            for key, value, step in values
            if self._last_values.get(key) != value
        )

    def log_dataset(self, dataset: Mapping[str, str] | None) -> None:
        """Log `dataset`, from `schema.get_dataset`, as the training input, unless there is one."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        if dataset and not self._has_dataset:
            context = InputTag("mlflow.data.context", "training")
            self._client.log_inputs(self.run_id, [DatasetInput(Dataset(**dataset), [context])])
            self._has_dataset = True

    def log_table(self, table: Table, file_name: str) -> None:
        """Write `table` as the run's one table artifact, `file_name`.

        `MlflowClient.log_table` appends to an existing file, so a repeated call would add rows.
        """
        columns = [*table[0]]
        rows = [[row.get(column) for column in columns] for row in table]
        self._client.log_dict(self.run_id, {"columns": columns, "data": rows}, file_name)
        self.log(tags={"mlflow.loggedArtifacts": f'[{{"path": "{file_name}", "type": "table"}}]'})

    def set_status(self, status: str) -> None:
        """Set the `status` of a run that has not ended."""
        if status != self.status:
            self._client.update_run(self.run_id, status)
            self.status = status

    def end(self, status: str, ended: float | None) -> None:
        """End the run with `status`, at the Unix time `ended` or now."""
        end_time_ms = None if ended is None else to_milliseconds(ended)
        self._client.set_terminated(self.run_id, status, end_time_ms)
        self.status = status


def _to_text(tags: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in tags.items() if value is not None}
