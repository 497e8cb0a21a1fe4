"""A model that does not beat its unchanged sources cannot win."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulation import ONE_SEED, make_scores
from tst_search.evaluation.copy_rule import check_beats_sources, score_sources
from tst_search.evaluation.objective import Constraint, Objective
from tst_search.evaluation.scores import METRICS
from tst_search.results.leaderboard import Leaderboard
from tst_search.search.controller import SearchController
from tst_search.space import load_space
from tst_search.training.trial_result import EpochResult, TrialResult
from tst_search.training.trial_runner import TrialRunner

SOURCES = dict.fromkeys(METRICS, 50.0) | {"sta": 5.0, "gm4_h4": 2.0, "copy_rate": 100.0}


@given(
    st.sampled_from([*METRICS, "module:metric"]),
    st.sampled_from(["maximise", "minimise"]),
    st.lists(st.sampled_from(["sta >= 1", "sta >= 90", "ppl < 300"]).map(Constraint.parse)),
)
def test_a_copy_never_beats_the_sources(objective, direction, constraints):
    goal = Objective(objective=objective, direction=direction, constraints=tuple(constraints))
    assert check_beats_sources(SOURCES, SOURCES, goal) == (
        "it does not beat its unchanged sources: sta is 5.0, against their 5.0, "
        "and it copies 100% of the lines"
    )


@pytest.mark.parametrize(
    ("objective", "value", "constraint", "beats_sources"),
    [
        ("gm4_h4", 2.1, None, True),
        ("gm4_h4", 2.0, None, False),
        ("gm4_h4", 1.0, "sta >= 1", False),
        ("gm4_h4", 1.0, "sta >= 90", True),  # the sources are infeasible
        ("bleu_h4", 40.0, None, True),  # it does not reward style
        ("module:metric", 0.0, None, True),
    ],
)
def test_an_objective_that_rewards_style_must_be_higher(
    objective, value, constraint, beats_sources
):
    constraints = (Constraint.parse(constraint),) if constraint else ()
    metrics = SOURCES | {"sta": 95.0, objective: value}
    reason = check_beats_sources(
        metrics, SOURCES, Objective(objective=objective, constraints=constraints)
    )
    assert reason is None if beats_sources else f"{objective} is {value:.3f}" in reason


def test_an_epoch_that_transfers_style_outranks_a_copy():
    copy, transfer = (
        EpochResult(
            number=1,
            steps=1,
            losses={},
            metrics={"self_bleu": value},
            transfers_style=value < 100,
            training_seconds=1.0,
        ).get_sort_key(Objective(objective="self_bleu"), "self_bleu")
        for value in (100.0, 60.0)
    )
    assert transfer > copy


def test_a_copying_trial_is_ineligible_and_ranks_below_an_eligible_one(fast_settings, context):
    space = load_space(
        fast_settings | ONE_SEED | {"edit_cost": [1000, 1], "loss_order": "together"}
    )
    controller = SearchController(space, context.objective, concurrency=1, get_elapsed=lambda: 0.0)
    trial = controller.schedule_trial()
    runner = TrialRunner(space.get_config(trial.point), trial.seed, context)
    while not runner.is_done:
        runner.train_epoch()
    record = controller.end_trial(trial.trial, runner.finish())
    assert record.metrics == score_sources(context.evaluator, context.objective)
    assert record.state == "ineligible" and "copies 100% of the lines" in record.reason
    assert not Leaderboard(controller.records, context.objective).ranked

    controller.end_trial(controller.schedule_trial().trial, TrialResult(scores=make_scores(0.0)))
    copy_value, transfer_value = (trial.value for trial in controller.study.optuna.trials)
    assert copy_value < transfer_value
