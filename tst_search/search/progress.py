"""Live progress on standard error: bars in a terminal, and periodic status lines in a log."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.table import Column

from tst_search.console import format_count, replace_control_characters
from tst_search.evaluation.scores import format_metric
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.search.callbacks import SearchCallback
from tst_search.search.state import SearchState
from tst_search.search.trial_protocol import ActivityStarted
from tst_search.training.step_monitor import StepReport
from tst_search.training.trial_result import EpochResult

STATUS_INTERVAL_SECONDS = 45.0  # between status lines, when standard error is not a terminal
_MAX_STATUS_LINES = 16  # for running trials, in each interval
_VALIDATING = "validating"
_SPEED_REPORT_COUNT = 10  # the latest reports, which give a trial's speed


@contextmanager
def report_stage(description: str, *, is_enabled: bool = True) -> Iterator[None]:
    """Print `description`, and repeat it with the elapsed time while the block runs."""
    console, start_time = _create_console(), time.monotonic()
    console.quiet = not is_enabled

    def print_status() -> None:
        _print_line(console, f"{description} [{_format_duration(time.monotonic() - start_time)}]")

    _print_line(console, description)
    with _call_periodically(print_status):
        yield


@dataclass
class _TrialStatus:
    """What the display knows of a trial that has a worker."""

    trial: ScheduledTrial
    task_id: TaskID
    activity: str | None = "starting"  # None during training steps
    step: int = 0
    score: str | None = None
    validation_seconds: float = 0.0  # of the latest epoch
    reports: deque[StepReport] = field(default_factory=lambda: deque(maxlen=_SPEED_REPORT_COUNT))

    @property
    def total_steps(self) -> int:
        return int(self.trial.config["epochs"] * self.trial.config["steps_per_epoch"])

    def describe(self, max_seconds_left: float) -> str:
        """Return the epoch, step, latest score and time left, as far as known, and the activity."""
        parts = []
        if self.step:
            config = self.trial.config
            epoch = math.ceil(self.step / config["steps_per_epoch"])
            parts += [f"epoch {epoch}/{config['epochs']}", f"step {self.step}/{self.total_steps}"]
        if self.score:
            parts.append(self.score)
        if self.reports and self.activity in (None, _VALIDATING):
            parts.append(f"{_format_duration(min(self._seconds_left, max_seconds_left))} left")
        if self.activity:
            parts.append(self.activity)
        return f"{', '.join(parts)} ({self.trial.name})"

    @property
    def _seconds_left(self) -> float:
        """At the current speed, and without early stopping or pruning."""
        seconds = sum(report.seconds for report in self.reports)
        seconds_per_step = seconds / sum(report.step_count for report in self.reports)
        steps_left = self.total_steps - self.step
        epochs_left = math.ceil(steps_left / self.trial.config["steps_per_epoch"])
        return float(steps_left * seconds_per_step + epochs_left * self.validation_seconds)


class ProgressDisplay(SearchCallback):
    """Shows the status of the search, and of each trial that has a worker."""

    def __init__(self) -> None:
        self._console = _create_console()
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=10),
            # A narrow terminal truncates only this column, which ends with the trial's name.
            TextColumn(
                "{task.fields[status]}", markup=False, table_column=Column(ratio=1, no_wrap=True)
            ),
            expand=True,
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._search_task = self._progress.add_task("search", total=None, status="")
        self._trials: dict[int, _TrialStatus] = {}
        self._waiting_count = 0  # of the running trials for which the cluster has no node
        self._reported_capacity: int | None = None
        self._start_time = time.monotonic()
        self._exit_stack = ExitStack()

    def on_search_start(self, search: SearchState) -> None:
        if search.budget.trial_limit < math.inf:
            self._progress.update(self._search_task, total=search.budget.trial_limit)
        self._update_status(search)
        self._exit_stack.enter_context(
            _call_periodically(self._print_status) if self._progress.disable else self._progress
        )

    def on_trial_start(self, search: SearchState, trial: ScheduledTrial) -> None:
        task_id = self._progress.add_task(f"trial {trial.trial}", status="starting")
        self._trials[trial.trial] = _TrialStatus(trial, task_id)
        self._update_trial(search, trial.trial)
        if trial.role == "final":
            self.on_message(
                f"trial {trial.trial}: training trial {trial.origin} again, for longer."
            )
        self._update_status(search)

    def on_activity_start(
        self, search: SearchState, trial_id: int, activity: ActivityStarted
    ) -> None:
        self._trials[trial_id].activity = activity.description
        self._update_trial(search, trial_id)
        if activity.is_shared:
            self.on_message(f"trial {trial_id}: {activity.description}, once for all trials.")

    def on_step_report(self, search: SearchState, trial_id: int, report: StepReport) -> None:
        status = self._trials[trial_id]
        is_epoch_end = report.step % status.trial.config["steps_per_epoch"] == 0
        status.step, status.activity = report.step, _VALIDATING if is_epoch_end else None
        status.reports.append(report)
        self._update_trial(search, trial_id)

    def on_epoch_end(self, search: SearchState, trial_id: int, epoch: EpochResult) -> None:
        status, objective = self._trials[trial_id], search.objective
        # An epoch lacks the objective if that needs a perplexity which was not computed.
        candidates = objective.objective, objective.get_epoch_metric("g2"), "sta"
        metric = next(name for name in candidates if name in epoch.metrics)
        status.score = f"{metric} {format_metric(metric, epoch.metrics[metric])}"
        status.step, status.activity = epoch.steps, None
        status.validation_seconds = epoch.scoring_seconds
        self._update_trial(search, trial_id)

    def on_trial_pause(self, search: SearchState, trial_id: int, reason: str) -> None:
        self._remove_trial(trial_id)
        self.on_message(f"trial {trial_id}: {reason}")

    def on_trial_end(self, search: SearchState, record: TrialRecord) -> None:
        self._remove_trial(record.trial)
        status, metric = self._update_status(search), search.objective.objective
        summary = f"{record.state}: {record.reason}"
        if record.state == "complete":
            summary = f"{metric} {record.metrics.get(metric, 0):.3f}"
        if "no CUDA graphs" in (record.result.hardware or ""):
            self.on_message(f"trial {record.trial} ran on {record.result.hardware}.")
        seed_suffix = f", seed {record.seed}" if record.role in ("baseline", "rerun") else ""
        self.on_message(
            f"trial {record.trial} ({record.name}{seed_suffix}): {summary} "
            f"in {record.result.seconds:.0f} s [{status}]"
        )

    def on_capacity_update(self, search: SearchState, available: int, resources: str) -> None:
        self._waiting_count = max(0, len(search.running) - available)
        if self._waiting_count and available != self._reported_capacity:
            self._reported_capacity = available
            self.on_message(
                f"Waiting for nodes: there is room for {available} of "
                f"{format_count(len(search.running), 'trial')}. Each trial requests {resources}."
            )
        self._update_status(search)

    def on_message(self, message: str) -> None:
        _print_line(self._console, message)

    def on_search_end(self, search: SearchState, *, is_aborted: bool) -> None:
        self._exit_stack.close()

    def _print_status(self) -> None:
        """Print what the bars would show. It runs on a thread, so it reads no `SearchState`."""
        search_task, *trial_tasks = self._progress.tasks
        elapsed = _format_duration(time.monotonic() - self._start_time)
        lines = [f"[{elapsed}] {len(trial_tasks)} running, {search_task.fields['status']}"]
        lines += [
            f"  {task.description}: {task.fields['status']}"
            for task in trial_tasks[:_MAX_STATUS_LINES]
        ]
        self.on_message("\n".join(lines))

    def _remove_trial(self, trial_id: int) -> None:
        if trial_id in self._trials:
            self._progress.remove_task(self._trials.pop(trial_id).task_id)

    def _update_trial(self, search: SearchState, trial_id: int) -> None:
        status = self._trials[trial_id]
        description = status.describe(max(0.0, search.budget.training_seconds_left))
        self._progress.update(
            status.task_id,
            total=status.total_steps,
            completed=status.step,
            status=replace_control_characters(description),
        )

    def _update_status(self, search: SearchState) -> str:
        """Update the search's bar, and return its status text."""
        trial_limit = search.budget.trial_limit
        limit_suffix = f" of {trial_limit}" if trial_limit < math.inf else ""
        status = f"{len(search.records)}{limit_suffix} done"
        if self._waiting_count:
            status += f", {self._waiting_count} waiting for nodes"
        elif seconds := search.estimate_seconds_left():
            status += f", about {_format_duration(seconds)} left"
        self._progress.update(self._search_task, completed=len(search.records), status=status)
        return status


@contextmanager
def _call_periodically(function: Callable[[], None]) -> Iterator[None]:
    """Call `function` every `STATUS_INTERVAL_SECONDS` on a thread, while the block runs."""
    is_stopped = threading.Event()

    def run_loop() -> None:
        while not is_stopped.wait(STATUS_INTERVAL_SECONDS):
            function()

    thread = threading.Thread(target=run_loop, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_stopped.set()
        thread.join()


def _create_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def _print_line(console: Console, message: str) -> None:
    console.print(replace_control_characters(message), soft_wrap=True)


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
