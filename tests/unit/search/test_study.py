"""The sampler and the pruner."""

from collections import Counter
from itertools import combinations, permutations
from statistics import median

import pytest
from optuna.trial import TrialState

from simulation import OBJECTIVE, ONE_SEED, PAPER_SPACE, simulate_search
from tst_search.evaluation.objective import Constraint, Objective
from tst_search.results.leaderboard import Leaderboard
from tst_search.space import load_space
from tst_search.training.config import Config


def compute_paper_score(trial):
    """Best with rec first, class last, a period of 3 and both classifiers."""
    trainer_config = Config.from_dict(trial.config).trainer
    entries = trainer_config.entry_epochs
    precedence = (entries["rec"] < entries["bt"]) + (entries["bt"] < entries["class"])
    return (
        50
        + 6 * precedence
        + 4 * (trainer_config.period == 3)
        + 3 * len(trainer_config.classifier_names)
    )


@pytest.mark.parametrize("sampler", ["model", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_pruner_ignores_epochs_before_the_last_loss_enters(sampler, seed):
    space = (
        PAPER_SPACE
        | ONE_SEED
        | {"sampler": sampler, "seed": seed, "loss_order": PAPER_SPACE["loss_order"][::-1]}
    )
    records = simulate_search(space, get_score=compute_paper_score).records
    assert Leaderboard(records, OBJECTIVE).ranked[0].name == "rec-bt-class p3 cnn+bert"
    pruned = [record for record in records if record.state == "pruned"]
    assert len(pruned) > 40
    for record in pruned:
        assert len(record.result.epochs) > Config.from_dict(record.config).trainer.first_full_epoch
        assert record.metrics and "trailed the leader" in record.reason


def test_grid_without_a_pruner_completes_every_configuration_in_order():
    values = PAPER_SPACE | ONE_SEED | {"sampler": "grid", "pruner": "none"}
    records, space = (
        simulate_search(values, concurrency=1, get_score=compute_paper_score).records,
        load_space(values),
    )
    assert [r.key for r in records] == [
        space.get_config(point).key for point in space.iter_points()
    ]
    assert {record.state for record in records} == {"complete"}


def test_sampler_learns_pairwise_loss_precedence():
    """Of four losses' 24 orders, one is best, and each correctly ordered pair adds to the score."""
    best = ["class", "brevity", "rec", "bt"]

    def get_score(trial):
        order = trial.config["loss_order"].split("-")
        return 50 + sum(order.index(a) < order.index(b) for a, b in combinations(best, 2))

    orders = ["-".join(order) for order in permutations(["bt", "rec", "brevity", "class"])]
    space = {"extra_losses": "toy_generators:brevity", "loss_order": orders, "pruner": "none"}
    best_trial_ids = []
    for seed in range(9):
        records = simulate_search(
            space | ONE_SEED | {"seed": seed}, concurrency=1, get_score=get_score
        ).records
        best_trial_ids.append(max(records, key=get_score).trial)
    assert median(best_trial_ids) <= 5  # 12 by chance


@pytest.mark.parametrize("cause", ["padding", "constraint"])
def test_sampler_avoids_infeasible_trials_with_high_scores(cause):
    constraints = (Constraint.parse("sta <= 40"),) if cause == "constraint" else ()
    records = simulate_search(
        {"class_weight": {"low": 0.01, "high": 1}, "trials": 40, **ONE_SEED},
        objective=Objective(objective="sta", constraints=constraints),
        get_score=lambda trial: 100 * trial.config["class_weight"],
        get_reason=lambda trial: (
            "padded" if trial.config["class_weight"] > 0.4 and not constraints else None
        ),
    ).records
    # It samples near the boundary, where the best eligible scores are, and rarely far beyond it.
    assert sum(record.config["class_weight"] > 0.6 for record in records[20:]) <= 3  # 8 by chance
    assert 35 < Leaderboard(records, OBJECTIVE).ranked[0].mean <= 40


@pytest.mark.parametrize("seed", range(3))
def test_yelp_cpu_starts_at_its_default_and_varies_every_dimension(seed):
    records = simulate_search("yelp-cpu", ONE_SEED | {"seed": seed, "trials": 8}).records
    assert (
        min(records, key=lambda r: r.trial).config
        == load_space("yelp-cpu").get_config({}).to_dict()
    )
    for key in ("loss_order", "period", "classifiers", "discriminator"):
        assert len({record.config[key] for record in records} - {None}) > 1


def test_optuna_trial_states_match_the_records_before_and_after_resuming():
    def get_reason(trial):
        return "padded" if trial.trial < 2 else None

    space = PAPER_SPACE | {"trials": 22}
    first = simulate_search(space, get_score=compute_paper_score, get_reason=get_reason)
    states = Counter(record.state for record in first.records)
    assert states["pruned"] and states["ineligible"]
    for controller in (first, simulate_search(space, resume_from=first)):
        trials = controller.study.optuna.trials
        assert states == Counter(
            "pruned"
            if trial.state == TrialState.PRUNED
            else ["complete", "ineligible"][int(trial.constraints["eligibility"])]
            for trial in trials
        )
        assert all(trial.intermediate_values for trial in trials)
