"""The MLflow experiment that holds a search's runs."""

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tst_search.errors import UserError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

log = logging.getLogger(__name__)

EXPERIMENT = "tst-search"
_NAME_VARIABLE = "MLFLOW_EXPERIMENT_NAME"


def get_experiment_name(tracking_uri: str, default: str = EXPERIMENT) -> str:
    """Return MLFLOW_EXPERIMENT_NAME, or else `default`, which on Databricks goes under /Shared.

    Raises:
        UserError: `tracking_uri` is Databricks, and the variable is not an absolute path.
    """
    name = os.environ.get(_NAME_VARIABLE)
    if tracking_uri.partition(":")[0] != "databricks":
        return name or default
    if name and not name.startswith("/"):
        raise UserError(
            f"{_NAME_VARIABLE} is '{name}', but Databricks requires an absolute workspace path. "
            f"Set it to one such as /Users/USER/{name}"
        )
    return name or f"/Shared/{default}"


def open_experiment(client: MlflowClient, name: str, artifact_location: str | None) -> str:
    """Return the ID of the experiment `name`, restored or created at `artifact_location`.

    Raises:
        UserError: The experiment is deleted, and `client` cannot restore it.
    """
    from mlflow.exceptions import MlflowException

    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        try:
            return client.create_experiment(name, artifact_location)
        except MlflowException:
            # Another search may have created it since the lookup.
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage == "deleted":
        try:
            client.restore_experiment(experiment.experiment_id)
        except MlflowException as error:
            raise UserError(
                f"the experiment '{name}' is deleted, and restoring it failed with "
                f"{error.error_code}. Run `mlflow experiments restore --experiment-id "
                f"{experiment.experiment_id}`, or set {_NAME_VARIABLE} to another name"
            ) from error
        log.info("Restored the deleted MLflow experiment '%s'.", name)
    return str(experiment.experiment_id)


def find_experiment(client: MlflowClient, search_id: str) -> Experiment | None:
    """Return the newest experiment that holds a run of the search `search_id`."""
    for experiment in list_experiments(client):
        query = f"tags.search_id = '{search_id}'"
        if client.search_runs([experiment.experiment_id], query, max_results=1):
            return experiment
    return None


def list_experiments(client: MlflowClient, *, include_deleted: bool = False) -> list[Experiment]:
    """Return all active experiments of `client`, and deleted ones with `include_deleted`."""
    from mlflow.entities import ViewType

    view_type = ViewType.ALL if include_deleted else ViewType.ACTIVE_ONLY
    return _read_pages(client.search_experiments, view_type)


def list_runs(client: MlflowClient, experiment_id: str, filter_string: str = "") -> list[Run]:
    """Return all active runs of `experiment_id` that match `filter_string`."""
    return _read_pages(client.search_runs, [experiment_id], filter_string)


def _read_pages(search: Callable[..., Any], *arguments: object) -> list[Any]:
    items = [*(page := search(*arguments))]
    while page.token:
        items += (page := search(*arguments, page_token=page.token))
    return items
