"""Preserves a user's additions to the MLflow database of a search whose directory has moved.

MLflow stores absolute artifact paths, and has no call to change them. So the database is rebuilt
from the trial records, and the rest of the previous database is copied through MLflow's API.
"""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from tst_search.tracking.experiments import EXPERIMENT, list_experiments, list_runs
from tst_search.tracking.schema import PARENT_TAG, find_record_id
from tst_search.tracking.views import TRIALS_VIEW, VIEW_TAG_PREFIX

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

_PREVIOUS_ID_TAG = "previous_run_id"


def has_moved(client: MlflowClient, artifact_root: Path) -> bool:
    """Return whether a search's experiment in `client` has artifacts outside `artifact_root`."""
    locations = [
        experiment.artifact_location
        for experiment in list_experiments(client, include_deleted=True)
        if _is_search_experiment(experiment, artifact_root)
    ]
    return any(Path.from_uri(uri).resolve() != artifact_root.resolve() for uri in locations)


def copy_user_data(
    source: MlflowClient, destination: MlflowClient, search_id: str, artifact_root: Path
) -> None:
    """Copy the experiments, runs, tags, parameters, metrics and artifacts that `destination` lacks.

    It is idempotent, so that an interrupted copy can be repeated.

    Args:
        source: A client of the database from before the move.
        destination: A client of the rebuilt database.
        search_id: The search whose runs `destination` already has, under new run IDs.
        artifact_root: The artifact directory at its new location.
    """
    new_run_ids: dict[str, str] = {}
    parent_ids: dict[str, str] = {}
    for experiment in list_experiments(source):
        experiment_id = _copy_experiment(experiment, destination, artifact_root)
        existing_runs = {
            run.data.tags.get(_PREVIOUS_ID_TAG) or _get_run_key(run, search_id): run
            for run in list_runs(destination, experiment_id)
        }
        for run in list_runs(source, experiment.experiment_id):
            run_id, key = run.info.run_id, _get_run_key(run, search_id)
            new_run = existing_runs.get(run_id) or existing_runs.get(key)
            if new_run is None:
                if key != run_id and "trial" in run.data.tags and find_record_id(run):
                    continue  # the trial's record was deleted
                tags = {_PREVIOUS_ID_TAG: run_id}
                new_run = destination.create_run(
                    experiment_id, run.info.start_time, tags, run.info.run_name
                )
            if key == run_id and run.info.end_time:
                destination.set_terminated(new_run.info.run_id, run.info.status, run.info.end_time)
            _copy_run_data(source, destination, run, new_run)
            _move_artifacts(destination, run, new_run, artifact_root)
            new_run_ids[run_id] = new_run.info.run_id
            if PARENT_TAG in run.data.tags:
                parent_ids[new_run.info.run_id] = run.data.tags[PARENT_TAG]
    for run_id, parent_id in parent_ids.items():
        if parent_id in new_run_ids:
            destination.set_tag(run_id, PARENT_TAG, new_run_ids[parent_id])


def _is_search_experiment(experiment: Experiment, artifact_root: Path) -> bool:
    is_generated = experiment.name == EXPERIMENT or VIEW_TAG_PREFIX + TRIALS_VIEW in experiment.tags
    uri: str = experiment.artifact_location
    return is_generated and uri.startswith("file:") and uri.endswith(f"/{artifact_root.name}")


def _get_run_key(run: Run, search_id: str) -> object:
    """Return a key that is equal in both databases for the search's runs, else the run ID."""
    tags = run.data.tags
    if tags.get("search_id") != search_id:
        return run.info.run_id
    return (tags["trial"], find_record_id(run)) if "trial" in tags else search_id


def _copy_experiment(experiment: Experiment, destination: MlflowClient, artifact_root: Path) -> str:
    if existing := destination.get_experiment_by_name(experiment.name):
        for key in experiment.tags.keys() - existing.tags.keys():
            destination.set_experiment_tag(existing.experiment_id, key, experiment.tags[key])
        return str(existing.experiment_id)
    return destination.create_experiment(experiment.name, artifact_root.as_uri(), experiment.tags)


def _copy_run_data(source: MlflowClient, destination: MlflowClient, run: Run, new_run: Run) -> None:
    from mlflow.entities import Param, RunTag

    old, new = run.data, new_run.data
    metrics = [
        metric
        for key in old.metrics.keys() - new.metrics.keys()
        for metric in source.get_metric_history(run.info.run_id, key)
    ]
    params = [Param(key, old.params[key]) for key in old.params.keys() - new.params.keys()]
    tag_keys = old.tags.keys() - new.tags.keys() - {PARENT_TAG}
    if "trial" in old.tags:  # the user may have renamed it; a parent is named after its directory
        tag_keys |= {"mlflow.runName"} & old.tags.keys()
    tags = [RunTag(key, old.tags[key]) for key in tag_keys]
    destination.log_batch(new_run.info.run_id, metrics, params, tags, synchronous=True)


def _move_artifacts(destination: MlflowClient, run: Run, new_run: Run, artifact_root: Path) -> None:
    """Move the artifacts that moved with the directory. Any others stay, and a tag locates them."""
    run_id, new_run_id = run.info.run_id, new_run.info.run_id
    directory = artifact_root / run_id / "artifacts"
    if run_id.isalnum() and directory.is_dir() and not directory.parent.is_symlink():
        new_directory = artifact_root / new_run_id / "artifacts"
        shutil.copytree(directory, new_directory, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(directory.parent)
    elif f"/{artifact_root.name}/{run_id}/" not in run.info.artifact_uri:
        destination.set_tag(new_run_id, "previous_artifact_uri", run.info.artifact_uri)
