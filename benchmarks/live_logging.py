"""Measure the share of a search's CPU time that live logging and the stored study take.

python -m benchmarks.live_logging yelp-cpu --data DIRECTORY --out runs/yelp [--time 5m]

Two whole searches differ by more than this share, so each part is timed within one search. In the
driver, that is the thread CPU time of its functions. In the other processes, it is the number of
steps, reports and remote calls, times the cost of each, which is measured after the last trial.
Logging runs by the wall clock, so the share is higher if other programs take the cores.
"""

import argparse
import json
import pickle
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import psutil
import torch
import yaml

import tst_search
from benchmarks.search import sample_processes
from tst_search.distributed import tune_runner
from tst_search.distributed.supervisor import Supervisor
from tst_search.search.progress import ProgressDisplay
from tst_search.search.study_callback import StudyCallback
from tst_search.tracking.mlflow_logger import MlflowLogger
from tst_search.training.step_monitor import StepMonitor

REPEAT_COUNT = 500
# Any logging to MLflow has these costs, whether or not it is live.
FIXED_PARTS = ("mlflow_import", "mlflow_report_and_model")


class PartTimer:
    """Sums the thread CPU seconds of functions by part. A nested call counts for its own part."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.call_counts: Counter[str] = Counter()
        self._local = threading.local()

    def instrument(self, part: str, owner: Any, name: str) -> None:
        """Count the calls of the method `name` of `owner` for `part`."""
        function = getattr(owner, name)

        @wraps(function)
        def call_timed(*arguments: Any, **keywords: Any) -> Any:
            outer_part, self._local.part = getattr(self._local, "part", None), part
            start_time = time.thread_time()
            try:
                return function(*arguments, **keywords)
            finally:
                seconds, self._local.part = time.thread_time() - start_time, outer_part
                self.call_counts[f"{owner.__name__}.{name}"] += 1
                self.seconds[part] += seconds
                if outer_part:
                    self.seconds[outer_part] -= seconds

        setattr(owner, name, call_timed)


def measure_monitor_seconds(steps_per_report: int) -> float:
    """Return a worker's CPU seconds for one report on `steps_per_report` steps."""
    value = torch.ones(())
    losses = [(name, value) for name in ("rec", "bt", "class", "discriminator")]
    start_time = time.thread_time()
    for _ in range(REPEAT_COUNT):
        monitor = StepMonitor(pickle.dumps, value.device, range(steps_per_report))  # type: ignore[arg-type]
        for _ in range(steps_per_report):
            monitor(losses, 0.001, value)
    return (time.thread_time() - start_time) / REPEAT_COUNT


def measure_call_seconds(supervisor: Supervisor, get_total_seconds: Callable[[], float]) -> float:
    """Return the CPU seconds of one remote call to `supervisor`, over all processes."""
    start_seconds = get_total_seconds()
    for _ in range(REPEAT_COUNT):
        supervisor.take_messages()
    return (get_total_seconds() - start_seconds) / REPEAT_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space")
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--time")
    parser.add_argument("--overrides", type=yaml.safe_load, help="a YAML mapping")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists, and a search that resumes would skip its trials")

    timer, seconds_by_pid = PartTimer(), dict[int, float]()
    for part, owner in (
        ("study", StudyCallback),
        ("mlflow_updates", MlflowLogger),
        ("terminal", ProgressDisplay),
    ):
        for name in [name for name in vars(owner) if name.startswith("on_")]:
            timer.instrument(part, owner, name)
    timer.instrument("mlflow_import", MlflowLogger, "_try_update")
    timer.instrument("mlflow_import", MlflowLogger, "_connect")
    timer.instrument("mlflow_updates", MlflowLogger, "_update")
    timer.instrument("mlflow_report_and_model", MlflowLogger, "_end_parent_run")
    timer.instrument("remote_calls", tune_runner._ProgressRelay, "drain")
    sampling_seconds: list[float] = []

    def get_total_seconds() -> float:
        start_time = time.thread_time()
        sample_processes(psutil.Process(), seconds_by_pid)
        sampling_seconds.append(time.thread_time() - start_time)
        return sum(seconds_by_pid.values()) - sum(sampling_seconds)

    def sample_forever() -> None:
        while True:
            get_total_seconds()
            time.sleep(1)

    run_trials, call_seconds = tune_runner.run_trials, []

    def run_trials_and_measure(*run_arguments: Any) -> None:
        run_trials(*run_arguments)
        call_seconds.append(measure_call_seconds(run_arguments[-1], get_total_seconds))

    tune_runner.run_trials = run_trials_and_measure  # type: ignore[assignment]
    threading.Thread(target=sample_forever, daemon=True).start()
    start_time = time.monotonic()
    results = tst_search.run(
        arguments.space,
        data=arguments.data,
        out=arguments.out,
        time=arguments.time,
        overrides=arguments.overrides,
    )
    total_seconds = get_total_seconds() - REPEAT_COUNT * call_seconds[0]
    wall_seconds = time.monotonic() - start_time

    counts, seconds = timer.call_counts, timer.seconds
    # A worker makes at most one extra call for each event. The driver's half is counted twice.
    event_count = counts["MlflowLogger.on_epoch_end"] + 2 * counts["MlflowLogger.on_trial_start"]
    seconds["remote_calls"] += (counts["_ProgressRelay.drain"] + event_count) * call_seconds[0]
    steps_per_epoch = max(record.config["steps_per_epoch"] for record in results.trials)
    report_count = counts["MlflowLogger.on_step_report"]
    seconds["workers"] = report_count * measure_monitor_seconds(steps_per_epoch)
    live_seconds = sum(value for part, value in seconds.items() if part not in FIXED_PARTS)
    measurements = {
        "trials": len(results.trials),
        "reports": report_count,
        "wall_seconds": round(wall_seconds),
        "cpu_seconds": round(total_seconds),
        "cpu_seconds_by_part": {part: round(value, 2) for part, value in seconds.items()},
        "added_percent": round(100 * live_seconds / (total_seconds - live_seconds), 2),
    }
    print(json.dumps(measurements, indent=1))


if __name__ == "__main__":
    main()
