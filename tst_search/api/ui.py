"""`ui`: MLflow's web interface for one or more searches, or Optuna's dashboard for one."""

import errno
import html
import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tst_search.errors import DirectoryLockedError, UserError
from tst_search.results.run_directory import RunDirectory
from tst_search.search import study_database
from tst_search.storage.locks import LEASE_FILE, lock_directory
from tst_search.storage.sqlite_files import format_sqlite_uri
from tst_search.tracking import database, ui_server
from tst_search.tracking.environment import OFFLINE_ENVIRONMENT, configure_mlflow, import_mlflow
from tst_search.tracking.merged_database import MergedDatabase
from tst_search.tracking.mlflow_logger import MlflowLogger
from tst_search.tracking.views import get_view_query

log = logging.getLogger(__name__)

_REFRESH_SECONDS = 2.0


@dataclass(frozen=True)
class _Application:
    """What the server shows. `refresh` is called periodically while it runs."""

    name: str
    settings: dict[str, Any]  # for `ui_server.serve`
    refresh: Callable[[], None] = lambda: None


def ui(
    folder: str | os.PathLike[str],
    *other_directories: str | os.PathLike[str],
    port: int = 5000,
    browser: bool = True,
    optuna: bool = False,
) -> None:
    """Serve MLflow's web interface or Optuna's dashboard, until the process is interrupted.

    The server listens only on loopback. Its URL is printed to standard error, and contains the
    token that grants access.

    Args:
        folder: The search's output directory or URI: the `out` of `run`.
        *other_directories: Searches to compare with it, in one read-only MLflow experiment.
        port: The TCP port to listen on.
        browser: Whether to open the URL in the default browser.
        optuna: Whether to serve Optuna's dashboard instead of MLflow. It takes one search.

    Raises:
        UserError: If a directory holds no search, `port` is unavailable, or the server stops.
    """
    run_directories = _open_searches([folder, *other_directories])
    if optuna and len(run_directories) > 1:
        raise UserError("--optuna shows one search: give one DIR, or compare several without it.")
    log_path = run_directories[0].local_path / "ui.log"
    with _bind_port(port) as listener, TemporaryDirectory() as private_directory:
        application = (
            _prepare_dashboard(run_directories[0])
            if optuna
            else _prepare_mlflow(run_directories, Path(private_directory))
        )
        with _start_server(application, listener, log_path) as (server, url):
            # Not logged: a program's log may be readable by other users.
            message = f"{application.name} is at {url} - press Ctrl-C to stop it."
            print(message, file=sys.stderr, flush=True)
            if browser:
                _open_browser(url, Path(private_directory))
            while server.poll() is None:
                start_time = time.monotonic()
                application.refresh()
                # Large searches are refreshed less often, so that it takes a tenth of a core.
                time.sleep(max(_REFRESH_SECONDS, 9 * (time.monotonic() - start_time)))
            raise _make_server_error(log_path)


def _open_searches(locations: Sequence[str | os.PathLike[str]]) -> list[RunDirectory]:
    """Return the searches at `locations`. One that is named twice is returned once."""
    run_directories: dict[Path, RunDirectory] = {}
    for location in locations:
        run_directory = RunDirectory(location)
        if not run_directory.has_search:
            raise UserError(f"{location} holds no search: expected the --out of `tst-search run`.")
        run_directories.setdefault(run_directory.local_path.resolve(), run_directory)
    return [*run_directories.values()]


def _bind_port(port: int) -> socket.socket:
    """Bind `port` before the URL is printed, so that no other process can receive the token."""
    try:
        return socket.create_server((ui_server.HOST, port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "is not permitted"
        raise UserError(f"Port {port} {problem}: choose another with --port.") from None


def _prepare_dashboard(run_directory: RunDirectory) -> _Application:
    study = study_database.load_study(run_directory.user_path)  # which updates optuna.db
    uri = format_sqlite_uri(run_directory.local_path / study_database.DATABASE_FILE)
    return _Application("Optuna's dashboard", {"uri": uri, "study_name": study.study_name})


def _prepare_mlflow(run_directories: list[RunDirectory], private_directory: Path) -> _Application:
    first, *others = run_directories
    running_flags = [*map(_update_database, run_directories)]
    path, merged = first.local_path / database.DATABASE_FILE, None
    if others:
        path = private_directory / database.DATABASE_FILE
        merged = MergedDatabase(path, run_directories)
        merged.refresh()
    for other in others:
        if other.header["signature"] != first.header["signature"]:
            log.warning(
                "%s and %s have different corpora or evaluators, so their scores are not "
                "comparable.",
                first.user_path,
                other.user_path,
            )
    settings = {
        "uri": format_sqlite_uri(path),
        "artifact_root": database.get_artifact_root(path).as_uri(),
        "search_id": first.header["id"],
        "experiment_id": merged and merged.experiment_id,
        "view_query": get_view_query(is_running=any(running_flags)),
        "is_read_only": merged is not None,  # an edit to the temporary copy would be lost
    }
    if merged:
        return _Application("MLflow", settings, merged.refresh)
    return _Application("MLflow", settings)


def _update_database(run_directory: RunDirectory) -> bool:
    """Fill mlflow.db from the records, or rebuild it. Return whether a search is writing to it."""
    uri = database.get_local_uri(run_directory)
    try:
        with lock_directory(run_directory.local_path, run_directory.storage.format_path()):
            results = run_directory.read(verify=False)
            final_status = "FINISHED" if results.holdout else "KILLED"
            with closing(MlflowLogger(run_directory, uri, trust_code=False)) as mlflow_logger:
                mlflow_logger.sync(
                    results, "RUNNING" if run_directory.storage.exists(LEASE_FILE) else final_status
                )
    except DirectoryLockedError:  # a running search updates it, unless that search logs elsewhere
        with configure_mlflow(uri):
            database.create_database(
                import_mlflow(), run_directory.local_path / database.DATABASE_FILE
            )
        return True
    return False


@contextmanager
def _start_server(
    application: _Application, listener: socket.socket, log_path: Path
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yield the server's process and its URL. The token reaches it through a pipe."""
    token, port = secrets.token_urlsafe(32), listener.getsockname()[1]
    settings = application.settings | {"token": token, "port": port, "socket": listener.fileno()}
    # The user's MLflow variables configure other stores and servers.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MLFLOW_", "_MLFLOW_"))
    }
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            [sys.executable, "-P", "-m", ui_server.__name__],
            env=environment | OFFLINE_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            pass_fds=[listener.fileno()],
            process_group=0,  # Ctrl-C interrupts only this process, which then stops the server
            text=True,
        ) as server,
    ):
        assert server.stdin and server.stdout
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(settings), file=server.stdin, flush=True)
            if not (line := server.stdout.readline()):
                raise _make_server_error(log_path)
            yield server, f"http://{ui_server.HOST}:{port}/?token={token}{json.loads(line)}"
        finally:
            server.terminate()


def _open_browser(url: str, private_directory: Path) -> None:
    """Open a page that redirects to `url`: every local user can read the browser's arguments."""
    page = private_directory / "open.html"
    page.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">\n')
    webbrowser.open(page.as_uri())


def _make_server_error(log_path: Path) -> UserError:
    return UserError(f"The server stopped: see {log_path}.")
