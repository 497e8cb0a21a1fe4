"""Reports on a cluster from `ray up`: why its workers do not launch, and what is still billed."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from ray._private import worker

log = logging.getLogger(__name__)

# Ray 2.61's status API omits the cause of a failed launch. Only the autoscaler's log has it.
_FAILURE_LINE = re.compile(
    r"Failed to launch \d+ nodes of type (?P<node_type>\S+): (?P<cause>.+)"
    r"|Ray installation failed on instance \S+: (?P<setup_error>.+)"
)
_CAPACITY_ERROR = re.compile("InsufficientInstanceCapacity|Spot")


def read_cluster_config() -> dict[str, Any] | None:
    """Return the cluster file that `ray up` leaves on the head, or None on any other machine."""
    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    return yaml.safe_load(path.read_bytes()) if path.exists() else None


class LaunchFailureLog:
    """Follows the autoscaler's log from now on. The log exists only on the head."""

    def __init__(self) -> None:
        node: Any = worker._global_node
        self._path = Path(node.get_logs_dir_path(), "monitor.log")
        self._offset = self._path.stat().st_size if self._path.exists() else 0
        self._logged_failures: set[str] = set()
        self.last_failure: str | None = None

    def log_new_failures(self) -> None:
        """Log each distinct failure once, and update `last_failure`."""
        for match in _FAILURE_LINE.finditer(self._read_new_lines()):
            self.last_failure = _format_failure(match)
            if self.last_failure not in self._logged_failures:
                self._logged_failures.add(self.last_failure)
                log.warning("%s", self.last_failure)

    def _read_new_lines(self) -> str:
        with suppress(OSError), self._path.open("rb") as file:
            if self._path.stat().st_size < self._offset:  # it was rotated
                self._offset = 0
            file.seek(self._offset)
            lines, newline, _ = file.read().rpartition(b"\n")
            self._offset += len(lines + newline)
            return lines.decode(errors="replace")
        return ""


def _format_failure(match: re.Match[str]) -> str:
    if match["setup_error"]:
        return (
            f"A worker's setup commands failed: {match['setup_error']}\n"
            "`ray monitor` with the cluster file shows their output."
        )
    # AWS appends a long token to an authorization error, which differs for each request.
    cause = match["cause"].partition(" Encoded authorization failure message")[0]
    message = f"The autoscaler cannot launch a node of type {match['node_type']}: {cause}"
    if _CAPACITY_ERROR.search(cause):
        message += (
            "\nFor on-demand instances, delete InstanceMarketOptions from the cluster file. "
            "Or choose another InstanceType. Then repeat `ray up`."
        )
    return message


@contextmanager
def log_billed_nodes_on_exit() -> Iterator[None]:
    """On the head of a cloud cluster, log what keeps running after the block, however it ends."""
    try:
        yield
    finally:
        config = read_cluster_config()
        if config and config["provider"]["type"] != "local":
            kept_count = sum(
                t.get("min_workers", 0) for t in config["available_node_types"].values()
            )
            log.warning(
                "The head of the cluster %s is still running, and is billed until you run "
                "`ray down` with its cluster file. Workers terminate after %g idle minutes%s.",
                config["cluster_name"],
                config.get("idle_timeout_minutes", 5),
                f", except {kept_count} (min_workers)" if kept_count else "",
            )
