"""Matched pairs: a sequence and a `together` trial that differ only in the loss schedule."""

from collections.abc import Iterable, Mapping
from typing import Any

from tst_search.results.records import TrialRecord, get_loss_entries
from tst_search.space.keys import is_schedule_key
from tst_search.training.loss_schedule import TOGETHER
from tst_search.training.losses import LOSSES

FlatConfig = Mapping[str, Any]


def get_schedule(config: FlatConfig) -> dict[str, Any]:
    """Return the items of `config` that determine when each loss enters."""
    return {key: value for key, value in config.items() if is_schedule_key(key)}


def drop_schedule(config: FlatConfig) -> dict[str, Any]:
    """Return `config` without its schedule keys. The result is equal within a matched pair."""
    return {key: value for key, value in config.items() if not is_schedule_key(key)}


def is_together(config: FlatConfig) -> bool:
    """Return whether `config` trains on all losses from the first epoch."""
    return bool(config["loss_order"] == TOGETHER)


def is_sequence(config: FlatConfig) -> bool:
    """Return whether `config` trains on every loss of `together`, in several stages.

    An order that omits a loss, such as `rec-bt`, differs from `together` in more than its schedule.
    """
    stages = get_loss_entries(config).values()
    return len(stages) > 1 and {loss for stage in stages for loss in stage} >= set(LOSSES)


def is_comparable(record: TrialRecord) -> bool:
    """Return whether `record` is complete and was not stopped by the time limit."""
    return record.state == "complete" and not record.result.out_of_time


def filter_baseline_trials(
    sequence: TrialRecord, records: Iterable[TrialRecord]
) -> list[TrialRecord]:
    """Return the `together` trials in `records` whose settings can run `sequence`'s schedule."""
    last_entry = max(get_loss_entries(sequence.config))
    return [
        record
        for record in records
        if is_together(record.config)
        and record.config.get("extra_losses") == sequence.config.get("extra_losses")
        and record.config.get("supervised") == sequence.config.get("supervised")
        and record.config["epochs"] > last_entry
    ]
