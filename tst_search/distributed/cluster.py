"""The trial capacity of a Ray cluster: now, and after its autoscaler has added nodes."""

import logging
import os
import time
from dataclasses import dataclass, field
from typing import Any

import ray

from tst_search.distributed.autoscaler_status import LaunchFailureLog, read_cluster_config
from tst_search.distributed.resources import Concurrency, Node, ResourceRequest, describe_resources
from tst_search.errors import UserError
from tst_search.space.space import Space

log = logging.getLogger(__name__)

_INITIAL_REQUESTED_SLOTS = 4  # if the limit is unknown; afterwards, twice the available slots


@dataclass(frozen=True)
class AutoscalerLimits:
    """The nodes that a cluster's autoscaler can add.

    Attributes:
        node_types: The resources of each worker node type, and its maximum node count.
        max_workers: The maximum number of worker nodes over all types.
        static_node_count: The size of a fixed list of machines, including the head. Their
            resources are unknown until they join.
        is_unknown: Whether nodes can be added whose resources cannot be read.
    """

    node_types: list[tuple[Node, int]] = field(default_factory=list)
    max_workers: int = 0
    static_node_count: int = 0
    is_unknown: bool = False

    @classmethod
    def detect(cls) -> AutoscalerLimits:
        """Read the config that `ray up` leaves on the head. KubeRay's limits are unknown."""
        config = read_cluster_config()
        return (
            cls.from_config(config)
            if config
            else cls(is_unknown="KUBERNETES_SERVICE_HOST" in os.environ)
        )

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AutoscalerLimits:
        """Return the limits in `config`, a cluster file with Ray's defaults filled in."""
        max_workers, node_configs = config["max_workers"], config["available_node_types"].values()
        if config["provider"]["type"] == "local":
            return cls(static_node_count=1 + max_workers)
        node_types = [
            (node_type.get("resources", {}), node_type.get("max_workers", max_workers))
            for node_type in node_configs
        ]
        worker_types = [(node, count) for node, count in node_types if count]
        return cls(
            worker_types, max_workers, is_unknown=not all("CPU" in node for node, _ in worker_types)
        )

    def get_max_slots(self, request: ResourceRequest) -> int:
        """Return how many trials of size `request` fit the largest allowed set of workers."""
        slot_counts = [
            request.count_slots(node) for node, count in self.node_types for _ in range(count)
        ]
        return sum(sorted(slot_counts, reverse=True)[: self.max_workers])


class Cluster:
    """The resource pool of the Ray cluster that this process is connected to.

    Unless `space` sets `gpus`, a trial requests a whole GPU if any worker node has one. The
    constructor raises `UserError` if no node can ever satisfy the request.
    """

    def __init__(self, space: Space, autoscaler_limits: AutoscalerLimits) -> None:
        self._options, self._autoscaler_limits = space.options, autoscaler_limits
        self._launch_failures = LaunchFailureLog()
        self._wait_start_time: float | None = None  # since when no node has had room for a trial
        gpus = space.options.gpus
        if gpus is None:
            gpus = float(any(node.get("GPU") for node in self._wait_for_worker_nodes()))
        self.request = ResourceRequest(space.options.cpus, gpus, int(1e9 * space.memory_gb))
        self.get_concurrency()

    def get_concurrency(self) -> Concurrency:
        """Return the current slot counts, or raise `UserError` if no node can fit a trial."""
        nodes, autoscaler_limits = _list_live_nodes(), self._autoscaler_limits
        available_slots = sum(map(self.request.count_slots, nodes))
        requested_slots = max(available_slots, autoscaler_limits.get_max_slots(self.request))
        if autoscaler_limits.is_unknown:
            requested_slots = max(requested_slots, _INITIAL_REQUESTED_SLOTS, 2 * available_slots)
        worker_nodes = self._list_worker_nodes(nodes)
        if (
            not requested_slots
            and worker_nodes
            and len(nodes) >= autoscaler_limits.static_node_count
        ):
            raise UserError(
                f"A trial takes {self.request}, and no node of this cluster can provide that. "
                f"They have: {'; '.join(sorted(set(map(describe_resources, worker_nodes))))}. "
                "Lower the space's cpus, gpus or memory_gb, or add a larger node type."
            )
        requested_slots = min(
            max(1, requested_slots), self._options.concurrent_trials or 1 + requested_slots
        )
        return Concurrency(min(available_slots, requested_slots), requested_slots)

    def __str__(self) -> str:
        return f"on the cluster, with {self.request} each"

    def check_node_timeout(self, *, is_waiting: bool) -> None:
        """Log the autoscaler's new launch failures. Call it periodically while nodes are needed.

        Raises:
            UserError: If `is_waiting` has been true in every call for `node_timeout`.
        """
        self._launch_failures.log_new_failures()
        if not is_waiting:
            self._wait_start_time = None
            return
        self._wait_start_time = self._wait_start_time or time.monotonic()
        timeout = self._options.node_timeout_seconds
        if timeout and time.monotonic() - self._wait_start_time > timeout:
            cause = self._launch_failures.last_failure or "`ray status` shows the cluster's nodes."
            raise UserError(
                f"No worker node has been available for {self._options.node_timeout} "
                f"(node_timeout). The same command resumes.\n{cause}"
            )

    def _list_worker_nodes(self, nodes: list[Node]) -> list[Node]:
        """List the `nodes` and the autoscaler's node types that have CPUs."""
        node_types = [node_type for node_type, _ in self._autoscaler_limits.node_types]
        return [node for node in nodes + node_types if node.get("CPU")]

    def _wait_for_worker_nodes(self) -> list[Node]:
        if not self._list_worker_nodes(_list_live_nodes()):
            log.info(
                "Waiting for a worker node, to see whether it has a GPU. "
                "If the workers start only on demand, set gpus in the space."
            )
        while not (worker_nodes := self._list_worker_nodes(_list_live_nodes())):
            self.check_node_timeout(is_waiting=True)
            time.sleep(1)
        return worker_nodes


def _list_live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def get_dead_nodes() -> set[str]:
    """Return the IDs of the nodes that have left the cluster."""
    return {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
