"""The SQLite database of a search's MLflow runs, which is the default tracking store."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from filelock import FileLock

from tst_search.results.run_directory import RunDirectory
from tst_search.storage.atomic_io import write_atomically
from tst_search.storage.cache import get_cached_file
from tst_search.storage.sqlite_files import format_sqlite_uri

DATABASE_FILE = "mlflow.db"


def get_local_uri(run_directory: RunDirectory) -> str:
    """Return the tracking URI of the mlflow.db of `run_directory`."""
    return format_sqlite_uri(run_directory.local_path / DATABASE_FILE)


def parse_sqlite_uri(uri: str) -> Path | None:
    """Return the absolute path of the database file that `uri` names, or None for other stores."""
    match = re.match(r"sqlite(?:\+\w+)?:///(?!:memory:|file:)([^?]+)", uri)
    return Path(unquote(match[1])).absolute() if match else None


def get_artifact_root(database: Path) -> Path:
    """Return the artifact directory that is next to the file `database`."""
    return database.with_name("mlartifacts")


def create_database(mlflow: Any, path: Path) -> None:
    """Copy an empty database for the `mlflow` module's version to `path`, unless one exists.

    MLflow takes seconds to create its schema, and cannot open a partially created one.
    """

    def is_missing() -> bool:
        return not path.exists() or path.stat().st_size == 0

    if is_missing():
        template = _get_template(mlflow)
        with FileLock(template.with_suffix(".lock")):  # searches may share `path`
            if is_missing():
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, template.read_bytes())


def reset_database(mlflow: Any, path: Path, backup_path: Path) -> None:
    """Copy the database at `path` to `backup_path`, then reset it to the empty `mlflow` schema."""
    write_atomically(backup_path, path.read_bytes())
    # Overwritten in place, since connections may be open. A partial write counts as corruption.
    shutil.copyfile(_get_template(mlflow), path)


def _get_template(mlflow: Any) -> Path:
    def create_empty_database() -> bytes:
        with TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, DATABASE_FILE)
            uri = format_sqlite_uri(path)
            mlflow.MlflowClient(uri, uri).get_experiment("0")
            return path.read_bytes()

    return get_cached_file(f"mlflow/{mlflow.__version__}.db", create_empty_database)
