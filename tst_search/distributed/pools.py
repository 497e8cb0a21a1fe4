"""Selects a search's resource pool: this machine or a cluster.

Ray is imported only when needed, so that an invalid input is reported without that delay.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch

from tst_search.corpus.corpus import Corpus
from tst_search.device import count_usable_cores
from tst_search.distributed.gpu_sharing import choose_gpu_fraction, estimate_trial_gpu_bytes
from tst_search.distributed.host_memory import get_available_memory
from tst_search.distributed.resources import (
    Concurrency,
    ResourcePool,
    ResourceRequest,
    select_trial_device,
)
from tst_search.distributed.signals import interrupt_on_sigterm
from tst_search.space.space import Space


class LocalResources:
    """The resource pool of this machine, sized for the trials of `space` on `corpus`."""

    def __init__(self, space: Space, corpus: Corpus) -> None:
        options = space.options
        has_gpu = select_trial_device(options).device.type == "cuda"
        self.cpus, self.gpus = count_usable_cores(), torch.cuda.device_count() if has_gpu else 0
        node = {"CPU": self.cpus, "GPU": self.gpus, "memory": get_available_memory()}
        request = ResourceRequest(options.cpus, 0.0, 1e9 * space.memory_gb)
        slot_limit = options.concurrent_trials or math.inf
        if has_gpu:
            max_count = min(request.count_slots(node), slot_limit)
            gpus = options.gpus or _choose_gpu_fraction(space, corpus, max_count)
            request = replace(request, gpus=gpus)
        self.request = replace(request, memory=0.0)
        self._slots = int(max(1, min(request.count_slots(node), slot_limit)))

    def get_concurrency(self) -> Concurrency:
        """Return the number of trials that fit the cores, GPUs and memory: at least one."""
        return Concurrency(self._slots, self._slots)

    def check_node_timeout(self, *, is_waiting: bool) -> None:
        """Do nothing: this machine is always up."""

    def __str__(self) -> str:
        return f"{self._slots} at a time, with {self.request} each"


def _choose_gpu_fraction(space: Space, corpus: Corpus, max_concurrent_trials: float) -> float:
    trial_count = space.options.trials or math.inf
    if space.is_finite:
        trial_count = min(trial_count, space.count_configurations() * space.options.seeds)
    return choose_gpu_fraction(
        estimate_trial_gpu_bytes(space, corpus),
        [
            torch.cuda.get_device_properties(i).total_memory
            for i in range(torch.cuda.device_count())
        ],
        min(max_concurrent_trials, trial_count),
    )


@contextmanager
def open_resource_pool(space: Space, corpus: Corpus, address: str | None) -> Iterator[ResourcePool]:
    """Yield the pool for the trials of `space` on `corpus`. In the block, SIGTERM acts as Ctrl-C.

    `address` defaults to `RAY_ADDRESS`. If it is absent or `local`, the pool is the Ray instance
    that the program has initialized, or else this machine.

    Raises:
        UserError: If the cluster is unreachable, or the pool cannot fit a trial.
    """
    space = space.add_corpus_memory(corpus)
    address = address or os.environ.get("RAY_ADDRESS") or "local"  # `ray job submit` sets it
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    with interrupt_on_sigterm():
        if address == "local" and not is_connected:
            yield LocalResources(space, corpus)
            return
        from tst_search.distributed.autoscaler_status import log_billed_nodes_on_exit
        from tst_search.distributed.cluster import AutoscalerLimits, Cluster
        from tst_search.distributed.ray_runtime import connect_to_cluster

        with connect_to_cluster(address), log_billed_nodes_on_exit():
            yield Cluster(space, AutoscalerLimits.detect())


def start_ray_if_local(pool: ResourcePool) -> AbstractContextManager[None]:
    """Return a context that runs a private Ray instance, unless `pool` is a running cluster."""
    if not isinstance(pool, LocalResources):
        return nullcontext()
    from tst_search.distributed.ray_runtime import start_local_ray

    return start_local_ray(cpus=pool.cpus, gpus=pool.gpus)
