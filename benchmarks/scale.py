"""Measure the search's own CPU time at a large trial count, on recorded learning curves.

python -m benchmarks.scale [--trials 2000] [--samplers model tpe]
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

from benchmarks.recorded import YELP, RecordedGrid
from tst_search.results.run_directory import RunDirectory
from tst_search.search.callbacks import SearchCallback
from tst_search.search.controller import SearchController
from tst_search.search.storage_callback import StorageCallback
from tst_search.search.study_callback import StudyCallback
from tst_search.search.study_database import sync_study_database
from tst_search.search.trial_protocol import EpochsCompleted
from tst_search.space import load_space
from tst_search.space.space import Space

_MEASURED_TRIAL_COUNT = 20


class Stopwatch:
    """Collects the CPU seconds of named operations."""

    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        start_time = time.process_time()
        yield
        self._seconds[name].append(time.process_time() - start_time)

    def __str__(self) -> str:
        return ", ".join(f"{k} {1000 * fmean(v):,.1f} ms" for k, v in self._seconds.items())


def build_infinite_space(grid: RecordedGrid, trials: int) -> Space:
    """Return the space of `grid`, made infinite by two ranges that its curves ignore."""
    ranges = {key: {"low": 0.1, "high": 1} for key in ("bt_weight", "class_weight")}
    return load_space(grid.path, ranges | {"trials": trials})


def open_controller(
    space: Space, run_directory: RunDirectory, callbacks: Sequence[SearchCallback] = ()
) -> SearchController:
    """Return the controller of `space`, with the records in `run_directory`."""
    objective, records = run_directory.objective, run_directory.read_records()
    return SearchController(
        space, objective, records, concurrency=1, get_elapsed=float, callbacks=callbacks
    )


def replay_trials(
    controller: SearchController, grid: RecordedGrid, trial_count: int, stopwatch: Stopwatch
) -> None:
    """Run `trial_count` trials of `controller` on the curves of `grid`."""
    rng = random.Random(0)
    for _ in range(trial_count):
        with stopwatch.measure("a suggestion"):
            trial = controller.schedule_trial()
        assert trial
        result = grid.results[trial.name, rng.randrange(2)]
        for epoch in result.epochs[:-1]:
            with stopwatch.measure("an epoch"):
                event = EpochsCompleted(epochs=[epoch], hardware="", seconds=0.0)
                if controller.handle_event(trial.trial, event):
                    break
        with stopwatch.measure("a result"):
            controller.end_trial(trial.trial, controller.running[trial.trial].result or result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--samplers", nargs="+", default=["model", "tpe"])
    arguments = parser.parse_args()
    grid = RecordedGrid(YELP, "gm4_h4")
    space = build_infinite_space(grid, 2 * arguments.trials + 1000)  # too many for follow-ups yet
    with tempfile.TemporaryDirectory() as directory:
        run_directory, stopwatch = RunDirectory(directory), Stopwatch()
        run_directory.open(
            name="scale", objective=grid.objective, signature="", basis=space.to_json()
        )
        controller = open_controller(space.replace_values({"sampler": "random"}), run_directory)
        replay_trials(controller, grid, arguments.trials, Stopwatch())
        for record in controller.records:
            run_directory.add_record(record)
        del controller
        with stopwatch.measure("rebuilding optuna.db"):
            sync_study_database(run_directory)
        print(f"At {arguments.trials} trials: {stopwatch}", flush=True)
        for sampler in arguments.samplers:
            run_directory, stopwatch = RunDirectory(directory), Stopwatch()
            callbacks = [StorageCallback(run_directory), StudyCallback(run_directory)]
            with stopwatch.measure("reopening"):
                sampler_space = space.replace_values({"sampler": sampler})
                controller = open_controller(sampler_space, run_directory, callbacks).__enter__()
            replay_trials(controller, grid, _MEASURED_TRIAL_COUNT, stopwatch)
            controller.__exit__(None)
            print(f"{sampler}: {stopwatch}", flush=True)


if __name__ == "__main__":
    main()
