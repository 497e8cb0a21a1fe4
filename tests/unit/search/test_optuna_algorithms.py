"""Optuna's samplers and pruners, define-by-run functions, and changes to a search's space."""

from collections import Counter

import optuna
import pytest
from optuna.trial import TrialState

from simulation import ONE_SEED, ORDERS, simulate_search
from tst_search import UserError
from tst_search.evaluation.objective import Objective
from tst_search.results.leaderboard import Leaderboard
from tst_search.space import load_space

SPACE = {"loss_order": ORDERS, "period": [1, 2], "classifiers": ["cnn", "none"], "epochs": 7}
SPACE |= {"discriminator": ["none", "multiclass"], "patience": 7}
SIZE = 13 * 3


def compute_score(trial):
    config = trial.config
    return 80 - 5 * ORDERS.index(config["loss_order"]) - 3 * (config["discriminator"] == "none")


def suggest_settings(trial):
    settings = {"loss_order": trial.suggest_categorical("order", ORDERS[:-1]), "epochs": 7}
    if trial.suggest_categorical("adversarial", [False, True]):
        settings["discriminator"] = "multiclass"
        settings["discriminator_learning_rate"] = trial.suggest_float("rate", 1e-4, 1e-2, log=True)
    trial.set_user_attr("first_loss", settings["loss_order"].partition("-")[0])
    return settings


@pytest.mark.parametrize("sampler", ["tpe", "qmc", "nsga2"])
def test_a_sampler_covers_the_space_without_repeats_across_a_resumption(sampler):
    values = SPACE | ONE_SEED | {"sampler": sampler}
    first = simulate_search(values, {"trials": 15}, get_score=compute_score)
    records = simulate_search(values, get_score=compute_score, resume_from=first).records
    assert len({record.key for record in records}) == len(records) == SIZE


def test_gp_sampler_gets_constraints_and_finds_the_optimum():
    records = simulate_search(
        {"class_weight": {"low": 0.1, "high": 1}, "sampler": "gp", "trials": 13, "epochs": 3},
        ONE_SEED | {"pruner": "none"},
        get_score=lambda trial: 90 - 100 * (trial.config["class_weight"] - 0.4) ** 2,
        get_reason=lambda trial: "padded" if trial.config["class_weight"] > 0.8 else None,
    ).records
    assert min(abs(record.config["class_weight"] - 0.4) for record in records[10:]) < 0.05


@pytest.mark.parametrize("direction", ["maximise", "minimise"])
@pytest.mark.parametrize("pruner", ["median", "hyperband", "schedule"])
def test_a_pruner_keeps_the_best_order_although_its_last_loss_enters_late(pruner, direction):
    offset = 0 if direction == "maximise" else 130
    objective = Objective(objective="sta", direction=direction)
    records = simulate_search(
        SPACE | ONE_SEED | {"sampler": "random", "pruner": pruner, "period": 2, "epochs": 12},
        objective=objective,
        get_score=lambda trial: abs(offset - compute_score(trial)),
    ).records
    assert Counter(record.state for record in records)["pruned"] >= 3
    assert Leaderboard(records, objective).ranked[0].name.startswith("rec-bt-class")


def test_an_exhaustive_sampler_ends_the_sampling_and_the_followups_still_run():
    grid = {"loss_order": ORDERS[:3], "period": [1, 2]}

    def run(trial_count, **options):
        values = {"loss_order": ORDERS, "period": [1, 2], "trials": trial_count, "pruner": "none"}
        return simulate_search(values, {"sampler": optuna.samplers.GridSampler(grid)}, **options)

    records = run(30, concurrency=1, resume_from=run(2)).records
    sampled = [record.point for record in records if record.role == "search"]
    assert len(sampled) == 6 and {point["loss_order"] for point in sampled} == set(ORDERS[:3])
    assert {"baseline", "rerun"} <= {record.role for record in records}


def test_a_resumed_sampler_sees_the_params_and_a_pruner_its_rungs():
    def run(trial_count, **options):
        algorithms = {"sampler": optuna.samplers.TPESampler(seed=0), "trials": trial_count}
        algorithms["pruner"] = optuna.pruners.SuccessiveHalvingPruner(min_resource=1)
        return simulate_search(suggest_settings, algorithms | ONE_SEED, **options)

    first = run(8, get_score=compute_score)
    trials = run(8, resume_from=first).study.optuna.trials
    assert [t.params for t in trials] == [r.point for r in sorted(first.records, key=get_id)]
    assert all("completed_rung_0" in t.system_attrs and t.user_attrs["first_loss"] for t in trials)
    assert TrialState.PRUNED in {trial.state for trial in trials}


def get_id(record):
    return record.trial


@pytest.mark.parametrize("sampler", ["model", "grid", "tpe"])
def test_a_function_gets_followups_and_a_verdict(sampler):
    controller = simulate_search(
        suggest_settings, {"sampler": sampler, "trials": 24}, get_score=compute_score
    )
    records, space = controller.records, controller.space
    assert len({(record.key, record.seed) for record in records}) == len(records)
    for record in records:
        if record.role == "search":
            assert space.get_config(record.point).key == record.key
            assert ("rate" in record.point) == record.point["adversarial"]
            assert record.optuna_attributes["user"]["first_loss"]
        elif record.config["loss_order"] == "together":  # which the function cannot give
            assert "order" not in record.point
    assert Leaderboard(records, controller.objective).verdict == "helped"


@pytest.mark.parametrize("sampler", ["model", "tpe"])
def test_conditional_dimensions_are_sampled_in_their_own_ranges(sampler):
    values = {"discriminator": ["none", "multiclass"], "sampler": sampler, "trials": 16}
    values["when"] = [
        {"if": {"discriminator": "none"}, "set": {"batch_size": [8, 16]}},
        {"if": {"discriminator": "multiclass"}, "set": {"batch_size": [32, 48], "n_d": [1, 2]}},
    ]
    records = simulate_search(values, ONE_SEED | {"epochs": 3}).records
    assert sorted((r.config["batch_size"], r.config.get("n_d", 0)) for r in records) == [
        *((8, 0), (16, 0)),
        *((32, 1), (32, 2), (48, 1), (48, 2)),
    ]


@pytest.mark.parametrize("sampler", ["model", "tpe"])
def test_initial_trials_run_first_and_once(sampler):
    initial_trials = [{"loss_order": "together"}, {"period": 3, "learning_rate": 0.02}]
    values = SPACE | ONE_SEED | {"sampler": sampler, "initial_trials": initial_trials}
    first = simulate_search(values, {"trials": 1})
    records = sorted(simulate_search(values, resume_from=first).records, key=get_id)
    assert [record.name for record in records[:2]] == ["together cnn", "rec-bt-class p3 cnn"]
    assert records[1].config["learning_rate"] == 0.02
    assert len({record.key for record in records}) == len(records) == SIZE + 1


@pytest.mark.parametrize("sampler", ["model", "tpe"])
def test_a_changed_space_keeps_its_trials_and_samples_only_new_ones(sampler):
    values = {"loss_order": ORDERS[:3], "sampler": sampler, "pruner": "none", "epochs": 6}
    first = simulate_search(values, ONE_SEED, get_score=compute_score)
    changes = {"loss_order": ORDERS[1:4], "period": [1, 2], "baseline": "none", "leaders": 1}
    records = simulate_search(values, changes, get_score=compute_score, resume_from=first).records
    assert records[:3] == first.records
    assert Counter(record.role for record in records[3:]) == {"search": 4, "rerun": 2}
    assert ORDERS[0] not in {record.config["loss_order"] for record in records[3:]}
    assert len({(record.key, record.seed) for record in records}) == len(records)


@pytest.mark.parametrize(("direction", "target"), [("maximise", 79), ("minimise", 53)])
def test_no_trial_starts_after_the_target_is_reached(direction, target):
    options = {"objective": Objective(objective="sta", direction=direction), "concurrency": 1}
    values = SPACE | {"target": target, "sampler": "grid", "pruner": "none"}
    first = simulate_search(values, get_score=compute_score, **options)
    reached = [abs(record.metrics["sta"] - target) <= 1.01 for record in first.records]
    assert reached[-1] and not any(reached[:-1]) and len(reached) < SIZE
    assert simulate_search(values, resume_from=first, **options).records == first.records


def test_the_sampler_spreads_along_the_pareto_front():
    """`class_weight` trades style against content. A `bt_weight` above 0.1 harms both."""
    ranges = {key: {"low": 0.1, "high": 1} for key in ("class_weight", "bt_weight")}
    records = simulate_search(
        ranges | ONE_SEED | {"trials": 30, "epochs": 3},
        objective=Objective(objective="sta", others=(("bleu_h4", "maximise"),)),
        get_score=lambda t: 60 + 40 * t.config["class_weight"] - 40 * t.config["bt_weight"],
        get_bleu=lambda t: 90 - 40 * t.config["class_weight"] - 40 * t.config["bt_weight"],
    ).records
    assert {record.state for record in records} == {"complete"}
    near_front = [r.config["class_weight"] for r in records[10:] if r.config["bt_weight"] < 0.3]
    assert len(near_front) >= 12  # 4 by chance
    assert min(near_front) < 0.35 and max(near_front) > 0.75


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sampler": "tpee"}, "Did you mean 'tpe'"),
        ({"sampler": optuna.pruners.MedianPruner()}, "sampler: expected a name"),
        ({"objective": ["sta", "ppl"], "pruner": "median"}, "compare one objective"),
        ({"objective": "sta, ppl"}, r"Write a list as \[sta, ppl\]"),
        ({"direction": ["maximize", "Minimise"]}, "for each objective, so 1, not 2"),
        ({"objective": ["sta", "STA"]}, "has a metric twice"),
        ({"objective": ["sta", "ppl"], "target": 90}, "one value for each objective"),
        ({"initial_trials": [{"perod": 2}]}, "item 1: 'perod' is not a key.*'period'"),
        ({"initial_trials": [{"trials": 2}]}, "applies to the whole search"),
        ({"initial_trials": {"period": 2}}, "expected a list of settings"),
    ],
)
def test_invalid_options_are_named(values, message):
    with pytest.raises(UserError, match=message):
        load_space(values)
