"""One MLflow database with the runs of several searches, since a server shows only one store.

Rows are copied in SQL. MLflow's API needs a request for each curve, which would take minutes.
"""

import logging
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tst_search.results.run_directory import RunDirectory
from tst_search.storage.sqlite_files import format_sqlite_uri
from tst_search.tracking import database, experiments, views
from tst_search.tracking.environment import configure_mlflow, import_mlflow

log = logging.getLogger(__name__)

_RUN_TABLES = ("runs", "params", "tags", "latest_metrics")
_IS_SELECTED = "run_uuid IN (SELECT run_uuid FROM selected_runs)"


@dataclass
class _Source:
    label: str
    search_id: str
    path: Path
    modified_ns: int | None = None  # when it was last copied
    last_metric: tuple[int, str] = (0, "")  # the row ID and run ID of its last copied metric


class MergedDatabase:
    """Creates a database at `path`, into which `refresh` copies the runs of `run_directories`.

    Each run's name starts with its search's label, which is also its `search` tag. Artifacts stay
    where they are.
    """

    def __init__(self, path: Path, run_directories: Sequence[RunDirectory]) -> None:
        self.path = path
        names = [directory.local_path.name for directory in run_directories]
        self._sources = [
            _Source(
                label=name if names.count(name) == 1 else str(directory.user_path),
                search_id=directory.header["id"],
                path=directory.local_path / database.DATABASE_FILE,
            )
            for name, directory in zip(names, run_directories, strict=True)
        ]
        uri = format_sqlite_uri(path)
        with (
            configure_mlflow(uri),
            (mlflow := import_mlflow()).utils.logging_utils.suppress_logs_in_thread(),
        ):
            database.create_database(mlflow, path)
            self.experiment_id: str = mlflow.MlflowClient(uri, uri).create_experiment(
                experiments.EXPERIMENT,
                database.get_artifact_root(path).as_uri(),
                views.get_experiment_tags(run_directories[0].objective, is_merged=True),
            )

    def refresh(self) -> None:
        """Copy the runs of each search whose database has changed since the previous call."""
        for source in self._sources:
            try:
                modified_ns = source.path.stat().st_mtime_ns
                if modified_ns != source.modified_ns:
                    self._copy_source(source)
                    source.modified_ns = modified_ns
            except (OSError, sqlite3.Error) as error:  # such as a lock; the next call tries again
                if source.modified_ns is None:
                    log.warning("%s cannot be read (%s).", source.path, error)
                    source.modified_ns = 0

    def _copy_source(self, source: _Source) -> None:
        parameters = {
            "label": source.label,
            "search_id": source.search_id,
            "experiment": int(self.experiment_id),
        }
        with closing(sqlite3.connect(self.path.as_uri(), uri=True)) as connection:
            connection.execute("PRAGMA synchronous = OFF")  # the file is temporary
            connection.execute("ATTACH ? AS source", [f"{source.path.as_uri()}?mode=ro"])
            with connection:
                connection.execute("BEGIN")
                for statement in _list_statements(connection):
                    connection.execute(statement, parameters)
                last_metric = _copy_metrics(connection, source.last_metric)
        source.last_metric = last_metric


def _list_statements(connection: sqlite3.Connection) -> list[str]:
    """Return the statements that replace a search's runs, except for their curves."""
    return [
        """DELETE FROM main.runs WHERE run_uuid IN
           (SELECT run_uuid FROM main.tags WHERE key = 'search' AND value = :label)""",
        """CREATE TEMP TABLE selected_runs AS
           SELECT run_uuid FROM source.tags WHERE key = 'search_id' AND value = :search_id""",
        *(_build_copy(connection, table, _IS_SELECTED) for table in _RUN_TABLES),
        f"""UPDATE main.runs SET experiment_id = :experiment, name = :label || ': ' || name
            WHERE {_IS_SELECTED}""",
        f"""UPDATE main.tags SET value = :label || ': ' || value
            WHERE key = 'mlflow.runName' AND {_IS_SELECTED}""",
        f"UPDATE main.tags SET value = :label WHERE key = 'search' AND {_IS_SELECTED}",
        # Searches on one corpus share a dataset, which has another UUID in each database.
        """INSERT OR IGNORE INTO main.datasets
           (dataset_uuid, experiment_id, name, digest, dataset_source_type, dataset_source,
            dataset_profile)
           SELECT name || digest, :experiment, name, digest, dataset_source_type, dataset_source,
                  dataset_profile FROM source.datasets""",
        """INSERT OR IGNORE INTO main.inputs
           (input_uuid, source_type, source_id, destination_type, destination_id)
           SELECT input_uuid, source_type, name || digest, destination_type, destination_id
           FROM source.inputs JOIN source.datasets ON source_id = dataset_uuid""",
        _build_copy(connection, "input_tags", "TRUE"),
    ]


def _copy_metrics(connection: sqlite3.Connection, last_metric: tuple[int, str]) -> tuple[int, str]:
    """Copy the points after `last_metric`, and return the row ID and run ID of the new last one."""
    select_rows = "SELECT rowid, run_uuid FROM source.metrics"
    # In a rebuilt database, that row ID belongs to another run.
    current = connection.execute(f"{select_rows} WHERE rowid = ?", last_metric[:1]).fetchone()
    copied_row_id = last_metric[0] if current == last_metric else 0
    connection.execute(_build_copy(connection, "metrics", "rowid > ?"), [copied_row_id])
    return connection.execute(f"{select_rows} ORDER BY rowid DESC LIMIT 1").fetchone() or (0, "")


def _build_copy(connection: sqlite3.Connection, table: str, condition: str) -> str:
    """Return a statement that copies the rows of `table` that meet `condition` from `source`."""
    columns = ", ".join(
        f'"{row[1]}"' for row in connection.execute(f"PRAGMA main.table_info({table})")
    )
    return (
        f"INSERT OR REPLACE INTO main.{table} ({columns}) "
        f"SELECT {columns} FROM source.{table} WHERE {condition}"
    )
