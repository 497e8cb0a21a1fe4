"""Starts a private Ray instance on loopback, or connects to a running cluster."""

import gc
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants, utils, worker

from tst_search.distributed.signals import interrupt_main_thread
from tst_search.errors import UserError
from tst_search.storage.atomic_io import make_directory

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # The search keeps its own records, shows its own progress and handles Ctrl-C itself.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the controller limits the pending trials
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TOKENIZERS_PARALLELISM": "false",
}
_OBJECT_STORE_BYTES = 1 << 28
# A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray appends up to 68.
_MAX_TEMP_DIRECTORY_BYTES = 35
_RAYLET_POLL_SECONDS = 0.5


def _skip_api_server(
    self: node.Node, *, include_dashboard: object, raise_on_failure: bool, gcs_is_passive: bool
) -> None:
    """Skip Ray's API server, which queries cloud metadata addresses whatever the settings."""


def _shut_down_ray() -> None:
    """Shut Ray down with the cyclic garbage collector off.

    If another thread, such as MLflow's, collects a Ray object while the core worker is being
    destroyed, Ray exits the process.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def restrict_to_loopback() -> Iterator[ExitStack]:
    """Make nodes that start in the block listen on loopback and contact no other host.

    Yields the exit stack that restores Ray's settings and `os.environ`.
    """
    with _apply_ray_settings() as stack:
        # Without this, Ray listens on the LAN, and finds its address by way of a public resolver.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # `patch` fails if a name has moved. Ray read that variable when it was imported.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        stack.enter_context(patch.object(node.Node, "start_api_server", _skip_api_server))
        stack.enter_context(_shorten_temp_directory())
        yield stack


@contextmanager
def start_local_ray(*, cpus: int, gpus: int) -> Iterator[None]:
    """Run a private Ray instance with `cpus` and `gpus` in the block. Workers inherit `sys.path`.

    Raises:
        UserError: If its start times out, or its raylet dies.
    """
    with restrict_to_loopback() as stack:
        os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in sys.path)
        reaper_command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("reaper.py")),
            str(os.getpid()),
        ]
        stack.enter_context(subprocess.Popen(reaper_command, stdin=subprocess.PIPE))
        stack.callback(_shut_down_ray)
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.CRITICAL,
                log_to_driver=False,
            )
        except Exception as error:  # Ray raises no subclass
            if "timed out during startup" not in str(error):
                raise
            raise UserError(
                "Ray timed out while it started, which happens if the cores are overloaded. "
                "Run the same command again when the machine is less busy."
            ) from None
        with _watch_raylet(worker._global_node):
            yield


@contextmanager
def _shorten_temp_directory() -> Iterator[None]:
    """Give Ray a short symlink to a temporary directory whose path is too long for a socket."""
    directory = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(directory)) <= _MAX_TEMP_DIRECTORY_BYTES:
        yield
        return
    target = make_directory(Path(directory).absolute() / "ray")
    with tempfile.TemporaryDirectory(prefix="tst-search-", dir="/tmp") as short_directory:
        Path(short_directory, "ray").symlink_to(target)
        with patch.dict(os.environ, RAY_TMPDIR=short_directory):
            yield


@contextmanager
def _watch_raylet(ray_node: Any) -> Iterator[None]:
    """Raise `UserError` in the block if the raylet of `ray_node` dies: Tune would wait forever."""
    raylet = ray_node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process
    log_directory = Path(ray_node.get_logs_dir_path()).resolve()
    is_main_thread = threading.current_thread() is threading.main_thread()
    has_ended, has_died = threading.Event(), threading.Event()

    def poll_raylet() -> None:
        while raylet.poll() is None:
            if has_ended.wait(_RAYLET_POLL_SECONDS):
                return
        # A SIGTERM to the whole job ends the raylet too, and is an interruption.
        if not has_ended.wait(_RAYLET_POLL_SECONDS):
            has_died.set()
            if is_main_thread:
                interrupt_main_thread()

    print_notice = worker.print_to_stdstream

    def filter_notice(notice: dict[str, Any], ignore_prefix: bool) -> None:
        """Drop Ray's own report, which dumps the raylet's log on standard output."""
        if not any(line.startswith("Raylet is terminated") for line in notice["lines"]):
            print_notice(notice, ignore_prefix)

    threading.Thread(target=poll_raylet, daemon=True).start()
    try:
        with patch.object(worker, "print_to_stdstream", filter_notice):
            yield
    except KeyboardInterrupt, Exception:
        if not has_died.is_set():
            raise
        raise UserError(
            f"Ray's local raylet process died with exit code {raylet.returncode}. The usual cause "
            f"is a lack of memory or disk space; its logs are in {log_directory}. "
            "The same command resumes."
        ) from None
    finally:
        has_ended.set()


@contextmanager
def connect_to_cluster(address: str) -> Iterator[None]:
    """Connect to the cluster at `address` in the block, unless Ray is already initialized.

    Raises:
        UserError: If `address` is malformed or unreachable.
    """
    with _apply_ray_settings() as stack:
        if not ray.is_initialized():
            stack.callback(_shut_down_ray)
            try:
                _check_connection(address)
                ray.init(address=address, logging_level=logging.CRITICAL, log_to_driver=False)
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise UserError(
                    f"--address {address}: {cause}\nRun the search on a node of the cluster, "
                    "with --address auto or the head's HOST:PORT, or send it with `ray job submit`."
                ) from None
        yield


def _check_connection(address: str) -> None:
    """Raise at once if `address` is invalid or unreachable: Ray would retry for minutes."""
    if "://" in address:
        raise ValueError("a search cannot be driven from outside the cluster.")
    if address != "auto":
        url = urlsplit(f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError("expected auto, or HOST:PORT.")
        socket.create_connection((url.hostname, url.port), timeout=10).close()


@contextmanager
def _apply_ray_settings() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ENVIRONMENT))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # `ray.init` would replace the driver's SIGTERM handler twice: in Python, and in C++.
        stack.enter_context(patch.object(utils, "set_sigterm_handler", lambda handler: None))
        stack.enter_context(patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True))
        stack.callback(logging.getLogger("ray").setLevel, logging.getLogger("ray").level)
        yield stack
