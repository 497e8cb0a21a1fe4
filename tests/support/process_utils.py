"""Inspects a search from outside: its processes, its sockets and its MLflow store."""

import socket
import sys
import time
from contextlib import suppress

import psutil

from tst_search.tracking.experiments import EXPERIMENT

COMMAND = [sys.executable, "-m", "tst_search"]


def get_mlflow_runs(uri):
    """Return the client, the parent run, and the child runs by trial ID of the store `uri`."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(EXPERIMENT).experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = {int(run.data.tags["trial"]): run for run in runs if run is not parent}
    assert len(children) == len(runs) - 1
    return client, parent, children


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(predicate, timeout=600):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def watch_process(process, until=lambda: False):
    """Poll `process` until it exits or `until()`. Return its process tree and their socket IPs."""
    processes, addresses, deadline = {process}, set(), time.monotonic() + 900
    while process.poll() is None and not until():
        assert time.monotonic() < deadline
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
        for descendant in processes:
            with suppress(psutil.Error):
                for connection in descendant.net_connections():
                    addresses.update(
                        endpoint.ip for endpoint in (connection.laddr, connection.raddr) if endpoint
                    )
        time.sleep(0.3)
    return processes, addresses


def list_surviving_processes(processes):
    """Return the `processes` that still run after 20 seconds."""
    live_processes = psutil.wait_procs(processes, timeout=20)[1]
    return [process for process in live_processes if process.status() != psutil.STATUS_ZOMBIE]
