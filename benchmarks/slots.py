"""Measures the slot utilization that one driver sustains. Trials replay learning curves and sleep.

python -m benchmarks.slots [--slots 64] [--trials 1000] [--scale 1]

The sampler, the pruner, Tune, the run directory and MLflow are the real ones. `--scale` multiplies
the recorded epoch durations: at 0, the result rate is the driver's maximum throughput.
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.recorded import YELP, RecordedGrid
from benchmarks.scale import build_infinite_space
from benchmarks.sleeper import Sleeper
from tst_search.distributed.cluster import AutoscalerLimits, Cluster
from tst_search.distributed.driver_service import DriverClient
from tst_search.distributed.ray_runtime import start_local_ray
from tst_search.distributed.resources import ResourcePool, ResourceRequest
from tst_search.distributed.tune_runner import configure_trainable, run_trials
from tst_search.results.run_directory import RunDirectory
from tst_search.search.controller import SearchController
from tst_search.search.storage_callback import StorageCallback
from tst_search.space.space import Space
from tst_search.tracking.mlflow_logger import MlflowLogger


def replay(
    grid: RecordedGrid, space: Space, pool: ResourcePool, scale: float
) -> list[dict[str, Any]]:
    """Search `space` on `pool`, replaying `grid` with durations times `scale`; return logs."""
    results_by_config = {name: [grid.results[name, s] for s in (0, 1)] for name in grid.configs}
    with (
        tempfile.TemporaryDirectory() as output_directory,
        tempfile.TemporaryDirectory() as log_directory,
    ):
        run_directory = RunDirectory(output_directory)
        run_directory.open(name="slots", objective=grid.objective, signature="", basis={})
        trainable = configure_trainable(
            Sleeper,
            pool.request,
            results_by_config=results_by_config,
            scale=scale,
            log_directory=Path(log_directory),
        )
        with (
            closing(MlflowLogger(run_directory)) as mlflow_logger,
            SearchController(
                space,
                grid.objective,
                concurrency=pool.get_concurrency().requested,
                get_elapsed=lambda: 0.0,
                callbacks=[StorageCallback(run_directory), mlflow_logger],
            ) as controller,
        ):
            run_trials(trainable, controller, pool, DriverClient.create().supervisor)
        return [json.loads(line) for path in Path(log_directory).iterdir() for line in path.open()]


def compute_mean_busy_slots(epoch_logs: list[dict[str, Any]], start: float, end: float) -> float:
    """Return the mean number of slots that were training between `start` and `end`."""
    spans = [
        (max(start, log["start_time"]), min(end, log["start_time"] + log["seconds"]))
        for log in epoch_logs
    ]
    return sum(max(0.0, b - a) for a, b in spans) / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    grid, slots = RecordedGrid(YELP, "gm4_h4"), arguments.slots
    space = build_infinite_space(grid, arguments.trials)
    with start_local_ray(cpus=slots, gpus=0):
        pool = Cluster(space, AutoscalerLimits())
        pool.request = ResourceRequest(cpus=1, gpus=0)  # a sleeper needs no memory
        start_time, cpu_seconds = time.time(), time.process_time()
        epoch_logs = replay(grid, space, pool, arguments.scale)
        cpu_seconds = time.process_time() - cpu_seconds
    end = max(epoch_log["start_time"] + epoch_log["seconds"] for epoch_log in epoch_logs)
    start_times = {
        log["trial"]: log["start_time"]
        for log in sorted(epoch_logs, key=lambda log: -log["start_time"])
    }
    # From the time that every slot has started a trial, until the last new configuration starts.
    sorted_start_times = sorted(start_times.values())
    steady_interval = sorted_start_times[slots - 1], sorted_start_times[-8]
    result_count = sum(
        steady_interval[0] <= epoch_log["start_time"] < steady_interval[1]
        for epoch_log in epoch_logs
    )
    metrics = {
        "trials": len(start_times),
        "epochs": len(epoch_logs),
        "mean_epoch_seconds": sum(epoch_log["seconds"] for epoch_log in epoch_logs)
        / len(epoch_logs),
        "seconds": end - start_time,
        "busy": compute_mean_busy_slots(epoch_logs, start_time, end) / slots,
        "busy_between_start_and_tail": compute_mean_busy_slots(epoch_logs, *steady_interval)
        / slots,
        "results_a_second": result_count / (steady_interval[1] - steady_interval[0]),
        "driver_cpu_seconds": cpu_seconds,
    }
    print(json.dumps({key: round(value, 3) for key, value in metrics.items()}, indent=1))


if __name__ == "__main__":
    main()
