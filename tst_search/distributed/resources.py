"""Resource requests, and the interface of the pools that satisfy them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.errors import UserError
from tst_search.space.options import Options

Node = Mapping[str, float]  # amounts by Ray resource name


@dataclass(frozen=True)
class ResourceRequest:
    """The resources that one trial reserves. `gpus` may be a fraction."""

    cpus: int
    gpus: float
    memory: float = 0.0  # bytes

    @property
    def bundle(self) -> dict[str, float]:
        """The nonzero amounts, as a bundle of a Ray placement group."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def count_slots(self, node: Node) -> int:
        """Return how many trials fit `node`. A GPU fraction cannot span two GPUs."""
        limits = [node.get("CPU", 0) // self.cpus]
        if self.gpus:
            limits.append(node.get("GPU", 0) * math.floor(1 / self.gpus + 1e-9))
        if self.memory and "memory" in node:
            limits.append(node["memory"] // self.memory)
        return int(min(limits))

    def __str__(self) -> str:
        return describe_resources(self.bundle)


def describe_resources(node: Node) -> str:
    """Format the resources of `node`, as in `2 CPU, 1 GPU and 8 GB`."""
    parts = [f"{node[name]:g} {name}" for name in ("CPU", "GPU") if node.get(name)]
    if node.get("memory"):
        parts.append(f"{node['memory'] / 1e9:.3g} GB")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


class Concurrency(NamedTuple):
    """The slot counts of a resource pool."""

    available: int  # trials that can train now
    requested: int  # trials to schedule: those beyond `available` make an autoscaler add nodes


class ResourcePool(Protocol):
    """The machine or cluster that runs trials of size `request`."""

    request: ResourceRequest

    def get_concurrency(self) -> Concurrency:
        """Return the current slot counts."""

    def check_node_timeout(self, *, is_waiting: bool) -> None:
        """Raise `UserError` if every trial `is_waiting` for a node, and has been for too long."""


def select_trial_device(options: Options) -> DeviceConfig:
    """Return the device and thread count of one trial with `options` on this machine.

    Raises:
        UserError: If `options` requests more cores than the machine has, or an unusable GPU.
    """
    if options.cpus > (cores := count_usable_cores()):
        raise UserError(f"cpus: a trial asks for {options.cpus}, but this machine has {cores}.")
    gpu = None if options.gpus is None else options.gpus > 0
    return DeviceConfig.detect(gpu=gpu, threads=options.cpus)
