"""Periodic reports on a training in progress: its losses, its speed and its resource usage."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

REPORT_INTERVAL_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class StepReport:
    """The optimizer steps since the previous report. They are all in one epoch."""

    step: int  # optimizer steps since the start of training
    step_count: int  # since the previous report
    seconds: float  # the duration of those steps
    timestamp: float  # Unix time
    losses: dict[str, float]  # means over the steps
    learning_rate: float  # of the last step
    gradient_norm: float  # of the generator in the last step, before clipping
    resource_usage: dict[str, float]


class StepMonitor:
    """A `StepListener` that reads tensors on the host only when a report is due.

    Args:
        on_report: Receives a report every `REPORT_INTERVAL_SECONDS`, and at each epoch's end.
        device: The training device.
        steps: The optimizer steps of one epoch, counted from 0 at the start of training.
    """

    def __init__(
        self, on_report: Callable[[StepReport], None], device: torch.device, steps: range
    ) -> None:
        self._on_report, self._device = on_report, device
        self._step, self._last_step = steps.start, steps.stop
        self._start_interval()

    def __call__(
        self, losses: list[tuple[str, Tensor]], learning_rate: Tensor | float, gradient_norm: Tensor
    ) -> None:
        """Record one step's `losses`, and report if the interval or the epoch has ended."""
        self._step += 1
        for name, value in losses:
            self._losses[name].append(value)
        is_due = time.monotonic() - self._start_time >= REPORT_INTERVAL_SECONDS
        if not (is_due or self._step == self._last_step):
            return
        means = {
            name: float(torch.stack(values).float().mean()) for name, values in self._losses.items()
        }
        seconds = time.monotonic() - self._start_time  # the reads have waited for the GPU
        cpu_percentage = 100 * (time.process_time() - self._start_cpu_time) / seconds
        self._on_report(
            StepReport(
                step=self._step,
                step_count=self._step - self._start_step,
                seconds=seconds,
                timestamp=time.time(),
                losses=means,
                learning_rate=float(learning_rate),
                gradient_norm=float(gradient_norm),
                resource_usage={
                    "process_cpu_percentage": cpu_percentage,
                    "process_memory_megabytes": psutil.Process().memory_info().rss / 1e6,
                    **_measure_gpu_usage(self._device),
                },
            )
        )
        self._start_interval()

    def _start_interval(self) -> None:
        self._losses: dict[str, list[Tensor]] = defaultdict(list)
        self._start_step = self._step
        self._start_time, self._start_cpu_time = time.monotonic(), time.process_time()


def _measure_gpu_usage(device: torch.device) -> dict[str, float]:
    """Return this process's memory on `device`, and the utilization of the whole GPU."""
    if device.type != "cuda":
        return {}
    from pynvml import NVMLError

    usage = {"gpu_memory_megabytes": torch.cuda.memory_reserved(device) / 1e6}
    # NVML has no utilization for a MIG instance, and torch cannot map every device UUID to NVML's.
    with suppress(NVMLError, RuntimeError):
        usage["gpu_utilization_percentage"] = torch.cuda.utilization(device)
    return usage
