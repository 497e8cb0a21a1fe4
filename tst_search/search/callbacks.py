"""The interface through which storage, MLflow and the progress display observe a search."""

from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.search.state import SearchState
from tst_search.search.trial_protocol import ActivityStarted
from tst_search.training.step_monitor import StepReport
from tst_search.training.trial_result import EpochResult


class SearchCallback:
    """Base class for the observers of a `SearchController`. Every hook does nothing by default.

    The controller calls each hook after it has updated its state, which `search` exposes
    read-only. Callbacks run in list order, except that `on_search_end` runs in reverse order.
    An exception from a hook stops the search.
    """

    def on_search_start(self, search: SearchState) -> None:
        """Handle the start of `search`, which already has records if it is resumed."""

    def on_trial_scheduled(
        self, search: SearchState, trial: ScheduledTrial, *, is_resumed: bool
    ) -> None:
        """Handle `trial` before any worker has it. `is_resumed` is true if it was paused."""

    def on_trial_start(self, search: SearchState, trial: ScheduledTrial) -> None:
        """Handle the start of `trial` on a worker."""

    def on_activity_start(
        self, search: SearchState, trial_id: int, activity: ActivityStarted
    ) -> None:
        """Handle an `activity` of trial `trial_id` other than training steps."""

    def on_step_report(self, search: SearchState, trial_id: int, report: StepReport) -> None:
        """Handle a `report` from within an epoch. A resumed trial may report a step again."""

    def on_epoch_end(self, search: SearchState, trial_id: int, epoch: EpochResult) -> None:
        """Handle the latest `epoch` of trial `trial_id`, before the pruner does."""

    def on_trial_pause(self, search: SearchState, trial_id: int, reason: str) -> None:
        """Handle trial `trial_id`, which stopped for `reason` and can resume from a checkpoint."""

    def on_trial_end(self, search: SearchState, record: TrialRecord) -> None:
        """Handle the new `record` of a complete, pruned, ineligible or failed trial."""

    def on_capacity_update(self, search: SearchState, available: int, resources: str) -> None:
        """Handle a poll of the cluster: `available` trials fit, each requesting `resources`."""

    def on_message(self, message: str) -> None:
        """Handle a `message` for the user."""

    def on_search_end(self, search: SearchState, *, is_aborted: bool) -> None:
        """Handle the end of `search`. `is_aborted` is true if an exception ended it."""
