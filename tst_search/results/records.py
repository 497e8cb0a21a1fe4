"""Trial records, from which Optuna's study, MLflow's runs and results.json are derived."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, get_args

from tst_search.hashing import compute_hash
from tst_search.storage.json_fields import get_field
from tst_search.training.loss_schedule import LossOrder
from tst_search.training.losses import LOSSES, SUPERVISED
from tst_search.training.trial_result import TrialResult

State = Literal["complete", "pruned", "ineligible", "failed"]
# search: proposed by the sampler. baseline: a leader's settings with another schedule.
# rerun: a configuration on another seed. final: a leader, trained for longer.
Role = Literal["search", "baseline", "rerun", "final"]


@dataclass(frozen=True, kw_only=True)
class ScheduledTrial:
    """A trial that has an ID, a configuration and a seed, but no result yet."""

    trial: int
    name: str
    role: Role = "search"
    seed: int
    config: dict[str, Any]
    point: dict[str, Any]  # the values of the search space that produced `config`
    origin: int | None = None  # the trial that this one repeats, or is the baseline of
    started: float  # Unix time
    # Optuna's `user` and `system` attributes: a function's, and a sampler's or pruner's state.
    optuna_attributes: dict[str, dict[str, Any]] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        """The hash of `config`, which all seeds of one configuration share."""
        return compute_hash(self.config)

    def to_record(self, result: TrialResult, elapsed: float) -> TrialRecord:
        """Return the record of this trial, which ended with `result` after `elapsed` seconds."""
        values = {spec.name: getattr(self, spec.name) for spec in fields(ScheduledTrial)}
        return TrialRecord(**values, result=result, elapsed=elapsed)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form: an item of `trials` in unfinished.json."""
        return {
            "trial": self.trial,
            "name": self.name,
            "role": self.role,
            "seed": self.seed,
            "config": self.config,
            "point": self.point,
            "origin": self.origin,
            "started": self.started,
        } | ({"optuna": self.optuna_attributes} if self.optuna_attributes else {})

    @staticmethod
    def from_json(stored: object) -> ScheduledTrial:
        """Parse `stored`. Raise `ValueError` for a missing key or a mistyped value."""
        if (role := get_field(stored, "role", str)) not in get_args(Role):
            raise ValueError(f"the key 'role' is not one of {', '.join(get_args(Role))}")
        return ScheduledTrial(
            trial=get_field(stored, "trial", int),
            name=get_field(stored, "name", str),
            role=role,
            seed=get_field(stored, "seed", int),
            config=get_field(stored, "config", dict),
            point=get_field(stored, "point", dict),
            origin=get_field(stored, "origin", int | None),
            started=get_field(stored, "started", float),
            optuna_attributes=get_field(stored, "optuna", dict[str, dict[str, Any]], {}),
        )


@dataclass(frozen=True, kw_only=True)
class TrialRecord(ScheduledTrial):
    """The immutable record of a trial that has ended."""

    result: TrialResult
    elapsed: float  # the search's cumulative seconds when the trial ended, over all resumes

    @cached_property
    def state(self) -> State:
        """The final state. Only a `complete` trial can win."""
        result = self.result
        if result.error is not None:
            return "failed"
        if result.scores is None:
            return "pruned"
        return "complete" if result.scores.eligible and not result.unmet else "ineligible"

    @property
    def reason(self) -> str | None:
        """Why the trial failed, was pruned, is ineligible or stopped early; otherwise None."""
        result = self.result
        timeout_reason = (
            f"time ran out after epoch {len(result.epochs)}" if result.out_of_time else None
        )
        ineligibility_reason = result.scores and result.scores.reason
        return (
            result.error or result.pruned or ineligibility_reason or result.unmet or timeout_reason
        )

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The metrics of the best epoch."""
        result = self.result
        if result.scores:
            return result.scores.metrics()
        return result.epochs[result.best_epoch - 1].metrics if result.best_epoch else {}

    @cached_property
    def training_seconds(self) -> float:
        """The training time of all epochs, including reused ones, without scoring."""
        return sum(epoch.training_seconds for epoch in self.result.epochs)

    @cached_property
    def seconds_without_reuse(self) -> float:
        """The duration that the trial would have had without a checkpoint to resume from."""
        return max(self.result.seconds, sum(epoch.seconds for epoch in self.result.epochs))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form: trials/NNNN.json without its `format`."""
        return super().to_json() | {"outcome": self.result.to_json(), "elapsed": self.elapsed}

    @staticmethod
    def from_json(stored: object) -> TrialRecord:
        """Parse `stored`. Raise `ValueError` for a missing required key or a mistyped value."""
        result = TrialResult.from_json(get_field(stored, "outcome", dict))
        elapsed = get_field(stored, "elapsed", float)
        return ScheduledTrial.from_json(stored).to_record(result, elapsed)


def get_loss_entries(config: Mapping[str, Any]) -> dict[int, list[str]]:
    """Return the losses of the flat `config`, by the number of epochs after which they enter.

    It imports no user code, so it also works where a custom generator or loss is not installed.
    """
    custom_losses = re.findall(r":(\w+)", config.get("extra_losses", ""))
    supervised_losses = [SUPERVISED] if config.get("supervised") else []
    order = LossOrder.parse(config["loss_order"], [*LOSSES, *supervised_losses, *custom_losses])
    losses_by_entry: dict[int, list[str]] = {}
    for loss, entry_epoch in order.get_entries(config.get("period") or 0).items():
        losses_by_entry.setdefault(config.get(f"{loss}_entry", entry_epoch), []).append(loss)
    return losses_by_entry
