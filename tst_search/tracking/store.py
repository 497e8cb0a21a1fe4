"""The tracking store of a search: opened, and for its own mlflow.db also repaired."""

import logging
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tst_search.errors import UserError
from tst_search.results.run_directory import RunDirectory
from tst_search.storage.sqlite_files import find_backup_path, format_sqlite_uri, is_corrupt
from tst_search.tracking import database, experiments
from tst_search.tracking.environment import import_mlflow
from tst_search.tracking.relocation import copy_user_data, has_moved

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)


class TrackingStore:
    """The store at `uri`, which defaults to MLFLOW_TRACKING_URI, then to the search's mlflow.db.

    Attributes:
        uri: The tracking URI.
        is_default: Whether it is the mlflow.db of `run_directory`, which no other search shares.
    """

    def __init__(self, run_directory: RunDirectory, uri: str | None = None) -> None:
        self.uri = (
            uri or os.environ.get("MLFLOW_TRACKING_URI") or database.get_local_uri(run_directory)
        )
        self._search_id = run_directory.header["id"]
        self._path = database.parse_sqlite_uri(self.uri)
        self._default_path = run_directory.local_path / database.DATABASE_FILE
        self.is_default = (
            self._path is not None and self._path.resolve() == self._default_path.resolve()
        )
        # Holds the database from before a move, until the user's data is copied out of it.
        self._moved_database = run_directory.local_path / f"{database.DATABASE_FILE}.moved"

    @cached_property
    def mlflow(self) -> Any:
        """The MLflow module. Read this only within `configure_mlflow`."""
        return import_mlflow()

    @property
    def is_relocating(self) -> bool:
        """Whether `open` has reset a moved database, and `finish_relocation` is still due."""
        return self.is_default and self._moved_database.exists()

    def open(self) -> tuple[MlflowClient, str]:
        """Return a client and the experiment's ID. Reset a corrupt or moved default store."""
        mlflow, path, name = self.mlflow, self._path, experiments.EXPERIMENT
        if path:
            database.create_database(mlflow, path)
            if is_corrupt(path):
                if not self.is_default:
                    raise UserError(f"{path} is corrupt. Restore it from a backup, or delete it")
                database.reset_database(mlflow, path, backup := find_backup_path(path))
                log.warning("%s was corrupt, and is rebuilt. Its content is in %s.", path, backup)
        client = mlflow.MlflowClient(self.uri, self.uri)
        if path and self.is_default:
            # Before a relocation has finished, only the moved database knows the experiment.
            previous_client = self._open_moved_database() if self.is_relocating else client
            if experiment := experiments.find_experiment(previous_client, self._search_id):
                name = experiment.name
            if has_moved(client, database.get_artifact_root(path)):
                backup = find_backup_path(path)
                database.reset_database(
                    mlflow, path, backup if self.is_relocating else self._moved_database
                )
        # Without a location, a database's artifacts would go to ./mlruns.
        artifact_uri = database.get_artifact_root(path).as_uri() if path else None
        name = experiments.get_experiment_name(self.uri, name)
        return client, experiments.open_experiment(client, name, artifact_uri)

    def finish_relocation(self, client: MlflowClient) -> None:
        """Copy what the records lack from the moved database to `client`, which has their runs."""
        path = self._default_path
        artifact_root = database.get_artifact_root(path)
        copy_user_data(self._open_moved_database(), client, self._search_id, artifact_root)
        backup = self._moved_database.rename(find_backup_path(path))
        log.info("%s had moved, and is rebuilt with new run IDs. Its backup is %s.", path, backup)

    def _open_moved_database(self) -> MlflowClient:
        uri = format_sqlite_uri(self._moved_database)
        client: MlflowClient = self.mlflow.MlflowClient(uri, uri)
        return client
