"""A trial record in Optuna's terms: its state, constraints and values."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from tst_search.evaluation.objective import Objective
from tst_search.results.records import TrialRecord

ELIGIBILITY, BEATS_SOURCES = "eligibility", "beats_sources"
_STATES = {"failed": TrialState.FAIL, "pruned": TrialState.PRUNED}
_VIOLATION_PENALTY = 3.0  # for each unit of relative constraint violation
_MIN_VIOLATION = 1e-9  # a value at the bound of a strict inequality violates it too
_MISSING_METRIC_SCORE = -1e9


def get_directions(objective: Objective) -> list[StudyDirection]:
    """Return the direction of each metric of `objective`."""
    return [StudyDirection.MAXIMIZE if s > 0 else StudyDirection.MINIMIZE for s in objective.signs]


def get_state(record: TrialRecord) -> TrialState:
    """Return the state of `record`. An ineligible trial is complete, and violates a constraint."""
    return _STATES.get(record.state, TrialState.COMPLETE)


def compute_constraints(record: TrialRecord, objective: Objective) -> dict[str, float]:
    """Return the violation of each constraint by `record`. All are zero if it can win."""
    result = record.result
    best_epoch = result.epochs[result.best_epoch - 1] if result.best_epoch else None
    evaluation = result.scores or best_epoch
    violations = {
        str(constraint): max(_MIN_VIOLATION, constraint.compute_violation(record.metrics))
        * (not constraint.is_satisfied(record.metrics))
        for constraint in objective.constraints
    }
    return {
        ELIGIBILITY: float(bool(evaluation and not evaluation.eligible)),
        BEATS_SOURCES: float(bool(result.unmet) and not any(violations.values())),
        **violations,
    }


def encode_constraints(constraints: Mapping[str, float]) -> dict[str, Any]:
    """Return the system attributes in which Optuna stores `constraints`."""
    return create_trial(state=TrialState.RUNNING, constraints=dict(constraints)).system_attrs


def compute_penalized_scores(
    metrics: Mapping[str, float], names: list[str], objective: Objective, *, is_eligible: bool
) -> list[float]:
    """Return the `metrics` of `names`, each made worse if the outputs cannot win.

    Samplers and pruners get these values, since not all of them read constraints. `names` has
    one metric for each of `objective.objectives`.
    """
    violations = [
        constraint.compute_violation(metrics)
        for constraint in objective.constraints
        if not constraint.is_satisfied(metrics)
    ]
    penalty = (not is_eligible) + _VIOLATION_PENALTY * sum(violations) + 0.01 * len(violations)
    values = [metrics.get(name, math.nan) for name in names]  # empty outputs have no perplexity
    return [
        sign * _MISSING_METRIC_SCORE if math.isnan(v) else v - sign * penalty * (1 + abs(v))
        for sign, v in zip(objective.signs, values, strict=True)
    ]
